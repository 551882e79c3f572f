"""Copies before and after a block, which give it plain indices (`reindex`) or rounder extents (`pad_einsum`)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir
from treadle.analysis.access import Access, accesses
from treadle.analysis.block_regions import with_inferred_regions
from treadle.analysis.bounds import is_in_range
from treadle.analysis.cover import surely_written
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.ir.buffer import pointer_to
from treadle.ir.dtype import info
from treadle.ir.printer import brief
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import find, is_pure, pre_order, rewrite, substitute, variables
from treadle.tir.schedule.edits import Edits, allocate, chain, elementwise
from treadle.tir.schedule.index_map import IndexMap
from treadle.tir.schedule.refusal import Refusal
from treadle.tir.schedule.regions import nth_buffer
from treadle.tir.schedule.requirements import REDUCE, SPATIAL, combining_step
from treadle.tir.schedule.sref import StmtSRef
from treadle.tir.schedule.state import ScheduleState

_ELEMENT = (ir.BufferLoad, ir.BufferStore)


def _require_plain_block(state: ScheduleState, block: StmtSRef) -> ir.BufferStore:
    """The block is one store, perhaps with an init of the same element, and its loops cover its domain."""
    own, context = block.stmt, state.context(block.scope, inside=True)
    stores = own.statements()
    if (
        not all(type(store) is ir.BufferStore for store in stores)
        or not expr_deep_equal(*(ir.BufferLoad(store.buffer, store.indices) for store in (stores[0], stores[-1])))
        or own.match_buffers
        or own.alloc_buffers
        or any(
            type(item) is ir.Load or (isinstance(item, ir.Var) and item.dtype == "handle") for item in pre_order(own)
        )
    ):
        raise Refusal("the body of {0}, and its init, must be single stores to one element, using no pointers", own)
    place = state.place(block)
    domain = [ir.Range.from_min_extent(value, 1) for value in block.node.iter_values]
    box = surely_written(context, Access(own.body.buffer, domain, True, place.inside(block.node)), 0)
    if (
        place.conditions
        or box is None
        or variables(own) & {at.stmt.loop_var for at in block.loops}
        or not all(
            axis.iter_type in (SPATIAL, REDUCE)
            and ir.is_const(axis.range.min, 0)
            and (side.low.value, side.size.key) == (0, context.linear(axis.range.extent).key)
            for axis, side in zip(own.iter_vars, box)
        )
    ):
        raise Refusal(
            "the loops of {0} must take its spatial and reduce iterators through all their values from 0", own
        )
    return own.body


def _require_fresh_output(own: ir.Block) -> None:
    """The block takes nothing from what its output held before."""
    output = own.body.buffer  # type: ignore[attr-defined]
    if any(load.buffer is output for load in find(own.init or own.body, ir.BufferLoad)):
        raise Refusal(f"{{0}} reads what {output.name} held before it, which a new buffer would not hold", own)


def _require_in_range(state: ScheduleState, block: StmtSRef, item: Any) -> None:
    context = state.context(block, inside=True)
    if not all(is_pure(x) and is_in_range(context, x, extent) for x, extent in zip(item.indices, item.buffer.shape)):
        spelled = brief(ir.BufferLoad(item.buffer, item.indices))
        raise Refusal(f"in {{0}}, {spelled} is not known to be in range at every step, as a copy needs", block.stmt)


def _like(buffer: ir.Buffer, name: str, shape: Sequence[ir.Expr]) -> ir.Buffer:
    return ir.decl_buffer(shape, buffer.dtype, name, pointer_to(name, buffer.dtype, buffer.scope()))


def _install(
    state: ScheduleState,
    block: StmtSRef,
    made: ir.Block,
    around: Callable[[ir.Stmt], list[ir.Stmt]],
    buffers: Sequence[ir.Buffer],
    edits: Edits,
) -> None:
    """Replace the block by `made` and its nest by `around` of that, and allocate the new buffers."""
    edits[id(block.stmt)] = lambda _: made
    chain(edits, block.top.node, around)
    allocate(edits, block.scope, buffers)
    state.edit(block, edits, {id(block.stmt): made})


def reindex(state: ScheduleState, block: StmtSRef, which: Sequence[Any]) -> StmtSRef:
    is_write, own = which[0] == "write", block.stmt
    buffer, store = nth_buffer(block, which[1], is_write), _require_plain_block(state, block)
    uses = [item for item in find(own, _ELEMENT) if item.buffer is buffer]
    if not uses or not all(expr_deep_equal(use.indices, uses[0].indices) for use in uses):
        raise Refusal(f"{{0}} must use {buffer.name} at one and the same index throughout", own)
    if is_write != (store.buffer is buffer):
        raise Refusal(f'{buffer.name} is the output of {{0}}; reindex it as ("write", 0)', own)
    top = block.top
    others = rewrite(top.node, lambda item: ir.NO_OP if type(item) is ir.BlockRealize and item.block is own else item)
    for access in accesses(others, into_blocks=True):
        if (access.buffer is buffer or access.buffer is buffer.data) and (is_write or access.is_write):
            raise Refusal(
                f"{buffer.name} is produced and used within {{0}}, so a copy has no place outside it", top.stmt
            )
    _require_in_range(state, block, uses[0])
    indices = uses[0].indices
    axes = [axis for axis in own.iter_vars if axis.var in variables(*indices)]
    plain, shape = [axis.var for axis in axes], [axis.range.extent for axis in axes]
    if is_write:
        _require_fresh_output(own)
        try:
            is_distinct = IndexMap(plain, indices).is_injective(shape)
        except ArgumentError:
            is_distinct = False
        if not is_distinct or any(axis.iter_type == REDUCE for axis in axes):
            raise Refusal(
                f"the spatial iterators of {{0}} are not known to pick distinct elements of {buffer.name}", own
            )
    staged = _like(buffer, f"{buffer.name}_reindex", shape)

    def copied(at: Sequence[ir.Var]) -> ir.BufferStore:
        there = [substitute(x, {var: new.astype(var.dtype) for var, new in zip(plain, at)}) for x in indices]
        if is_write:
            return ir.BufferStore(buffer, ir.BufferLoad(staged, at), there)
        return ir.BufferStore(staged, ir.BufferLoad(buffer, there), at)

    def step(item: Any) -> Any:
        if type(item) is ir.BufferRegion and item.buffer is buffer:
            return ir.BufferRegion.point(staged, plain)
        return item.replace(buffer=staged, indices=plain) if type(item) in _ELEMENT and item.buffer is buffer else item

    nest, copy = elementwise(staged.name, shape, copied)
    _install(state, block, rewrite(own, step), lambda old: [old, nest] if is_write else [nest, old], [staged], {})
    return state.sref_of(copy, block.func_name)


def _factors(x: Any) -> list[ir.Expr]:
    if type(x) is ir.Mul:
        return [*_factors(x.a), *_factors(x.b)]
    return _factors(x.value) if type(x) is ir.Cast else [x]


def _require_harmless_zeros(own: ir.Block, padded: Sequence[ir.IterVar]) -> None:
    for item in pre_order(own.body):
        divides = isinstance(item, ir.Div | ir.Mod | ir.FloorDiv | ir.FloorMod) and not info(item.dtype).is_float
        if (divides and not is_pure(item.b)) or (type(item) is ir.Call and not is_pure(item.replace(args=()))):
            raise Refusal("{0} divides by integer data or calls a function, which padding could upset", own)
    found = combining_step(own)
    for axis in (axis for axis in padded if axis.iter_type == REDUCE):
        if found is not None and type(found[0].value) is ir.Add:
            factors = _factors(found[1])
            zeros = [type(x) is ir.BufferLoad and axis.var in variables(x) for x in factors]
            # Zero times an infinite float is not zero.
            are_finite = not any(info(x.dtype).is_float for x in (found[1], *factors))
            if all(zeros) or (any(zeros) and are_finite):
                continue
        raise Refusal(
            f"zeros along {axis.var.name} could change {{0}}: it must be a sum of products of elements that "
            f"{axis.var.name} indexes",
            own,
        )


def pad_einsum(state: ScheduleState, block: StmtSRef, padding: Sequence[int]) -> None:
    own, context, loops = block.stmt, state.context(block), [at.stmt for at in block.loops]
    if len(padding) != len(own.iter_vars) or min(padding, default=1) < 1:
        raise Refusal(
            f"padding gives each of the {len(own.iter_vars)} iterators of {{0}} a positive number to round its extent "
            f"up to a multiple of (1 for none), got {list(padding)}",
            own,
        )
    store = _require_plain_block(state, block)
    _require_fresh_output(own)
    by_loop = {value: axis for axis, value in zip(own.iter_vars, block.node.iter_values)}
    is_chain = all(outer.body is inner for outer, inner in zip(loops, [*loops[1:], block.node]))
    if not is_chain or set(map(id, by_loop)) != {id(x.loop_var) for x in loops} or block.node.predicate is not ir.TRUE:
        raise Refusal("{0} must be alone in one plain loop for each iterator; pad it before splitting or moving", own)
    old = {axis.var: axis.range.extent for axis in own.iter_vars}
    new = {var: context.simplify(op.ceildiv(extent, unit) * unit) for (var, extent), unit in zip(old.items(), padding)}
    padded = [axis for axis in own.iter_vars if not context.equal(old[axis.var], new[axis.var])]
    if not padded:
        return
    _require_harmless_zeros(own, padded)
    spatial = {id(axis.var) for axis in own.iter_vars if axis.iter_type == SPATIAL}
    staged: dict[Any, ir.Buffer] = {}
    before: list[ir.Stmt] = []
    after: list[ir.Stmt] = []

    def stage(item: Any) -> ir.Buffer:
        source, extents = item.buffer, [old[var] for var in item.indices]
        twins = sum(key[0] is source for key in staged)
        name = f"{source.name}_pad{f'_{twins}' * bool(twins)}"
        made = _like(source, name, [new[var] for var in item.indices])

        def filled(at: Sequence[ir.Var]) -> ir.BufferStore:
            inside = op.conjunction(x < a for x, a, b in zip(at, extents, made.shape) if not context.equal(a, b))
            return ir.BufferStore(made, op.if_then_else(inside, ir.BufferLoad(source, at), ir.const(0, made.dtype)), at)

        if source is store.buffer:
            after.append(elementwise(name, extents, lambda at: ir.BufferStore(source, ir.BufferLoad(made, at), at))[0])
        else:
            before.append(elementwise(name, made.shape, filled)[0])
        return made

    def step(item: Any) -> Any:
        if type(item) not in _ELEMENT:
            return item
        ids = tuple(map(id, item.indices))
        is_plain = len(set(ids)) == len(ids) and set(ids) <= set(map(id, old))
        if not is_plain or (
            item.buffer is store.buffer and (ids != tuple(map(id, store.indices)) or set(ids) != spatial)
        ):
            raise Refusal(
                f"{{0}} must index {item.buffer.name} by distinct iterators, and its output by the spatial ones; "
                "use reindex first",
                own,
            )
        if variables(*item.indices).isdisjoint(axis.var for axis in padded):
            return item
        _require_in_range(state, block, item)
        if (key := (item.buffer, ids)) not in staged:
            staged[key] = stage(item)
        return item.replace(buffer=staged[key])

    axes = [axis.replace(dom=ir.Range(new[axis.var])) for axis in own.iter_vars]
    made = with_inferred_regions(rewrite(own, step).replace(iter_vars=axes))
    edits: Edits = {id(x): lambda loop: loop.replace(extent=new[by_loop[loop.loop_var].var]) for x in loops}
    _install(state, block, made, lambda nest: [*before, nest, *after], list(staged.values()), edits)
