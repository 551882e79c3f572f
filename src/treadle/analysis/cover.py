"""Proves that what is read has been written, within the same iteration of the loops that both share."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from treadle import ir
from treadle.analysis.access import Access, Place
from treadle.analysis.empty import update_terms
from treadle.analysis.region import Extent
from treadle.arith.algebra import multiplied_out
from treadle.arith.iter_map import detect_affine, reached
from treadle.arith.linear import Linear
from treadle.arith.simplify import Simplifier
from treadle.ir.op import conjunction, conjuncts
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import is_pure, substitute, variables


def shared_depth(a: Place, b: Place) -> int:
    """How many loops enclose both."""
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] is pair[1], zip(a.loops, b.loops)))


def enter(context: Simplifier, place: Place, depth: int | None = None) -> None:
    """Learn the ranges of the place's first `depth` loops; with no depth, of all, and its conditions too."""
    for loop in place.loops[:depth]:
        context.enter_loop(loop.loop_var, *place.resolved(loop.range).children())
    for fact in context.constraints(conjunction(place.conditions)) if depth is None else ():
        context.assume(fact)


def _filled(
    context: Simplifier, indices: Sequence[ir.Expr], loops: Mapping[ir.Var, ir.Range], conditions: Sequence[ir.Expr]
) -> list[Extent] | None:
    found = detect_affine(context, indices, loops, conjunction(conditions), exact=True)
    return None if found is None else [Extent(x.offset, x.offset + reached(x, context) - 1) for x in found]


def _clipped(
    context: Simplifier, indices: Sequence[ir.Expr], loops: Mapping[ir.Var, ir.Range], conditions: Sequence[ir.Expr]
) -> list[Extent] | None:
    """As `_filled`, taking each condition that only bounds one index as a cut through the box."""
    cuts, others = [], []
    for condition in conditions:
        form = context.inequality(condition)
        limits = (
            (at, sign, context.linear(index) + form * sign)
            for at, index in enumerate(indices)
            for sign in (1, -1)
            if form is not None
        )
        cut = next((cut for cut in limits if cut[2].variables.isdisjoint(loops) and not cut[2].is_data), None)
        cuts += [] if cut is None else [cut]
        others += [condition] * (cut is None)
    if not cuts or (box := _filled(context, indices, loops, others)) is None:
        return None
    for at, sign, limit in cuts:
        low, high = box[at]
        box[at] = Extent(low, context.minimum(high, limit)) if sign > 0 else Extent(context.maximum(low, limit), high)
    return box


def _plainer(conditions: Sequence[ir.Expr], loops: Mapping[ir.Var, ir.Range]) -> list[ir.Expr]:
    """The conditions as the loops' ranges let them be spelled, without those that always hold."""
    context = Simplifier()
    for var, dom in loops.items():
        context.enter_loop(var, *dom.children())
    spelled = (c if (form := context.inequality(c)) is None else context.not_negative(form) for c in conditions)
    return [condition for condition in spelled if not ir.is_const(condition, 1)]


def _simplified(indices: Sequence[ir.Expr], loops: Mapping[ir.Var, ir.Range]) -> list[ir.Expr]:
    """The inner part of a fused and split loop may stay within one row."""
    context = Simplifier()
    for var, dom in loops.items():
        context.enter_loop(var, *dom.children())
    return list(map(context.simplify, indices))


def surely_written(context: Simplifier, write: Access, fixed: int) -> list[Extent] | None:
    """A box whose every element is written while all but the first `fixed` loops run."""
    if write.region is None or write.has_gaps:
        return None
    loops = {loop.loop_var: write.place.resolved(loop.range) for loop in write.place.loops[fixed:]}
    # A loop that only repeats the write must run at all, and its first step must pass the conditions.
    # A reduction's own loops need not: its init is lowered to run even if they are empty.
    own = write.place.reduction_loops()
    moving = variables(*write.region)
    idle = {var: dom for var, dom in loops.items() if var not in moving}
    if not all(var in own or context.can_prove(dom.extent > 0) for var, dom in idle.items()):
        return None
    terms = conjuncts(conjunction(write.place.conditions))
    if own and write.place.realize is not None:
        late = list(map(write.place.resolved, update_terms(context, write.place.realize, write.place.loops[fixed:])))
        terms = [term for term in terms if not any(expr_deep_equal(term, other) for other in late)]
    units = {var for var, dom in idle.items() if ir.is_const(dom.extent, 1)}
    conditions = [
        substitute(term, {var: dom.min for var, dom in idle.items()})
        for term in terms
        if own.isdisjoint(idle)
        or not variables(term).intersection(loops).issubset(units | own.intersection(idle))
        or variables(term).isdisjoint(own)
        or not isinstance(term, ir.LT)
    ]
    inner = [condition for condition in conditions if not variables(condition).isdisjoint(loops)]
    if not all(context.can_prove(c) for c in conditions if not any(c is other for other in inner)):
        return None
    indices = []
    for dom in write.region:
        indices.append(dom.min)
        if not ir.is_const(dom.extent, 1):
            loops[offset := ir.Var("offset", dom.min.dtype)] = ir.Range(dom.extent)
            indices[-1] += offset
    box = _filled(context, indices, loops, inner)
    box = _clipped(context, indices, loops, inner) if box is None else box
    if box is None and inner:
        return _filled(context, indices, loops, _plainer(inner, {v: loops[v] for v in loops if v not in idle}))
    return _filled(context, _simplified(indices, loops), loops, ()) if box is None else box


def _joined(context: Simplifier, boxes: list[list[Extent]]) -> list[list[Extent]]:
    """The boxes, and those that two make which touch along one dimension and agree in the others."""
    for a, b in itertools.permutations(boxes, 2):
        differing = [at for at, (x, y) in enumerate(zip(a, b)) if (x.low.key, x.high.key) != (y.low.key, y.high.key)]
        if len(differing) == 1:
            at = differing[0]
            if context.proves(a[at].high + 1 - b[at].low) and context.proves(b[at].low - a[at].low):
                union = [*a[:at], Extent(a[at].low, context.maximum(a[at].high, b[at].high)), *a[at + 1 :]]
                return _joined(context, [union, *(box for box in boxes if box is not a and box is not b)])
    return boxes


def _is_between(context: Simplifier, at: Linear, extent: Extent) -> bool:
    """A box keeps the spelling of the splits that made it, so a gap that looks open is tried in its normal form too."""
    return all(
        context.proves(gap) or context.proves(multiplied_out(context.linear(gap.to_expr("int64"))))
        for gap in (at - extent.low, extent.high - at)
    )


def is_covered(context: Simplifier, read: Access, writes: Sequence[Access]) -> bool:
    """Whether `writes`, which come before `read`, give it all that it takes from inside the buffer's shape."""
    if read.region is None or not isinstance(read.buffer, ir.Buffer):
        return False
    with context.scope():
        enter(context, read.place)
        boxes = (surely_written(context, write, shared_depth(write.place, read.place)) for write in writes)
        available = _joined(context, [box for box in boxes if box is not None])
        point = []
        for dom, extent in zip(read.region, read.buffer.shape):
            at: ir.Expr = dom.min
            if not ir.is_const(dom.extent, 1) or not is_pure(dom):
                context.enter_loop(at := ir.Var("at", "int64"), *(dom if is_pure(dom) else ir.Range(extent)).children())
            point.append(position := context.linear(at))
            if context.proves(-position - 1) or context.proves(position - context.linear(extent)):
                return True  # its guard never holds
            context.assume(position)
            context.assume(size := context.linear(extent) - 1 - position)
            if (spread := multiplied_out(size)) is not size:  # as the boxes spell products
                context.assume(spread)
        return any(all(_is_between(context, *pair) for pair in zip(point, box)) for box in available)
