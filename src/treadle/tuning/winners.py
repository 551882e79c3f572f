"""The winners of tuning, kept beside the kernel cache for `compile` to find."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from treadle.ir.serialize import fingerprint
from treadle.planner.spec import Spec
from treadle.planner.steps import Step
from treadle.runtime import cache
from treadle.runtime.files import write_file
from treadle.target.math_mode import Math

FORMAT_VERSION = 2


class Winner(NamedTuple):
    steps: Sequence[Step]
    #: A line on the search, and then the reasons for the schedule, in the names that it was tuned under.
    explanation: str
    #: Its place in the planner's space, by which it can be explained in other names.
    candidate: Any = None


def workload_key(spec: Spec) -> str:
    return json.dumps(["treadle", spec.digest])


def named_workload_key(spec: Spec) -> str:
    """The key that logs and winners of version 1 have."""
    return json.dumps(["treadle", spec.named_digest])


def machine_key(spec: Spec) -> str:
    """What timings depend on, in words."""
    machine, gpu = spec.machine, spec.gpu
    if gpu is not None:
        limits = f"{gpu.max_threads_per_block}/{gpu.max_shared_per_block}/{gpu.registers_per_block}"
        return f"{gpu.arch} multiprocessors={gpu.multiprocessors} limits={limits}"
    return f"{machine.cpu} {machine.vector.name} L2={machine.caches.l2 >> 10}K threads={spec.threads}"


def _path(spec: Spec, key: str, suffix: str) -> Path:
    return cache.cache_folder() / cache.TUNING / (fingerprint([key, machine_key(spec)])[:32] + suffix)


def default_logs(spec: Spec) -> list[Path]:
    """The log to write, and one that may have earlier records."""
    return [_path(spec, key, ".jsonl") for key in (workload_key(spec), named_workload_key(spec))]


def _winner_path(spec: Spec, mode: Math) -> Path:
    return _path(spec, workload_key(spec), f".{mode.name.lower()}.best")


def winner_paths(spec: Spec) -> list[Path]:
    """Where a winner may be, in the order to look: under this mode, under stricter ones, and last in version 1."""
    allowed = [mode for mode in reversed(Math) if mode <= spec.math]
    return [*(_winner_path(spec, mode) for mode in allowed), _path(spec, named_workload_key(spec), ".best")]


def _read(spec: Spec, path: Path, version: int) -> Winner | None:
    try:
        data = json.loads(path.read_bytes())
        if data["version"] != version or data.get("constants") not in (None, spec.constants):
            return None
        return Winner(list(map(Step.from_record, data["steps"])), str(data["explanation"]), data.get("candidate"))
    except (OSError, ValueError, TypeError, LookupError, RecursionError):
        return None


def _migrated(spec: Spec, winner: Winner) -> Winner | None:
    """Store a winner of version 1 under the least mode that allows it. It applies if that is this one or stricter."""
    from treadle.planner.dataflow import is_widened
    from treadle.planner.state import default_schedule

    schedule = default_schedule(spec.tensors)
    if any(is_widened(schedule, stage.op) for stage in schedule.stages):
        mode = Math.FAST  # it does arithmetic on narrow floats in their own type
    else:
        mode = max((step.math for step in winner.steps), default=Math.STRICT)
    if not _winner_path(spec, mode).exists():
        with contextlib.suppress(OSError):
            store_winner(spec, winner, mode)
    return winner if mode <= spec.math else None


def load_winner(spec: Spec) -> Winner | None:
    *current, oldest = winner_paths(spec)
    for path in current:
        if (winner := _read(spec, path, FORMAT_VERSION)) is not None:
            return winner
    return (winner := _read(spec, oldest, 1)) and _migrated(spec, winner)


def store_winner(spec: Spec, winner: Winner, mode: Math) -> None:
    path, steps = _winner_path(spec, mode), [step.to_record() for step in winner.steps]
    data = {"version": FORMAT_VERSION, **winner._asdict(), "steps": steps, "constants": spec.constants}
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, [json.dumps(data).encode()])
