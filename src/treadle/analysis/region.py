"""The one region analysis: which box of a tensor or buffer some accesses touch while some loops run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from treadle import ir
from treadle.analysis.conditions import Conditions
from treadle.arith.interval import Interval, hull, relax
from treadle.arith.linear import Linear, constant
from treadle.arith.simplify import Simplifier
from treadle.ir.op import guarded_children
from treadle.ir.traverse import LOADS

#: The variables that run, outermost first, with their ranges.
Ranges = Mapping[ir.Var, Interval]


class Extent(NamedTuple):
    """One closed dimension of a box."""

    low: Linear
    high: Linear

    @property
    def size(self) -> Linear:
        return self.high - self.low + 1


def interval_of(context: Simplifier, dom: ir.Range) -> Interval:
    """A range as an interval; an end that depends on data is open."""
    low = context.linear(dom.min)
    high = low + context.linear(dom.extent) - 1
    return Interval(None if low.is_data else low, None if high.is_data else high)


def guarded_loads(root: Any, into_reductions: bool = True) -> Iterator[tuple[Any, Conditions]]:
    """The loads of an expression, left to right and each before those in its indices, with their conditions."""
    conditions = always = Conditions()
    inner: dict[tuple[Conditions, int], Conditions] = {}
    met: dict[Conditions, set[int]] = {conditions: set()}
    #: What has been met under the present conditions or only the first few of them needs no second visit.
    covered: set[int] = set()
    hidden: list[set[int]] = []
    todo: list[tuple[Any, ir.Expr | None]] = [(root, None)]
    while todo:
        item, condition = todo.pop()
        if item is None:  # the end of the innermost condition
            covered -= met[conditions] - hidden.pop()
            conditions = conditions.outer or always
            continue
        if id(item) in covered:
            continue
        if condition is not None:
            conditions = inner.setdefault((conditions, id(condition)), Conditions(conditions, condition))
            hidden.append(met.setdefault(conditions, set()) & covered)
            covered |= met[conditions]
            todo += ((None, None), (item, None))
            continue
        covered.add(id(item))
        met[conditions].add(id(item))
        if isinstance(item, LOADS):
            yield item, conditions
        if into_reductions or type(item) is not ir.Reduce:
            todo += reversed(guarded_children(item))


def sweep(context: Simplifier, index: Linear, ranges: Ranges, facts: Sequence[Linear] = ()) -> Interval:
    """The values of one index. Each fact (a form that is not negative) may narrow them."""
    low, high = relax(context, index, ranges)
    for fact in facts if not index.variables.isdisjoint(ranges) else ():
        for sign in (1, -1):
            limit = index - fact * sign
            if limit.variables.isdisjoint(ranges) and sign > 0:
                low = limit if low is None else context.maximum(low, limit)
            elif limit.variables.isdisjoint(ranges):
                high = limit if high is None else context.minimum(high, limit)
    return Interval(*(None if end is None or end.is_data else end for end in (low, high)))


def narrowed(context: Simplifier, ranges: Ranges, facts: Sequence[Linear]) -> Ranges:
    """`ranges`, cut down by the facts that each speak of one of its variables only."""
    result = dict(ranges)
    for fact in facts:
        moving = [var for var in fact.variables if var in ranges]
        if len(moving) == 1 and not fact.is_data and (slope := fact.coefficient(moving[0])):
            rest = fact.where(lambda atom: moving[0] not in atom.variables) + fact.const  # noqa: B023
            low, high = result[moving[0]]
            if slope > 0:
                limit = context.ceildiv(-rest, slope)
                low = limit if low is None else context.maximum(low, limit)
            else:
                limit = context.floordiv(rest, -slope)
                high = limit if high is None else context.minimum(high, limit)
            result[moving[0]] = Interval(low, high)
    return result


def bounding_box(
    context: Simplifier, shape: Sequence[ir.Expr], touched: Sequence[Sequence[Interval]], clip: bool
) -> list[Extent]:
    """The hull of several accesses. An open side ends where the shape does; with `clip`, every side does."""
    box = []
    for extent, intervals in zip(shape, zip(*touched)):
        first, last = constant(0), context.linear(extent) - 1
        distinct = {tuple(end and end.key for end in interval): interval for interval in intervals}
        low, high = hull(context, distinct.values())
        if low is None or high is None:
            low, high = (low or first, high or last) if clip else (first, last)
        box.append(Extent(context.maximum(low, first), context.minimum(high, last)) if clip else Extent(low, high))
    return box
