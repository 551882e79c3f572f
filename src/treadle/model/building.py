"""Compiles a graph: each distinct kernel once, and each use of it with its own constants."""

from __future__ import annotations

import copy
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from treadle.errors import ArgumentError
from treadle.graph.choices import Choices
from treadle.graph.graph import Graph
from treadle.graph.program import Use, program_of
from treadle.graph.stages import bytes_of
from treadle.kernel.building import Entry, entries_for, expect_kernels
from treadle.kernel.kernel import compact
from treadle.kernel.request import threads_for
from treadle.model.assembly import assembled
from treadle.model.choices import choices_path, load_choices
from treadle.model.executable import Executable
from treadle.planner.spec import Spec
from treadle.runtime import weights
from treadle.runtime.ndarray import aligned_copy
from treadle.runtime.plan import Port
from treadle.runtime.staged import prepared
from treadle.target.math_mode import Math
from treadle.target.target import resolve
from treadle.te.sizes import Size, shape_of
from treadle.tuning.progress import Meter
from treadle.tuning.winners import Winner, load_winner, winner_paths

#: The threads that write weights, and about how many stages of a graph make one distinct kernel at least.
KEEPERS, STAGES_A_KERNEL = 3, 20


def _port(declared: Port, shape: Sequence[Size]) -> Port:
    """An open extent keeps the name that the model gives it."""
    names = declared.shape if len(declared.shape) == len(shape) else [None] * len(shape)
    extents = (n if isinstance(n, int) else name if isinstance(name, str) else None for n, name in zip(shape, names))
    return declared._replace(shape=tuple(extents))


class _Keeper(ThreadPoolExecutor):
    """Stores arrays while the next are being packed. Only a few wait at once, since each takes memory."""

    def __init__(self, store: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(KEEPERS)
        self.store, self.room = store, threading.Semaphore(KEEPERS)

    def __call__(self, array: np.ndarray) -> Future[np.ndarray]:
        if array.nbytes < weights.MIN_BYTES:
            (done := Future[np.ndarray]()).set_result(self.store(array))
            return done
        self.room.acquire()
        (stored := self.submit(self.store, array)).add_done_callback(lambda _: self.room.release())
        return stored


class Builder:
    """A graph cut into kernels, from which executables with different schedules can be made."""

    def __init__(self, graph: Graph, inputs: Sequence[Port], outputs: Sequence[Port], target: Any, mode: Math) -> None:
        """The ports are as the model declares them."""
        if (target := resolve(target)).kind.name != "llvm":
            raise ArgumentError(f"a model runs on a CPU, so its target is 'llvm', not {target.kind.name!r}")
        expect_kernels(len(graph.stages()) // STAGES_A_KERNEL)
        graph.assumptions.settle_typical()
        self.graph, self.inputs, self.outputs, self.target, self.mode = graph, inputs, outputs, target, mode
        self._cut(Choices())
        self.choices_path = choices_path(self.specs, [use.kernel for use in self.program.uses])
        if (tuned := load_choices(self.choices_path)) != self.choices:
            self._cut(tuned)

    def under(self, choices: Choices) -> Builder:
        (other := copy.copy(self))._cut(choices)
        return other

    def _cut(self, choices: Choices) -> None:
        graph, inputs, outputs, target, mode = self.graph, self.inputs, self.outputs, self.target, self.mode
        self.choices, self.program = choices, program_of(graph, mode, choices)
        shapes = list(map(shape_of, graph.inputs.values()))
        with graph.assumptions.in_force():
            results = list(map(shape_of, graph.outputs))
        ports = [port for port in inputs if port.name in graph.inputs], list(map(_port, outputs, results))
        self.plan = assembled(self.program, graph.assumptions.variables, ports, [*shapes, *results], graph.entropy)
        total = sum(bytes_of(op.output(0)) for op in graph.constants)
        cycled = 1 << round(math.log2(total + 1))  # rounded, so that similar models share their kernels
        self.specs = [
            Spec(arguments, target, threads_for(target), count, hints, mode, cycled_bytes=cycled if count else 0)
            for arguments, count, hints in self.program.kernels
        ]

    def winner_paths(self) -> list[Path]:
        return [self.choices_path, *(path for spec in self.specs for path in winner_paths(spec))]

    def entries(self, winners: Sequence[Winner | None] | None = None, meter: Meter | None = None) -> list[Entry]:
        """Each kernel's code. By default it has the schedule that tuning has left, if any."""
        return entries_for(list(zip(self.specs, winners or map(load_winner, self.specs))), meter, with_names=True)

    def executable(self, entries: Sequence[Entry], is_shared: bool = False) -> Executable:
        """If `is_shared`, its weights are the cache's."""
        built = [Entry({**data, "source": ""}, code).restored(spec) for spec, (data, code) in zip(self.specs, entries)]
        copies: dict[int, Future[np.ndarray]] = {}
        with _Keeper(weights.shared if is_shared else aligned_copy) as keep:

            def arguments(use: Use) -> list[Future[np.ndarray] | np.ndarray]:
                prepare, kept, _ = built[use.kernel][0]
                given = [compact(load()) for load in use.constants]
                for at in kept:  # a constant that several kernels read as it is stays one array
                    if (key := id(use.constants[at])) not in copies:
                        copies[key] = keep(given[at])
                made = prepared(prepare, (), given)
                return [*(copies[id(use.constants[at])] for at in kept), *(map(keep, made) if is_shared else made)]

            pending = list(map(arguments, self.program.uses))
        constants = [[x.result() if isinstance(x, Future) else x for x in own] for own in pending]
        return Executable([code for _, code in built], self.plan, constants)
