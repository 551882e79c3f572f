"""The classic tuning loop's unit: one round of proposing, measuring and reporting."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from treadle.auto_scheduler.measure import LocalBuilder, LocalRunner
from treadle.auto_scheduler.search_policy import SearchPolicy
from treadle.errors import ArgumentError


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


class Rounds:
    """The rounds of one task, and their tally."""

    #: Locally, a round is measured in batches of this size, so that the search learns early and a kill loses little.
    BATCH = 8

    def __init__(self, policy: SearchPolicy, options: TuningOptions) -> None:
        self.policy, self.options = policy, options
        self.trials, self.best, self.trials_before_best = 0, math.inf, 0

    def has_stalled(self, patience: int | None) -> bool:
        return self.best < math.inf and 0 < (patience or 0) < self.trials - self.trials_before_best

    def run(self, count: int, progress: float) -> int:
        """Measure up to `count` states, and say how many there were."""
        options, before = self.options, self.trials
        batch = self.BATCH if getattr(options.runner, "is_local", True) else count
        while (left := before + count - self.trials) and (inputs := self.policy.propose(min(left, batch), progress)):
            results = options.runner.run(inputs, options.builder.build(inputs, options.verbose), options.verbose)
            for callback in options.measure_callbacks:
                callback.callback(self.policy, inputs, results)
            self.policy.observe(inputs, results)
            for result in results:
                if result.seconds is not None and result.seconds < self.best:
                    self.best, self.trials_before_best = result.seconds, self.trials
                self.trials += 1
        if options.verbose and self.trials > before:
            best = f"best {self.best * 1e3:.4g} ms" if self.best < math.inf else f"none has succeeded: {results[-1]}"
            print(f"{self.policy.search_task.workload_key}: {self.trials} trials, {best}", flush=True)
        return self.trials - before
