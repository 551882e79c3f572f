"""Tunes a model's kernels in one budget of time.

The task scheduler gives each round to the kernel that promises the model most. A kernel's trials race it alone,
which only approximates its life in the model; so at the end the leaders run inside the whole model, and one
replaces a kernel only if it is faster there. On a cluster, that last race too is of each kernel alone.
"""

from __future__ import annotations

import collections
import contextlib
import time
import warnings
from typing import Any

import numpy as np

from treadle.auto_scheduler.measure import BuildResult
from treadle.auto_scheduler.search import Candidate
from treadle.auto_scheduler.session import MARGIN, NoYardstick, Session
from treadle.auto_scheduler.task_scheduler import TaskScheduler
from treadle.auto_scheduler.workers.pool import POOL
from treadle.auto_scheduler.workers.queue import Queue
from treadle.kernel import tuned
from treadle.kernel.progress import Meter
from treadle.kernel.tuner import keep_winner, queue_for, require_budget, task_of
from treadle.model.building import Builder
from treadle.model.profile import call_times, median_times

#: The trials of one round, and how many leaders of each kernel run in the whole model.
ROUND, FINALISTS = 4, 2
#: The share of the budget for that last race.
FINAL_SHARE = 0.04


class _Tuner:
    def __init__(self, builder: Builder, queue: Queue, seed: int | None, meter: Meter | None) -> None:
        self.builder, self.queue, self.seed, self.meter = builder, queue, seed, meter
        self.is_local, self.kernels = not queue.hardware, [use.kernel for use in builder.program.uses]
        counts, tasks = collections.Counter(self.kernels), [task_of(request, True) for request in builder.requests]
        self.scheduler = TaskScheduler(tasks, [counts[at] for at in range(len(tasks))], callbacks=[])
        self.sessions: dict[int, Session] = {}
        self.current, self.plain = builder.entries(), builder.entries([None] * len(tasks))
        #: Each kernel's seconds in one call before tuning.
        self.costs = np.zeros(len(tasks))

    def _by_kernel(self, times: np.ndarray) -> np.ndarray:
        """From the seconds of each call, along the last axis, to those of all calls of each kernel."""
        return times @ np.eye(len(self.costs))[self.kernels]

    def session(self, at: int) -> Session:
        if at not in self.sessions:
            request, (data, code) = self.builder.requests[at], self.plain[at]
            machine, log = tuned.machine_key(request), tuned.default_log(request)
            own = self.sessions[at] = Session(self.scheduler.tasks[at], self.queue, machine, log, self.seed, id)
            own.needs_log, slim = False, {**data, "source": "", "function": "", "explanation": ""}
            own.built[own.search.start] = BuildResult("", (), 0, "", 0, (slim, code))
            own.resume()
        return self.sessions[at]

    def _advance(self, deadline: float) -> None:
        try:
            self.queue.advance(deadline)
        except NoYardstick as error:
            warnings.warn(f"one kernel stays as it is: {error}", stacklevel=5)
            failed = (at for at, own in self.sessions.items() if own.trials and own.trials[0].seconds is None)
            self.scheduler.dead_tasks.update(failed)

    def weigh(self, deadline: float) -> None:
        """Time the kernels as they are, which counts as each one's first round."""
        if self.is_local:
            times = median_times(self.builder.executable(self.current), None, 0.2)
            self.costs = self._by_kernel(times) / np.bincount(self.kernels)
        else:
            for at in range(len(self.costs)):
                self.session(at).launch(1, 0)
            while self.queue.pending and time.perf_counter() < deadline:
                self._advance(deadline)
            self.costs = np.array([self.session(at).scale or 0 for at in range(len(self.costs))])
        for at, cost in enumerate(self.costs):
            self.scheduler.note_round(at, 0, cost + 1e-9, is_last=not cost)

    def _best(self, at: int) -> float:
        own = self.session(at)
        return self.costs[at] * (own.best_seconds or 1) / (own.scale or 1) if own.trials else self.costs[at]

    def _reserve(self, seconds: float) -> float:
        """The time for the last race and for building its winners."""
        builds = sum(own.build_seconds for own in self.sessions.values())
        return FINAL_SHARE * seconds + builds / min(self.queue.width, 2)

    def explore(self, began: float, seconds: float) -> None:
        scheduler, queue = self.scheduler, self.queue
        while time.perf_counter() < (deadline := began + seconds - self._reserve(seconds)):
            progress, room = (time.perf_counter() - began) / seconds, queue.room
            while room > 0 and len(scheduler.dead_tasks) < len(self.costs):
                own = self.session(at := scheduler.next_task())
                # A kernel's first rounds try its other sketches, however late they come.
                count = own.launch(ROUND + (not own.launched), progress if own.launched > 2 * ROUND else 0)
                scheduler.note_round(at, count, self._best(at), is_last=not count)
                room -= count
            if not queue.pending:
                return
            self._advance(deadline)
            if self.meter is not None:
                count, gain = sum(len(own.trials) for own in self.sessions.values()), self._gain(scheduler.best_costs)
                self.meter.show(
                    progress, f"{count} trials; about {gain:.2f}× so far; {seconds * (1 - progress):.0f} s left"
                )

    def _gain(self, costs: np.ndarray) -> float:
        return self.costs[self.kernels].sum() / (costs[self.kernels].sum() or 1)

    def winners(self, seconds: float) -> dict[int, tuple[Candidate, float]]:
        """The kernels that are to change, each with its new schedule and how many times faster that is."""
        self.queue.cancel()
        sessions = {at: own for at, own in self.sessions.items() if own.trials and own.scale}
        if not self.is_local:
            raced = {at: own.final_race(seconds / len(sessions)) for at, own in sessions.items()}
            changed = (at for at, (best, _) in raced.items() if best != sessions[at].search.start)
            return {at: (raced[at][0], sessions[at].scale / raced[at][1]) for at in changed}  # type: ignore[operator]
        leaders = {at: own.finalists(FINALISTS) for at, own in sessions.items()}
        lineups: list[list[Any]] = [list(self.current) for _ in range(1 + FINALISTS)]
        for at, own in leaders.items():
            for lineup, leader in zip(lineups[1:], own):
                lineup[at] = sessions[at].built[leader].code
        times = self._by_kernel(
            call_times(list(map(self.builder.executable, lineups)), None, FINAL_SHARE * seconds / 2)
        )
        ratios, found = np.median(times[:, 1:] / (times[:, :1] + 1e-12), axis=0), {}
        for at, own in leaders.items():
            if own and (ratio := ratios[best := ratios[: len(own), at].argmin(), at]) < 1 - MARGIN:
                found[at] = own[best], 1 / ratio
        return found

    def keep(self, winners: dict[int, tuple[Candidate, float]]) -> list[tuned.Winner]:
        records, costs = list(map(tuned.load_winner, self.builder.requests)), self.costs.copy()
        for at, (winner, gain) in winners.items():
            own, costs[at] = self.sessions[at], costs[at] / gain
            summary = f"Tuned in {len(own.trials) + own.resumed} trials: {gain:.2f}× the speed that it had."
            records[at] = keep_winner(self.builder.requests[at], own.search, winner, summary)
        if self.meter is not None:
            count = sum(len(own.trials) for own in self.sessions.values())
            changes = f"{len(winners)} of {len(costs)} kernels changed"
            self.meter.console.print(f"Tuned in {count} trials: {changes}, for {self._gain(costs):.2f}× the speed.")
        return records


def tune_kernels(
    builder: Builder, began: float, seconds: float, seed: int | None, verbose: bool, cluster: Any
) -> list[tuned.Winner]:
    """The schedule of each kernel after tuning, or None where it is the machine model's."""
    require_budget(seconds or 0, None)
    if not builder.requests:
        return []
    with (
        POOL.borrowed(),
        queue_for(task_of(builder.requests[0], True), cluster) as queue,
        contextlib.ExitStack() as stack,
    ):
        tuner = _Tuner(builder, queue, seed, stack.enter_context(contextlib.closing(Meter())) if verbose else None)
        with contextlib.suppress(KeyboardInterrupt):
            tuner.weigh(began + seconds)
            tuner.explore(began, seconds)
        return tuner.keep(tuner.winners(seconds))
