"""Intervals as users see them: with expressions for ends."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from treadle import ir
from treadle.arith.interval import OPEN, Interval, hull, relax
from treadle.arith.linear import constant
from treadle.arith.simplify import Simplifier
from treadle.ir.dtype import info
from treadle.ir.node import Object
from treadle.ir.op import is_choice

NEG_INF, POS_INF = ir.Var("neg_inf", "handle"), ir.Var("pos_inf", "handle")


def neg_inf() -> ir.Var:
    return NEG_INF


def pos_inf() -> ir.Var:
    return POS_INF


class IntSet(Object):
    """A set of integers. Every one is an `IntervalSet`."""

    @staticmethod
    def single_point(point: Any) -> IntervalSet:
        return IntervalSet(point, point)

    @staticmethod
    def vector(vec: Any) -> IntervalSet:
        """A set that holds every lane."""
        context, x = Simplifier(), ir.as_expr(vec)
        return IntervalSet.of(covering(context, x, {}), info(x.dtype).scalar)


class IntervalSet(IntSet):
    """Inclusive symbolic bounds. An open side is the variable `neg_inf` or `pos_inf`; the empty set swaps them."""

    def __init__(self, min_value: Any, max_value: Any) -> None:
        self.min_value, self.max_value = ir.as_expr(min_value), ir.as_expr(max_value)

    @staticmethod
    def of(interval: Interval, dtype: str) -> IntervalSet:
        low, high = interval
        return IntervalSet(low.to_expr(dtype) if low else NEG_INF, high.to_expr(dtype) if high else POS_INF)

    def interval(self, context: Simplifier) -> Interval:
        ends = (self.min_value, self.max_value)
        return Interval(*(None if end.dtype == "handle" else context.linear(end) for end in ends))

    def is_nothing(self) -> bool:
        return self.min_value is POS_INF or self.max_value is NEG_INF

    def is_everything(self) -> bool:
        return self.min_value is NEG_INF and self.max_value is POS_INF

    def __repr__(self) -> str:
        return f"IntervalSet[{self.min_value!r}, {self.max_value!r}]"


def _corners(context: Simplifier, x: Any, a: Interval, b: Interval) -> Interval:
    """Of a product, or of a quotient whose divisor keeps its sign."""
    ends = [end for end in (*a, *b) if end is not None]
    if len(ends) < 4 or not (type(x) is ir.Mul or context.proves(ends[2] - 1) or context.proves(-ends[3] - 1)):
        return OPEN
    pairs = itertools.product(ends[:2], ends[2:])
    points = (context.linear(type(x)(*(end.to_expr(x.dtype) for end in pair))) for pair in pairs)
    return hull(context, (Interval(point, point) for point in points))


def covering(context: Simplifier, x: ir.Expr, ranges: Mapping[ir.Var, Interval]) -> Interval:
    """An interval that holds the values of `x`, in every lane, as the variables run over their ranges."""
    if isinstance(x, ir.Broadcast):
        return covering(context, x.value, ranges)
    if isinstance(x, ir.Ramp) or is_choice(x):
        cases = [x.base, x.base + x.stride * (x.lanes - 1)] if isinstance(x, ir.Ramp) else x.children()[1:]
        return hull(context, (covering(context, case, ranges) for case in cases))
    found = relax(context, context.linear(x), ranges) if info(x.dtype).lanes == 1 else OPEN
    if None not in found or not isinstance(x, ir.Add | ir.Sub | ir.Mul | ir.Div | ir.FloorDiv | ir.Mod):
        return found
    a, b = (covering(context, part, ranges) for part in x.children())
    if isinstance(x, ir.Add | ir.Sub):
        b = b if isinstance(x, ir.Add) else Interval(b.high and -b.high, b.low and -b.low)
        other = Interval(a.low and b.low and a.low + b.low, a.high and b.high and a.high + b.high)
    elif isinstance(x, ir.Mod):
        top = b.low and b.high and context.maximum(context.maximum(b.high, -b.low) - 1, constant(0))
        other = Interval(constant(0) if a.low and context.proves(a.low) else top and -top, top)
    else:
        other = _corners(context, x.with_children([ir.const(1, info(x.dtype).scalar)] * 2), a, b)
    return Interval(found.low or other.low, found.high or other.high)


def union_lower_bound(sets: Iterable[IntervalSet]) -> IntervalSet:
    """An interval inside the union: the first set, joined with those that provably touch it."""
    context, left = Simplifier(), [own for own in sets if not own.is_nothing()]
    if not left:
        return IntervalSet(POS_INF, NEG_INF)
    dtype = next(
        (end.dtype for own in left for end in (own.min_value, own.max_value) if end.dtype != "handle"), "int32"
    )
    found, *others = (own.interval(context) for own in left)

    def reaches(first: Interval, second: Interval) -> bool:
        return first.high is None or second.low is None or context.proves(first.high + 1 - second.low)

    while touching := [at for at, own in enumerate(others) if reaches(own, found) and reaches(found, own)]:
        found = hull(context, [found, others.pop(touching[0])])
    return IntervalSet.of(found, dtype)
