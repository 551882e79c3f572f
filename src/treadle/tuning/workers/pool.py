"""Persistent workers. One that crashes, faults on a GPU or overruns its time is replaced, and its job is reported."""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Container, Iterator, Sequence

from treadle.errors import TreadleError
from treadle.tuning.workers.answers import Answer, Failure

#: A worker is replaced after this many jobs, since LLVM keeps a little of each.
JOBS_A_WORKER = 400
STARTUP_SECONDS = 120


#: A function that a worker can import.
JobFunction = Callable[..., object]


class _Worker:
    def __init__(self) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        self.errors = tempfile.TemporaryFile()
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, "-P", "-m", "treadle.tuning.workers", str(theirs.fileno())]
        # Its own session keeps Ctrl-C from it: the tuner decides what that means.
        self.process = subprocess.Popen(
            command,
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=self.errors,
            stderr=self.errors,
            env=environment,
            start_new_session=True,
        )
        theirs.close()
        self.jobs, self.is_ready, self.is_spare = 0, False, False

    def wait_until_ready(self) -> bool:
        try:
            self.is_ready = self.is_ready or (self.connection.poll(STARTUP_SECONDS) and self.connection.recv() is None)
        except (EOFError, OSError):
            return False
        return self.is_ready

    def stop(self) -> str:
        """End it, and say how it ended along with all that it printed."""
        self.process.kill()
        code = self.process.wait()
        self.connection.close()
        with self.errors:
            self.errors.seek(0)
            how = signal.Signals(-code).name if code < 0 else f"exit code {code}"
            return f"the worker ended with {how}\n{self.errors.read().decode(errors='replace')}"


class Pool:
    def __init__(self) -> None:
        self.workers: list[_Worker] = []
        self.lock = threading.RLock()

    def start(self, count: int) -> None:
        """Have `count` live workers on their way, without waiting for them."""
        for worker in [w for w in self.workers if w.process.poll() is not None or w.jobs >= JOBS_A_WORKER]:
            self._retire(worker)
        self.workers += [_Worker() for _ in range(count - len(self.workers))]

    def start_spare(self, count: int) -> None:
        """As `start`, for whoever borrows the pool next."""
        with self.lock:
            before = list(self.workers)
            self.start(count)
            for worker in self.workers:
                worker.is_spare |= worker not in before

    def _retire(self, worker: _Worker) -> str:
        self.workers.remove(worker)
        return worker.stop()

    def _idle(self, width: int, busy: Container[_Worker]) -> _Worker:
        for _ in range(3):
            self.workers += [_Worker() for _ in range(width - len(self.workers))]
            # All are waited for: one that is still starting would disturb a timing.
            failed = [self._retire(worker) for worker in list(self.workers) if not worker.wait_until_ready()]
            if not failed:
                return next(worker for worker in self.workers if worker not in busy)
        raise TreadleError(f"a measurement worker could not start: {failed[0]}")

    def map(
        self,
        job: JobFunction,
        jobs: Sequence[tuple[object, ...]],
        width: int,
        timeout: float,
        deadline: float | None = None,
    ) -> list[Answer | None]:
        """The answers of `each`, in order. None is one that `deadline` cut off."""
        return list(map(dict(self.each(job, jobs, width, timeout, deadline)).get, range(len(jobs))))

    def each(
        self,
        job: JobFunction,
        jobs: Sequence[tuple[object, ...]],
        width: int,
        timeout: float,
        deadline: float | None = None,
    ) -> Iterator[tuple[int, Answer]]:
        """Run the jobs, `width` at a time, and give each one's number and answer as it ends."""
        waiting, busy = list(reversed(range(len(jobs)))), dict[_Worker, tuple[int, float]]()
        with self.lock:
            self.start(min(width, len(jobs)))
            try:
                while (waiting or busy) and (deadline is None or time.perf_counter() < deadline):
                    if waiting and len(busy) < width:
                        worker, at = self._idle(len(busy) + 1, busy), waiting.pop()
                        busy[worker] = at, time.perf_counter()
                        self._send(worker, (job, jobs[at], timeout))
                        continue
                    until = min(min(start for _, start in busy.values()) + timeout, deadline or float("inf"))
                    multiprocessing.connection.wait(
                        [worker.connection for worker in busy], max(0, until - time.perf_counter())
                    )
                    for worker, (at, start) in list(busy.items()):
                        if (answer := self._collect(worker, time.perf_counter() - start, timeout)) is not None:
                            del busy[worker]
                            yield at, answer
            finally:
                for worker in (worker for worker in busy if worker in self.workers):
                    self._retire(worker)

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Spare workers, and those that start meanwhile, end afterwards, and so give back their memory."""
        before = [worker for worker in self.workers if not worker.is_spare]
        for worker in self.workers:
            worker.is_spare = False
        try:
            yield
        finally:
            if any(worker not in before for worker in self.workers):  # or else it need not wait for another thread
                with self.lock:
                    for worker in [worker for worker in self.workers if worker not in before]:
                        self._retire(worker)

    def _send(self, worker: _Worker, job: object) -> None:
        worker.jobs += 1
        try:
            worker.connection.send(job)
        except OSError:  # it has just died, which collecting its answer will find
            return

    def _collect(self, worker: _Worker, elapsed: float, timeout: float) -> Answer | None:
        try:
            if worker.connection.poll():
                value, failure, message = worker.connection.recv()
                if failure is Failure.DEVICE_FAULT:
                    self._retire(worker)
                return Answer(value, failure, message, elapsed)
        except (EOFError, OSError):
            worker.process.wait()
            return Answer(None, Failure.CRASH, self._retire(worker), elapsed)
        if elapsed < timeout:
            return None
        return Answer(None, Failure.TIMEOUT, f"no answer within {timeout:g} s; {self._retire(worker)}", elapsed)

    def close(self) -> None:
        while self.workers:
            self._retire(self.workers[0])


#: Building and timing share these workers and take turns, so nothing compiles on a core that is timing.
POOL = Pool()
atexit.register(POOL.close)
os.register_at_fork(after_in_child=lambda: vars(POOL).update(vars(Pool())))
