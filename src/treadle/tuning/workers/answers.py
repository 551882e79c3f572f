"""What comes back from a job."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple


class Failure(enum.Enum):
    ERROR = enum.auto()
    CRASH = enum.auto()
    TIMEOUT = enum.auto()
    #: The steps are no schedule of the computation.
    BAD_STEPS = enum.auto()
    WRONG_RESULT = enum.auto()
    #: A kernel failed on the GPU. CUDA may then refuse all later work of the process, so its worker is replaced.
    DEVICE_FAULT = enum.auto()


class JobFailed(Exception):
    """A job's way to say how it failed. Any other exception is a `Failure.ERROR`."""

    def __init__(self, failure: Failure, cause: Exception) -> None:
        super().__init__(cause)
        self.failure = failure


class Answer(NamedTuple):
    value: Any
    failure: Failure | None
    message: str
    seconds: float
