"""Gives whole tiles a copy of the code with no guards, and each kind of partial tile one of its own.

A tile is a nest of vectorised and unrolled loops. Its guards are tested once, as far out as possible:

    for i1:                                  for i1:
      for k:                                   if i1 < 16: for k: for i2 in unroll(6): S
        for i2 in unroll(6):           ->      else:       for k: for i2 in unroll(6): if i2 < 4: S
          if i1 * 6 + i2 < 100: S

No test goes around several loop nests, since each would be copied for the tails of all the others.
An innermost loop is cut in two instead, so that it holds no test at all. Conditions of `if_then_else`
(padding) are treated like guards. Each copy is the original simplified under what its test establishes,
so no result changes. The classic view only cuts at guards marked `likely`, and unless told otherwise only
loops of symbolic extent.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from treadle import ir
from treadle.arith.interval import Interval, relax
from treadle.arith.linear import Linear, constant
from treadle.arith.simplify import Simplifier
from treadle.ir import ForKind, op
from treadle.ir.traverse import Visit, pre_order, statements
from treadle.lowering.options import Options
from treadle.lowering.scoped import turning_point
from treadle.lowering.simplify import Simplify, simplifier
from treadle.lowering.tighten import tighten_loops

#: Each nested test multiplies the code; past this many, guards become masks.
MAX_NESTED_TESTS = 5
#: So they do once this many stores have been written under one outermost test.
MAX_COPIED_STORES = 512
#: Or once those stores, when unrolled, hold this many conditions, each of which costs a proof.
MAX_COPIED_CONDITIONS = 4096
#: Leftover rows get a tile for each possible count, if there are at most this many.
MAX_LEFTOVERS = 8
_TILE_KINDS = (ForKind.VECTORIZED, ForKind.UNROLLED)


@dataclass
class _Edge:
    """Conditions that all hold in the tile if `room >= full`, and all fail if `room < empty`."""

    room: Linear
    full: int
    empty: int
    masks_lanes: bool


def _has_serial_loop(body: ir.Stmt) -> bool:
    return any(type(stmt) is ir.For and stmt.kind not in _TILE_KINDS for stmt in statements(body))


def _has_stages(stmt: ir.Stmt) -> bool:
    return type(stmt) is ir.SeqStmt and sum(map(_has_serial_loop, stmt.seq)) > 1


class _Peeler(Simplify):
    def __init__(self, context: Simplifier) -> None:
        super().__init__(context)
        self.settled: list[Any] = []
        self.stores = self.tests = 0
        #: How many copies unrolling will make of the statement at hand.
        self.copies = 1
        self._conditions: dict[int, list[ir.Expr]] = {}

    def visit_Store(self, store: ir.Store) -> Any:
        self.stores += 1
        self.tests += self.copies * len(self.conditions(store))
        return super().visit_Store(store)

    def visit_SeqStmt(self, block: ir.SeqStmt) -> Visit[ir.Stmt]:
        visit, parts = self.versions if _has_stages(block) else self.visited, []
        for part in block.seq:
            parts.append((yield from visit(part)))
        return ir.sequence(parts)

    def in_tile(self, loop: ir.For) -> bool:
        return loop.kind in _TILE_KINDS and "tail" not in loop.annotations and isinstance(loop.extent, ir.IntImm)

    def conditions(self, stmt: ir.Stmt) -> list[ir.Expr]:
        """The comparisons that decide what a statement does, apart from those of the statements in it."""
        if id(stmt) not in self._conditions:
            tests = [stmt.condition] if isinstance(stmt, ir.IfThenElse) else []
            if isinstance(stmt, ir.Store | ir.LetStmt):
                tests = [part.children()[0] for part in pre_order(stmt.value) if op.is_choice(part)]
            joined = (part for test in tests for part in pre_order(test, lambda p: isinstance(p, ir.And | ir.Or)))
            self._conditions[id(stmt)] = [part for part in joined if not isinstance(part, ir.And | ir.Or)]
        return self._conditions[id(stmt)]

    def _forms(self, body: ir.Stmt) -> Iterator[tuple[Linear, dict[ir.Var, Any]]]:
        """Each condition in `body` as a form, with what is defined between `body` and it."""
        todo: list[tuple[Any, dict[ir.Var, Any]]] = [(body, {})]
        while todo:
            stmt, inner = todo.pop()
            if _has_stages(stmt):
                continue
            for condition in self.conditions(stmt) if inner else ():
                form = self.context.inequality(condition)
                if form is not None and not form.is_data:
                    yield self.context.without_pinned(form), inner
            if isinstance(stmt, ir.For | ir.LetStmt):
                inner = {**inner, stmt.loop_var if isinstance(stmt, ir.For) else stmt.var: stmt}
            todo.extend((child, inner) for child in reversed(stmt.children()) if isinstance(child, ir.Stmt))

    def next_edge(self, body: ir.Stmt) -> _Edge | None:
        """The first group of the tile's conditions that can be decided here and has not been."""
        context, edges = self.context, dict[Any, _Edge]()
        if not self.settled:
            self.stores = self.tests = 0
        is_short = self.stores <= MAX_COPIED_STORES and self.tests <= MAX_COPIED_CONDITIONS
        may_copy = is_short and len(self.settled) < MAX_NESTED_TESTS
        for form, inner in self._forms(body) if may_copy else ():
            tile = form.where(lambda atom: not atom.variables.isdisjoint(inner))  # noqa: B023
            loops: list[Any] = [inner.get(var) for var in tile.variables]
            rest = form - tile
            if not (loops and rest.terms and all(type(loop) is ir.For and self.in_tile(loop) for loop in loops)):
                continue
            starts = [(loop, context.linear(loop.min)) for loop in loops]
            ranges = {loop.loop_var: Interval(at, at + int(loop.extent) - 1) for loop, at in starts}
            low, high = (None if end is None else end.value for end in relax(context, tile, ranges))
            if low is None or high is None or context.proves(rest + low) or context.proves(-rest - high - 1):
                continue
            step = math.gcd(*rest.terms.values())
            room = Linear({atom: c // step for atom, c in rest.terms.items()})
            full, empty = (-((rest.const + end) // step) for end in (low, high))
            if room.shape not in self.settled:
                edge = edges.setdefault(room.shape, _Edge(room, full, empty, False))
                edge.full, edge.empty = max(edge.full, full), min(edge.empty, empty)
                edge.masks_lanes |= any(loop.kind == ForKind.VECTORIZED for loop in loops)
        return next(iter(edges.values()), None)

    @contextlib.contextmanager
    def _case(self, edge: _Edge, fact: Linear) -> Iterator[None]:
        self.settled.append(edge.room.shape)
        try:
            with self.context.scope():
                self.context.assume(fact)
                yield
        finally:
            self.settled.pop()

    def versions(self, body: ir.Stmt) -> Visit[ir.Stmt]:
        """`body`, in a copy for each case of each edge."""
        edge = self.next_edge(body)
        if edge is None:
            return (yield body)
        is_full = edge.room - edge.full
        test = self.context.not_negative(is_full)
        with self._case(edge, is_full):
            whole = ir.NO_OP if ir.is_const(test, 0) else (yield from self.versions(body))
        with self._case(edge, -is_full - 1):
            partial = yield from self._partial(edge, body)
        return _branch(test, whole, partial)

    def _partial(self, edge: _Edge, body: ir.Stmt) -> Visit[ir.Stmt]:
        context, room = self.context, edge.room
        low, high = context.bounds(room)
        counts = range(max(edge.empty, low), min(edge.full - 1, high) + 1)
        if len(counts) > (1 if edge.masks_lanes or not _has_serial_loop(body) else MAX_LEFTOVERS):
            return (yield from self.versions(body))
        result: ir.Stmt | None = None
        if not counts or not context.proves(room - counts[0]):
            with context.scope():
                context.assume(-room + (counts[0] - 1 if counts else edge.full - 1))
                result = yield from self.versions(body)
        for count in counts:
            with context.scope():
                context.pin(room, count)
                case = yield from self.versions(body)
            result = case if result is None else _branch(context.not_negative(room - count), case, result)
        return result or ir.NO_OP

    def may_cut(self, loop: ir.For) -> bool:
        return loop.kind == ForKind.SERIAL and not _has_serial_loop(loop.body)

    def inside(self, loop: ir.For) -> Visit[ir.Stmt]:
        return self.visited(loop.body) if self.in_tile(loop) else self.versions(loop.body)

    def visit_For(self, loop: ir.For) -> Visit[ir.Stmt]:
        outside, extent = self.copies, self.context.linear(loop.extent)
        self.copies *= (extent.value or 1) if loop.kind == ForKind.UNROLLED else 1
        peeled = yield from self._pieces(loop, self.context.linear(loop.min), extent)
        self.copies = outside
        return peeled

    def _pieces(self, loop: ir.For, begin: Linear, extent: Linear, facts: tuple[Linear, ...] = ()) -> Visit[ir.Stmt]:
        """The part of `loop` from `begin`, cut at each edge that it crosses. `facts` hold inside it."""
        context, var = self.context, loop.loop_var
        edge = None

        def learn(*more: Linear) -> None:
            for fact in (*facts, *more):
                context.assume(context.substitute(fact, {var: context.linear(var)}))

        def uncut() -> Visit[ir.Stmt]:
            learn()
            return self.inside(loop)

        if self.may_cut(loop) and not (begin.is_data or extent.is_data):
            with context.scope():
                context.confine(var, begin, begin + extent - 1)
                learn()
                edge = self.next_edge(loop.body)
        slope = edge and edge.room.coefficient(var)
        if edge is None or not slope:
            return (yield from self.loop(loop, begin, extent, uncut))
        is_full = edge.room - edge.full
        turn = turning_point(context, is_full, var, slope)
        count = context.maximum(context.minimum(turn - begin, extent), constant(0))
        early, late = (begin, count), (begin + count, extent - count)

        def leftover() -> Visit[ir.Stmt]:
            learn(-is_full - 1)
            is_looping = var not in context.values
            return self._partial(edge, loop.body) if is_looping else self.inside(loop)

        with self._case(edge, constant(0)):
            whole = yield from self._pieces(loop, *(early if slope < 0 else late), (*facts, is_full))
            partial = yield from self.loop(loop, *(late if slope < 0 else early), leftover)
        return ir.sequence([whole, partial] if slope < 0 else [partial, whole])


def _branch(test: ir.Expr, then: ir.Stmt, otherwise: ir.Stmt) -> ir.Stmt:
    if ir.is_const(test, 0):
        return otherwise
    return (
        ir.guarded(test, then)
        if ir.is_no_op(otherwise) or ir.is_const(test, 1)
        else ir.IfThenElse(test, then, otherwise)
    )


class _ClassicPeeler(_Peeler):
    def in_tile(self, loop: ir.For) -> bool:
        return isinstance(loop.extent, ir.IntImm)

    def conditions(self, stmt: ir.Stmt) -> list[ir.Expr]:
        return [part for part in super().conditions(stmt) if ir.is_call(part, "tir.likely")]

    def may_cut(self, loop: ir.For) -> bool:
        return loop.kind == ForKind.SERIAL and not isinstance(loop.extent, ir.IntImm)

    def versions(self, body: ir.Stmt) -> Visit[ir.Stmt]:
        return self.visited(body)

    def _partial(self, edge: _Edge, body: ir.Stmt) -> Visit[ir.Stmt]:
        return self.visited(body)


class _EagerClassicPeeler(_ClassicPeeler):
    def may_cut(self, loop: ir.For) -> bool:
        return loop.kind == ForKind.SERIAL


def peel_tails(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    if options.simple_mode:
        return func
    classic = _EagerClassicPeeler if options.cut_constant_loops else _ClassicPeeler
    peeler = simplifier(func, options, classic if options.machine is None else _Peeler)
    whole = ir.For(ir.Var("function", "int64"), 0, 1, ForKind.PARALLEL, func.body)  # a place for the outermost tests
    func = func.with_body(peeler(whole))
    return tighten_loops(func, options) if isinstance(peeler, _EagerClassicPeeler) else func
