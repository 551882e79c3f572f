"""The winners of tuning, kept beside the kernel cache for `compile` to find."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from treadle.ir.serialize import fingerprint
from treadle.kernel.request import Request
from treadle.runtime import cache
from treadle.runtime.files import write_file

FORMAT_VERSION = 1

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


def default_log(request: Request) -> Path:
    return cache.cache_folder() / "tuning" / f"{fingerprint([workload_key(request), machine_key(request)])[:32]}.jsonl"


def winner_path(request: Request) -> Path:
    return default_log(request).with_suffix(".best")


def load_winner(request: Request) -> Winner:
    """The steps of the best tuned schedule and a note on it, if there is one."""
    try:
        winner = json.loads(winner_path(request).read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    if not isinstance(winner, dict) or winner.get("version") != FORMAT_VERSION:
        return None
    is_allowed = winner.get("is_strict", True) or not request.strict
    return winner if is_allowed and winner.get("constants") in (None, request.fixed) else None


def store_winner(request: Request, winner: dict[str, Any]) -> None:
    path = winner_path(request)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, [json.dumps({"version": FORMAT_VERSION, **winner}).encode()])
