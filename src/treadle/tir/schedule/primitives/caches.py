"""Copies of a buffer, for its readers or its writer to use in its place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ir
from treadle.analysis.access import Access
from treadle.analysis.cover import surely_written
from treadle.analysis.region import Extent, bounding_box, interval_of
from treadle.ir.buffer import pointer_to
from treadle.ir.traverse import statements, substitute
from treadle.tir.schedule.edits import Edits, allocate, chain, elements, inserted, nested, positions
from treadle.tir.schedule.refusal import Refusal
from treadle.tir.schedule.regions import as_region, box_of, nth_buffer, whole_domain
from treadle.tir.schedule.requirements import require_pipeline
from treadle.tir.schedule.scope import DepKind
from treadle.tir.schedule.sref import StmtSRef
from treadle.tir.schedule.state import ScheduleState


def _copy(source: ir.Buffer, target: ir.Buffer, name: str, region: Sequence[ir.Range]) -> tuple[ir.Stmt, ir.Block]:
    counters = [ir.Var(f"ax{at}", dom.extent.dtype) for at, dom in enumerate(region)]
    axes = [
        ir.IterVar(ir.Range(extent), ir.Var(f"v{at}", extent.dtype), ir.IterVar.DataPar)
        for at, extent in enumerate(source.shape)
    ]
    at = [axis.var for axis in axes]
    store = ir.BufferStore(target, ir.BufferLoad(source, at), at)
    block = ir.Block(axes, [ir.BufferRegion.point(source, at)], [ir.BufferRegion.point(target, at)], name, store)
    realize = ir.BlockRealize([dom.min + var for dom, var in zip(region, counters)], ir.TRUE, block)
    return nested([(var, dom.extent) for var, dom in zip(counters, region)], realize), block


class _Cache:
    """A new buffer like `buffer`, and where its copy goes: in `holder`'s body, before the element `at`."""

    def __init__(self, state: ScheduleState, block: StmtSRef, buffer: ir.Buffer, storage_scope: str) -> None:
        self.state, self.scope, self.buffer = state, block.scope, buffer
        require_pipeline(state, self.scope)
        self.blocks = state.get_block_scope(self.scope)
        writers = list(dict.fromkeys(self.blocks.writers.get(buffer, ())))
        if len(writers) > 1:
            raise Refusal(
                f"{buffer.name} has several writers in the scope {{0}}, so a cache has no one place", self.scope.stmt
            )
        self.writer = writers[0] if writers else None
        name = f"{buffer.name}_{storage_scope}"
        self.cache = buffer.replace(name=name, data=pointer_to(name, buffer.dtype, storage_scope))
        self.holder, self.at = self.scope, len(elements(self.scope.stmt.body)) if writers else 0
        edges = self.blocks.get_deps_by_src(self.writer) if self.writer else []
        consumers = [
            edge.dst
            for edge in edges
            if edge.kind == DepKind.RAW and any(r.buffer is buffer for r in edge.dst.stmt.reads)
        ]
        self.sequence: Any = None
        if self.writer is not None and consumers:
            self.holder = next(at for at in self.writer.ancestors() if any(block.is_under(at) for block in consumers))
            for stmt in statements(self.holder.stmt.body):
                if isinstance(stmt, ir.SeqStmt) and (mine := positions(stmt, [self.writer])):
                    if later := [at for at in positions(stmt, consumers) if at > mine[0]]:
                        self.sequence, self.at = stmt, later[0]
            if self.sequence is None:
                raise Refusal("{0} and its consumers are not in one sequence of statements", self.writer.stmt)

    @property
    def depth(self) -> int:
        return 0 if self.holder is self.scope else len(self.holder.loops) + 1

    def writes(self) -> list[Access]:
        assert self.writer is not None
        return [
            access for access in self.state.accesses(self.writer) if access.is_write and access.buffer is self.buffer
        ]

    def box(self) -> list[Extent]:
        return box_of(self.state, self.holder, self.buffer, self.writes(), self.cache.scope())

    def finish(self, users: Sequence[StmtSRef], copy: ir.Stmt, block: ir.Block) -> StmtSRef:
        edits: Edits = {id(user.node): lambda node: substitute(node, {}, {self.buffer: self.cache}) for user in users}
        if self.sequence is not None:
            chain(edits, self.sequence, lambda body: inserted(body, self.at, copy))
        else:
            chain(edits, self.scope.stmt, lambda root: root.replace(body=inserted(root.body, self.at, copy)))
        allocate(edits, self.scope, [self.cache])
        self.state.edit(self.scope, edits)
        return self.state.sref_of(block, self.scope.func_name)


def _require_only_in_blocks(scope: StmtSRef, buffer: ir.Buffer) -> None:
    for stmt in statements(scope.stmt.body, lambda s: not isinstance(s, ir.Block)):
        if getattr(stmt, "buffer", None) is buffer or getattr(stmt, "buffer_var", None) is buffer.data:
            raise Refusal(f"in {{0}}, {buffer.name} is written outside any block, which a cache would miss", scope.stmt)


def _chosen(readers: Sequence[StmtSRef], consumers: Sequence[StmtSRef], buffer: ir.Buffer) -> list[StmtSRef]:
    if strays := [at for at in consumers if at not in readers]:
        raise Refusal(
            f"{{0}} is among consumer_blocks, but is no consumer of {buffer.name} in this scope", strays[0].stmt
        )
    return list(dict.fromkeys(consumers))


def _declared_region(state: ScheduleState, scope: StmtSRef, buffer: ir.Buffer) -> Sequence[ir.Range]:
    """What the scope says that it reads, within the shape: the region of a guarded read may reach outside."""
    declared = [region for region in scope.stmt.reads if region.buffer is buffer]
    if len(declared) != 1:
        return ir.BufferRegion.whole(buffer).region
    context, region = state.context(scope, inside=True), []
    for dom, extent in zip(declared[0].region, buffer.shape):
        ((low, high),) = bounding_box(context, [extent], [[wanted := interval_of(context, dom)]], clip=True)
        clipped = ir.Range.from_min_extent(low.to_expr(extent.dtype), (high - low + 1).to_expr(extent.dtype))
        region.append(dom if [low.key, high.key] == [end and end.key for end in wanted] else clipped)
    return region


def cache_read(
    state: ScheduleState, block: StmtSRef, index: int, storage_scope: str, consumers: Sequence[StmtSRef] = ()
) -> StmtSRef:
    buffer = nth_buffer(block, index, written=False)
    plan = _Cache(state, block, buffer, storage_scope)
    _require_only_in_blocks(plan.scope, buffer)
    region = as_region(buffer, plan.box()).region if plan.writer else _declared_region(state, plan.scope, buffer)
    readers = [
        at for at in plan.blocks.blocks if at is not plan.writer and any(r.buffer is buffer for r in at.stmt.reads)
    ]
    return plan.finish(
        _chosen(readers, consumers, buffer) or readers, *_copy(buffer, plan.cache, plan.cache.name, region)
    )


def _is_filled(state: ScheduleState, plan: _Cache, block: StmtSRef, box: Sequence[Extent]) -> bool:
    """Whether the block writes all of `box`. Where its loops do not show it, its iterators' domains may."""
    context = state.context(plan.holder, inside=True)
    writes = [(write, plan.depth) for write in plan.writes()]
    writes += [
        (write, 0)
        for write in whole_domain(block.stmt)
        if write.is_write and write.buffer is plan.buffer and not state.is_affine(block)
    ]
    for found in filter(None, (surely_written(context, *pair) for pair in writes)):
        if all(context.proves(a.low - b.low) and context.proves(b.high - a.high) for a, b in zip(box, found)):
            return True
    return not box


def _is_accumulating(block: StmtSRef, buffer: ir.Buffer) -> bool:
    """Whether the block may read what `buffer` held before it."""
    if block.stmt.init is not None or all(region.buffer is not buffer for region in block.stmt.reads):
        return False
    users = (at for at in block.child_blocks() if any(r.buffer is buffer for r in (*at.stmt.reads, *at.stmt.writes)))
    return (first := next(users, None)) is None or _is_accumulating(first, buffer)


def cache_write(
    state: ScheduleState, block: StmtSRef, index: int, storage_scope: str, consumers: Sequence[StmtSRef] = ()
) -> StmtSRef:
    buffer = nth_buffer(block, index, written=True)
    plan = _Cache(state, block, buffer, storage_scope)
    box, own = plan.box(), block.stmt
    if _is_accumulating(block, buffer):
        raise Refusal(f"{{0}} reads what {buffer.name} held before it, which a write cache would not hold", own)
    is_visible = buffer not in plan.scope.stmt.alloc_buffers
    if is_visible and plan.cache.scope() not in ("shared", "warp") and not _is_filled(state, plan, block, box):
        raise Refusal(
            f"{{0}} is not known to fill a box of {buffer.name}, so copying its cache out could overwrite other data",
            own,
        )
    readers = [at for at in plan.blocks.consumers(block) if any(r.buffer is buffer for r in at.stmt.reads)]
    return plan.finish(
        [block, *_chosen(readers, consumers, buffer)],
        *_copy(plan.cache, buffer, plan.cache.name, as_region(buffer, box).region),
    )
