"""The time of each kernel, measured inside whole runs, so that the caches hold what they would."""

from __future__ import annotations

import math
import numbers
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from treadle.errors import ArgumentError
from treadle.model.executable import Executable
from treadle.runtime.plan import Plan, Port

MIN_RUNS = 3


class Row(NamedTuple):
    """One call. Calls with the same `kernel` number share their code."""

    label: str
    kernel: int
    seconds: float
    explanation: str


@dataclass(frozen=True)
class Profile:
    """The median time of each call, in the order of running."""

    rows: Sequence[Row]

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    def __repr__(self) -> str:
        lines, total = [f"{'ms':>9} {'share':>6} {'kernel':>6}  operators"], self.seconds or 1
        lines += [f"{r.seconds * 1e3:9.3f} {r.seconds / total:6.1%} {r.kernel:6}  {r.label}" for r in self.rows]
        kernels = len({row.kernel for row in self.rows})
        return "\n".join([*lines, f"{self.seconds * 1e3:9.3f} in {len(self.rows)} calls of {kernels} kernels"])


def typical_ports(plan: Plan) -> list[Port]:
    """The inputs, with each open extent at its typical size."""
    sizes = {**dict(enumerate(plan.registers)), **dict(plan.typical)}  # type: ignore[arg-type]
    return [port._replace(shape=tuple(sizes[at] for at in own)) for port, own in zip(plan.inputs, plan.extents)]


def sample_feeds(ports: Sequence[Port]) -> dict[str, np.ndarray]:
    """Random floats, and zeros for the rest, which any table can be indexed with."""
    random = np.random.default_rng(0).standard_normal
    return {name: np.asarray(random(shape) * ("float" in dtype)).astype(dtype) for name, dtype, shape in ports}


def _timed(executable: Executable, arrays: Sequence[np.ndarray]) -> np.ndarray:
    times = np.zeros(len(executable.plan.calls), np.int64)
    executable.runner(arrays, dict.fromkeys(executable.plan.entropy, 0), times=times)
    return times * 1e-9


def _rounds(
    executables: Sequence[Executable], feeds: Mapping[str, np.ndarray] | None, seconds: float
) -> list[list[np.ndarray]]:
    """They take turns, after one run to warm up."""
    plan = executables[0].plan
    feeds = feeds or sample_feeds(typical_ports(plan))
    arrays = [feeds[port.name] for port in plan.inputs]
    rounds: list[list[np.ndarray]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) <= MIN_RUNS or time.perf_counter() < deadline:
        rounds.append([_timed(executable, arrays) for executable in executables])
    return rounds[1:]


def call_times(executables: Sequence[Executable], feeds: Mapping[str, np.ndarray] | None, seconds: float) -> np.ndarray:
    """The seconds of each call of each executable, in each round."""
    return np.array(_rounds(executables, feeds, seconds))


def run_times(executables: Sequence[Executable], feeds: Mapping[str, np.ndarray] | None, seconds: float) -> np.ndarray:
    """The seconds of all the calls of each executable, in each round."""
    return np.array([[calls.sum() for calls in own] for own in _rounds(executables, feeds, seconds)])


def median_times(executable: Executable, feeds: Mapping[str, np.ndarray] | None, seconds: float) -> np.ndarray:
    return np.median(call_times([executable], feeds, seconds)[:, 0], axis=0)


def profile_of(executable: Executable, feeds: Mapping[str, np.ndarray] | None, seconds: float) -> Profile:
    if not isinstance(seconds, numbers.Real) or not 0 <= float(seconds) < math.inf:
        raise ArgumentError(f"seconds must be a finite number, 0 or more, got {seconds!r}")
    times = zip(executable.plan.calls, median_times(executable, feeds, seconds).tolist())
    return Profile(
        [Row(call.label, call.kernel, own, executable.parts[call.kernel].explanation) for call, own in times]
    )
