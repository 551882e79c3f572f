"""How a stage's loops derive from its axes, and the arithmetic up and down that derivation."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from treadle import ir
from treadle.arith.linear import Linear, constant
from treadle.arith.simplify import Simplifier
from treadle.ir.limits import MAX_FUSED_STEPS, MAX_SYMBOLIC_SPLIT
from treadle.ir.node import Object


@dataclass(eq=False)
class Split(Object):
    parent: ir.IterVar
    outer: ir.IterVar
    inner: ir.IterVar
    factor: ir.Expr | None
    nparts: ir.Expr | None


@dataclass(eq=False)
class Fuse(Object):
    outer: ir.IterVar
    inner: ir.IterVar
    fused: ir.IterVar


@dataclass(eq=False)
class Singleton(Object):
    iter: ir.IterVar


Relation = Split | Fuse | Singleton
Values = dict[ir.IterVar, Linear]


def extents_down(
    context: Simplifier,
    relations: Sequence[Relation],
    roots: Mapping[ir.IterVar, Linear],
    bound: Collection[ir.IterVar] = (),
) -> Values:
    """The extent of every derived axis. A split's size is cut down to the whole, unless it sets a `bound` loop's."""
    extents = dict(roots)
    for step in relations:
        if isinstance(step, Split):
            whole = extents[step.parent]
            given = context.linear(step.factor if step.factor is not None else step.nparts)  # type: ignore[arg-type]
            if given.terms:
                given = context.maximum(given, constant(1))
            sized = step.inner if step.factor is not None else step.outer
            is_exact = bool(bound) and not leaves_below(relations, [sized]).isdisjoint(bound)
            is_exact |= bool(whole.terms) and not given.terms  # a constant size lets the loop be unrolled
            chosen = whole if not is_exact and context.proves(given - whole) and context.proves(whole - 1) else given
            pair = (context.ceildiv(whole, chosen), chosen)
            extents[step.outer], extents[step.inner] = pair if step.factor is not None else pair[::-1]
        elif isinstance(step, Fuse):
            # Two empty ranges may have negative extents, whose product would not be empty.
            outer, inner = (context.maximum(extents[axis], constant(0)) for axis in (step.outer, step.inner))
            extents[step.fused] = outer * inner
        else:
            extents[step.iter] = constant(1)
    return extents


def oversized(relations: Sequence[Relation], extents: Values) -> str | None:
    """What is wrong with the first step whose constant sizes could make an index wrap around."""
    #: For each part of a symbolic axis, the product of the constant sizes of the splits that led to it.
    spans: dict[ir.IterVar, int] = {}
    for step in relations:
        if isinstance(step, Split) and extents[step.parent].terms:
            size = extents[step.inner if step.factor is not None else step.outer].value or 1
            span = spans[step.outer] = spans[step.inner] = spans.get(step.parent, 1) * size
            if span > MAX_SYMBOLIC_SPLIT:
                return (
                    f"the sizes that split the symbolic axis {step.parent.var.name} multiply to {span}, "
                    f"over the limit of {MAX_SYMBOLIC_SPLIT}; use smaller ones"
                )
        elif isinstance(step, Fuse):
            steps = max([extents[step.fused].const, *extents[step.fused].terms.values()])
            if steps > MAX_FUSED_STEPS:
                return f"loop {step.fused.var.name} would take {steps} steps, over the limit of {MAX_FUSED_STEPS}"
    return None


def values_up(
    context: Simplifier,
    relations: Sequence[Relation],
    extents: Values,
    known: Mapping[ir.IterVar, Linear],
) -> Values:
    """The value, counted from 0, of every axis above the `known` ones. Known values are kept."""
    values = dict(known)
    for step in reversed(relations):
        if isinstance(step, Split) and step.outer in values and step.inner in values:
            values.setdefault(
                step.parent, context.rejoin(values[step.outer] * extents[step.inner] + values[step.inner])
            )
        elif isinstance(step, Fuse) and step.fused in values:
            values.setdefault(step.outer, context.floordiv(values[step.fused], extents[step.inner]))
            values.setdefault(step.inner, context.floormod(values[step.fused], extents[step.inner]))
    return values


def values_down(context: Simplifier, relations: Sequence[Relation], extents: Values, roots: Values) -> Values:
    """The value of every axis that derives from `roots` alone."""
    values = dict(roots)
    for step in relations:
        if isinstance(step, Split) and step.parent in values:
            values[step.outer] = context.floordiv(values[step.parent], extents[step.inner])
            values[step.inner] = context.floormod(values[step.parent], extents[step.inner])
        elif isinstance(step, Fuse) and step.outer in values and step.inner in values:
            values[step.fused] = values[step.outer] * extents[step.inner] + values[step.inner]
        elif isinstance(step, Singleton):
            values[step.iter] = constant(0)
    return values


def overrun(context: Simplifier, relations: Sequence[Relation], extents: Values) -> list[ir.IterVar]:
    """The axes whose value must be tested against their extent, because a split below does not divide."""
    loose: list[ir.IterVar] = []
    for step in reversed(relations):
        if isinstance(step, Split):
            inexact = not context.proves(extents[step.parent] - extents[step.outer] * extents[step.inner])
            # Where the outer part is too large, so is the parent: one test serves both.
            inherited = any(axis is step.outer for axis in loose)
            loose = [axis for axis in loose if axis is not step.outer] + [step.parent] * (inexact or inherited)
    return loose[::-1]


def whole_axes(relations: Sequence[Relation], running: Collection[ir.IterVar]) -> list[ir.IterVar]:
    """The highest axes that run over their whole range when exactly the leaves `running` do."""
    whole = dict.fromkeys(running)
    for step in reversed(relations):
        if isinstance(step, Split) and step.outer in whole and step.inner in whole:
            del whole[step.outer], whole[step.inner]
            whole[step.parent] = None
        elif isinstance(step, Fuse) and step.fused in whole:
            del whole[step.fused]
            whole.update(dict.fromkeys((step.outer, step.inner)))
    return list(whole)


def leaves_below(relations: Sequence[Relation], axes: Collection[ir.IterVar]) -> set[ir.IterVar]:
    """The loops that the given axes have become."""
    below = set(axes)
    for step in relations:
        if isinstance(step, Split) and step.parent in below:
            below ^= {step.parent, step.outer, step.inner}
        elif isinstance(step, Fuse) and (step.outer in below or step.inner in below):
            below = below - {step.outer, step.inner} | {step.fused}
    return below
