"""The buffers that blocks touch, and the boxes of them that they touch inside a loop."""

from __future__ import annotations

from collections.abc import Sequence

from treadle import ir
from treadle.analysis.access import Access, Place, declared_accesses
from treadle.analysis.region import Extent, bounding_box
from treadle.analysis.threads import shares, thread_tag
from treadle.tir.schedule.refusal import Refusal
from treadle.tir.schedule.requirements import require_init_runs
from treadle.tir.schedule.sref import StmtSRef
from treadle.tir.schedule.state import ScheduleState


def nth_buffer(block: StmtSRef, index: int, written: bool) -> ir.Buffer:
    regions = block.stmt.writes if written else block.stmt.reads
    if not 0 <= index < len(regions):
        listed = ", ".join(f"{at}: {region.buffer.name}" for at, region in enumerate(regions)) or "nothing"
        raise Refusal(
            f"the buffer index {index} is out of range: {{0}} {'writes' if written else 'reads'} {listed}", block.stmt
        )
    return regions[index].buffer


def as_region(buffer: ir.Buffer, box: Sequence[Extent]) -> ir.BufferRegion:
    """A box of `buffer`, in the types of its shape."""
    pairs = zip(box, (extent.dtype for extent in buffer.shape))
    return ir.BufferRegion(buffer, [ir.Range.from_min_extent(x.low.to_expr(t), x.size.to_expr(t)) for x, t in pairs])


def box_of(
    state: ScheduleState, holder: StmtSRef, buffer: ir.Buffer, found: Sequence[Access], widen_for: str = ""
) -> list[Extent]:
    """What some accesses touch in one run of `holder`'s body, clipped to the shape.

    It also spans the outer loops whose threads share a buffer of the scope `widen_for`.
    """
    outer = [] if holder.is_block else [at.stmt for at in (*holder.loops, holder)]
    shared = [loop for loop in outer if shares(widen_for, thread_tag(loop))]
    shared = [loop for loop in shared if widen_for != "warp" or thread_tag(loop) == "threadIdx.x"]
    fixed = [loop for loop in outer if loop not in shared]
    context, touched = state.context(holder, inside=True), []
    for access in found:
        if access.is_write and access.place.realize is not None:
            require_init_runs(context, access.place.realize, access.place.loops)
        loops = (*fixed, *shared, *access.place.loops[len(outer) :])
        touched.append(access._replace(place=access.place._replace(loops=loops)).touched(context, len(fixed)))
    return bounding_box(context, buffer.shape, touched, clip=True)


def whole_domain(block: ir.Block) -> list[Access]:
    """The block's regions while its iterators run over all of their domains."""
    loops = tuple(
        ir.For(axis.var, axis.range.min, axis.range.extent, ir.ForKind.SERIAL, ir.NO_OP) for axis in block.iter_vars
    )
    return declared_accesses(ir.BlockRealize([axis.var for axis in block.iter_vars], ir.TRUE, block), Place(loops))
