"""Times repeated calls, as the classic `time_evaluator` does."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class BenchmarkResult:
    """Seconds per call, one figure for each repeat."""

    results: Sequence[float]

    mean = property(lambda self: statistics.fmean(self.results))
    median = property(lambda self: statistics.median(self.results))
    std = property(lambda self: statistics.pstdev(self.results))
    min = property(lambda self: min(self.results))
    max = property(lambda self: max(self.results))

    def __str__(self) -> str:
        figures = ", ".join(
            f"{name} {getattr(self, name) * 1e3:.4f}" for name in ("mean", "median", "max", "min", "std")
        )
        return f"Execution time (ms): {figures}"


def wall_seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_calls(
    call: Callable[[], object],
    number: int,
    repeat: int,
    min_repeat_ms: float,
    before_batch: Callable[[], object] = lambda: None,
    seconds: Callable[[Callable[[], object]], float] = wall_seconds,
) -> BenchmarkResult:
    """After one warm-up call, time `repeat` batches; a batch grows until it lasts `min_repeat_ms`."""

    def batch() -> None:
        for _ in range(number):
            call()

    call()
    results: list[float] = []
    while len(results) < repeat:
        before_batch()
        elapsed = seconds(batch)
        if elapsed * 1e3 >= min_repeat_ms:
            results.append(elapsed / number)
        else:
            number = math.ceil(number * min(100, 1.2 * min_repeat_ms / max(elapsed * 1e3, 1e-6)))
    return BenchmarkResult(tuple(results))
