"""A kernel's code in two parts: what runs once on its constants, and what runs at each call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle.runtime.module import Module
from treadle.runtime.ndarray import aligned_empty
from treadle.runtime.records import module_from_record
from treadle.target.cpus import this_machine
from treadle.target.machine import Machine


def prepared(prepare: Module | None, kept: Sequence[int], constants: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The first arguments of the other part: some of the constants, then all that `prepare` makes of them."""
    made: list[np.ndarray] = []
    if prepare is not None:
        for parameter in prepare.signatures[0].arguments[len(constants) :]:
            made.append(aligned_empty(tuple(map(int, parameter.shape or ())), parameter.dtype))  # type: ignore[arg-type]
            made[-1].fill(0)
        prepare(*constants, *made)
    return [*(constants[at] for at in kept), *made]


class Staged(NamedTuple):
    """`prepare` is built for this computer, whatever `run` is built for."""

    prepare: Module | None
    kept: Sequence[int]
    run: Module

    def to_record(self) -> tuple[dict[str, Any], bytes]:
        (first, early), (data, code) = self.prepare.to_record() if self.prepare else (None, b""), self.run.to_record()
        return {**data, "prepare": first, "kept": self.kept, "run_bytes": len(code)}, code + early

    @staticmethod
    def from_record(machine: Machine, data: dict[str, Any], code: bytes) -> Staged:
        cut = data.get("run_bytes", len(code))
        prepare = data.get("prepare") and module_from_record(this_machine(), data["prepare"], code[cut:])
        return Staged(prepare or None, data.get("kept", ()), module_from_record(machine, data, code[:cut]))
