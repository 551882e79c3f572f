"""Tunes a model in one budget of time: first the choices for its graph, and then its kernels.

Each other way to lay out or to fuse the graph is compiled whole, and races the best so far. Then the tuning loop gives
each round to the kernel that promises the model most. A kernel's trials race it alone, which only approximates its life
in the model; so at the end the leaders run inside the whole model, and one replaces a kernel only if it is faster
there. On a cluster the graph stays as it is, and that last race too is of each kernel alone.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Mapping

import numpy as np

from treadle.graph.choices import CHANGES, Choices
from treadle.kernel.building import Entry
from treadle.model.building import Builder
from treadle.model.choices import store_choices
from treadle.model.profile import call_times, median_times, run_times
from treadle.planner.space import Candidate
from treadle.tuning.loop import Allocation, Budget, explore
from treadle.tuning.progress import Meter, metered
from treadle.tuning.queues import queue_for
from treadle.tuning.session import MARGIN, Session
from treadle.tuning.winners import Winner, load_winner
from treadle.tuning.workers.answers import Answer
from treadle.tuning.workers.jobs import SURE
from treadle.tuning.workers.pool import POOL
from treadle.tuning.workers.queue import Queue

#: The trials of one round, and how many leaders of each kernel run in the whole model.
ROUND, FINALISTS = 4, 2
#: The share of the budget for that last race.
FINAL_SHARE = 0.04
#: The most of the budget for the graph's choices, the share for each of their races, and the time to compile a kernel.
GRAPH_SHARE, GRAPH_RACE_SHARE, KERNEL_SECONDS = 0.4, 0.02, 0.15

#: The inputs to time the model on, or None for random ones of typical sizes.
Feeds = Mapping[str, np.ndarray] | None


class _Share:
    """One kernel as a task of the loop. Its search is set up when its first round comes."""

    def __init__(self, tuner: _Tuner, at: int) -> None:
        self.tuner, self.at, self.is_spent = tuner, at, False

    @property
    def best_seconds(self) -> float:
        """Of all its calls in the model."""
        cost, own = self.tuner.costs[self.at], self.tuner.sessions.get(self.at)
        return cost * (own.best_seconds or 1) / (own.scale or 1) if own and own.trials else cost

    def launch(self, count: int, progress: float, seconds_left: float) -> int:
        started = (own := self.tuner.session(self.at)).launch(count, progress, seconds_left)
        self.is_spent = own.is_spent
        return started


class _Tuner:
    def __init__(
        self, builder: Builder, feeds: Feeds, queue: Queue, budget: Budget, seed: int | None, meter: Meter
    ) -> None:
        self.builder, self.queue, self.budget, self.seed, self.meter = builder, queue, budget, seed, meter
        self.feeds = feeds
        self.is_local, self.kernels = not queue.hardware, [use.kernel for use in builder.program.uses]
        self.seconds, count = budget.seconds or 0, len(builder.specs)
        self.sessions: dict[int, Session] = {}
        self.shares = [_Share(self, at) for at in range(count)]
        self.current, self.plain = builder.entries(), builder.entries([None] * count)
        #: The seconds of all calls of each kernel, before tuning.
        self.costs = np.zeros(count)

    def _by_kernel(self, times: np.ndarray) -> np.ndarray:
        """From the seconds of each call, along the last axis, to those of all calls of each kernel."""
        return times @ np.eye(len(self.costs))[self.kernels]

    @property
    def trials(self) -> int:
        return sum(len(own.trials) for own in self.sessions.values())

    def _show(self) -> None:
        done, gain = self.budget.used(0), self.costs.sum() / (sum(own.best_seconds for own in self.shares) or 1)
        self.meter.show(done, f"{self.trials} trials; about {gain:.2f}× so far; {self.seconds * (1 - done):.0f} s left")

    def session(self, at: int) -> Session:
        if at not in self.sessions:
            own = self.sessions[at] = Session(self.builder.specs[at], self.queue, None, self.seed, self._show)
            data, code = self.plain[at]
            own.built[own.start] = Answer(
                ({**data, "source": "", "function": "", "explanation": ""}, code), None, "", 0
            )
        return self.sessions[at]

    def _weigh(self) -> np.ndarray:
        if self.is_local:
            return self._by_kernel(median_times(self.builder.executable(self.current), self.feeds, 0.2))
        for share in self.shares:
            share.launch(1, 0, self.seconds)
        self.queue.finish(self.budget.began + self.seconds)
        return self._by_kernel(np.array([self.session(at).scale or 0 for at in self.kernels]))

    def _reserve(self) -> float:
        """The time for the last race and for building its winners."""
        builds = sum(own.build_seconds for own in self.sessions.values())
        return FINAL_SHARE * self.seconds + builds / min(self.queue.width, 2)

    def explore(self) -> None:
        self.costs, allocation = self._weigh(), Allocation(len(self.costs))
        for at, cost in enumerate(self.costs):  # timing the kernels as they are counts as each one's first round
            allocation.note_round(at, cost + 1e-9, is_last=not cost)
        explore(self.shares, allocation, self.queue, self.budget, self._reserve, ROUND)

    def winners(self) -> dict[int, tuple[Candidate, float]]:
        """The kernels that are to change, each with its new schedule and how many times faster that is."""
        self.queue.cancel()
        sessions, final = {at: own for at, own in self.sessions.items() if own.trials}, FINAL_SHARE * self.seconds
        found: dict[int, tuple[Candidate, float]] = {}
        if not self.is_local:
            for at, own in sessions.items():
                best, cost = own.final_race(final / len(sessions))
                if best != own.start and own.scale and cost:
                    found[at] = best, own.scale / cost
            return found
        leaders = {at: own.finalists(FINALISTS) for at, own in sessions.items() if own.scale}
        lineups = [list(self.current) for _ in range(1 + FINALISTS)]
        for at, listed in leaders.items():
            for lineup, leader in zip(lineups[1:], listed):
                lineup[at] = Entry(*sessions[at].built[leader].value)
        times = self._by_kernel(call_times(list(map(self.builder.executable, lineups)), self.feeds, final / 2))
        ratios = np.quantile(times[:, 1:] / (times[:, :1] + 1e-12), SURE, axis=0)
        for at, listed in leaders.items():
            if listed and (ratio := ratios[place := ratios[: len(listed), at].argmin(), at]) < 1 - MARGIN:
                found[at] = listed[place], 1 / ratio
        return found

    def keep(self, winners: dict[int, tuple[Candidate, float]]) -> list[Winner | None]:
        records, costs = list(map(load_winner, self.builder.specs)), self.costs.copy()
        for at, (winner, gain) in winners.items():
            records[at], costs[at] = (
                self.sessions[at].keep(winner, f"{gain:.2f}× the speed that it had"),
                costs[at] / gain,
            )
        for own in self.sessions.values():
            if own.failure:
                warnings.warn(f"one kernel stays as it is: {own.failure}", stacklevel=4)
        changes, gain = f"{len(winners)} of {len(costs)} kernels changed", self.costs.sum() / (costs.sum() or 1)
        self.meter.say(f"Tuned in {self.trials} trials: {changes}, for {gain:.2f}× the speed.")
        return records


def _better_graphs(builder: Builder, feeds: Feeds, budget: Budget, meter: Meter) -> Iterator[Builder]:
    """Each is clearly faster than the one before. One that would take too long to compile is left out."""
    seconds, best, tried = budget.seconds or 0, None, [[spec.digest for spec in builder.specs]]
    for change in (Choices()._asdict(), *CHANGES):
        if budget.used(0) > GRAPH_SHARE or (choices := builder.choices._replace(**change)) == builder.choices:
            continue
        rival = builder.under(choices)
        fresh = set(digests := [spec.digest for spec in rival.specs]).difference(*tried)
        if digests in tried or budget.used(0, len(fresh) * KERNEL_SECONDS) > GRAPH_SHARE:
            continue
        tried.append(digests)
        meter.show(budget.used(0), f"trying other layouts and groups, in {len(digests)} kernels")
        best, built = best or builder.executable(builder.entries()), rival.executable(rival.entries())
        times = run_times([best, built], feeds, GRAPH_RACE_SHARE * seconds)
        if (ratio := np.quantile(times[:, 1] / (times[:, 0] + 1e-12), SURE)) < 1 - MARGIN:
            meter.say(f"The graph is cut anew, into {len(digests)} kernels, for {1 / ratio:.2f}× the speed.")
            store_choices(builder.choices_path, choices)
            builder, best = rival, built
            yield builder


def tune_model(
    builder: Builder, feeds: Feeds, budget: Budget, seed: int | None, verbose: bool, cluster: str | None
) -> tuple[Builder, list[Winner | None]]:
    """The graph as it is best cut, and the schedule of each of its kernels, or None where that is the planner's."""
    if not builder.specs:
        return builder, []
    with POOL.borrowed(), queue_for(builder.specs[0], cluster) as queue, metered(verbose) as meter:
        try:
            for better in () if queue.hardware else _better_graphs(builder, feeds, budget, meter):
                builder = better
        except KeyboardInterrupt:
            return builder, list(map(load_winner, builder.specs))
        tuner = _Tuner(builder, feeds, queue, budget, seed, meter)
        with contextlib.suppress(KeyboardInterrupt):
            tuner.explore()
        return builder, tuner.keep(tuner.winners())
