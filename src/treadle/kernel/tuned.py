"""The winners of tuning, kept beside the kernel cache for `compile` to find."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from treadle import te
from treadle.ir.serialize import fingerprint
from treadle.kernel.request import Request
from treadle.runtime import cache
from treadle.runtime.files import write_file
from treadle.target.math_mode import Math

FORMAT_VERSION = 2

#: The record of a tuned schedule, or None for the machine model's choice.
Winner = dict[str, Any] | None


def workload_key(request: Request) -> str:
    return json.dumps(["treadle", fingerprint([request.arguments, request.hints])])


def machine_key(request: Request) -> str:
    """What timings depend on, in words."""
    machine, gpu = request.machine, request.gpu
    if gpu is not None:
        limits = f"{gpu.max_threads_per_block}/{gpu.max_shared_per_block}/{gpu.registers_per_block}"
        return f"{gpu.arch} multiprocessors={gpu.multiprocessors} limits={limits}"
    return f"{machine.cpu} {machine.vector.name} L2={machine.caches.l2 >> 10}K threads={request.threads}"


def _stem(request: Request, key: str) -> Path:
    return cache.cache_folder() / cache.TUNING / fingerprint([key, machine_key(request)])[:32]


def default_log(request: Request) -> Path:
    return _stem(request, workload_key(request)).with_suffix(".jsonl")


def winner_paths(request: Request) -> list[Path]:
    """Where a winner may be, in the order to look. Version 1 has one file, whatever it was tuned under."""
    stem, modes = _stem(request, workload_key(request)), [mode for mode in reversed(Math) if mode <= request.math]
    first = _stem(request, json.dumps(["treadle", fingerprint(request.as_given)])).with_suffix(".best")
    return [*(stem.with_suffix(f".{mode.name.lower()}.best") for mode in modes), first]


def _math_of_version_1(request: Request, steps: list[Any]) -> Math:
    """Its schedules do arithmetic on narrow floats in their own type."""
    from treadle.auto_scheduler.dataflow import is_widened
    from treadle.auto_scheduler.steps import Step

    schedule = te.create_schedule([tensor.op for tensor in request.tensors])
    if any(is_widened(schedule, stage.op) for stage in schedule.stages):
        return Math.FAST
    return max((Step.from_record(step).math for step in steps), default=Math.STRICT)


def _read_winner(request: Request, path: Path) -> Winner:
    try:
        winner = json.loads(path.read_bytes())
        if winner["version"] == 1 and _math_of_version_1(request, winner["steps"]) > request.math:
            return None
        return winner if winner["version"] in (1, FORMAT_VERSION) else None
    except (OSError, ValueError, TypeError, LookupError, RecursionError):
        return None


def load_winner(request: Request) -> Winner:
    """The steps of the best tuned schedule and a note on it, if there is one."""
    winners = filter(None, (_read_winner(request, path) for path in winner_paths(request)))
    return next((winner for winner in winners if winner.get("constants") in (None, request.fixed)), None)


def store_winner(request: Request, winner: dict[str, Any]) -> None:
    path = winner_paths(request)[0]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, [json.dumps({"version": FORMAT_VERSION, **winner}).encode()])
