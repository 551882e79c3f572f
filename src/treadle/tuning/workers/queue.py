"""The jobs of a search that are under way. Here they run on this computer; a cluster has a queue of its own."""

from __future__ import annotations

import collections
import functools
import itertools
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from treadle.planner.spec import Spec
from treadle.target.machine import usable_cpus
from treadle.tuning.workers import jobs
from treadle.tuning.workers.answers import Answer
from treadle.tuning.workers.pool import POOL, JobFunction


class Job(NamedTuple):
    """A function of `jobs` with its arguments. `then` is given its answer, exactly once unless it is cancelled."""

    function: JobFunction
    args: tuple[object, ...]
    timeout: float
    then: Callable[[Answer], object]


class Queue:
    """Builds run side by side, and then each timing alone."""

    #: What sets the timing machines apart from this computer, for the log.
    hardware = ""

    def __init__(self, width: int | None = None) -> None:
        #: How many builds run at once.
        self.width = width or usable_cpus()
        self.builds, self.timings = collections.deque[Job](), collections.deque[Job]()

    def __enter__(self) -> Self:
        POOL.start(self.width)
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    @property
    def pending(self) -> int:
        return len(self.builds) + len(self.timings)

    @property
    def room(self) -> int:
        """How many more trials are worth starting now."""
        return 0 if self.pending else 4 * self.width

    def seconds_a_trial(self, build: float, timing: float) -> float:
        return build / self.width + timing

    def portable(self, spec: Spec) -> Spec:
        """The spec as every worker will read it alike."""
        return spec

    def line_for(self, job: Job) -> collections.deque[Job]:
        return self.builds if job.function is jobs.build else self.timings

    def submit(self, job: Job) -> None:
        self.line_for(job).append(job)

    def cancel(self) -> None:
        self.builds.clear()
        self.timings.clear()

    def advance(self, deadline: float | None = None) -> None:
        """Work until some job is answered. What the deadline cuts off is dropped."""
        batch = [self.builds.popleft() for _ in range(len(self.builds))] or [self.timings.popleft()]
        timeout = max(job.timeout for job in batch)
        for job, answer in zip(
            batch, POOL.map(batch[0].function, [job.args for job in batch], self.width, timeout, deadline)
        ):
            if answer is not None:
                job.then(answer)

    def finish(self, deadline: float | None = None) -> None:
        """Answer every job, and those that the answers lead to; at the deadline, drop the rest."""
        while self.pending and (deadline is None or time.perf_counter() < deadline):
            self.advance(deadline)
        self.cancel()

    def map(
        self, function: JobFunction, calls: Sequence[tuple[object, ...]], timeout: float, deadline: float | None = None
    ) -> list[Answer]:
        """The answers in order: all of them, or only the first few if the deadline comes."""
        answers: dict[int, Answer] = {}
        for at, args in enumerate(calls):
            self.submit(Job(function, args, timeout, functools.partial(answers.__setitem__, at)))
        self.finish(deadline)
        return [answers[at] for at in itertools.takewhile(answers.__contains__, range(len(calls)))]
