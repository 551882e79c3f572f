"""Infers the regions that a block reads and writes from its accesses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.analysis.access import Access, accesses
from treadle.arith.interval import hull
from treadle.arith.simplify import Simplifier
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import is_pure, pre_order, variables


def _hull_region(context: Simplifier, buffer: ir.Buffer, found: Sequence[Access]) -> ir.BufferRegion:
    ranges: list[ir.Range] = []
    moving = {loop.loop_var for access in found for loop in access.place.loops}
    touched = None
    for at, extent in enumerate(buffer.shape):
        first, *others = (access.region[at] for access in found if access.region is not None)
        if (
            is_pure(first)
            and moving.isdisjoint(variables(first))
            and all(expr_deep_equal(first, other) for other in others)
        ):
            ranges.append(first)
            continue
        touched = touched or [access.touched(context) for access in found]
        low, high = hull(context, (intervals[at] for intervals in touched))
        if low is None or high is None:
            ranges.append(ir.Range(extent))
        else:
            ranges.append(ir.Range.from_min_extent(low.to_expr(extent.dtype), (high - low + 1).to_expr(extent.dtype)))
    return ir.BufferRegion(buffer, ranges)


def get_block_access_region(block: ir.Block, buffer_var_map: Mapping[ir.Var, ir.Buffer]) -> list[list[ir.BufferRegion]]:
    """The block's reads, writes and opaque accesses: one box for each buffer, in order of first access.

    Only the buffers of `buffer_var_map`, which is keyed by their data pointers, count.
    """
    context, groups = Simplifier(expand=False), list[dict[ir.Buffer, list[Access]]](({}, {}, {}))
    for access in accesses(block, into_blocks=False):
        buffer = buffer_var_map.get(access.buffer if isinstance(access.buffer, ir.Var) else access.buffer.data)
        if buffer is not None and buffer not in block.alloc_buffers:
            groups[2 if access.region is None else access.is_write].setdefault(buffer, []).append(access)
    reads, writes = ([_hull_region(context, *entry) for entry in group.items()] for group in groups[:2])
    return [reads, writes, list(map(ir.BufferRegion.whole, groups[2]))]


def get_block_read_write_region(
    block: ir.Block, buffer_var_map: Mapping[ir.Var, ir.Buffer]
) -> list[list[ir.BufferRegion]]:
    """The block's reads and writes. A buffer with an opaque access comes last, whole, in both."""
    reads, writes, opaque = get_block_access_region(block, buffer_var_map)
    hidden = {region.buffer for region in opaque}
    return [[*(region for region in regions if region.buffer not in hidden), *opaque] for regions in (reads, writes)]


def visible_buffers(root: ir.Node) -> dict[ir.Var, ir.Buffer]:
    """Every buffer that `root` names, by its data pointer."""
    named = (getattr(item, "buffer", None) for item in pre_order(root))
    return {buffer.data: buffer for buffer in named if buffer is not None}


def declares_its_points(block: ir.Block) -> bool:
    """A quick way to see that inference would change nothing: one store, and each buffer read at one point."""
    if type(block.body) is not ir.BufferStore or block.init is not None or block.match_buffers:
        return False
    parts = list(pre_order(block.body))
    touched: list[Any] = [*(part for part in parts if type(part) is ir.BufferLoad), block.body]
    declared = [*block.reads, *block.writes]
    if not len({region.buffer for region in block.reads}) + 1 == len(block.reads) + 1 == len(declared) == len(touched):
        return False
    if any(type(part) is ir.Load or getattr(part, "dtype", "") == "handle" for part in parts):
        return False
    return all(
        region.buffer is access.buffer
        and all(
            dom.min is at and type(at) is ir.Var and ir.is_const(dom.extent, 1)
            for dom, at in zip(region.region, access.indices)
        )
        for region, access in zip(declared, touched)
    )


def with_inferred_regions(block: ir.Block, buffer_var_map: Mapping[ir.Var, ir.Buffer] | None = None) -> ir.Block:
    reads, writes = get_block_read_write_region(
        block, visible_buffers(block) if buffer_var_map is None else buffer_var_map
    )
    return block.replace(reads=reads, writes=writes)
