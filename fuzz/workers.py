"""A process that runs cases, so that a crash or a hang is blamed on the case in hand and the run goes on."""

from __future__ import annotations

import contextlib
import multiprocessing
import signal
import time
from multiprocessing.connection import Connection

from fuzz.case import Case, Failure, Outcome
from fuzz.session import replay, run_new


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while request := pipe.recv():
            case, is_new = request
            pipe.send(run_new(case, pipe.send) if is_new else replay(case))


class Worker:
    """Started on first use, and again after a case has killed it."""

    def __init__(self, patience: float) -> None:
        self.patience = patience
        self.process: multiprocessing.process.BaseProcess | None = None

    def run(self, case: Case, is_new: bool = False) -> Outcome:
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(theirs,))
            self.process.start()
            theirs.close()
        deadline = time.monotonic() + self.patience
        try:
            self.pipe.send((case, is_new))
            while self.pipe.poll(max(deadline - time.monotonic(), 0)):
                if isinstance(message := self.pipe.recv(), Outcome):
                    return message
                case = message
            failure = Failure("hang", f"no answer in {self.patience} s")
        except (EOFError, ConnectionError):
            self.process.join()
            code = self.process.exitcode or 0
            failure = Failure(f"crash ({case.backend}): {signal.strsignal(-code) if code < 0 else f'status {code}'}")
        self.close(0)
        return Outcome(case, failure)

    def close(self, grace: float = 5) -> None:
        if self.process is not None:
            self.pipe.close()
            self.process.join(grace)
            self.process.kill()
            self.process.join()
            self.process = None
