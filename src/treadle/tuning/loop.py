"""The tuning loop. It shares one budget among some tasks, giving the next round to the one that promises most."""

from __future__ import annotations

import math
import numbers
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from treadle.errors import ArgumentError
from treadle.tuning.log import FAILED_COST
from treadle.tuning.workers.queue import Queue


@dataclass(frozen=True)
class Budget:
    seconds: float | None = None
    trials: int | None = None
    began: float = field(default_factory=time.perf_counter)

    def __post_init__(self) -> None:
        for name, kind, noun in (("seconds", numbers.Real, "number"), ("trials", numbers.Integral, "integer")):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, kind) and 0 < float(value) < math.inf):
                raise ArgumentError(f"{name} must be a positive {noun}, got {value!r}")

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.began

    def used(self, trials: int, reserve: float = 0) -> float:
        """The share that is gone, counting `reserve` seconds more."""
        return max(trials / (self.trials or math.inf), (self.elapsed + reserve) / (self.seconds or math.inf))


class Task(Protocol):
    #: Whether it has nothing more to try.
    is_spent: bool

    @property
    def best_seconds(self) -> float | None: ...

    def launch(self, count: int, progress: float, seconds_left: float) -> int:
        """Start up to `count` trials, and say how many. It starts none if it must first hear of those under way."""


class Allocation:
    """Picks the task whose next round should lower `objective(costs)` most, or else each in turn."""

    def __init__(
        self,
        count: int,
        objective: Callable[[np.ndarray], float] = np.sum,
        takes_turns: bool = False,
        alpha: float = 0.2,
        window: int = 3,
    ) -> None:
        """`alpha` weighs what a task has gained over its last `window` rounds against what it may gain yet."""
        self.objective, self.takes_turns, self.alpha, self.window = objective, takes_turns, alpha, window
        #: For each task: its best cost, its rounds so far, and its best cost after each.
        self.costs, self.rounds = np.full(count, FAILED_COST), [0] * count
        self.history = [list[float]() for _ in range(count)]
        self.retired: set[int] = set()
        self._last = -1

    def _gradient(self, at: int) -> float:
        cost, lowered, history = self.costs[at], self.costs.copy(), self.history[at]
        lowered[at] -= cost * 1e-3
        slope = (self.objective(self.costs) - self.objective(lowered)) / (cost * 1e-3)
        lately = (history[-1] - history[-1 - self.window]) / self.window if len(history) > self.window else 0
        return slope * (self.alpha * lately - (1 - self.alpha) * cost / self.rounds[at])

    def next_task(self) -> int | None:
        alive = [at for at in range(len(self.rounds)) if at not in self.retired]
        if new := [at for at in alive if not self.rounds[at]]:
            return new[0]
        if len(alive) < 2:
            return alive[0] if alive else None
        if self.takes_turns:
            self._last = next((at for at in alive if at > self._last), alive[0])
            return self._last
        gradients = list(map(self._gradient, alive))
        return random.choice(alive) if min(gradients) == max(gradients) else alive[int(np.argmin(gradients))]

    def note_round(self, at: int, cost: float | None, is_last: bool) -> None:
        self.rounds[at] += 1
        self.costs[at] = min(self.costs[at], cost or FAILED_COST)
        self.history[at].append(self.costs[at])
        if is_last:
            self.retired.add(at)


def explore(
    tasks: Sequence[Task],
    allocation: Allocation,
    queue: Queue,
    budget: Budget,
    reserve: Callable[[], float] = float,
    round_size: float = math.inf,
) -> None:
    """Measure until the budget or the tasks are spent. `reserve` gives the seconds to leave for what follows."""
    launched, seconds, trials = 0, budget.seconds or math.inf, budget.trials or math.inf
    while True:
        before, room, kept = launched, queue.room, reserve() if budget.seconds else 0
        left = seconds - kept - budget.elapsed
        while (count := int(min(room, round_size, trials - launched))) > 0:
            if (at := allocation.next_task()) is None:
                break
            started = tasks[at].launch(count, budget.used(launched, kept), left)
            if not started and not tasks[at].is_spent:
                break
            allocation.note_round(at, tasks[at].best_seconds, tasks[at].is_spent)
            launched, room = launched + started, room - started
        if (launched == before and not queue.pending) or left + kept / 2 <= 0:
            return queue.cancel()
        if queue.pending:
            queue.advance(budget.began + seconds - kept / 2 if budget.seconds else None)
