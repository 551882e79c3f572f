"""Deals seeds out to workers, and shrinks what fails."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

from fuzz.case import Case, Outcome
from fuzz.kinds import kinds
from fuzz.report import Report
from fuzz.shrink import shrink
from fuzz.workers import Worker


def plan(seeds: Iterable[int], only: Collection[str] = (), backends: Collection[str] = ()) -> Iterator[Case]:
    """A kind and a back end for each seed. Those three decide the rest of a case."""
    weights = {
        (name, backend): kind.WEIGHT * weight / sum(kind.BACKENDS.values())
        for name, kind in kinds().items()
        for backend, weight in kind.BACKENDS.items()
        if (not only or name in only) and (not backends or backend in backends)
    }
    if not weights:
        raise SystemExit("none of these kinds runs on any of these back ends")
    for seed in seeds:
        ((name, backend),) = Random(f"plan {seed}").choices(list(weights), list(weights.values()))
        yield Case(name, backend, seed)


def run(
    cases: Iterator[Case],
    jobs: int = 1,
    seconds: float = float("inf"),
    patience: float = 60,
    watch: Callable[[Outcome], bool] = lambda outcome: True,
) -> Report:
    """Run until the cases or the time are used up, `watch` gives false, or the user interrupts."""
    report, lock, stop, deadline = Report(), threading.Lock(), threading.Event(), time.monotonic() + seconds

    def work() -> None:
        with contextlib.closing(Worker(patience)) as worker:
            while not stop.is_set() and time.monotonic() < deadline:
                with lock:
                    case = next(cases, None)
                if case is None:
                    return
                outcome = worker.run(case, is_new=True)
                with lock:
                    report.add(outcome)
                    if not watch(outcome):
                        stop.set()

    with ThreadPoolExecutor(jobs) as pool, contextlib.suppress(KeyboardInterrupt):
        try:
            for job in [pool.submit(work) for _ in range(jobs)]:
                job.result()
        finally:
            stop.set()
    return report


def write_script(outcome: Outcome, folder: Path, seconds: float, patience: float = 60) -> Path:
    """Shrink a failure for at most about `seconds`, and write it as a script."""
    with contextlib.closing(Worker(patience)) as worker:
        small = shrink(outcome, worker.run, seconds)
    case, failure = small.case, small.failure
    assert failure is not None
    origin = f"python -m fuzz --only {case.kind} --backends {case.backend} --seed {case.seed} --cases 1"
    notes = "".join(f"# {line}\n" for line in (origin, *f"{failure.cause}\n{failure.detail}".splitlines()))
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{case.kind}_{case.backend}_{case.seed}.py"
    path.write_text(notes + case.script(), errors="backslashreplace")
    return path
