"""Wrapping a nest of loops in a block of its own, which then stands for a whole tile.

    for a, b: block B(v = a * 4 + b)    ->    for a: block B_o(v_o = a): for b: block B(v_i = b), v = v_o * 4 + v_i

Steps run in the order that they had. Only an init moves, to before the first step of its tile.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from treadle import ir
from treadle.analysis.access import Place, declared_accesses
from treadle.analysis.cover import enter, surely_written
from treadle.analysis.region import bounding_box
from treadle.arith.algebra import exact_quotient
from treadle.arith.iter_map import detect_affine, reached
from treadle.arith.linear import Linear
from treadle.arith.simplify import Simplifier
from treadle.ir import op
from treadle.ir.printer import brief
from treadle.ir.traverse import substitute, variables
from treadle.tir.schedule.primitives.reductions import init_nest
from treadle.tir.schedule.refusal import Refusal
from treadle.tir.schedule.regions import as_region
from treadle.tir.schedule.requirements import REDUCE, feeding, reads_other_elements_of_output, require_reduction
from treadle.tir.schedule.sref import StmtSRef
from treadle.tir.schedule.state import ScheduleState


class Tiled(NamedTuple):
    outer: ir.BlockRealize
    #: The old block, and what has become of it inside `outer`.
    old: ir.Block
    inner: ir.Block


class _Axis(NamedTuple):
    """An iterator as `offset + tile * size + within`, with `tile` below `tiles`."""

    offset: ir.Expr
    tile: ir.Expr
    tiles: ir.Expr
    within: ir.Expr
    size: ir.Expr


def _only_block(target: StmtSRef) -> StmtSRef:
    at = target
    while not at.is_block:
        if len(at.children) != 1 or at.stmt.body is not at.children[0].node:
            raise Refusal("the body of {0} must be just one loop or one block; wrap each block on its own", at.stmt)
        at = at.children[0]
    return at


def _divided_predicate(context: Simplifier, block: StmtSRef, inner: dict[ir.Var, ir.Range]) -> tuple[ir.Expr, ir.Expr]:
    """The part of the predicate that picks tiles, and the part that is the same in every tile."""
    outer = {at.stmt.loop_var for at in block.loops} - inner.keys()
    picking, within = [], []
    for term in op.conjuncts(block.node.predicate):
        if variables(term).isdisjoint(inner):
            picking.append(term)
        elif variables(term).isdisjoint(outer):
            within.append(term)
        else:
            first = context.simplify(substitute(term, {var: dom.min for var, dom in inner.items()}))
            for known, wanted in ((first, term), (term, first)):
                with context.given(known):
                    if not context.can_prove(wanted):
                        raise Refusal(
                            f"the predicate {brief(term)} of {{0}} leaves a tile partly filled; split by a factor "
                            "that divides the extent, or use pad_einsum first",
                            block.stmt,
                        )
            picking.append(first)
    return op.conjunction(picking), op.conjunction(within)


def _divided_bindings(
    state: ScheduleState, block: StmtSRef, inner: dict[ir.Var, ir.Range]
) -> tuple[list[_Axis], ir.Expr, ir.Expr]:
    """Each iterator in tiles, and the outer and inner predicates."""
    own, context, around = block.stmt, state.context(block), state.context(block.scope, inside=True)
    outer = {at.stmt.loop_var: at.stmt.range for at in block.loops if at.stmt.loop_var not in inner}
    if variables(own, *inner.values()) & outer.keys():
        raise Refusal("{0} or the bounds of its inner loops use an outer loop, so its tiles are not all alike", own)
    refusal = Refusal(
        "the bindings of {0} cannot be divided into tiles: each must be `outer * size + inner`, where `inner` "
        "takes every value below `size`; reorder the loops so that each iterator's lowest digits are innermost",
        own,
    )
    picking, within = _divided_predicate(context, block, inner)
    values = [context.linear(value) for value in block.node.iter_values]
    lows = [value.where(lambda atom: not atom.variables.isdisjoint(inner)) for value in values]
    highs = [value.where(lambda atom: not atom.variables.isdisjoint(outer)) for value in values]
    if any(not low.variables.isdisjoint(outer) for low in lows):
        raise refusal
    dtypes = [axis.var.dtype for axis in own.iter_vars]
    steps = detect_affine(around, list(map(Linear.to_expr, lows, dtypes)), inner, within, exact=True)
    if steps is None or any(reached(step, around).key != step.extent.key for step in steps):
        raise refusal
    quotients: Any = [exact_quotient(high, step.extent) if high.terms else high for high, step in zip(highs, steps)]
    if any(quotient is None for quotient in quotients):
        raise refusal
    tiles = detect_affine(around, list(map(Linear.to_expr, quotients, dtypes)), outer, picking, exact=True)
    if tiles is None:
        raise refusal
    axes = []
    for value, low, high, step, tile, dtype in zip(values, lows, highs, steps, tiles, dtypes):
        offset = value - low - high + step.offset + tile.offset * step.extent
        tile_at, step_at = (part._replace(offset=Linear()).to_expr(dtype) for part in (tile, step))
        axes.append(
            _Axis(offset.to_expr(dtype), tile_at, tile.extent.to_expr(dtype), step_at, step.extent.to_expr(dtype))
        )
    return axes, picking, within


def _tile_regions(
    context: Simplifier, realize: ir.BlockRealize, loops: Sequence[ir.For], original: ir.Block
) -> list[list[ir.BufferRegion]]:
    """What one run of the loops reads, and what it writes. A block is trusted to write all that it declares."""
    sides: list[list[ir.BufferRegion]] = [[], []]
    for access in declared_accesses(realize, Place(tuple(loops))):
        buffer: Any = access.buffer
        with context.scope():
            enter(context, access.place, len(loops))
            access = access._replace(region=[dom.replace(min=context.simplify(dom.min)) for dom in access.region or ()])
        box = bounding_box(context, buffer.shape, [access.touched(context)], clip=False)
        filled = surely_written(context, access, 0) if access.is_write else box
        if filled is None or not all(context.proves(b.size - a.size) for a, b in zip(box, filled)):
            raise Refusal(f"a tile of {{0}} is not known to fill a box of {buffer.name}", original)
        sides[access.is_write].append(as_region(buffer, box))
    return sides


def _require_movable_init(state: ScheduleState, block: StmtSRef, loops: Sequence[ir.For], axes: list[_Axis]) -> None:
    own, context = block.stmt, state.context(block)
    require_reduction(state, block)
    spatial, reducing = feeding(block.node, spatial=True), feeding(block.node, spatial=False)
    for loop in loops:
        if (loop.loop_var in spatial) == (loop.loop_var in reducing) and not ir.is_const(loop.extent, 1):
            raise Refusal("{0} must feed either spatial or reduce iterators of {1}, for its init to move", loop, own)
    starts = ((axis, part.offset) for axis, part in zip(own.iter_vars, axes) if axis.iter_type == REDUCE)
    if reads_other_elements_of_output(own) or not all(context.equal(axis.range.min, at) for axis, at in starts):
        raise Refusal("the init of {0} would not do the same at the start of a tile", own)


def tiled(state: ScheduleState, target: StmtSRef, preserve_unit_iters: bool, keep_init: bool = False) -> Tiled:
    """The block that would replace `target`. With `keep_init`, a reduction that ends within a tile keeps its init."""
    block = _only_block(target)
    own, context = block.stmt, state.context(block.scope, inside=True)
    if any(ir.is_const(axis.range.extent, 0) for axis in own.iter_vars if axis.iter_type != REDUCE):
        raise Refusal("{0} computes no element, so it has no tiles", own)
    loops = [at.stmt for at in block.loops[len(target.loops) :]]
    axes, picking, within = _divided_bindings(state, block, {loop.loop_var: loop.range for loop in loops})
    outer: list[tuple[ir.IterVar, ir.Expr]] = []
    inner: list[tuple[ir.IterVar, ir.Expr]] = []
    values, spans_tiles = {}, False
    for axis, part in zip(own.iter_vars, axes):
        tile, step = (axis.var.fresh(f"{axis.var.name}_{suffix}") for suffix in "oi")
        is_tiled, is_stepped = not ir.is_const(part.tiles, 1), not ir.is_const(part.size, 1)
        if is_tiled or preserve_unit_iters or axis.iter_type == REDUCE:
            outer.append((axis.replace(dom=ir.Range(part.tiles), var=tile), part.tile))
            context.enter_loop(tile, ir.ZERO, part.tiles)
        if is_stepped:
            inner.append((axis.replace(dom=ir.Range(part.size), var=step), part.within))
        value = (tile * part.size if is_tiled else 0) + (step if is_stepped else 0) + part.offset
        values[axis.var] = value.astype(axis.var.dtype)
        spans_tiles |= is_tiled and axis.iter_type == REDUCE
    made = substitute(own.replace(iter_vars=()), values).replace(iter_vars=[axis for axis, _ in inner])
    realize = ir.BlockRealize([value for _, value in inner], within, made)
    reads, writes = _tile_regions(context, realize, loops, own)
    init = None
    if own.init is not None:
        _require_movable_init(state, block, loops, axes)
        if spans_tiles or not keep_init:
            init = init_nest(realize, loops)[0]
            unlisted = [write for write in made.writes if all(read.buffer is not write.buffer for read in made.reads)]
            made = made.replace(init=None, reads=[*unlisted, *made.reads])
    body: ir.Stmt = realize.replace(block=made)
    for loop in reversed(loops):
        body = loop.replace(body=body)
    wrapper = ir.Block([axis for axis, _ in outer], reads, writes, f"{own.name_hint}_o", body, init)
    return Tiled(ir.BlockRealize([value for _, value in outer], picking, wrapper), own, made)


def blockize(state: ScheduleState, target: StmtSRef, preserve_unit_iters: bool = True) -> StmtSRef:
    made, name = tiled(state, target, preserve_unit_iters), target.func_name
    state.pipeline_breaker(target.scope)  # proved now, while the elements are in plain sight
    state.edit(target, {id(target.node): lambda _: made.outer}, {id(made.old): made.inner})
    return state.sref_of(made.outer.block, name)
