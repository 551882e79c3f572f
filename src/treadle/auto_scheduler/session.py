"""The timed search behind `treadle.tune`.

Every candidate is timed in alternating rounds with one yardstick, the kernel that `compile` picks. Its
recorded cost is its ratio to the yardstick, times the yardstick's first time; so records stay comparable
while the machine's speed drifts. At the end the leaders race again, and one replaces the yardstick only by
a clear margin.
"""

from __future__ import annotations

import functools
import math
import os
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from treadle.auto_scheduler.measure import BuildResult, MeasureInput, MeasureResult, built_from, result_of
from treadle.auto_scheduler.measure_record import load_records, save_records
from treadle.auto_scheduler.search import Candidate
from treadle.auto_scheduler.search_policy import SketchPolicy
from treadle.auto_scheduler.task import Task
from treadle.auto_scheduler.workers.pool import Answer
from treadle.auto_scheduler.workers.queue import Job, Queue
from treadle.errors import TreadleError

FINALISTS = 4
#: Timing one candidate, the share of the budget for the final race, and the win that counts there.
SECONDS_A_TRIAL, FINAL_SHARE, MARGIN = 0.015, 0.08, 0.01
BUILD_TIMEOUT, MIN_RUN_TIMEOUT = 30.0, 10.0


class NoYardstick(TreadleError):
    """The untuned kernel could not be timed."""


class Trial(NamedTuple):
    """When it ended, counted from the start, and its cost, or None if it failed."""

    at: float
    seconds: float | None


class Session:
    def __init__(
        self, task: Task, queue: Queue, machine: str, log: Any, seed: int | None, on_trial: Callable[[Session], object]
    ) -> None:
        self.began, self.queue, self.workload = time.perf_counter(), queue, queue.portable(task.workload())
        self.task, self.machine, self.log, self.on_trial = task, machine + queue.hardware, log, on_trial
        #: Whether a log that cannot be written is an error.
        self.needs_log = True
        self.policy = SketchPolicy(task, seed=seed)
        self.search = self.policy.search
        self.trials: list[Trial] = []
        self.resumed = self.launched = 0
        #: Candidates that were built before the yardstick was timed.
        self.early: list[tuple[MeasureInput, BuildResult]] = []
        #: The yardstick's time, and the built kernels of it and the leaders.
        self.scale: float | None = None
        self.built: dict[Candidate, BuildResult] = {}
        #: What a build has taken lately, and the longest that one run of the yardstick has.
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
        self, kernels: list[BuildResult], seconds: float, then: Callable[[Answer], object], is_final: bool
    ) -> None:
        patience = MIN_RUN_TIMEOUT + seconds + 50 * len(kernels) * self.run_seconds
        args = self.workload, [built.code for built in kernels], seconds, is_final
        self.queue.submit(Job("race", args, patience if self.run_seconds else 30 * MIN_RUN_TIMEOUT, then))

    def _build(self, inp: MeasureInput, then: Callable[[BuildResult], object]) -> None:
        if (built := self.built.get(inp.notes["candidate"])) is not None:
            then(built)
        else:
            args = self.workload, inp.state.transform_steps
            self.queue.submit(Job("build", args, BUILD_TIMEOUT, lambda answer: then(built_from(inp, answer))))

    def _time(self, inp: MeasureInput, built: BuildResult) -> None:
        """Race a candidate that has been built, as soon as the yardstick has been timed."""
        start, is_yardstick = self.search.start, inp.notes["candidate"] == self.search.start
        self.build_seconds += (built.time_cost - self.build_seconds) * (0.25 if self.build_seconds else 1)
        if not (is_yardstick or self.trials):
            self.early.append((inp, built))
        elif built.error_no:
            self._conclude(inp, built, built.as_failure())
        else:
            kernels = [built] if is_yardstick else [self.built[start], built]
            self._race(kernels, SECONDS_A_TRIAL, functools.partial(self._timed, inp, built), False)

    def _timed(self, inp: MeasureInput, built: BuildResult, answer: Answer) -> None:
        yardstick, ratios = answer.value or (math.nan, [math.nan])
        if answer.value:
            self.scale, self.run_seconds = self.scale or yardstick, max(self.run_seconds, yardstick)
        self._conclude(inp, built, result_of(answer, [ratios[-1] * (self.scale or math.nan)], built))

    def _conclude(self, inp: MeasureInput, built: BuildResult, result: MeasureResult) -> None:
        candidate = inp.notes["candidate"]
        self._record(inp, result)
        self.built[candidate] = built
        wanted = {self.search.start, *(leader for _, leader in self.search.leaders)}
        self.built = {key: value for key, value in self.built.items() if key in wanted}
        self.trials.append(Trial(time.perf_counter() - self.began, result.seconds))
        self.on_trial(self)
        if candidate == self.search.start and result.error_no:
            raise NoYardstick(
                f"the untuned kernel failed on random inputs, so nothing can be compared:\n{result.error_msg}"
            )
        while self.early:
            self._time(*self.early.pop(0))

    def launch(self, count: int, progress: float) -> int:
        """Start up to `count` trials, and say how many. The yardstick comes first, even if the log has it."""
        self.search.seen.add(self.search.start)
        inputs = [] if self.launched else [self._input(self.search.start)]
        inputs += self.policy.propose(count - len(inputs), progress) if count > len(inputs) else []
        self.launched += len(inputs)
        for inp in inputs:
            self._build(inp, functools.partial(self._time, inp))
        return len(inputs)

    def explore(self, seconds: float | None, trials: int | None) -> None:
        """Measure candidates, leaving time for the final race and for building the winner."""
        queue, budget, limit, is_spent = self.queue, seconds or math.inf, trials or math.inf, False
        while True:
            reserve = FINAL_SHARE * budget + 2 * self.build_seconds if seconds else 0
            left = budget - reserve - (time.perf_counter() - self.began)
            progress = max(self.launched / limit, 1 - left / budget if seconds else 0)
            fits = left / queue.seconds_a_trial(self.build_seconds, 6 * self.run_seconds + SECONDS_A_TRIAL)
            # The first batch is small, since only it tells how long a build takes.
            room = queue.room if self.trials else 0 if self.launched else queue.width
            count = int(min(room, limit - self.launched, fits - queue.pending))
            if not self.launched or (count > 0 and not is_spent):
                is_spent = not self.launch(count, progress)
            if not queue.pending or (seconds and left + reserve / 2 <= 0):
                return queue.cancel()
            queue.advance(self.began + budget - reserve / 2 if seconds else None)

    def finalists(self, count: int) -> list[Candidate]:
        """The fastest candidates apart from the yardstick, all of them built."""
        leaders = [leader for _, leader in self.search.leaders if leader != self.search.start][:count]
        for leader in leaders:
            self._build(self._input(leader), functools.partial(self.built.__setitem__, leader))
        self.queue.finish()
        return [leader for leader in leaders if not self.built[leader].error_no]

    def final_race(self, seconds: float | None) -> tuple[Candidate, float | None]:
        """The winner and its cost, after the leaders and the yardstick have been timed together."""
        start, answers = self.search.start, list[Answer]()
        if not self.trials or self.scale is None or len(finalists := [start, *self.finalists(FINALISTS)]) == 1:
            return start, self.scale
        self._race([self.built[c] for c in finalists], min(5.0, FINAL_SHARE * (seconds or 5.0)), answers.append, True)
        self.queue.finish()
        if (answer := answers[0]).failure:
            return start, self.scale
        ratios = answer.value[1]
        for candidate, ratio in zip(finalists[1:], ratios[1:]):
            self._record(self._input(candidate), result_of(answer, [ratio * self.scale], self.built[candidate]))
        ratio, at = min((ratio, at) for at, ratio in enumerate(ratios))
        return (finalists[at], ratio * self.scale) if ratio < 1 - MARGIN else (start, self.scale)
