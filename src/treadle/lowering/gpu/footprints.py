"""Which threads of a block touch which elements, found by working an index out at every point of its loops.

Tiles are small, so this is cheap, and it is exact where interval arithmetic would see every thread touch everything.
A condition that cannot be worked out is taken to hold.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from treadle import ir
from treadle.arith.simplify import Simplifier
from treadle.ir import op
from treadle.ir.dtype import INDEX_TYPES, info
from treadle.ir.intrinsics import PURE
from treadle.ir.traverse import find, post_order, pre_order, variables
from treadle.lowering.gpu import forms

MAX_POINTS = 1 << 18
_OPERATIONS: dict[Any, Any] = {
    **{ir.Add: np.add, ir.Sub: np.subtract, ir.Mul: np.multiply, ir.FloorDiv: np.floor_divide, ir.FloorMod: np.mod},
    **{ir.Min: np.minimum, ir.Max: np.maximum, ir.And: np.logical_and, ir.Or: np.logical_or, ir.Not: np.logical_not},
    **{ir.EQ: np.equal, ir.NE: np.not_equal, ir.LT: np.less, ir.LE: np.less_equal, ir.GT: np.greater},
    **{ir.GE: np.greater_equal, ir.Select: np.where, "tir.if_then_else": np.where, ir.Cast: np.int64},
    **{"tir.bitwise_and": np.bitwise_and, "tir.bitwise_or": np.bitwise_or, "tir.bitwise_xor": np.bitwise_xor},
}


def _operation(x: Any) -> Any:
    return _OPERATIONS.get(x.op.name if type(x) is ir.Call else type(x))


def _evaluated(root: ir.Expr, values: Mapping[ir.Var, Any]) -> Any:
    done: dict[int, Any] = {}
    with np.errstate(all="ignore"):
        for x in post_order(root):
            operands = [done[id(child)] for child in x.children()]
            done[id(x)] = _operation(x)(*operands) if operands else values[x] if isinstance(x, ir.Var) else x.value
    return done[id(root)]


@dataclasses.dataclass(frozen=True)
class Place:
    """Where a statement of a kernel stands."""

    threads: Mapping[ir.Var, int]
    #: The values of the threads and loops around it; None where they are not known.
    ranges: Mapping[ir.Var, range | None]
    conditions: tuple[ir.Expr, ...] = ()

    @staticmethod
    def of_launch(loops: list[ir.For]) -> Place:
        threads = {loop.loop_var: forms.steps_of(loop) for loop in forms.thread_loops(loops)}
        return Place(threads, {var: range(extent) for var, extent in threads.items()})

    def under(self, condition: ir.Expr) -> Place:
        return Place(self.threads, self.ranges, (*self.conditions, *op.conjuncts(condition)))

    def inside(self, stmt: Any) -> Iterator[tuple[ir.Stmt, Place]]:
        """The statements directly in `stmt`, each with its place."""
        if type(stmt) is ir.IfThenElse:
            yield from zip(stmt.statements(), map(self.under, (stmt.condition, ir.Not(stmt.condition))))
            return
        place = self
        if type(stmt) is ir.For:
            place = Place(self.threads, {**self.ranges, stmt.loop_var: self._values(stmt)}, self.conditions)
            if not isinstance(stmt.min, ir.IntImm) or not isinstance(stmt.extent, ir.IntImm):
                place = place.under(op.all_of(stmt.min <= stmt.loop_var, stmt.loop_var < stmt.min + stmt.extent))
        elif type(stmt) is ir.LetStmt:
            place = Place(self.threads, {**self.ranges, stmt.var: None}, self.conditions)
        yield from ((child, place) for child in stmt.statements())

    def _values(self, loop: ir.For) -> range | None:
        context = Simplifier()
        for var in variables(loop.min, loop.extent):
            if values := self.ranges.get(var):
                context.enter_loop(var, ir.const(values.start), ir.const(len(values)))
        low, high = (
            context.bounds(context.linear(loop.min))[0],
            context.bounds(context.linear(loop.min + loop.extent))[1],
        )
        return range(low, high) if -(2**31) < low <= high < 2**31 else None

    def points(self, *roots: ir.Expr) -> float:
        """At how many points some expressions must be worked out; infinite if they cannot be."""
        for x in (x for root in roots for x in pre_order(root)):
            is_known = (
                self.ranges.get(x) is not None if isinstance(x, ir.Var) else type(x) is ir.IntImm or _operation(x)
            )
            if not is_known or x.dtype not in (*INDEX_TYPES, "bool"):
                return math.inf
        return math.prod(len(self.ranges[var] or ()) for var in variables(*roots))


class Footprint(NamedTuple):
    #: Stands for the part of the index that is the same throughout a block.
    origin: Any
    elements: np.ndarray
    first_thread: np.ndarray
    last_thread: np.ndarray


@dataclasses.dataclass(eq=False)
class Access:
    pointer: ir.Var
    is_write: bool
    #: None if it may touch any element.
    index: ir.Expr | None
    place: Place

    @functools.cached_property
    def footprint(self) -> Footprint | None:
        if self.index is None:
            return None
        place, form = self.place, Simplifier().linear(forms.first_lane(self.index))
        origin = form.where(lambda atom: not atom.is_data and atom.variables.isdisjoint(place.ranges))
        roots = [(form - origin).to_expr("int64")]
        if place.points(*roots) > MAX_POINTS:
            return None
        for condition in place.conditions:
            roots += [condition] * (place.points(*roots, condition) <= MAX_POINTS)
        used = list(variables(*roots))
        values = dict(zip(used, np.meshgrid(*(np.array(place.ranges[v]) for v in used), indexing="ij", sparse=True)))
        first: Any = 0
        last: Any = 0
        for var, extent in place.threads.items():
            first, last = first * extent + values.get(var, 0), last * extent + values.get(var, extent - 1)
        index, *masks = (_evaluated(root, values) for root in roots)
        *grids, reached = np.broadcast_arrays(index, first, last, functools.reduce(np.logical_and, masks, np.True_))
        lanes = info(self.index.dtype).lanes
        index, first, last = (np.repeat(grid[reached], lanes) for grid in grids)
        elements, position = np.unique(index + np.arange(len(index)) % lanes, return_inverse=True)
        least, most = np.full(len(elements), np.iinfo(np.int64).max), np.full(len(elements), -1)
        np.minimum.at(least, position, first)
        np.maximum.at(most, position, last)
        return Footprint(origin.key, elements, least, most)

    def meets(self, other: Access) -> bool | None:
        """Whether two different threads touch one element, one by each access. None if that cannot be told."""
        a, b = self.footprint, other.footprint
        if a is None or b is None or a.origin != b.origin:
            return None
        _, here, there = np.intersect1d(a.elements, b.elements, assume_unique=True, return_indices=True)
        return bool(
            ((a.first_thread[here] != b.last_thread[there]) | (a.last_thread[here] != b.first_thread[there])).any()
        )


def own_accesses(stmt: Any, place: Place) -> Iterator[Access]:
    """What a statement touches, apart from the statements in it."""
    if type(stmt) is ir.Store:
        yield Access(stmt.buffer_var, True, stmt.index, place)
    for root in forms.own_expressions(stmt):
        # A call with an effect may take a load for the address at which it reads more.
        is_plain = type(stmt) is not ir.Evaluate or all(call.op.name in PURE for call in find(root, ir.Call))
        yield from (
            Access(load.buffer_var, False, load.index if is_plain else None, place) for load in find(root, ir.Load)
        )
        if ir.is_call(root, "tir.cp_async"):
            tile, start, source, _, size, _ = cast(Any, root.args)
            lanes = size.value // forms.bytes_of(tile.type_annotation.element_type.dtype)
            yield Access(tile, True, ir.Ramp(start, ir.ONE, lanes) if lanes > 1 else start, place)
            yield Access(source, False, None, place)
        else:
            yield from (Access(pointer, True, None, place) for pointer in forms.handed_on(root))
