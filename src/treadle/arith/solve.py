"""Solves equations and inequalities that are linear in some variables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.arith.int_set import NEG_INF, POS_INF, IntervalSet
from treadle.arith.interval import OPEN, Interval, relax
from treadle.arith.linear import Linear, constant, leaf
from treadle.arith.simplify import Simplifier
from treadle.ir.dtype import INDEX_TYPES
from treadle.ir.op import conjuncts
from treadle.ir.traverse import variables


def _coefficients(context: Simplifier, form: Linear, unknowns: Sequence[ir.Var]) -> list[Linear] | None:
    """The factor of each unknown and then the rest, if `form` is linear in them."""
    zeros = dict.fromkeys(unknowns, constant(0))
    rest = context.substitute(form, zeros)
    slopes = [context.substitute(form, {**zeros, var: constant(1)}) - rest for var in unknowns]
    rebuilt = Linear.total([(rest, 1), *((slope * leaf(var), 1) for slope, var in zip(slopes, unknowns))])
    return [*slopes, rest] if (rebuilt - form).value == 0 else None


def detect_linear_equation(expr: Any, var_list: Sequence[ir.Var]) -> list[ir.Expr]:
    """The coefficient of each variable, then the rest; empty if `expr` is not linear in them."""
    context, x = Simplifier(), ir.as_expr(expr)
    if x.dtype not in INDEX_TYPES:
        return [*(ir.const(0, x.dtype) for _ in var_list), x] if variables(x).isdisjoint(var_list) else []
    return [part.to_expr(x.dtype) for part in _coefficients(context, context.linear(x), var_list) or ()]


def _inequalities(context: Simplifier, condition: Any) -> list[Linear] | None:
    """Forms that are all not negative exactly where `condition` holds."""
    found = []
    for part in conjuncts(ir.as_expr(condition)):
        for side in (ir.LE(part.a, part.b), ir.GE(part.a, part.b)) if isinstance(part, ir.EQ) else (part,):
            if (form := context.inequality(side)) is None:
                return None
            found.append(form)
    return found


def _narrowed(context: Simplifier, known: Interval, slope: Linear, rest: Linear) -> Interval | None:
    """The part of `known` where `slope * x + rest >= 0`, if the sign of `slope` is sure."""
    if context.proves(slope - 1):
        low = -context.floordiv(rest, slope) if slope.terms else context.ceildiv(-rest, slope)
        return Interval(context.maximum(known.low, low) if known.low else low, known.high)
    if context.proves(-slope - 1):
        high = context.floordiv(rest, -slope)
        return Interval(known.low, context.minimum(known.high, high) if known.high else high)
    return None


def detect_clip_bound(expr: Any, var_list: Sequence[ir.Var]) -> list[ir.Expr | None]:
    """The least and greatest value of each variable in turn, None for an open side.

    Empty unless `expr` is a conjunction of comparisons that are each linear in exactly one of the variables.
    """
    context, found = Simplifier(), dict.fromkeys(var_list, OPEN)
    if (forms := _inequalities(context, expr)) is None:
        return []
    for form in forms:
        unknowns = [var for var in var_list if form.uses(var)]
        parts = _coefficients(context, form, unknowns) if len(unknowns) == 1 else None
        if parts is None or (interval := _narrowed(context, found[unknowns[0]], *parts)) is None:
            return []
        found[unknowns[0]] = interval
    return [None if end is None else end.to_expr(var.dtype) for var in var_list for end in found[var]]


def deduce_bound(
    var: ir.Var, cond: Any, hint_map: Mapping[ir.Var, IntervalSet], relax_map: Mapping[ir.Var, IntervalSet]
) -> IntervalSet:
    """Values of `var` for which `cond` holds whatever values the variables of `relax_map` take in their sets.

    `hint_map` gives ranges of other variables, which settle signs. The set is empty if nothing can be deduced.
    """
    context, nothing, found = Simplifier(), IntervalSet(POS_INF, NEG_INF), OPEN
    for other, dom in (*hint_map.items(), *relax_map.items()):
        low, high = dom.interval(context) if other is not var else OPEN
        for fact in filter(None, (low and leaf(other) - low, high and high - leaf(other))):
            context.assume(fact)
    ranges = {other: dom.interval(context) for other, dom in relax_map.items() if other is not var}
    if (forms := _inequalities(context, cond)) is None:
        return nothing
    for form in forms:
        if (parts := _coefficients(context, form, [var])) is None:
            return nothing
        slope, least = parts[0], relax(context, parts[1], ranges).low
        if least is None or not slope.variables.isdisjoint(ranges):
            return nothing
        if slope.value == 0 and context.proves(least):
            continue
        if (narrower := _narrowed(context, found, slope, least)) is None:
            return nothing
        found = narrower
    is_empty = found.low and found.high and context.proves(found.low - found.high - 1)
    return nothing if is_empty else IntervalSet.of(found, var.dtype)
