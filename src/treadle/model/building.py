"""Compiles a graph: each distinct kernel once, and each use of it with its own constants."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from treadle.errors import ArgumentError
from treadle.graph.graph import Graph
from treadle.graph.program import program_of
from treadle.graph.stages import bytes_of
from treadle.kernel.building import Entry, entries_for
from treadle.kernel.kernel import compact
from treadle.kernel.request import threads_for
from treadle.model.executable import Executable
from treadle.planner.spec import Spec
from treadle.runtime.chain import Call, Port
from treadle.runtime.ndarray import aligned_copy
from treadle.runtime.staged import prepared
from treadle.target.math_mode import Math
from treadle.target.target import resolve
from treadle.te.sizes import shape_of
from treadle.tuning.progress import Meter
from treadle.tuning.winners import Winner, load_winner, winner_paths


class Builder:
    """A graph cut into kernels, from which executables with different schedules can be made."""

    def __init__(self, graph: Graph, target: Any, mode: Math) -> None:
        if (target := resolve(target)).kind.name != "llvm":
            raise ArgumentError(f"a model runs on a CPU, so its target is 'llvm', not {target.kind.name!r}")
        self.inputs, self.outputs = (
            [Port(name, tensor.dtype, shape_of(tensor)) for name, tensor in side]
            for side in (graph.inputs.items(), zip(graph.output_names, graph.outputs))
        )
        self.program = program_of(graph, mode)
        total = sum(bytes_of(op.output(0)) for op in graph.constants)
        cycled = 1 << round(math.log2(total + 1))  # rounded, so that similar models share their kernels
        self.specs = [
            Spec(arguments, target, threads_for(target), count, hints, mode, cycled_bytes=cycled if count else 0)
            for arguments, count, hints in self.program.kernels
        ]

    def winner_paths(self) -> list[Path]:
        return [path for spec in self.specs for path in winner_paths(spec)]

    def entries(self, winners: Sequence[Winner | None] | None = None, meter: Meter | None = None) -> list[Entry]:
        """Each kernel's code. By default it has the schedule that tuning has left, if any."""
        return entries_for(list(zip(self.specs, winners or map(load_winner, self.specs))), meter, with_names=True)

    def executable(self, entries: Sequence[Entry]) -> Executable:
        built = [Entry({**data, "source": ""}, code).restored(spec) for spec, (data, code) in zip(self.specs, entries)]
        parts, calls = [code for _, code in built], []
        copies: dict[int, np.ndarray] = {}
        for use in self.program.uses:
            prepare, kept, _ = built[use.kernel][0]
            given = [compact(load()) for load in use.constants]
            for at in kept:  # a constant that several kernels read as it is stays one array
                if (key := id(use.constants[at])) not in copies:
                    copies[key] = aligned_copy(given[at])
                given[at] = copies[key]
            calls.append(Call(use.kernel, prepared(prepare, kept, given), use.arrays, use.label))
        return Executable(parts, calls, self.inputs, self.outputs, self.program.sizes)
