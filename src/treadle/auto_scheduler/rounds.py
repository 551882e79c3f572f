"""A classic task in the tuning loop: each round proposes, measures and reports, by the user's own objects."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any

from treadle.auto_scheduler.measure import LocalBuilder, LocalRunner
from treadle.auto_scheduler.search_policy import SearchPolicy
from treadle.errors import ArgumentError
from treadle.tuning.workers.queue import Queue


def _local(given: Any, kind: type, role: str) -> Any:
    if isinstance(given, str) and given != "local":
        raise ArgumentError(f'the {role} is "local" or an object such as {kind.__name__}(), got {given!r}')
    return kind() if isinstance(given, str) else given


class TuningOptions:
    def __init__(
        self,
        num_measure_trials: int = 0,
        early_stopping: int | None = None,
        num_measures_per_round: int = 64,
        verbose: int = 1,
        builder: Any = "local",
        runner: Any = "local",
        measure_callbacks: Sequence[Any] | None = None,
    ) -> None:
        if num_measures_per_round < 1:
            raise ArgumentError(f"num_measures_per_round must be at least 1, got {num_measures_per_round}")
        self.num_measure_trials, self.early_stopping = num_measure_trials, early_stopping
        self.num_measures_per_round, self.verbose = num_measures_per_round, verbose
        self.builder, self.runner = _local(builder, LocalBuilder, "builder"), _local(runner, LocalRunner, "runner")
        self.measure_callbacks = list(measure_callbacks or ())


class NoQueue(Queue):
    """A round has ended when its launch returns, so there is always room for the next."""

    room = sys.maxsize


class Rounds:
    """The rounds of one task, and their tally."""

    #: Locally, a round is measured in batches of this size, so that the search learns early and a kill loses little.
    BATCH = 8

    def __init__(self, policy: SearchPolicy, options: TuningOptions, patience: int | None) -> None:
        """It is spent after `patience` trials with no gain."""
        self.policy, self.options, self.patience = policy, options, patience or 0
        self.trials, self.trials_before_best, self.is_spent = 0, 0, False
        self.best_seconds: float | None = None

    def launch(self, count: int, progress: float, seconds_left: float) -> int:
        """Measure up to `count` states at once, and say how many there were."""
        options, before = self.options, self.trials
        batch = self.BATCH if getattr(options.runner, "is_local", True) else count
        while (left := before + count - self.trials) and (inputs := self.policy.propose(min(left, batch), progress)):
            results = options.runner.run(inputs, options.builder.build(inputs, options.verbose), options.verbose)
            for callback in options.measure_callbacks:
                callback.callback(self.policy, inputs, results)
            self.policy.observe(inputs, results)
            for result in results:
                if result.seconds is not None and result.seconds < (self.best_seconds or math.inf):
                    self.best_seconds, self.trials_before_best = result.seconds, self.trials
                self.trials += 1
        if options.verbose and self.trials > before:
            best = f"best {own * 1e3:.4g} ms" if (own := self.best_seconds) else f"none has succeeded: {results[-1]}"
            print(f"{self.policy.search_task.workload_key}: {self.trials} trials, {best}", flush=True)
        has_stalled = self.best_seconds is not None and 0 < self.patience < self.trials - self.trials_before_best
        self.is_spent = has_stalled or self.trials == before
        return self.trials - before
