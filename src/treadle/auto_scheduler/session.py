"""The timed search behind `treadle.tune`.

Every candidate is timed in alternating rounds with one yardstick, the kernel that `compile` picks. Its
recorded cost is its ratio to the yardstick, times the yardstick's first time; so records stay comparable
while the machine's speed drifts. At the end the leaders race again, and one replaces the yardstick only by
a clear margin.
"""

from __future__ import annotations

import math
import os
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from treadle.auto_scheduler.measure import BuildResult, LocalBuilder, MeasureInput, MeasureResult, result_of
from treadle.auto_scheduler.measure_record import load_records, save_records
from treadle.auto_scheduler.search import Candidate
from treadle.auto_scheduler.search_policy import SketchPolicy
from treadle.auto_scheduler.task import Task
from treadle.auto_scheduler.workers.pool import POOL, Answer
from treadle.errors import TreadleError

FINALISTS = 4
#: Timing one candidate, the share of the budget for the final race, and the win that counts there.
SECONDS_A_TRIAL, FINAL_SHARE, MARGIN = 0.015, 0.08, 0.01
MIN_RUN_TIMEOUT = 10.0


class Trial(NamedTuple):
    """When it ended, counted from the start, and its cost, or None if it failed."""

    at: float
    seconds: float | None


class Session:
    def __init__(
        self, task: Task, machine: str, log: Any, seed: int | None, on_trial: Callable[[Session], object]
    ) -> None:
        self.began, self.builder = time.perf_counter(), LocalBuilder()
        POOL.start(self.builder.n_parallel)
        self.task, self.workload, self.machine, self.log, self.on_trial = task, task.workload(), machine, log, on_trial
        #: Whether a log that cannot be written is an error.
        self.needs_log = True
        self.policy = SketchPolicy(task, seed=seed)
        self.search = self.policy.search
        self.trials: list[Trial] = []
        self.resumed = 0
        #: The yardstick's time, and the built kernels of it and the leaders.
        self.scale: float | None = None
        self.built: dict[Candidate, BuildResult] = {}
        #: The longest that one build has taken, and that one run of the yardstick has.
        self.build_seconds = self.run_seconds = 0.0

    @property
    def best(self) -> Candidate:
        return self.search.leaders[0][1] if self.search.leaders else self.search.start

    @property
    def best_seconds(self) -> float | None:
        return self.search.leaders[0][0] if self.search.leaders else None

    def _save(self, inputs: list[MeasureInput], results: list[MeasureResult]) -> None:
        try:
            if self.log:
                save_records(self.log, inputs, results)
        except TreadleError as error:
            if self.needs_log:
                raise
            warnings.warn(f"tuning goes on, but cannot be resumed later: {error}", stacklevel=4)
            self.log = None

    def resume(self) -> None:
        self._save([], [])  # a log that cannot be written is better found now
        for inp, result in load_records(self.log) if self.log and os.path.getsize(self.log) else ():
            if (inp.task.workload_key, inp.notes.get("machine")) == (self.task.workload_key, self.machine):
                self.policy.observe([inp], [result], is_new=False)
                self.resumed += 1
                if self.search.decode(inp.notes.get("candidate")) == self.search.start:
                    self.scale = result.seconds or self.scale

    def _input(self, candidate: Candidate) -> MeasureInput:
        return MeasureInput(self.task, self.search.state(candidate), {"candidate": candidate})

    def _record(self, inp: MeasureInput, result: MeasureResult) -> None:
        inp.notes["machine"] = self.machine
        self._save([inp], [result])
        self.policy.observe([inp], [result])

    def _race(
        self, kernels: list[BuildResult], seconds: float, is_final: bool = False, deadline: float | None = None
    ) -> Answer | None:
        codes = [built.code for built in kernels]
        timeout = (
            MIN_RUN_TIMEOUT + seconds + 50 * len(codes) * self.run_seconds if self.run_seconds else 30 * MIN_RUN_TIMEOUT
        )
        return POOL.map("race", [(self.workload, codes, seconds, is_final)], 1, timeout, deadline)[0]

    def _measure(self, inp: MeasureInput, built: BuildResult, deadline: float | None) -> bool:
        """Time and record a candidate. False if the deadline came first."""
        candidate = inp.notes["candidate"]
        result = built.as_failure()
        if not built.error_no:
            kernels = [built] if candidate == self.search.start else [self.built[self.search.start], built]
            if (answer := self._race(kernels, SECONDS_A_TRIAL, deadline=deadline)) is None:
                return False
            yardstick, ratios = answer.value or (math.nan, [math.nan])
            if answer.value:
                self.scale, self.run_seconds = self.scale or yardstick, max(self.run_seconds, yardstick)
            result = result_of(answer, [ratios[-1] * (self.scale or math.nan)], built)
        self._record(inp, result)
        self.built[candidate] = built
        wanted = {self.search.start, *(leader for _, leader in self.search.leaders)}
        self.built = {key: value for key, value in self.built.items() if key in wanted}
        self.trials.append(Trial(time.perf_counter() - self.began, result.seconds))
        self.on_trial(self)
        if candidate == self.search.start and result.error_no:
            raise TreadleError(
                f"the untuned kernel failed on random inputs, so nothing can be compared:\n{result.error_msg}"
            )
        return True

    def explore(self, seconds: float | None, trials: int | None) -> None:
        """Measure candidates, leaving time for the final race and for building the winner."""
        self.search.seen.add(self.search.start)  # the yardstick comes first, even if the log has it
        inputs, width = [self._input(self.search.start)], self.builder.n_parallel
        budget, limit = seconds or math.inf, trials or math.inf
        while True:
            reserve = FINAL_SHARE * budget + 2 * self.build_seconds if seconds else 0
            left = budget - reserve - (time.perf_counter() - self.began)
            progress = max(len(self.trials) / limit, 1 - left / budget if seconds else 0)
            room = left / (self.build_seconds / width + 6 * self.run_seconds + SECONDS_A_TRIAL)
            # The first batch is small, since only it tells how long a build takes.
            count = int(min(4 * width if self.trials else width, limit - len(self.trials), room))
            inputs += self.policy.propose(count - len(inputs), progress) if count > len(inputs) else []
            if not inputs:
                return
            deadline = self.began + budget - reserve / 2 if seconds else None
            results = self.builder.build(inputs, deadline=deadline)
            self.build_seconds = sum(built.time_cost for built in results) / max(1, len(results))
            is_in_time = all(self._measure(inp, built, deadline) for inp, built in zip(inputs, results))
            if not is_in_time or len(results) < len(inputs):
                return
            inputs = []

    def final_race(self, seconds: float | None) -> tuple[Candidate, float | None]:
        """The winner and its cost, after the leaders and the yardstick have been timed together."""
        start = self.search.start
        finalists = [start, *[leader for _, leader in self.search.leaders if leader != start][:FINALISTS]]
        if start not in self.built or self.scale is None or len(finalists) == 1:
            return start, self.scale
        missing = [candidate for candidate in finalists if candidate not in self.built]
        self.built.update(zip(missing, self.builder.build(list(map(self._input, missing)))))
        finalists = [candidate for candidate in finalists if not self.built[candidate].error_no]
        answer = self._race([self.built[c] for c in finalists], min(5.0, FINAL_SHARE * (seconds or 5.0)), is_final=True)
        if answer is None or answer.failure:
            return start, self.scale
        ratios = answer.value[1]
        for candidate, ratio in zip(finalists[1:], ratios[1:]):
            self._record(self._input(candidate), result_of(answer, [ratio * self.scale], self.built[candidate]))
        ratio, at = min((ratio, at) for at, ratio in enumerate(ratios))
        return (finalists[at], ratio * self.scale) if ratio < 1 - MARGIN else (start, self.scale)
