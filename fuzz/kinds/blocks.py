"""Block schedules: any primitive, at any time.

A step is claimed to be legal only on a block that has its nest to itself, and while every step so far was.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from fuzz.computations import draw_program
from fuzz.program import Program
from fuzz.session import Session
from fuzz.stage_steps import COMMUTING, FACTORING, FACTORS
from treadle import ir, tir
from treadle.analysis.blocks import blocks as all_blocks
from treadle.errors import ArgumentError
from treadle.script import from_source
from treadle.tir.schedule.requirements import feeding
from treadle.tir.schedule.testing import verify_trace_roundtrip

WEIGHT = 30
BACKENDS = {"interpreter": 35, "lowered": 35, "llvm": 27, "c": 3}
COPY = """
@T.prim_func
def copy(a: T.handle, b: T.handle) -> None:
    A = T.match_buffer(a, ({size},), "{dtype}", offset_factor=1)
    B = T.match_buffer(b, ({size},), "{dtype}", offset_factor=1)
    with T.block("root"):
        T.reads([A[0:{size}]])
        T.writes([B[0:{size}]])
        for i in T.{kind}(0, {size}):
            with T.block("copy"):
                v = T.axis.spatial({size}, i)
                B[v] = A[v]
"""


def copy_intrinsic(dtype: str, size: int) -> str:
    """The name of an intrinsic that copies a row."""
    if tir.TensorIntrin.get(name := f"fuzz.copy.{dtype}.{size}", allow_missing=True) is None:
        sources = (COPY.format(dtype=dtype, size=size, kind=kind) for kind in ("serial", "vectorized"))
        tir.TensorIntrin.register(name, *map(from_source, sources))
    return name


def check_replay(sch: tir.Schedule, original: ir.PrimFunc) -> None:
    verify_trace_roundtrip(sch, original, debug_mask="none")
    exec(str(sch.trace), {"sch": (again := tir.Schedule(original))})
    ir.assert_structural_equal(again.mod, sch.mod)


def check_script(sch: tir.Schedule) -> None:
    ir.assert_structural_equal(from_source(sch.mod.script()), sch.mod, map_free_vars=True)  # for a first shape of m + 3


def program(rng: Random, budget: int) -> Program:
    """One without a reduction of tuples, which a block cannot hold."""
    while True:
        found = draw_program(rng, budget)
        if not any(stage.reducer and len(stage.names) > 1 for stage in found.stages):
            return found


class Scheduler:
    """Each public method takes one step, on the block whose handle is in the variable `b`."""

    def __init__(self, rng: Random, session: Session) -> None:
        self.rng, self.session, self.sch = rng, session, session.names["sch"]
        self.is_tame = True
        #: The variables that hold blocks, each with the text of the reducer that it came from.
        self.reducers: dict[str, str] = {}
        present = {block.name_hint for block in all_blocks(self.sch.mod)}
        for stage in session.program.stages:
            for name in (session.names[name].name for name in stage.names):
                if name in present:
                    self._add(f'get_block("{name}")', stage.reducer, legal=True)

    def _do(self, line: str, legal: bool = False) -> bool:
        legal = legal and self.is_tame
        is_taken = self.session.do(line, legal)
        self.is_tame &= legal or not is_taken
        return is_taken

    def _add(self, call: str, reducer: str = "", legal: bool = False) -> str | None:
        name = self.session.fresh("b")
        if not self._do(f"{name} = sch.{call}", legal):
            return None
        self.reducers[name] = reducer
        return name

    def blocks(self) -> list[str]:
        """Those that are still there."""
        return [b for b in self.reducers if self._sref(b) is not None]

    def _sref(self, b: str) -> Any:
        try:
            return self.sch.get_sref(self.session.names[b])
        except ArgumentError:
            return None

    def _loops(self, b: str) -> list[ir.For]:
        return [at.stmt for at in self._sref(b).loops]

    @staticmethod
    def _name(b: str, *places: int) -> str:
        return ", ".join(f"sch.get_loops({b})[{at}]" for at in places)

    def _places(self, b: str, spatial: bool | None = None) -> list[int]:
        """The loops that feed only one kind of iterator, or now and then all."""
        loops = self._loops(b)
        if spatial is None or self.rng.random() < 0.1:
            return list(range(len(loops)))
        return [at for at in range(len(loops)) if self._feeds_only(b, at, spatial)]

    def _feeds_only(self, b: str, at: int, spatial: bool) -> bool:
        node, var = self._sref(b).node, self._loops(b)[at].loop_var
        return var in feeding(node, spatial) - feeding(node, not spatial)

    def _is_alone(self, b: str) -> bool:
        """Whether the block is one store, alone in plain loops from 0, and the only writer of its output."""
        sref = self._sref(b)
        loops = sref.loops
        return (
            isinstance(sref.stmt.body, ir.BufferStore)
            and self.sch.state.get_block_scope(sref.scope).is_sole_writer(sref)
            and all(outer.stmt.body is inner.node for outer, inner in zip(loops, [*loops[1:], sref]))
            and all(self._is_plain(at.stmt) and not ir.is_const(at.stmt.extent, 0) for at in loops)
        )

    @staticmethod
    def _is_plain(loop: ir.For) -> bool:
        return ir.is_const(loop.min, 0) and not loop.annotations and loop.thread_binding is None

    def _is_inner(self, buffer: ir.Buffer) -> bool:
        return buffer not in self.sch.mod["main"].buffer_map.values()

    def _partners(self, b: str, consumers: bool) -> list[str]:
        sref = self._sref(b)
        scope = self.sch.state.get_block_scope(sref.scope)
        found = scope.consumers(sref) if consumers else scope.producers(sref)
        return [other for other in self.blocks() if self._sref(other) in found]

    def _reducer_is(self, b: str, kinds: Sequence[str]) -> bool:
        return any(kind in self.reducers[b] for kind in kinds)

    def split(self, b: str) -> None:
        if places := self._places(b):
            loop, size = self._name(b, at := self.rng.choice(places)), self.rng.choice(FACTORS)
            factors = self.rng.choice([[None, size]] * 4 + [[size, None], [2, None, size]])
            if self.rng.random() < 0.1:
                self._do(f"sch.split({loop}, sch.sample_perfect_tile({loop}, 3))")
            else:
                keeps = self.rng.random() < 0.1
                self._do(f"sch.split({loop}, {factors}, {keeps})", self._is_plain(self._loops(b)[at]))

    def fuse(self, b: str) -> None:
        if len(places := self._places(b)) > 1:
            at = self.rng.choice(places[:-1])
            self._do(f"sch.fuse({self._name(b, *places[at : at + self.rng.choice([2, 2, 3])])})", self._is_alone(b))

    def reorder(self, b: str) -> None:
        if len(places := self._places(b)) > 1:
            order = self.rng.sample(places, self.rng.randint(2, len(places)))
            commutes = not self.reducers[b] or self._reducer_is(b, COMMUTING)
            node = self._sref(b).node
            mixed = feeding(node, spatial=True) & feeding(node, spatial=False)  # swapped, they may delay the init
            self._do(f"sch.reorder({self._name(b, *order)})", self._is_alone(b) and commutes and len(mixed) < 2)

    def mark(self, b: str) -> None:
        how = self.rng.choice(["parallel"] * 8 + ["vectorize"] * 12 + ["unroll"] * 4)
        places = self._places(b, None if how == "unroll" else True)
        if how != "parallel":
            extents = [self._loops(b)[at].extent for at in places]
            places = [at for at, x in zip(places, extents) if isinstance(x, ir.IntImm) and x.value <= 17][-2:]
        if places:
            at = self.rng.choice(places)
            legal = how == "unroll" or (self._is_alone(b) and self._feeds_only(b, at, spatial=True))
            self._do(f"sch.{how}({self._name(b, at)})", legal)

    def bind(self, b: str) -> None:
        """On a copy, since no CPU could run the result."""
        if places := self._places(b):
            thread = self.rng.choice(["threadIdx.x", "blockIdx.x", "vthread.x"])
            self._do(f'loop = {self._name(b, self.rng.choice(places))}; sch.copy().bind(loop, "{thread}")')

    def cache(self, b: str) -> None:
        own, scope = self._sref(b).stmt, self.rng.choice(["local", "global"])
        if own.reads and self.rng.random() < 0.5:
            at = self.rng.randrange(len(own.reads))
            only = f", [{b}]" * (self.rng.random() < 0.3)
            buffer = own.reads[at].buffer
            writers = set(self.sch.state.get_block_scope(self._sref(b).scope).writers.get(buffer, ()))
            legal = not self._is_inner(buffer) and len(writers) < 2 and own.init is None and self._is_alone(b)
            self._add(f'cache_read({b}, {at}, "{scope}"{only})', legal=legal)
        else:
            self._add(f'cache_write({b}, 0, "{scope}")', legal=self._is_alone(b))

    def move(self, b: str) -> None:
        is_producer = self.rng.random() < 0.6
        if (partners := self._partners(b, is_producer)) and (places := self._places(host := self.rng.choice(partners))):
            legal = is_producer and len(partners) == 1 and self._is_inner(self._sref(b).stmt.writes[0].buffer)
            options = f"{self.rng.random() < 0.3}, {self.rng.choice([-1, -1, -1, -2])}"
            call = f"{'' if is_producer else 'reverse_'}compute_at({b}, {self._name(host, self.rng.choice(places))}"
            self._do(f"sch.{call}, {options})", legal and self._is_alone(b) and self._is_alone(host))

    def move_anywhere(self, b: str) -> None:
        self._do(f"sch.compute_at({b}, sch.sample_compute_location({b}))")

    def inline(self, b: str) -> None:
        own = self._sref(b).stmt
        if self.rng.random() < 0.4:
            self._do(f"sch.reverse_compute_inline({b})")
        else:
            legal = self._is_alone(b) and not self.reducers[b] and self._is_inner(own.writes[0].buffer)
            self._do(f"sch.compute_inline({b})", legal)

    def decompose(self, b: str) -> None:
        if self._sref(b).stmt.init is not None and (places := self._places(b)):
            at = self.rng.choice(places)
            legal = self._is_alone(b) and all(self._feeds_only(b, outer, spatial=True) for outer in range(at))
            self._add(f"decompose_reduction({b}, {self._name(b, at)})", legal=legal)

    def rfactor(self, b: str) -> None:
        if self._sref(b).stmt.init is not None and (places := self._places(b, spatial=False)):
            at, node = self.rng.choice(places), self._sref(b).node
            legal = self._is_alone(b) and self._feeds_only(b, at, spatial=False) and self._reducer_is(b, FACTORING[:4])
            legal = legal and self._loops(b)[at].kind == ir.ForKind.SERIAL
            legal = legal and feeding(node, spatial=True).isdisjoint(feeding(node, spatial=False))
            self._add(f"rfactor({self._name(b, at)}, {self.rng.choice([0, -1])})", self.reducers[b], legal)

    def blockize(self, b: str) -> None:
        if places := self._places(b):
            self._add(
                f"blockize({self._name(b, self.rng.choice(places))}, {self.rng.random() < 0.5})", self.reducers[b]
            )

    def tensorize(self, b: str) -> None:
        dtype, size = self._sref(b).stmt.writes[0].buffer.dtype, self.rng.choice([2, 3, 4])
        if (copy := self._add(f'cache_write({b}, 0, "global")')) and self._loops(copy):
            self.move(copy)
        if copy and self._loops(copy) and self._do(f"row = sch.split({self._name(copy, -1)}, [None, {size}])[1]"):
            self._do(f'sch.tensorize(row, copy_intrinsic("{dtype}", {size}))')

    def transform_layout(self, b: str) -> None:
        buffer, size = self._sref(b).stmt.writes[0].buffer, self.rng.choice(FACTORS[:-3])
        if self._is_inner(buffer) and (names := [f"i{at}" for at in range(len(buffer.shape))]):
            first, *rest = self.rng.sample(names, len(names))
            parts = self.rng.choice([[first], [f"{first} + 1"], *[[f"{first} // {size}", f"{first} % {size}"]] * 3])
            index_map = f"lambda {', '.join(names)}: [{', '.join([parts[0], *rest, *parts[1:]])}]"
            self._do(f'sch.transform_layout({b}, ("write", 0), {index_map}, {self.rng.choice([None, 0])})')

    def stage(self, b: str) -> None:
        own = self._sref(b).stmt
        if self.rng.random() < 0.5:
            self._do(f"sch.pad_einsum({b}, {self.rng.choices([1, 2, 4], k=len(own.iter_vars))})")
        else:
            self._add(
                f"reindex({b}, {self.rng.choice([('write', 0), *(('read', at) for at in range(len(own.reads)))])})"
            )

    def note(self, b: str) -> None:
        calls = [f"storage_align({b}, 0, 0, {self.rng.choice(FACTORS)}, 1)", f'set_scope({b}, 0, "local")']
        calls += [f"add_unit_loop({self.rng.choice([b, *(self._name(b, at) for at in self._places(b))])})"] * 2
        calls += [
            f'annotate({b}, "note", ["a", sch.sample_categorical([1, 2], [0.5, 0.5])])',
            f'unannotate({b}, "note")',
        ]
        self._do(f"sch.{self.rng.choice([*calls, 'enter_postproc()'])}")


_S = Scheduler
MOVES: dict[Callable[[Scheduler, str], None], float] = {_S.split: 8, _S.fuse: 5, _S.reorder: 5, _S.mark: 6, _S.cache: 4}
MOVES |= {_S.move: 12, _S.move_anywhere: 0.5, _S.inline: 1.5, _S.decompose: 4, _S.rfactor: 5, _S.blockize: 1.5}
MOVES |= {_S.tensorize: 0.7, _S.transform_layout: 1.5, _S.stage: 1.5, _S.note: 2, _S.bind: 0.3}


def draw(rng: Random, session: Session) -> None:
    session.do("from fuzz.kinds.blocks import check_replay, check_script, copy_intrinsic", legal=True)
    session.do(
        'sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")', legal=True
    )
    scheduler = Scheduler(rng, session)
    b = rng.choice(scheduler.blocks())
    for move in rng.choices(list(MOVES), list(MOVES.values()), k=rng.choice([3, 5, 8, 12, 18])):
        if not (blocks := scheduler.blocks()):  # padding makes blocks that have no handle here
            break
        move(scheduler, b := b if b in blocks and rng.random() < 0.5 else rng.choice(blocks))
    if session.backend == "interpreter" and 0 in session.program.sizes.values():
        session.do('func = treadle.lower(sch.mod)["main"]')  # only lowering runs the init of an empty reduction
    for check in ("check_replay(sch, original)", "check_script(sch)"):
        if rng.random() < 0.08:
            session.do(check, legal=True)
