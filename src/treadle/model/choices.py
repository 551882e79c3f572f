"""The choices for a graph that tuning has found best, kept beside the winners of its kernels."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from treadle.graph.choices import BULGES, Choices
from treadle.ir.serialize import fingerprint
from treadle.planner.spec import Spec
from treadle.runtime import cache
from treadle.runtime.files import write_file
from treadle.tuning.winners import machine_key

FORMAT_VERSION = 1


def choices_path(specs: Sequence[Spec], calls: Sequence[int]) -> Path:
    """A graph is known by the kernels that the usual choices give, and by the order of their calls."""
    kernels = [[spec.digest, machine_key(spec), spec.math.name] for spec in specs]
    return cache.cache_folder() / cache.TUNING / f"{fingerprint([kernels, list(calls)])[:32]}.graph"


def load_choices(path: Path) -> Choices:
    """The usual ones, unless the file is there and whole."""
    try:
        data = json.loads(path.read_bytes())
        if data["version"] == FORMAT_VERSION:
            return Choices(bool(data["moves_axes"]), range(len(BULGES)).index(data["fusion"]))
    except (OSError, ValueError, TypeError, LookupError, RecursionError):
        pass
    return Choices()


def store_choices(path: Path, choices: Choices) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, [json.dumps({"version": FORMAT_VERSION, **choices._asdict()}).encode()])
