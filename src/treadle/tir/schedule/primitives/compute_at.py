"""Moving a producer into a loop of its consumers, or a consumer into a loop of its producers."""

from __future__ import annotations

import functools

from treadle import ir
from treadle.analysis.empty import update_terms
from treadle.analysis.region import Extent
from treadle.analysis.threads import SHARED_SCOPES, thread_tag
from treadle.arith.iter_map import Affine, detect_affine
from treadle.arith.linear import Kind, Linear
from treadle.arith.simplify import Simplifier
from treadle.ir.op import conjunction, conjuncts
from treadle.ir.printer import brief
from treadle.ir.traverse import substitute, variables
from treadle.tir.schedule.edits import chain, elements, inserted, nested, positions, removal
from treadle.tir.schedule.refusal import Refusal
from treadle.tir.schedule.regions import box_of
from treadle.tir.schedule.requirements import (
    SPATIAL,
    feeding,
    is_complete,
    is_reduction,
    not_compact,
    require_compact,
    require_pipeline,
    single_steps,
)
from treadle.tir.schedule.sref import StmtSRef
from treadle.tir.schedule.state import ScheduleState


def _iterator_range(
    context: Simplifier, block: ir.Block, dom: ir.Range, needed: Extent
) -> tuple[ir.Var, Extent] | None:
    """The iterator that one dimension of the block's own region follows, and its values that give `needed`."""
    start, size = context.linear(dom.min), context.linear(dom.extent)
    moving = [axis.var for axis in block.iter_vars if start.uses(axis.var)]
    if not moving:
        return None
    step = start.coefficient(moving[0]) or 0
    if len(moving) > 1 or len(start.terms) > 1 or start.const or step < 1 or (step > 1 and size.value != step):
        raise Refusal(
            f"{{0}} cannot be moved: its region at {brief(dom.min)} is neither a point `v` nor a tile at `v * c`", block
        )
    return moving[0], Extent(context.floordiv(needed.low, step), context.floordiv(needed.high, step))


def _ranges(
    state: ScheduleState, block: StmtSRef, loop: StmtSRef, partners: list[StmtSRef], is_producer: bool
) -> dict[ir.Var, Extent]:
    context, own = state.context(loop, inside=True), block.stmt
    theirs = [
        access
        for partner in dict.fromkeys(partners)
        for access in state.accesses(partner)
        if access.is_write != is_producer
    ]
    ranges: dict[ir.Var, Extent] = {}
    for region in own.writes if is_producer else own.reads:
        found = [access for access in theirs if access.buffer is region.buffer]
        box = box_of(state, loop, region.buffer, found, region.buffer.scope() if is_producer else "") if found else []
        for var, new in filter(None, (_iterator_range(context, own, *pair) for pair in zip(region.region, box))):
            old = ranges.get(var, new)
            ranges[var] = Extent(context.minimum(old.low, new.low), context.maximum(old.high, new.high))
    for axis in own.iter_vars:
        first = context.linear(axis.range.min)
        last = first + context.linear(axis.range.extent) - 1
        low, high = ranges.get(axis.var, (first, last))
        ranges[axis.var] = found_range = Extent(context.maximum(low, first), context.minimum(high, last))
        if axis.iter_type != SPATIAL and (found_range.low.key, found_range.high.key) != (first.key, last.key):
            raise Refusal(
                f"one step of {{1}} gives only a part of what {{0}} reduces over {axis.var.name}", own, loop.stmt
            )
    return ranges


def _alternatives(x: Linear) -> list[Linear]:
    """Forms whose minimum is `x`."""
    for atom in (atom for atom, coefficient in x.terms.items() if atom.kind is Kind.MIN and coefficient == 1):
        return [x - Linear({atom: 1}) + end for end in atom.args]
    return [x]


def _extent(context: Simplifier, span: Extent, dtype: str) -> ir.Expr:
    """The size of a range; where it ends at a minimum, as `min(a - low, b - low) + 1`."""
    return (functools.reduce(context.minimum, _alternatives(span.high - span.low)) + 1).to_expr(dtype)


def _whole_tile(context: Simplifier, span: Extent, var: ir.Var) -> tuple[ir.Expr, list[ir.Expr]]:
    """A constant size for a range that a tail cuts short, as threads need, and the bounds that then guard `var`."""
    ends = _alternatives(span.high)
    sizes = [size for end in ends if (size := (end - span.low + 1).value) is not None]
    if not sizes or len(ends) == 1:
        return _extent(context, span, var.dtype), []
    at = span.low.to_expr(var.dtype) + var
    return ir.const(min(sizes), var.dtype), [
        at < (end + 1).to_expr(var.dtype) for end in ends if (end - span.low).terms
    ]


def _cuts(context: Simplifier, block: StmtSRef, found: list[Affine], values: list[ir.Expr]) -> list[ir.Expr]:
    """Bounds for the iterators that the predicate stops short of the ends of their domains."""
    bounded, cuts = variables(block.node.predicate), list[ir.Expr]()
    for axis, old, index, new in zip(block.stmt.iter_vars, block.node.iter_values, found, values):
        end = index.offset + index.extent
        if bounded & variables(old) and not context.proves(end - context.linear(axis.range.min + axis.range.extent)):
            cuts.append(new < end.to_expr(new.dtype))
    return cuts


def _carried_predicate(state: ScheduleState, block: StmtSRef, values: list[ir.Expr]) -> ir.Expr:
    """What the iterators' domains do not say, in the new bindings: such bounds as `rfactor` leaves."""
    old, context = block.node.iter_values, state.context(block.scope, inside=True)
    loops = block.loop_ranges
    if not (terms := conjuncts(block.node.predicate)):
        return ir.TRUE
    # The new loops of a reduction are its own, so they need no telling that it is not empty.
    idle = [
        x for x in update_terms(context, block.node, [at.stmt for at in block.loops]) if not variables(x) & {*loops}
    ]
    terms = [term for term in terms if not any(term is other for other in idle)]
    if (found := detect_affine(context, old, loops, conjunction(terms), exact=True)) is not None:
        return conjunction(_cuts(context, block, found, values))
    moved = {var: new.astype(var.dtype) for var, new in zip(old, values) if isinstance(var, ir.Var) and var in loops}
    unused = single_steps(block) - variables(*old)
    known = {**{var: dom.min for var, dom in loops.items() if ir.is_const(dom.extent, 1) or var in unused}, **moved}
    carried, dropped = list[ir.Expr](), list[ir.Expr]()
    for term in terms:
        (carried if variables(term) & loops.keys() <= known.keys() else dropped).append(term)
    if (found := detect_affine(context, old, loops, conjunction(dropped), exact=True)) is None:
        reducing = feeding(block.node, spatial=False)
        for used in (variables(term) & loops.keys() for term in dropped):
            shares = {frozenset(used & variables(value)) for value in old} - {frozenset()}
            if state.is_affine(block) or (len(shares) > 1 and used & reducing):
                raise Refusal(
                    "the predicate of {0} bounds several iterators at once, and would be lost; move the block "
                    "before splitting or fusing its loops",
                    block.stmt,
                )
    cuts: list[ir.Expr] = _cuts(context, block, found, values) if found and dropped else []
    return conjunction([*(substitute(term, known) for term in carried), *cuts])


def move(
    state: ScheduleState,
    block: StmtSRef,
    loop: StmtSRef,
    preserve_unit_loops: bool,
    index: int = -1,
    *,
    is_producer: bool,
) -> None:
    """`index` is the place in the loop's body: -1 for the last possible, -2 for the first."""
    scope, own = block.scope, block.stmt
    require_pipeline(state, scope)
    if not is_complete(state, block) and not is_reduction(state, block):
        raise not_compact(block)
    if not any(at.is_block for at in loop.ancestors()) or loop.scope is not scope or block.is_under(loop):
        raise Refusal(
            "{1} must be in the same block scope as {0}, and must not be an ancestor of block {0} already",
            own,
            loop.stmt,
        )
    require_compact(state, loop)
    if is_producer and any(region.buffer not in scope.stmt.alloc_buffers for region in own.writes):
        raise Refusal("{0} is an output block: all of it must be computed, not just what its consumers read", own)
    edits, blocks = removal(block), state.get_block_scope(scope)
    producers, consumers = blocks.producers(block), blocks.consumers(block)
    body = loop.stmt.body
    at = min(positions(body, consumers), default=len(elements(body)))
    earliest = max(positions(body, producers), default=-1) + 1
    if earliest > at:
        raise Refusal(
            "there is no insertion point for {0} in {1}: its last producer must come before its first consumer",
            own,
            loop.stmt,
        )
    if index not in (-1, -2) and not earliest <= index <= at:
        raise Refusal(
            f"the insertion point of {{0}} in {{1}} must be from {earliest} to {at}, got {index}", own, loop.stmt
        )
    at = {-1: at, -2: earliest}.get(index, index)
    partners, role = (consumers, "consumer") if is_producer else (producers, "producer")
    if outside := [partner for partner in partners if not partner.is_under(loop)]:
        raise Refusal(
            f"the primitive requires all the {role}s of the block to be under the loop, but {{0}} is not",
            outside[0].stmt,
        )
    if not partners:
        raise Refusal(f"{{0}} has no {role} in {{1}}", own, loop.stmt)
    if state.place(block).conditions:
        raise Refusal("{0} stands under a condition, which would not move with it", own)

    if not is_producer:
        _require_whole_domain(state, block, partners)
    ranges, context = _ranges(state, block, loop, partners, is_producer), state.context(loop, inside=True)
    loops: list[tuple[ir.Var, ir.Expr]] = []
    values, guards = [], list[ir.Expr]()
    is_for_gpu = any(thread_tag(at.stmt) for at in (*loop.loops, loop)) or any(
        region.buffer.scope() in SHARED_SCOPES for region in own.writes
    )
    for axis in own.iter_vars:
        span, dtype = ranges[axis.var], axis.var.dtype
        values.append(span.low.to_expr(dtype))
        if span.size.value != 1 or preserve_unit_loops:
            var = ir.Var(f"ax{len(loops)}", dtype)
            extent, bounds = _whole_tile(context, span, var) if is_for_gpu else (_extent(context, span, dtype), [])
            loops.append((var, extent))
            guards += bounds
            values[-1] += var
    predicate = conjunction([_carried_predicate(state, block, values), *guards])
    nest = nested(loops, ir.BlockRealize(values, predicate, own))
    chain(edits, loop.stmt, lambda host: host.replace(body=inserted(host.body, at, nest)))
    func = state.edited(scope, edits)
    if not is_producer:
        _require_sound(state, block, loop, ScheduleState(func))
    elif producers and feeding(block.node, spatial=False) & {at.stmt.loop_var for at in loop.loops}:
        _require_covered(block, loop, ScheduleState(func))  # it now does its whole reduction in each of those steps
    state.install(scope.func_name, func)


def _require_whole_domain(state: ScheduleState, block: StmtSRef, producers: list[StmtSRef]) -> None:
    """Following its producers through all their steps must take a consumer through all of its own."""
    context = state.context(block.scope, inside=True)
    reach = _ranges(state, block, block.scope, producers, is_producer=False)
    for axis in block.stmt.iter_vars:
        if not context.proves(reach[axis.var].size - context.linear(axis.range.extent)):
            raise Refusal(
                f"{{0}} runs over more of {axis.var.name} than its producers would lead it through", block.stmt
            )


def _require_covered(block: StmtSRef, loop: StmtSRef, trial: ScheduleState) -> StmtSRef:
    """The block in its new place, where it and its readers must find all that they read."""
    moved = next(sref for sref in trial.srefs["main"] if sref.stmt is block.stmt)
    readers = [
        at for at in trial.get_block_scope(moved.scope).consumers(moved) if at.loops and moved.is_under(at.loops[0])
    ]
    if not all(map(trial.is_covered, (moved, *readers))):
        raise Refusal("one step of {1} is not known to produce all that {0} would read in it", block.stmt, loop.stmt)
    return moved


def _require_sound(state: ScheduleState, block: StmtSRef, loop: StmtSRef, trial: ScheduleState) -> None:
    """A consumer in its new place must be covered, must run, and must not race with itself."""
    moved = _require_covered(block, loop, trial)
    used = variables(*moved.node.iter_values)
    for outer in (at for at in (*loop.loops, loop) if at.stmt.loop_var not in used and not block.is_under(at)):
        if not state.context(outer).can_prove(outer.stmt.extent > 0):
            raise Refusal("{1} may have no steps, and then {0} would not run at all", block.stmt, outer.stmt)
    for outer in (at.stmt for at in (*loop.loops, loop) if block.stmt.init is not None):
        if outer.kind in (ir.ForKind.PARALLEL, ir.ForKind.VECTORIZED) and (
            outer.loop_var not in used or not trial.is_affine(moved)
        ):
            raise Refusal("the steps of {1} run together, and could update the same elements of {0}", block.stmt, outer)
