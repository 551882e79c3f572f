"""Stage schedules.

Most are orderly: they change the dataflow, then the loops, then place stages, then mark loops, and know which steps
are legal. The wild ones take any step at any time, on any loop, and claim nothing. Nor do those of scans.
"""

from __future__ import annotations

from collections.abc import Callable
from random import Random

from fuzz.computations import draw_program
from fuzz.program import Program
from fuzz.session import Session
from fuzz.stage_steps import Scheduler
from treadle.te.stage import Attach

WEIGHT = 50
BACKENDS = {"interpreter": 42, "lowered": 28, "llvm": 27, "c": 3}
#: The interpreter can run what is lowered for any CPU.
TARGETS = ("llvm -mcpu=x86-64", "llvm -mcpu=cascadelake", "llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1", "c")
#: Other ways from a schedule to a kernel.
ROUTES = (
    "check_bounds = False",
    "lowers_first = True",
    'func = treadle.lower(s, args)["main"]',
    'func = treadle.lower(s, args, simple_mode=True)["main"]',
    "s = s.normalize()",
    "s = s.copy()",
    "import pickle; s, args = pickle.loads(pickle.dumps((s, args)))",
)

Move = Callable[[Scheduler, str], None]
_S = Scheduler
DATAFLOW: dict[Move, float] = {_S.cache_read: 3, _S.cache_write: 3, _S.rfactor: 5, _S.change_layout: 1.5}
DATAFLOW |= {_S.rewrite: 1, _S.inline_reduction: 3, _S.tensorize: 0.5, _S.share: 4}
LOOPS: dict[Move, float] = {_S.split: 5, _S.fuse: 3, _S.reorder: 3, _S.tile: 1}
TILING: dict[Move, float] = {_S.register_tile: 1}
PLACES: dict[Move, float] = {_S.compute_at: 12, _S.compute_root: 1, _S.group: 0.5}
MARKS: dict[Move, float] = {_S.vectorize: 6, _S.unroll: 2, _S.parallel: 2, _S.set_tail: 1, _S.accumulate: 3}
MARKS |= {_S.pack: 1.5, _S.storage: 1.5, _S.hint: 0.7}


def program(rng: Random, budget: int) -> Program:
    return draw_program(rng, budget, scans=True)


def _schedule(rng: Random, session: Session) -> None:
    session.do("s = te.create_schedule([t.op for t in outputs])", legal=True)
    scheduler = Scheduler(rng, session, wild=rng.random() < 0.15)

    effort = rng.choice([1, 1, 1, 2])

    def take(moves: dict[Move, float], t: str, count: int) -> None:
        for move in rng.choices(list(moves), list(moves.values()), k=count):
            move(scheduler, t)

    if scheduler.wild:
        for _ in range(rng.randint(2, 14)):
            take(
                rng.choice([DATAFLOW, LOOPS, LOOPS, PLACES, MARKS, {_S.inline: 1}]), rng.choice([*scheduler.tensors]), 1
            )
        return
    for t, reducer in list(scheduler.tensors.items()):
        take({_S.rewrite: 1}, t, bool(reducer) and rng.random() < 0.3)
    for _ in range(rng.choice([0, 0, 1, 1, 2, 3]) * effort):
        take(DATAFLOW, rng.choice([*scheduler.tensors]), 1)
    s = session.names["s"]
    shares = any(stage.sibling or stage.buffer_mates for stage in s.stages)
    for t in scheduler.tensors:
        take({_S.inline: 1}, t, rng.random() < (0.03 if shares else 0.2))
    stored = [t for t in scheduler.tensors if scheduler.stage(t).attach_type != Attach.INLINE]
    stored.sort(key=lambda t: -s.stages.index(scheduler.stage(t)))
    for moves, counts in ((LOOPS, [0, 1, 1, 2, 3, 4]), (PLACES, [0, 1, 1]), (MARKS, [0, 1, 1, 2, 3])):
        for t in (t for t in stored if moves is MARKS or not shares or rng.random() < 0.15):
            if moves is LOOPS and rng.random() < 0.2:
                take(TILING, t, 1)
            else:
                take(moves, t, rng.choice(counts) * (1 if moves is PLACES else effort))


def draw(rng: Random, session: Session) -> None:
    _schedule(rng, session)
    if session.backend == "lowered" and rng.random() < 0.4:
        session.do(f'target = "{rng.choice(TARGETS)}"', legal=True)
    if rng.random() < 0.25:
        is_legal = all(step.legal or step.refused for step in session.outcome.case.steps)
        session.do(rng.choice(ROUTES), is_legal)
