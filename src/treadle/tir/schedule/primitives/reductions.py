"""Taking a reduction's init out into a block of its own, and factoring a reduction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ir
from treadle.analysis.block_regions import visible_buffers, with_inferred_regions
from treadle.analysis.empty import update_terms
from treadle.ir import op
from treadle.ir.buffer import pointer_to
from treadle.ir.intrinsics import extreme, max_value, min_value
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import find, rewrite, substitute, variables
from treadle.tir.schedule.edits import Edits, allocate, chain
from treadle.tir.schedule.refusal import Refusal
from treadle.tir.schedule.requirements import (
    REDUCE,
    SPATIAL,
    combining_step,
    feeding,
    repeating,
    require_init_runs,
    require_pipeline,
    require_reduction,
)
from treadle.tir.schedule.sref import StmtSRef
from treadle.tir.schedule.state import ScheduleState


def _around(loops: Sequence[ir.For], body: ir.Stmt, names: dict[ir.Var, Any], **changes: Any) -> ir.Stmt:
    """Copies of `loops`, with the variables that `names` gives them."""
    for loop in reversed(loops):
        begin, extent = substitute(loop.range, names).children()
        body = loop.replace(
            loop_var=names.get(loop.loop_var, loop.loop_var), min=begin, extent=extent, body=body, **changes
        )
    return body


def _terms_without(predicate: ir.Expr, dropped: Sequence[ir.For], others: set[ir.Var]) -> list[ir.Expr]:
    """The terms that use no dropped loop. One that also uses `others` stays, at the dropped loops' start."""
    starts = {loop.loop_var: loop.min for loop in dropped}
    terms = (term for term in op.conjuncts(predicate) if variables(term).isdisjoint(starts) or variables(term) & others)
    return [substitute(term, starts) for term in terms]


def _not_empty(pairs: Sequence[tuple[ir.IterVar, ir.Expr]]) -> list[ir.Expr]:
    """That the iterators bound to constants have a range. A loop that is dropped may have been what ensured it."""
    return [axis.range.extent > 0 for axis, value in pairs if not variables(value)]


def init_nest(
    realize: ir.BlockRealize, inner: Sequence[ir.For], outer: Sequence[ir.Var] = ()
) -> tuple[ir.Stmt, ir.Block]:
    """The init as a block of its own, in copies of those of the loops `inner` that it needs; and that block.

    It keeps the conditions on the `outer` loops, since in an iteration that they skip it would wipe the result.
    """
    own, spatial = realize.block, feeding(realize, spatial=True)
    assert own.init is not None
    kept = [x for x in inner if x.loop_var in spatial]
    names: dict[ir.Var, Any] = {x.loop_var: x.loop_var.fresh(f"{x.loop_var.name}_init") for x in kept}
    pairs = [(axis, value) for axis, value in zip(own.iter_vars, realize.iter_values) if axis.iter_type == SPATIAL]
    fresh = {axis.var: axis.var.fresh() for axis, _ in pairs}
    starts = {**fresh, **{axis.var: axis.range.min for axis in own.iter_vars if axis.iter_type == REDUCE}}
    writes = [substitute(region, fresh) for region in own.writes]
    used = {
        *visible_buffers(own.init),
        *(getattr(x, "buffer_var", x) for x in find(own.init, (ir.Var, ir.Load, ir.Store))),
    }
    is_aliased = any(match.buffer.data in used for match in own.match_buffers)
    matches = [substitute(match, starts) for match in own.match_buffers if is_aliased]
    init = ir.Block(
        [axis.replace(var=fresh[axis.var]) for axis, _ in pairs],
        (),
        writes,
        f"{own.name_hint}_init",
        substitute(own.init, starts),
        match_buffers=matches,
    )
    init = init.replace(reads=with_inferred_regions(init).reads)
    terms = _terms_without(realize.predicate, [x for x in inner if x.loop_var not in names], {*spatial, *outer})
    terms += _not_empty(pairs)
    bound = substitute(ir.BlockRealize([value for _, value in pairs], op.conjunction(reversed(terms)), init), names)
    return _around(kept, bound, names, kind=ir.ForKind.SERIAL, thread_binding=None, annotations=None), bound.block


def decompose_reduction(state: ScheduleState, block: StmtSRef, loop: StmtSRef) -> StmtSRef:
    realize, own = block.node, block.stmt
    if loop not in block.loops:
        raise Refusal("{0} is not one of the loops of {1}", loop.stmt, own)
    require_reduction(state, block)
    reducing = feeding(realize, spatial=False)
    if early := [at.stmt for at in loop.loops if at.stmt.loop_var in reducing]:
        raise Refusal("{0} feeds a reduce iterator of {1}, so the init must go outside it", early[0], own)
    inner = [at.stmt for at in block.loops[len(loop.loops) :]]
    again = repeating(state, block)
    if idle := [x for x in inner if x.loop_var in again]:
        raise Refusal("{0} repeats all of {1}, init included, so the init must stay inside it", idle[0], own)
    produced = {region.buffer for at in loop.child_blocks() for region in at.stmt.writes}
    if state.place(block).conditions or any(load.buffer in produced for load in find(own.init, ir.BufferLoad)):
        raise Refusal("the init of {0} depends on a condition or a value from inside {1}", own, loop.stmt)

    context, loops = state.context(block.scope, inside=True), [at.stmt for at in block.loops]
    require_init_runs(context, realize, loops)
    early_terms = _others(realize.predicate, _late_terms(state, block, realize))
    nest, init = init_nest(
        realize.replace(predicate=op.conjunction(early_terms)), inner, [at.stmt.loop_var for at in loop.loops]
    )
    update = own.replace(name_hint=f"{own.name_hint}_update", init=None)
    state.edit(block, {id(own): lambda _: update, id(loop.stmt): lambda rest: [nest, rest]}, {id(own): update})
    return state.sref_of(init, block.func_name)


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


def _late_terms(state: ScheduleState, block: StmtSRef, realize: ir.BlockRealize) -> list[ir.Expr]:
    """The terms that would not apply to the init of `realize`, if it stood in the place of `block`."""
    return update_terms(state.context(block.scope, inside=True), realize, [at.stmt for at in block.loops])


def _others(predicate: ir.Expr, terms: Sequence[ir.Expr]) -> list[ir.Expr]:
    return [term for term in op.conjuncts(predicate) if not any(term is other for other in terms)]


def _with_guarded_update(state: ScheduleState, block: StmtSRef, partial: ir.BlockRealize) -> ir.BlockRealize:
    """Moves to the update the terms that say that the sum is not empty, where the new iterators no longer show it."""
    context, kept = state.context(block), _late_terms(state, block, partial)
    lost = _others(op.conjunction(_late_terms(state, block, block.node)), kept)
    guards = [term for term in lost if variables(term).isdisjoint(block.loop_ranges) and not context.can_prove(term)]
    if not guards:
        return partial
    guarded = partial.block.replace(body=ir.IfThenElse(op.conjunction(guards), partial.block.body))
    return partial.replace(predicate=op.conjunction(_others(partial.predicate, guards)), block=guarded)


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
    context, loops = state.context(block), [at.stmt for at in block.loops]
    spatial, late = feeding(block.node, spatial=True) & block.loop_ranges.keys(), _late_terms(state, block, block.node)
    starts = {x.loop_var: x.min for x in dropped}
    idle = {x.loop_var: x.min for x in loops if x.loop_var not in spatial and x.loop_var is not k}
    terms: list[ir.Expr] = []
    guards: list[ir.Expr] = []
    for term in _others(partial.predicate, _late_terms(state, block, partial)):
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
    return ir.BlockRealize([k, *(value for _, value in pairs)], op.conjunction([*terms, *_not_empty(pairs)]), made)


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
    partial = _with_guarded_update(state, block, _partial_block(block, loop, partials, place))
    first = substitute(partial, names)
    dropped = [x for x in loops if x.loop_var in reducing and x is not loop]
    second = _total_block(state, block, loop, partials, place, dropped, partial)
    edits: Edits = {id(block.node): lambda _: second, **{id(x): lambda rest: rest.body for x in dropped}}
    chain(edits, loops[0], lambda rest: [_around(loops, first, names), rest])
    allocate(edits, block.scope, [partials])
    state.edit(block, edits, {id(block.stmt): second.block})
    return state.sref_of(first.block, block.func_name)
