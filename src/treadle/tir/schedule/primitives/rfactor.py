"""Factoring a reduction into a block of partial results and one that totals them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ir
from treadle.arith.simplify import Simplifier
from treadle.ir import op
from treadle.ir.buffer import pointer_to
from treadle.ir.intrinsics import extreme, max_value, min_value
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import find, rewrite, substitute, variables
from treadle.tir.schedule.edits import Edits, allocate, chain
from treadle.tir.schedule.primitives.reductions import copied_loops, late_terms, not_empty, other_terms
from treadle.tir.schedule.refusal import Refusal
from treadle.tir.schedule.requirements import (
    REDUCE,
    SPATIAL,
    combining_step,
    feeding,
    repeating,
    require_pipeline,
    require_reduction,
    single_steps,
)
from treadle.tir.schedule.sref import StmtSRef
from treadle.tir.schedule.state import ScheduleState


def _identities(kind: type, dtype: str) -> list[ir.Expr]:
    if kind in (ir.Min, ir.Max):
        return [extreme(dtype, 1), max_value(dtype)] if kind is ir.Min else [extreme(dtype, -1), min_value(dtype)]
    return [ir.const(int(kind in (ir.Mul, ir.And)), dtype)]


def _factorable_store(block: ir.Block) -> tuple[ir.BufferStore, ir.Expr]:
    found, init = combining_step(block), block.init
    if found is None or found[0] is not block.body or not isinstance(init, ir.BufferStore):
        raise Refusal(
            "the init and the body of {0} must be single stores, the body `out = out op term` with +, *, min or max",
            block,
        )
    store = found[0]
    if init.buffer is not store.buffer or not expr_deep_equal(init.indices, store.indices):
        raise Refusal("the init and the body of {0} must store to the same element", block)
    start = init.value.astype(store.buffer.dtype)
    if not any(getattr(start, "value", None) == x.value for x in _identities(type(store.value), store.buffer.dtype)):  # type: ignore[attr-defined]
        raise Refusal(
            "the init of {0} must be the identity of its operation, since every partial result starts from it", block
        )
    return found


def _factorable_block(state: ScheduleState, loop: StmtSRef) -> StmtSRef:
    blocks = loop.child_blocks()
    if loop.stmt.kind != ir.ForKind.SERIAL or len(blocks) != 1:
        raise Refusal("{0} must be serial and have exactly one block below it", loop.stmt)
    (block,) = blocks
    require_pipeline(state, block.scope)
    require_reduction(state, block)
    spatial, reducing = feeding(block.node, spatial=True), feeding(block.node, spatial=False)
    if loop.stmt.loop_var in spatial or (loop.stmt.loop_var not in reducing and not ir.is_const(loop.stmt.extent, 1)):
        raise Refusal("{0} must feed only reduce iterators of {1}", loop.stmt, block.stmt)
    in_reduction = False
    for at in block.loops:
        var = at.stmt.loop_var
        if var in spatial and var in reducing:
            raise Refusal("{0} feeds both spatial and reduce iterators", at.stmt)
        if (in_reduction or var in reducing) and var in repeating(state, block):
            raise Refusal("{0} lies inside a reduce loop and feeds no iterator", at.stmt)
        in_reduction |= var in reducing
        if at.child_blocks()[0] is not block or (in_reduction and len(at.child_blocks()) > 1):
            raise Refusal(
                "{1} must be the first block under {0}, and the only one under its reduce loops", at.stmt, block.stmt
            )
    if state.place(block).conditions:
        raise Refusal("{0} stands under a condition", block.stmt)
    return block


def _holds_first(context: Simplifier, term: ir.Expr, starts: dict[ir.Var, ir.Expr]) -> bool:
    """Whether a term that holds in some step of the loops in `starts` holds in their first."""
    first = substitute(term, starts)
    if isinstance(term, ir.LT) and context.can_prove(op.logical_and(first.a <= term.a, term.b <= first.b)):
        return True
    return context.can_prove(first)


def _with_guarded_update(
    state: ScheduleState, block: StmtSRef, k: ir.Var, dropped: Sequence[ir.For], partial: ir.BlockRealize
) -> ir.BlockRealize:
    """Moves to the update the terms that would keep a partial result from its init.

    They say that the sum is not empty, where the new iterators no longer show it, or skip only its first steps.
    """
    context, loops = state.context(block), block.loop_ranges
    starts, late = {x.loop_var: x.min for x in dropped}, late_terms(state, block, block.node)
    guards = [
        term
        for term in other_terms(partial.predicate, late_terms(state, block, partial))
        if (variables(term).isdisjoint(loops) and any(term is other for other in late) and not context.can_prove(term))
        or (k in variables(term) and variables(term) & starts.keys() and not _holds_first(context, term, starts))
    ]
    if not guards:
        return partial
    names: dict[Any, Any] = {var: loops[var].min for var in single_steps(block)}
    names |= {x: axis.var for axis, x in zip(partial.block.iter_vars, partial.iter_values) if isinstance(x, ir.Var)}
    if variables(guard := substitute(op.conjunction(guards), names)) & loops.keys():
        raise Refusal("the predicate of {0} may skip the init of a partial result; call rfactor earlier", block.stmt)
    guarded = partial.block.replace(body=ir.IfThenElse(guard, partial.block.body))
    return partial.replace(predicate=op.conjunction(other_terms(partial.predicate, guards)), block=guarded)


def _partial_block(block: StmtSRef, loop: ir.For, partials: ir.Buffer, place: int) -> ir.BlockRealize:
    own, k = block.stmt, loop.loop_var
    domains = block.loop_ranges
    by_loop = {k: ir.IterVar(loop.range, k.fresh(f"v{k.name}"), SPATIAL)}
    axes: list[tuple[ir.IterVar, ir.Expr]] = [(by_loop[k], k)]
    values: dict[ir.Var, Any] = {}
    for axis, value in zip(own.iter_vars, block.node.iter_values):
        if k not in variables(value):
            values[axis.var] = axis.var.fresh()
            axes.append((axis.replace(var=values[axis.var]), value))
            continue
        for var in (var for var in find(value, ir.Var) if var in domains and var not in by_loop):
            by_loop[var] = ir.IterVar(domains[var], var.fresh(f"v{var.name}"), REDUCE)
            axes.append((by_loop[var], var))
        values[axis.var] = substitute(value, {var: stand_in.var for var, stand_in in by_loop.items()})
    output = own.body.buffer

    def step(item: Any) -> Any:
        if type(item) in (ir.BufferLoad, ir.BufferStore) and item.buffer is output:
            return item.replace(buffer=partials, indices=[*item.indices[:place], by_loop[k].var, *item.indices[place:]])
        if type(item) is ir.BufferRegion and item.buffer is output:
            return ir.BufferRegion(
                partials, [*item.region[:place], ir.Range.from_min_extent(by_loop[k].var, 1), *item.region[place:]]
            )
        return item

    made = rewrite(substitute(own, values), step).replace(
        iter_vars=[axis for axis, _ in axes], name_hint=f"{own.name_hint}_rf"
    )
    return ir.BlockRealize([value for _, value in axes], block.node.predicate, made)


def _where_partials_exist(
    state: ScheduleState, block: StmtSRef, k: ir.Var, dropped: Sequence[ir.For], partial: ir.BlockRealize
) -> tuple[list[ir.Expr], list[ir.Expr]]:
    """A partial result exists only where its predicate let its init run. Gives those terms for the total's predicate.

    Any that an empty sum may falsify are given apart, since they must guard only the total's update.
    """
    context, loops = state.context(block.scope, inside=True), [at.stmt for at in block.loops]
    for x in loops:
        if not any(x is other for other in dropped):  # the total runs even if a dropped loop has no steps
            context.enter_loop(x.loop_var, x.min, x.extent)
    spatial, late = feeding(block.node, spatial=True) & block.loop_ranges.keys(), late_terms(state, block, block.node)
    starts = {x.loop_var: x.min for x in dropped}
    idle = {x.loop_var: x.min for x in loops if x.loop_var not in spatial and x.loop_var is not k}
    terms: list[ir.Expr] = []
    guards: list[ir.Expr] = []
    for term in other_terms(partial.predicate, late_terms(state, block, partial)):
        if context.can_prove(first := substitute(term, starts)):
            continue
        if any(term is other for other in late) and variables(term).isdisjoint(spatial):
            guards.append(context.simplify(substitute(term, idle)))
        else:
            terms.append(first if variables(first).isdisjoint([k]) else context.simplify(first))
    return terms, guards


def _total_block(
    state: ScheduleState,
    block: StmtSRef,
    loop: ir.For,
    partials: ir.Buffer,
    place: int,
    dropped: Sequence[ir.For],
    partial: ir.BlockRealize,
) -> ir.BlockRealize:
    own, k = block.stmt, loop.loop_var
    over = ir.IterVar(loop.range, k.fresh(f"v{k.name}"), REDUCE)
    pairs = [(axis, value) for axis, value in zip(own.iter_vars, block.node.iter_values) if axis.iter_type == SPATIAL]
    fresh = {axis.var: axis.var.fresh() for axis, _ in pairs}
    init = substitute(own.init, fresh)
    output, at = init.buffer, list(init.indices)
    part = ir.BufferLoad(partials, [*at[:place], over.var, *at[place:]])
    body = ir.BufferStore(output, own.body.value.with_children([ir.BufferLoad(output, at), part]), at)
    regions = [ir.BufferRegion.point(output, at), ir.BufferRegion.point(partials, part.indices)]
    terms, guards = _where_partials_exist(state, block, k, dropped, partial)
    made = ir.Block(
        [over, *(axis.replace(var=fresh[axis.var]) for axis, _ in pairs)],
        regions,
        regions[:1],
        own.name_hint,
        ir.guarded(substitute(op.conjunction(guards), {k: over.var}), body),
        init,
    )
    return ir.BlockRealize([k, *(value for _, value in pairs)], op.conjunction([*terms, *not_empty(pairs)]), made)


def rfactor(state: ScheduleState, sref: StmtSRef, factor_axis: int) -> StmtSRef:
    block, loop = _factorable_block(state, sref), sref.stmt
    output = _factorable_store(block.stmt)[0].buffer
    rank = len(output.shape)
    if not -rank - 1 <= factor_axis <= rank:
        raise Refusal(f"factor_axis must lie between {-rank - 1} and {rank} for {output.name}, got {factor_axis}")
    if not ir.is_const(loop.min, 0):
        raise Refusal("{0} does not start at 0", loop)
    place, name = factor_axis % (rank + 1), f"{output.name}.rf"
    shape = [*output.shape[:place], loop.extent, *output.shape[place:]]
    partials = output.replace(
        name=name, data=pointer_to(name, output.dtype, output.scope()), shape=shape, strides=(), elem_offset=ir.ZERO
    )
    loops, reducing = [at.stmt for at in block.loops], feeding(block.node, spatial=False)
    names: dict[ir.Var, Any] = {x.loop_var: x.loop_var.fresh() for x in loops}
    dropped = [x for x in loops if x.loop_var in reducing and x is not loop]
    partial = _with_guarded_update(state, block, loop.loop_var, dropped, _partial_block(block, loop, partials, place))
    first = substitute(partial, names)
    second = _total_block(state, block, loop, partials, place, dropped, partial)
    edits: Edits = {id(block.node): lambda _: second, **{id(x): lambda rest: rest.body for x in dropped}}
    chain(edits, loops[0], lambda rest: [copied_loops(loops, first, names), rest])
    allocate(edits, block.scope, [partials])
    state.edit(block, edits, {id(block.stmt): second.block})
    return state.sref_of(first.block, block.func_name)
