"""Compiles a network: each distinct kernel once, side by side in worker processes, and through the disk cache."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from treadle import ir
from treadle.errors import ArgumentError
from treadle.graph.network import Network, shape_of
from treadle.graph.program import Definition, program_of
from treadle.kernel import tuned
from treadle.kernel.compiler import Entry, build_entry, entry_key
from treadle.kernel.kernel import compact
from treadle.kernel.recipe import Recipe
from treadle.kernel.request import Request
from treadle.kernel.tuned import Winner
from treadle.model.executable import Executable, Part
from treadle.runtime import cache
from treadle.runtime.chain import Call, Port
from treadle.runtime.ndarray import aligned_copy
from treadle.runtime.staged import Staged, prepared
from treadle.target.machine import usable_cpus
from treadle.target.math_mode import Math
from treadle.target.target import resolve

#: Starting a worker costs as much as compiling this many kernels.
KERNELS_A_WORKER = 3
BUILD_SECONDS = 600

#: It is told how many kernels are done, and of how many.
Progress = Callable[[int, int], object]


def _request(definition: Definition, target: Any, mode: Math, cycled_bytes: int, threads: int = 0) -> Request:
    request = Request(definition.tensors, target, None, None, Math(mode))
    request.fixed, request.cycled_bytes = definition.constants, cycled_bytes * bool(definition.constants)
    request.threads = threads or request.threads
    return request


def build_job(text: str, winner: Winner) -> Entry:
    tensors, fixed, *rest = ir.load_json(text)
    return build_entry(_request(Definition(list(tensors), fixed), *rest), True, winner)


def _built(wanted: Sequence[tuple[Request, Winner]], progress: Progress) -> list[Entry]:
    from treadle.auto_scheduler.workers.pool import POOL  # a model from the cache does not pay for the compiler

    entries: dict[int, Entry] = {}
    if (width := min(usable_cpus(), len(wanted) // KERNELS_A_WORKER)) > 1:
        texts = (
            ir.save_json([r.tensors, r.fixed, str(r.target), int(r.math), r.cycled_bytes, r.threads]) for r, _ in wanted
        )
        jobs = [(text, winner) for text, (_, winner) in zip(texts, wanted)]
        with POOL.borrowed():
            for at, answer in POOL.each(f"{__name__}:build_job", jobs, width, BUILD_SECONDS):
                if not answer.failure:
                    entries[at] = answer.value
                progress(len(entries), len(wanted))
    for at, (request, winner) in enumerate(wanted):
        if at not in entries:  # what failed in a worker fails here again, with its own error
            entries[at] = build_entry(request, True, winner)
            progress(len(entries), len(wanted))
    return [entries[at] for at in range(len(wanted))]


class Builder:
    """A network cut into kernels, from which executables with different schedules can be made."""

    def __init__(self, network: Network, target: Any, mode: Math) -> None:
        if (target := resolve(target)).kind.name != "llvm":
            raise ArgumentError(f"a model runs on a CPU, so its target is 'llvm', not {target.kind.name!r}")
        self.inputs, self.outputs = (
            [Port(name, tensor.dtype, shape_of(tensor)) for name, tensor in side]
            for side in (network.inputs.items(), zip(network.output_names, network.outputs))
        )
        self.program = program_of(network, mode)
        total = sum(array.nbytes for array in network.constants.values())
        cycled = 1 << round(math.log2(total + 1))  # rounded, so that similar models share their kernels
        self.requests = [_request(kernel, target, mode, cycled) for kernel in self.program.kernels]

    def winner_paths(self) -> list[Path]:
        return [path for request in self.requests for path in tuned.winner_paths(request)]

    def entries(self, winners: Sequence[Winner] | None = None, progress: Progress = lambda *_: None) -> list[Entry]:
        """Each kernel's code. By default it has the schedule that tuning has left, if any."""
        wanted = list(zip(self.requests, winners or map(tuned.load_winner, self.requests)))
        keys = [entry_key(request, True, winner) for request, winner in wanted]
        found: dict[str, Any] = {key: cache.load(key) for key in keys}
        missing = {key: own for key, own in zip(keys, wanted) if found[key] is None}
        for key, entry in zip(missing, _built(list(missing.values()), progress) if missing else ()):
            cache.store(key, *entry)
            found[key] = entry
        return [found[key] for key in keys]

    def executable(self, entries: Sequence[Entry]) -> Executable:
        parts, calls, staged = [], [], []
        for request, (data, code) in zip(self.requests, entries):
            staged.append(Staged.from_record(request.machine, {**data, "source": ""}, code))
            recipe = Recipe(data.get("function", ""), str(request.target), True)
            parts.append(Part(staged[-1].run, recipe, data.get("explanation", "")))
        copies: dict[int, np.ndarray] = {}
        for use in self.program.uses:
            prepare, kept, _ = staged[use.kernel]
            given = list(map(compact, use.constants))
            for at in kept:  # a constant that several kernels read as it is stays one array
                if (key := id(use.constants[at])) not in copies:
                    copies[key] = aligned_copy(given[at])
                given[at] = copies[key]
            calls.append(Call(use.kernel, prepared(prepare, kept, given), use.arrays, use.label))
        return Executable(parts, calls, self.inputs, self.outputs, self.program.sizes)
