"""Computations and schedules from the fuzzer, for tests that check more of them than it does."""

import itertools
from random import Random

from fuzz.case import Case
from fuzz.computations import draw_program
from fuzz.kinds import kinds
from fuzz.session import Session, run_new


def require_sound(kind, backend, seed):
    outcome = run_new(Case(kind, backend, seed))
    assert outcome.failure is None, f"{outcome.failure}\n{outcome.case.script()}"
    return outcome


def stage_schedule(seed, budget=24):
    """The first one from this seed on that builds: the schedule, its arguments, and the session that drew it."""
    for own in itertools.count(seed * 100):
        rng = Random(own)
        session = Session(Case("stages", "interpreter", own, draw_program(rng, budget)))
        outcome = session.run(lambda: kinds()["stages"].draw(rng, session))
        assert outcome.failure is None, f"{outcome.failure}\n{outcome.case.script()}"
        if outcome.compared and "func" not in session.names:
            return session.names["s"], session.names["args"], session
