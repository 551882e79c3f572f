"""Stage schedules."""

from random import Random

from fuzz.session import Session

WEIGHT = 50
BACKENDS = {"interpreter": 45, "lowered": 25, "llvm": 27, "c": 3}


def draw(rng: Random, session: Session) -> None:
    session.do("s = te.create_schedule([t.op for t in outputs])", legal=True)
