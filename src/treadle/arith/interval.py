"""Symbolic intervals: the values that an index takes while some variables run over their ranges."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from treadle import ir
from treadle.arith.algebra import Algebra
from treadle.arith.linear import Atom, Kind, Linear, constant, monomial


class Interval(NamedTuple):
    """Inclusive ends. None is an open side."""

    low: Linear | None
    high: Linear | None


OPEN = Interval(None, None)
MAX_SEARCHED_SPAN = 1 << 16


def relax(algebra: Algebra, x: Linear, ranges: Mapping[ir.Var, Interval]) -> Interval:
    """Bounds on `x` that use no variable of `ranges`, which lists them from the outermost in."""
    ends: list[Linear | None] = [x, x]
    for var in reversed(list(ranges)):
        for side, end in enumerate(ends):
            if end is not None and end.uses(var):
                ends[side] = _extreme(algebra, end, var, ranges[var], bool(side))
    return Interval(*ends)


def hull(algebra: Algebra, intervals: Iterable[Interval]) -> Interval:
    """The least interval that holds all of them."""
    (low, high), *others = intervals
    for other in others:
        low = low and other.low and algebra.minimum(low, other.low)
        high = high and other.high and algebra.maximum(high, other.high)
    return Interval(low, high)


def _extreme(algebra: Algebra, x: Linear, var: ir.Var, span: Interval, upper: bool) -> Linear | None:
    parts = []
    for atom, c in x.terms.items():
        side = upper == (c > 0)
        end = _atom_extreme(algebra, atom, var, span, side) if var in atom.variables else Linear({atom: 1})
        if end is None:
            edge = algebra.bounds(Linear({atom: 1}))[side]
            if isinstance(edge, float) or abs(edge) >= 2**31 - 1:
                return None
            end = constant(edge)
        parts.append((end, c))
    return Linear.total(parts) + x.const


def _atom_extreme(algebra: Algebra, atom: Atom, var: ir.Var, span: Interval, upper: bool) -> Linear | None:
    if atom.kind is Kind.LEAF:
        return span[upper] if atom.expr is var else None
    if atom.kind is Kind.PRODUCT:
        moving = [part for part in atom.args if part.uses(var)]
        scale = monomial(part for part in atom.args if not part.uses(var))
        ends = [_extreme(algebra, part, var, span, upper) for part in moving]
        signs_known = algebra.proves(scale) and (len(moving) == 1 or all(map(algebra.proves, moving)))
        known = [end for end in ends if end is not None]
        return math.prod(known, start=scale) if signs_known and len(known) == len(ends) else None
    if atom.kind in (Kind.MIN, Kind.MAX):
        a, b = (_extreme(algebra, arg, var, span, upper) for arg in atom.args)
        if a is None or b is None:
            return (a or b) if upper == (atom.kind is Kind.MIN) else None
        return algebra.rebuild(atom, [a, b])
    base, *divisor = atom.args
    if divisor and (divisor[0].uses(var) or algebra.bounds(divisor[0])[0] < 0):
        return None
    modulus = divisor[0] if atom.kind is Kind.MOD else constant(atom.upper) if atom.upper else None
    low, high = (_extreme(algebra, base, var, span, side) for side in (False, True))
    end = high if upper else low
    if modulus is not None:
        one_period = low and high and (algebra.floordiv(high, modulus) - algebra.floordiv(low, modulus)).value == 0
        if not one_period:
            greatest = algebra.maximum(modulus - 1, constant(0))  # a zero modulus gives zero
            return algebra.floordiv(greatest, atom.lower) if upper else constant(0)
    return end and algebra.rebuild(atom, [end, *divisor])


def span_of(algebra: Algebra, low: Linear, high: Linear, outer: Mapping[ir.Var, Interval]) -> Linear | None:
    """An upper limit on `high - low + 1` that uses no variable of `outer`."""
    width = high - low + 1
    if width.variables.isdisjoint(outer):
        return width
    limit = relax(algebra, width, outer).high
    top = algebra.bounds(width)[1] if limit is None or limit.terms else limit.const
    # Interval arithmetic forgets that both ends move together, so search for what can be proved.
    sizes = range(min(top, MAX_SEARCHED_SPAN))
    least = bisect.bisect_left(sizes, True, key=lambda size: algebra.proves(-width + size))
    if least < len(sizes):
        return constant(least)
    return limit if isinstance(top, float) else constant(top)
