"""How a loop runs: in parallel, as vectors, unrolled, or on GPU threads."""

from __future__ import annotations

from treadle import ir
from treadle.analysis.threads import SHARED_SCOPES, is_thread, thread_binding
from treadle.ir import ForKind
from treadle.ir.traverse import statements, variables
from treadle.tir.schedule.refusal import Refusal
from treadle.tir.schedule.requirements import (
    REDUCE,
    SPATIAL,
    is_reducing,
    repeating,
    require_affine,
    require_compact,
    require_pipeline,
)
from treadle.tir.schedule.sref import StmtSRef
from treadle.tir.schedule.state import ScheduleState


def _fills_a_cache(block: ir.Block) -> bool:
    """Such a block may have tiles that overlap, as halos do: each block or thread fills a copy of its own."""
    is_on_chip = all(region.buffer.scope() in (*SHARED_SCOPES, "local") for region in block.writes)
    return is_on_chip and bool(block.writes) and all(axis.iter_type == SPATIAL for axis in block.iter_vars)


def _require_independent_steps(state: ScheduleState, sref: StmtSRef, thread: str) -> None:
    loop, is_binding, allows_reduction = sref.stmt, bool(thread), is_thread(thread)
    require_pipeline(state, sref.scope)
    require_compact(state, sref)
    if any(
        isinstance(stmt, ir.BufferStore | ir.Store) for stmt in statements(loop, lambda s: not isinstance(s, ir.Block))
    ):
        raise Refusal("{0} holds a store outside any block, so its steps are not known to be independent", loop)
    for block in (at for at in sref.descendants() if at.is_block):
        # The loops outside do not matter, though the last tile of one may cut this loop short.
        is_divided = sref in block.loops and state.is_affine(block, fixed=len(sref.loops))
        if not is_divided and not (is_binding and _fills_a_cache(block.stmt)):
            require_affine(state, block)
        for axis, value in zip(block.stmt.iter_vars, block.node.iter_values):
            if loop.loop_var in variables(value) and axis.iter_type not in (SPATIAL, *([REDUCE] * allows_reduction)):
                raise Refusal(
                    f"{{0}} feeds the iterator {axis.var.name} of {{1}}, which is not spatial", loop, block.stmt
                )
    for block in sref.child_blocks():
        is_shared = any(region.buffer not in sref.scope.stmt.alloc_buffers for region in block.stmt.writes)
        if is_shared and is_reducing(block.stmt) and loop.loop_var in repeating(state, block):
            raise Refusal("every step of {0} runs the reduction {1} on the same elements", loop, block.stmt)


def set_kind(state: ScheduleState, sref: StmtSRef, kind: ForKind, thread: str | None = None) -> None:
    if kind != ForKind.UNROLLED:
        _require_independent_steps(state, sref, thread or "")
    binding = None if thread is None else thread_binding(thread)
    state.edit(sref, {id(sref.stmt): lambda loop: loop.replace(kind=kind, thread_binding=binding)})
