"""The timed search of one kernel.

Every candidate is timed in alternating rounds with one yardstick, the kernel that `compile` picks. Its
recorded cost is its ratio to the yardstick, times the yardstick's first time; so records stay comparable
while the machine's speed drifts. At the end the leaders race again, and one replaces the yardstick only by
a clear margin.
"""

from __future__ import annotations

import functools
import os
import time
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

from treadle.errors import TreadleError
from treadle.planner.devices import space_for
from treadle.planner.space import Candidate
from treadle.planner.spec import Spec
from treadle.planner.steps import Step
from treadle.runtime.files import AnyPath
from treadle.tuning import winners
from treadle.tuning.learner import Learner
from treadle.tuning.log import FAILED_COST, Record, append_records, build_error, read_records, run_error
from treadle.tuning.workers import jobs
from treadle.tuning.workers.answers import Answer
from treadle.tuning.workers.queue import Job, Queue

FINALISTS = 4
#: Timing one candidate, and the win that counts in the final race.
SECONDS_A_TRIAL, MARGIN = 0.015, 0.02
BUILD_TIMEOUT, MIN_RUN_TIMEOUT = 30.0, 10.0
#: How often to ask again for candidates, since several may stand for the same steps.
PROPOSALS = 4


class Trial(NamedTuple):
    """When it ended, counted from the start, and its cost, or None if it failed."""

    at: float
    seconds: float | None


class Session:
    def __init__(
        self,
        spec: Spec,
        queue: Queue,
        log: AnyPath | None = None,
        seed: int | None = None,
        on_trial: Callable[[], object] = object,
    ) -> None:
        """It goes on from what `log` holds, by default a file in the cache folder."""
        self.began, self.spec, self.queue, self.on_trial = time.perf_counter(), spec, queue, on_trial
        self.sent, self.machine = queue.portable(spec), winners.machine_key(spec) + queue.hardware
        self.space = space_for(spec)
        self.learner, self.start = Learner(self.space, seed), self.space.start
        self.trials: list[Trial] = []
        self.resumed = self.launched = 0
        self.is_spent = False
        #: Why the yardstick could not be timed, which ends the search.
        self.failure = ""
        #: The yardstick's time, and the builds of it and the leaders.
        self.scale: float | None = None
        self.built: dict[Candidate, Answer] = {}
        #: What a build has taken lately, and the longest that one run of the yardstick has.
        self.build_seconds = self.run_seconds = 0.0
        #: Candidates that were built before the yardstick was timed, and the hash of all steps that were proposed.
        self._early: list[tuple[Candidate, Answer]] = []
        self._known: set[int] = set()
        self._steps = functools.lru_cache(maxsize=1024)(lambda candidate: tuple(self.space.state(candidate).steps))
        logs: Sequence[AnyPath] = [log] if log else winners.default_logs(spec)
        self._log: AnyPath | None = logs[0]
        self._needs_log = bool(log)
        self._save([])  # a log that cannot be written is better found now
        for path in filter(os.path.isfile, logs):
            self._resume(path)

    @property
    def best(self) -> Candidate:
        return self.learner.leaders[0][1] if self.learner.leaders else self.start

    @property
    def best_seconds(self) -> float | None:
        return self.learner.leaders[0][0] if self.learner.leaders else None

    def _save(self, records: Sequence[Record]) -> None:
        try:
            if self._log:
                append_records(self._log, records)
        except TreadleError as error:
            if self._needs_log:
                raise
            warnings.warn(f"tuning goes on, but cannot be resumed later: {error}", stacklevel=4)
            self._log = None

    def _resume(self, path: AnyPath) -> None:
        keys = winners.workload_key(self.spec), winners.named_workload_key(self.spec)
        for record in read_records(path):
            if record.workload_key not in keys or record.notes.get("machine") != self.machine:
                continue
            self.resumed += 1
            self._known.add(hash(tuple(record.steps)))
            if (candidate := self.space.decode(record.notes.get("candidate"))) is not None:
                self.learner.observe(candidate, record.seconds)
            if candidate == self.start:
                self.scale = record.seconds or self.scale

    def _record(self, candidate: Candidate, built: Answer, timed: Answer | None, ratio: float = 1) -> Record:
        """Log a candidate, and learn from it. One that failed to build was not `timed`."""
        error = build_error(built) if timed is None else run_error(timed)
        cost = FAILED_COST if error or self.scale is None else ratio * self.scale
        key, steps, notes = winners.workload_key(self.spec), self._steps(candidate), {"candidate": candidate}
        spent, message = built.seconds + (timed.seconds if timed else 0), (timed or built).message
        record = Record(key, self.spec.target, steps, [cost], error, message, spent)
        record.notes = {**notes, "machine": self.machine}
        self._save([record])
        self.learner.observe(candidate, record.seconds)
        return record

    def _race(self, kernels: list[Answer], seconds: float, then: Callable[[Answer], object], is_final: bool) -> None:
        patience = MIN_RUN_TIMEOUT + seconds + 50 * len(kernels) * self.run_seconds
        args = self.sent, [built.value for built in kernels], seconds, is_final
        self.queue.submit(Job(jobs.race, args, patience if self.run_seconds else 30 * MIN_RUN_TIMEOUT, then))

    def _build(self, candidate: Candidate, then: Callable[[Answer], object]) -> None:
        if candidate in self.built:
            then(self.built[candidate])
        else:
            self.queue.submit(Job(jobs.build, (self.sent, self._steps(candidate)), BUILD_TIMEOUT, then))

    def _time(self, candidate: Candidate, built: Answer) -> None:
        """Race a candidate that has been built, as soon as the yardstick has been timed."""
        self.build_seconds += (built.seconds - self.build_seconds) * (0.25 if self.build_seconds else 1)
        if self.failure:
            return
        if candidate != self.start and not self.trials:
            self._early.append((candidate, built))
        elif built.failure:
            self._conclude(candidate, built, None)
        else:
            kernels = [built] if candidate == self.start else [self.built[self.start], built]
            self._race(kernels, SECONDS_A_TRIAL, functools.partial(self._conclude, candidate, built), False)

    def _conclude(self, candidate: Candidate, built: Answer, timed: Answer | None) -> None:
        ratios = [1.0]
        if timed is not None and not timed.failure:
            yardstick, ratios = timed.value
            self.scale, self.run_seconds = self.scale or yardstick, max(self.run_seconds, yardstick)
        record = self._record(candidate, built, timed, ratios[-1])
        self.built[candidate] = built
        wanted = {self.start, *(leader for _, leader in self.learner.leaders)}
        self.built = {key: value for key, value in self.built.items() if key in wanted}
        self.trials.append(Trial(time.perf_counter() - self.began, record.seconds))
        self.on_trial()
        if candidate == self.start and record.error_no:
            self.failure = f"the untuned kernel failed on random inputs, so nothing can be compared:\n{record.message}"
            self.is_spent = True
        while self._early:
            self._time(*self._early.pop(0))

    def _proposed(self, count: int, progress: float) -> list[Candidate]:
        """The yardstick comes first, even if the log has it."""
        found = [] if self.launched else [self.start]
        self.learner.seen.add(self.start)
        self._known.add(hash(self._steps(self.start)))
        for _ in range(PROPOSALS):
            if len(found) < count:
                for candidate in self.learner.propose(count - len(found), progress):
                    if (key := hash(self._steps(candidate))) not in self._known:
                        self._known.add(key)
                        found.append(candidate)
        return found

    def launch(self, count: int, progress: float, seconds_left: float) -> int:
        if not self.launched:  # the first batch is small, since only it tells how long a build takes
            count = min(count, self.queue.width)
        elif self.trials and not self.is_spent:
            each = self.queue.seconds_a_trial(self.build_seconds, 6 * self.run_seconds + SECONDS_A_TRIAL)
            count = int(min(count, seconds_left / each - self.queue.pending))
        else:
            return 0
        if count <= 0:
            return 0
        # Its first trials try its other sketches, however late they come.
        candidates = self._proposed(count, progress if self.launched >= self.space.variants else 0)
        self.launched, self.is_spent = self.launched + len(candidates), not candidates
        for candidate in candidates:
            self._build(candidate, functools.partial(self._time, candidate))
        return len(candidates)

    def finalists(self, count: int) -> list[Candidate]:
        """The fastest candidates apart from the yardstick, all of them built."""
        leaders = [leader for _, leader in self.learner.leaders if leader != self.start][:count]
        for leader in leaders:
            self._build(leader, functools.partial(self.built.__setitem__, leader))
        self.queue.finish()
        return [leader for leader in leaders if not self.built[leader].failure]

    def final_race(self, seconds: float) -> tuple[Candidate, float | None]:
        """The winner and its cost, after the leaders and the yardstick have been timed together."""
        if not self.trials or self.scale is None or len(finalists := [self.start, *self.finalists(FINALISTS)]) == 1:
            return self.start, self.scale
        answers: list[Answer] = []
        self._race([self.built[candidate] for candidate in finalists], seconds, answers.append, True)
        self.queue.finish()
        if (answer := answers[0]).failure:
            return self.start, self.scale
        ratios = answer.value[1]
        for candidate, ratio in zip(finalists[1:], ratios[1:]):
            self._record(candidate, self.built[candidate], answer, ratio)
        ratio, at = min((ratio, at) for at, ratio in enumerate(ratios))
        return (finalists[at], ratio * self.scale) if ratio < 1 - MARGIN else (self.start, self.scale)

    def keep(self, candidate: Candidate, gain: str) -> winners.Winner:
        """Store a winner for `compile` to find."""
        steps: Sequence[Step] = list(self._steps(candidate))
        summary = f"Tuned in {len(self.trials) + self.resumed} trials: {gain}."
        winner = winners.Winner(steps, f"{summary}\n{self.space.explained(candidate)}", candidate)
        try:
            winners.store_winner(self.spec, winner, self.spec.math)
        except OSError as error:
            problem = f"`compile` will not find this result, since the cache cannot be written: {error}"
            warnings.warn(problem, stacklevel=3)
        return winner
