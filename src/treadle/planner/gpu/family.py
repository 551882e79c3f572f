"""A family: one structure of loops for a kernel, with its open decisions."""

from __future__ import annotations

import abc
import functools
from collections.abc import Iterator as Lines
from typing import Any, ClassVar

import numpy as np

from treadle.ir.dtype import info
from treadle.planner.gpu.model import VECTOR_BYTES, Estimate, Usage, estimate
from treadle.planner.gpu.nest import Nest
from treadle.planner.spec import Spec
from treadle.planner.state import State


def powers(low: int, high: int) -> tuple[int, ...]:
    return tuple(1 << n for n in range(high.bit_length()) if low <= 1 << n)


class Family(abc.ABC):
    #: What logs call it.
    name: ClassVar[str]

    def __init__(self, nest: Nest, spec: Spec) -> None:
        assert spec.gpu is not None
        self.nest, self.spec, self.gpu = nest, spec, spec.gpu

    @abc.abstractmethod
    def applies(self) -> bool: ...

    @abc.abstractmethod
    def choices(self) -> Any:
        """A named tuple with the whole numbers that each decision can be. Decisions have its type."""

    @abc.abstractmethod
    def usage(self, d: Any) -> Usage:
        """What a batch of decisions asks of the GPU."""

    @abc.abstractmethod
    def apply(self, state: State, d: Any) -> None:
        """Add the steps for the kernel's stages, which still have their plain loops."""

    @abc.abstractmethod
    def reasons(self, d: Any) -> Lines[str]:
        """The decisions in words."""

    def estimate(self, d: Any) -> Estimate:
        return estimate(self.gpu, self.usage(d))

    @functools.cached_property
    def ranked(self) -> tuple[Any, np.ndarray]:
        """Every combination of the choices, and its cycles."""
        choices = self.choices()
        batch = type(choices)(*(axis.ravel() for axis in np.meshgrid(*choices, indexing="ij")))
        return batch, self.estimate(batch).elapsed

    @property
    def widest(self) -> int:
        """The most elements that one access of the kernel's narrowest type can move, up to 8."""
        parts = (self.nest.host, *self.nest.members)
        types = [self.nest.host.bodies[0].dtype, *(load.dtype for part in parts for load in part.loads())]
        return min(8, VECTOR_BYTES // min(info(dtype).bytes for dtype in types))
