"""Inlining a block into its consumers, or into its one producer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir
from treadle.analysis.block_regions import declares_its_points, visible_buffers, with_inferred_regions
from treadle.analysis.region import bounding_box
from treadle.ir.limits import MAX_INLINED_COPIES
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import find, pre_order, rewrite, statements, substitute, variables
from treadle.tir.schedule.edits import Edits, chain, removal
from treadle.tir.schedule.refusal import Refusal
from treadle.tir.schedule.regions import whole_domain
from treadle.tir.schedule.requirements import require_complete, require_pipeline
from treadle.tir.schedule.scope import DepKind
from treadle.tir.schedule.sref import StmtSRef
from treadle.tir.schedule.state import ScheduleState


def _only_buffer(block: ir.Block, regions: Sequence[ir.BufferRegion], verb: str) -> ir.Buffer:
    if len(regions) != 1:
        raise Refusal(f"{{0}} must {verb} exactly one region, and it has {len(regions)}", block)
    return regions[0].buffer


def _single_store(state: ScheduleState, block: StmtSRef) -> ir.BufferStore:
    require_pipeline(state, block.scope)
    require_complete(state, block)
    if not isinstance(block.stmt.body, ir.BufferStore) or block.stmt.match_buffers:
        raise Refusal("the body of {0} must be a single store to a buffer", block.stmt)
    return block.stmt.body


def _require_plain(block: StmtSRef, indices: Sequence[Any], store: ir.BufferStore) -> None:
    """The indices are distinct variables, and among them is every iterator or loop that the store uses."""
    own = {*(axis.var for axis in block.stmt.iter_vars), *(at.stmt.loop_var for at in block.loops)}
    is_plain = all(isinstance(index, ir.Var) for index in indices) and len(set(map(id, indices))) == len(indices)
    if not is_plain or not (variables(store) & own).issubset(indices):
        raise Refusal(
            "in {0}, the inlined buffer must be indexed by distinct variables, and the store may use no others",
            block.stmt,
        )


def _require_private(scope: StmtSRef, buffer: ir.Buffer, block: ir.Block, users: Sequence[StmtSRef]) -> None:
    if buffer not in scope.stmt.alloc_buffers:
        raise Refusal(f"{buffer.name} is seen outside the scope, so {{0}} is an output block and must stay", block)
    for item in (item for user in users for item in pre_order(user.stmt)):
        is_aliased = isinstance(item, ir.MatchBufferRegion) and item.source.buffer is buffer
        if is_aliased or item is buffer.data or getattr(item, "buffer_var", None) is buffer.data:
            raise Refusal(
                f"{buffer.name} is used through its pointer or an alias in {{0}}, which inlining cannot follow",
                scope.stmt,
            )
    for stmt in statements(scope.stmt.body, lambda s: not isinstance(s, ir.Block)):
        parts = stmt.iter_values if any(stmt is user.node for user in users) else stmt.children()
        loads = (load for child in parts if isinstance(child, ir.Expr) for load in find(child, ir.BufferLoad))
        if any(load.buffer is buffer for load in loads) or getattr(stmt, "buffer", None) is buffer:
            raise Refusal(f"{buffer.name} is used outside any block in {{0}}", scope.stmt)


def _points_into_alias(block: ir.Block) -> bool:
    """Whether the block uses an alias's pointer, as a tensorized one may. Only its declared regions say how."""
    pointers = {match.buffer.data for match in block.match_buffers}
    return bool(pointers) and any(getattr(item, "buffer_var", item) in pointers for item in pre_order(block))


def _finish(
    state: ScheduleState, block: StmtSRef, buffer: ir.Buffer, users: Sequence[StmtSRef], step: Callable[[Any], Any]
) -> None:
    """Remove the block and the buffer, rewrite the buffer's users by `step`, and infer all regions afresh."""
    scope, edits = block.scope, Edits(removal(block))
    _require_private(scope, buffer, block.stmt, users)
    known = {own.data: own for own in state.mod[block.func_name].buffer_map.values()}
    known.update((own.data, own) for at in (scope, *scope.ancestors()) if at.is_block for own in at.stmt.alloc_buffers)

    def inferred(item: Any) -> Any:
        is_stale = type(item) is ir.Block and not declares_its_points(item) and not _points_into_alias(item)
        return with_inferred_regions(item, {**known, **visible_buffers(item)}) if is_stale else item

    def rewritten(node: ir.BlockRealize) -> ir.Stmt:
        if node.block.match_buffers or node.block.init or not isinstance(node.block.body, ir.BufferStore):
            return rewrite(node, lambda item: inferred(step(item)))
        own = inferred(node.block.replace(body=rewrite(node.block.body, step)))
        return node.replace(predicate=rewrite(node.predicate, step), block=own)

    for user in users:
        chain(edits, user.node, rewritten)
    for other in scope.child_blocks():
        if other is not block and other not in users and not declares_its_points(other.stmt):
            chain(edits, other.node, lambda node: rewrite(node, inferred))
    chain(
        edits,
        scope.stmt,
        lambda root: root.replace(alloc_buffers=[own for own in root.alloc_buffers if own is not buffer]),
    )
    state.edit(scope, edits)


def compute_inline(state: ScheduleState, block: StmtSRef) -> None:
    buffer = _only_buffer(block.stmt, block.stmt.writes, "write")
    store = _single_store(state, block)
    _require_plain(block, store.indices, store)

    def step(item: Any) -> Any:
        if type(item) is not ir.BufferLoad or item.buffer is not buffer:
            return item
        values: Any = {var: index.astype(var.dtype) for var, index in zip(store.indices, item.indices)}
        return substitute(store.value.astype(buffer.dtype), values)

    readers = list(dict.fromkeys(state.get_block_scope(block.scope).consumers(block)))
    if (each := len(find(store.value, ir.BufferLoad))) > 1:
        count = each * sum(load.buffer is buffer for reader in readers for load in find(reader.stmt, ir.BufferLoad))
        if count > MAX_INLINED_COPIES:
            raise Refusal(f"inlining {{0}} would make {count} reads, and the limit is {MAX_INLINED_COPIES}", block.stmt)
    _finish(state, block, buffer, readers, step)


def _require_same_elements(state: ScheduleState, producer: StmtSRef, consumer: StmtSRef, buffer: ir.Buffer) -> None:
    context, boxes = state.context(consumer.scope, inside=True), []
    for block, is_write in ((producer, True), (consumer, False)):
        touched = [
            a.touched(context) for a in whole_domain(block.stmt) if a.buffer is buffer and a.is_write == is_write
        ]
        boxes.append([end.key for extent in bounding_box(context, buffer.shape, touched, clip=False) for end in extent])
    if boxes[0] != boxes[1]:
        raise Refusal(
            f"{{0}} must read exactly the elements of {buffer.name} that {{1}} writes", consumer.stmt, producer.stmt
        )


def reverse_compute_inline(state: ScheduleState, block: StmtSRef) -> None:
    buffer = _only_buffer(block.stmt, block.stmt.reads, "read")
    store, blocks = _single_store(state, block), state.get_block_scope(block.scope)
    edges = blocks.get_deps_by_dst(block)
    if len(edges) != 1 or edges[0].kind != DepKind.RAW or len(blocks.get_deps_by_src(edges[0].src)) != 1:
        raise Refusal("{0} must have exactly one producer, and be that producer's only consumer", block.stmt)
    producer = edges[0].src
    require_complete(state, producer)
    loads = [load for load in find(store, ir.BufferLoad) if load.buffer is buffer]
    if not loads or not all(expr_deep_equal(load, loads[0]) for load in loads):
        raise Refusal(f"{{0}} must read {buffer.name} at one and the same index throughout", block.stmt)
    _require_plain(block, loads[0].indices, store)
    _require_same_elements(state, producer, block, buffer)

    def step(item: Any) -> Any:
        if type(item) is not ir.BufferStore or item.buffer is not buffer:
            return item
        values = {var: index.astype(var.dtype) for var, index in zip(loads[0].indices, item.indices)}
        old = item.value.astype(buffer.dtype)
        return rewrite(
            substitute(store, values), lambda x: old if type(x) is ir.BufferLoad and x.buffer is buffer else x
        )

    _finish(state, block, buffer, [producer], step)
