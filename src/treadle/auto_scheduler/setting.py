"""All that a schedule depends on besides the computation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from treadle import ir
from treadle.target.gpu import Gpu
from treadle.target.machine import Machine
from treadle.target.math_mode import Math

Hints = Mapping[ir.Var, int]


@dataclass(frozen=True)
class Setting:
    machine: Machine
    threads: int
    hints: Hints
    #: How many of the first tensors are constants.
    constants: int = 0
    math: Math = Math.STRICT
    #: The GPU that runs the loops, if the CPU does not.
    gpu: Gpu | None = None
    #: In a model, the bytes of all its constants, which push this kernel's own out of the caches between calls.
    cycled_bytes: int = 0
