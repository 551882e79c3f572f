"""Storing a buffer's elements in other places. Every access follows, and no loop changes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from treadle import ir
from treadle.analysis.access import Access, Place, accesses
from treadle.analysis.region import bounding_box
from treadle.arith.linear import constant
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError
from treadle.ir.buffer import MODULE_SCOPE
from treadle.ir.dtype import info
from treadle.ir.traverse import pre_order, rewrite, substitute
from treadle.tir.schedule.edits import elements, elementwise, inserted
from treadle.tir.schedule.index_map import IndexMap
from treadle.tir.schedule.refusal import Refusal
from treadle.tir.schedule.regions import as_region, nth_buffer
from treadle.tir.schedule.sref import StmtSRef
from treadle.tir.schedule.state import ScheduleState


def _require_plain_accesses(func: ir.PrimFunc, buffer: ir.Buffer) -> None:
    if buffer.strides or not ir.is_const(buffer.elem_offset, 0) or buffer.scope() == MODULE_SCOPE:
        raise Refusal(f"{buffer.name} has strides or an offset, or is shared by the module, so its layout is fixed")
    for item in pre_order(func.body):
        named = getattr(item, "buffer", None)
        if (
            getattr(item, "buffer_var", item) is buffer.data
            or (named is not None and named is not buffer and named.data is buffer.data)
            or (type(item) is ir.MatchBufferRegion and item.source.buffer is buffer)
            or (named is buffer and any(info(index.dtype).lanes > 1 for index in getattr(item, "indices", ())))
        ):
            raise Refusal(
                f"{buffer.name} is used through its pointer, an alias or a vector index, which a new layout would "
                "break; transform it before tensorize"
            )


def _mapped_region(context: Simplifier, old: ir.BufferRegion, new: ir.Buffer, mapped: Any) -> ir.BufferRegion:
    """A box that holds the image of a region."""
    if all(ir.is_const(dom.extent, 1) for dom in old.region):
        return ir.BufferRegion.point(new, mapped([dom.min for dom in old.region]))
    loops = [ir.For(ir.Var("at", dom.extent.dtype), 0, dom.extent, ir.ForKind.SERIAL, ir.NO_OP) for dom in old.region]
    with context.scope():
        for loop in loops:
            context.enter_loop(loop.loop_var, loop.min, loop.extent)
        indices = map(context.simplify, mapped([dom.min + x.loop_var for dom, x in zip(old.region, loops)]))
        image = Access(new, ir.BufferRegion.point(new, list(indices)).region, False, Place(tuple(loops)))
    return as_region(new, bounding_box(context, new.shape, [image.touched(context)], clip=False))


def _volume(context: Simplifier, extents: Sequence[ir.Expr]) -> Any:
    return math.prod(map(context.linear, extents), start=constant(1)).key


def _padding(index_map: IndexMap, old: ir.Buffer, new: ir.Buffer, value: float) -> ir.Stmt:
    """Loops that store `value` wherever no element has gone."""
    back, is_padding = index_map.non_surjective_inverse(old.shape)
    fill = ir.const(value, new.dtype)
    nest, _ = elementwise(
        f"{new.name}_padding",
        new.shape,
        lambda at: ir.BufferStore(new, fill, at),
        lambda at: substitute(is_padding, {var: x.astype(var.dtype) for var, x in zip(back.initial_indices, at)}),
    )
    return nest


def _settle_pipelines(state: ScheduleState, func_name: str, buffer: ir.Buffer) -> None:
    """Prove scopes to be pipelines while the indices are plain.

    Where the buffer is handed over inside a loop, the part of one step may stop being a box, so no proof carries over.
    """
    for scope in (at for at in state.srefs[func_name] if at.is_block and at.children):
        blocks = state.get_block_scope(scope)
        writers = (at for at in blocks.writers.get(buffer, ()) if at.loops)
        if any(reader.is_under(at.loops[0]) for at in writers for reader in blocks.consumers(at)):
            state.pipelines.discard(scope)
        else:
            state.pipeline_breaker(scope)


def transform_layout(
    state: ScheduleState, block: StmtSRef, which: Sequence[Any], index_map: IndexMap, pad_value: float | None
) -> None:
    old, func = nth_buffer(block, which[1], written=which[0] == "write"), state.mod[block.func_name]
    scopes = [at for at in (block, *block.ancestors()) if at.is_block]
    owner = next((at for at in scopes if old in at.stmt.alloc_buffers), None)
    if owner is None and old not in func.buffer_map.values():
        raise Refusal(f"in {{0}}, {old.name} is an alias, which has no layout of its own", block.stmt)
    _require_plain_accesses(func, old)
    if not index_map.is_injective(old.shape):
        raise Refusal(
            f"{index_map.as_lambda()} is not known to give each element of {old.name} {list(old.shape)} its own place"
        )
    new, context = old.replace(shape=index_map.map_shape(old.shape)), state.context(scopes[-1])
    is_wide = any(extent.dtype == "int64" for extent in new.shape)

    def mapped(indices: Sequence[ir.Expr]) -> list[ir.Expr]:
        return index_map.map_indices([x.astype("int64" if is_wide or x.dtype != "int32" else "int32") for x in indices])

    def step(item: Any) -> Any:
        if type(item) in (ir.BufferLoad, ir.BufferStore) and item.buffer is old:
            return item.replace(buffer=new, indices=mapped(item.indices))
        if type(item) is not ir.Block or old not in (
            *item.alloc_buffers,
            *(x.buffer for x in (*item.reads, *item.writes)),
        ):
            return item
        reads, writes = (
            [_mapped_region(context, region, new, mapped) if region.buffer is old else region for region in side]
            for side in (item.reads, item.writes)
        )
        is_root = not item.iter_vars and item.name_hint == scopes[-1].stmt.name_hint
        for pair in () if is_root else zip(item.writes, writes):
            if len({_volume(context, [dom.extent for dom in region.region]) for region in pair}) > 1:
                raise Refusal(f'the tile of {old.name} that "{item.name_hint}" writes is no box in the new layout')
        allocated = [new if buffer is old else buffer for buffer in item.alloc_buffers]
        return item.replace(reads=reads, writes=writes, alloc_buffers=allocated)

    home, edits = (owner or scopes[-1]).stmt, {}
    writing = (
        at
        for at, element in enumerate(elements(home.body))
        if any(access.is_write and access.buffer is old for access in accesses(element, into_blocks=True))
    )
    is_padded = _volume(context, old.shape) != _volume(context, new.shape)
    if pad_value is not None and is_padded and (first := next(writing, None)) is not None:
        if home.iter_vars or (owner is None and func.body is not scopes[-1].node):
            raise Refusal(f"the padding of {old.name} can only be filled in a block without iterators")
        if not info(old.dtype).is_float and not float(pad_value).is_integer():
            raise ArgumentError(f"{old.name} holds {old.dtype}, so its pad_value cannot be {pad_value}")
        fill = _padding(index_map, old, new, pad_value)
        edits[id(home)] = lambda root: root.replace(body=inserted(root.body, first, fill))
    body = rewrite(state.edited(block, edits).body, step)
    _settle_pipelines(state, block.func_name, old)
    buffers = {param: new if buffer is old else buffer for param, buffer in func.buffer_map.items()}
    state.install(block.func_name, func.replace(body=body, buffer_map=buffers))
