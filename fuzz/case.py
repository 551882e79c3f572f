"""A case as plain data, what came of it, and the script that repeats it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from fuzz.program import Program

IMPORTS = "import numpy as np\nimport treadle\nfrom treadle import te, tir"


class Step(NamedTuple):
    line: str
    #: Whether the step is known to be legal, so that a refusal is a failure.
    legal: bool = False
    refused: bool = False


@dataclass(frozen=True)
class Case:
    kind: str
    backend: str
    seed: int
    program: Program | None = None
    steps: tuple[Step, ...] = ()

    def script(self) -> str:
        """Runs from the repository's root, with that on `PYTHONPATH`."""
        lines = [IMPORTS]
        if self.program is not None:
            lines += ["from fuzz.backends import check\n\n", self.program.source()]
            lines.append("\n\nglobals().update(define(te, tir))")
        for step in self.steps:
            guarded = f"try:\n    exec({step.line!r})\nexcept treadle.TreadleError:\n    pass"
            lines.append(guarded if step.refused else step.line)
        if self.program is not None:
            lines.append(f"check(define, globals(), {self.backend!r}, sizes={self.program.sizes}, seed={self.seed})")
        return "\n".join(lines) + "\n"


def gist(message: str) -> str:
    """A message without the names and numbers that differ from case to case."""
    first = re.sub(r"^stage \S+ |\[.*\]|\(.*\)", "", message.strip().partition("\n")[0])
    return re.sub(r"_(,? _)+", "_", re.sub(r"[\w.]*(\d|\w\.\w)[\w.]*", "_", first))[:110]


class Failure(Exception):
    """A bug. Failures with the same `cause` are reported as one."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(cause, detail)
        self.cause, self.detail = cause, detail


@dataclass
class Outcome:
    case: Case
    failure: Failure | None = None
    #: Why the case as a whole was not built.
    refusal: str | None = None
    step_refusals: list[str] = field(default_factory=list)
    #: How many output elements there were, and how many of them NumPy's evaluation could vouch for.
    elements: int = 0
    compared: int = 0
    seconds: float = 0.0
