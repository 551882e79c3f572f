"""Runs one case in this process: drawn from its seed, or replayed from its data."""

from __future__ import annotations

import dataclasses
import itertools
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import Any

from fuzz import backends
from fuzz.case import IMPORTS, Case, Failure, Outcome, Step, gist
from fuzz.computations import draw_program
from fuzz.kinds import kinds
from fuzz.program import Program
from treadle.errors import InternalError, TreadleError

#: The most points that a stage may have. The interpreter is slow.
BUDGETS = {"interpreter": (12, 24, 48), "lowered": (12, 24, 48), "cuda": (60, 300, 1000)}
NATIVE_BUDGETS = (60, 400, 3000)
#: Why a definition may be refused: an operand has folded to a constant that the operator does not take.
BAD_CONSTANTS = ("divided by the constant zero", "cannot shift")


class Session:
    """The variables of a case's script, and the steps taken so far. `announce` sees the case before each step."""

    def __init__(self, case: Case, announce: Callable[[Case], object] = id) -> None:
        self.outcome, self.announce = Outcome(dataclasses.replace(case, steps=())), announce
        self.backend, self.program = case.backend, case.program or Program()
        self.names: dict[str, Any] = {}
        self._numbers = itertools.count()
        self._refusals = (TreadleError, *getattr(kinds()[case.kind], "ALLOWED", ()))

    def fresh(self, prefix: str) -> str:
        return f"{prefix}_{next(self._numbers)}"

    def _record(self, steps: Sequence[Step]) -> None:
        self.outcome.case = dataclasses.replace(self.outcome.case, steps=tuple(steps))

    def _scheduled(self) -> object:
        return self.names["sch"].mod["main"] if "sch" in self.names else None

    def do(self, line: str, legal: bool = False) -> bool:
        """Execute a line. Gives whether Treadle accepted it."""
        before = self.outcome.case.steps
        self._record([*before, Step(line, legal)])
        self.announce(self.outcome.case)
        scheduled = self._scheduled()
        try:
            exec(line, self.names)
        except self._refusals as error:
            self.outcome.step_refusals.append(self._reason(error, legal))
            if self._scheduled() is not scheduled:
                raise Failure("a refused step changed the function", str(error)) from error
            self._record([*before, Step(line, legal, refused=True)])
            return False
        return True

    @staticmethod
    def _reason(error: Exception, legal: bool) -> str:
        if isinstance(error, InternalError):
            raise error
        if legal:
            raise Failure(f"legal, but refused: {gist(str(error))}", str(error)) from error
        return gist(str(error))

    def _define(self, define: Any) -> bool:
        try:
            self.names.update(define(self.names["te"], self.names["tir"]))
        except TreadleError as error:
            self.outcome.refusal = next((reason for reason in BAD_CONSTANTS if reason in str(error)), None)
            if self.outcome.refusal is None:
                raise
        return self.outcome.refusal is None

    def _check(self, define: Any) -> None:
        outcome, case = self.outcome, self.outcome.case
        self.announce(case)
        if backends.SUBJECTS.isdisjoint(self.names):
            outcome.refusal = outcome.step_refusals[-1] if outcome.step_refusals else "nothing to build"
            return
        try:
            counts = backends.check(define, self.names, case.backend, self.program.sizes, case.seed)
            outcome.elements, outcome.compared = counts
        except TreadleError as error:
            outcome.refusal = self._reason(error, all(step.legal or step.refused for step in case.steps))

    def run(self, take_steps: Callable[[], object]) -> Outcome:
        start = time.process_time()
        try:
            exec(IMPORTS, self.names)
            if self.outcome.case.program is None:
                take_steps()
                self.outcome.elements, self.outcome.compared = self.names.get("counts", (0, 0))
            else:
                define = self.program.function()
                if self._define(define):
                    take_steps()
                    self._check(define)
        except Failure as failure:
            self.outcome.failure = Failure(failure.cause, failure.detail)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"{type(error).__name__} in {Path(frame.filename).name}, {frame.name}: {gist(str(error))[:50]}"
            self.outcome.failure = Failure(cause, "".join(traceback.format_exception(error, limit=-6)))
        self.outcome.seconds = time.process_time() - start
        return self.outcome


def run_new(case: Case, announce: Callable[[Case], object] = id) -> Outcome:
    """Draw the computation and the steps of a case that has only its kind, back end and seed."""
    kind, rng = kinds()[case.kind], Random(case.seed)
    if case.backend not in ("none", "onnx"):
        budget = rng.choice(BUDGETS.get(case.backend, NATIVE_BUDGETS))
        case = dataclasses.replace(case, program=getattr(kind, "program", draw_program)(rng, budget))
    session = Session(case, announce)
    return session.run(lambda: kind.draw(rng, session))


def replay(case: Case) -> Outcome:
    session = Session(case)
    return session.run(lambda: [session.do(step.line, step.legal) for step in case.steps])
