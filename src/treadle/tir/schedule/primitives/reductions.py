"""Taking a reduction's init out into a block of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ir
from treadle.analysis.block_regions import visible_buffers, with_inferred_regions
from treadle.analysis.empty import update_terms
from treadle.ir import op
from treadle.ir.traverse import find, substitute, variables
from treadle.tir.schedule.refusal import Refusal
from treadle.tir.schedule.requirements import (
    REDUCE,
    SPATIAL,
    feeding,
    repeating,
    require_init_runs,
    require_reduction,
)
from treadle.tir.schedule.sref import StmtSRef
from treadle.tir.schedule.state import ScheduleState


def copied_loops(loops: Sequence[ir.For], body: ir.Stmt, names: dict[ir.Var, Any], **changes: Any) -> ir.Stmt:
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


def not_empty(pairs: Sequence[tuple[ir.IterVar, ir.Expr]]) -> list[ir.Expr]:
    """That the iterators bound to constants have a range. A loop that is dropped may have been what ensured it."""
    return [axis.range.extent > 0 for axis, value in pairs if not variables(value)]


def late_terms(state: ScheduleState, block: StmtSRef, realize: ir.BlockRealize) -> list[ir.Expr]:
    """The terms that would not apply to the init of `realize`, if it stood in the place of `block`."""
    return update_terms(state.context(block.scope, inside=True), realize, [at.stmt for at in block.loops])


def other_terms(predicate: ir.Expr, terms: Sequence[ir.Expr]) -> list[ir.Expr]:
    return [term for term in op.conjuncts(predicate) if not any(term is other for other in terms)]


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
    terms += not_empty(pairs)
    bound = substitute(ir.BlockRealize([value for _, value in pairs], op.conjunction(reversed(terms)), init), names)
    return copied_loops(kept, bound, names, kind=ir.ForKind.SERIAL, thread_binding=None, annotations=None), bound.block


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
    early_terms = other_terms(realize.predicate, late_terms(state, block, realize))
    nest, init = init_nest(
        realize.replace(predicate=op.conjunction(early_terms)), inner, [at.stmt.loop_var for at in loop.loops]
    )
    update = own.replace(name_hint=f"{own.name_hint}_update", init=None)
    state.edit(block, {id(own): lambda _: update, id(loop.stmt): lambda rest: [nest, rest]}, {id(own): update})
    return state.sref_of(init, block.func_name)
