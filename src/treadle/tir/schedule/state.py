"""The module under a schedule, with references into it that survive its rewriting."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from treadle import ir
from treadle.analysis.access import Access, Place, declared_accesses, places
from treadle.analysis.cover import is_covered
from treadle.arith.iter_map import detect_affine
from treadle.arith.linear import fresh_atoms
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError, ArgumentTypeError, InternalError
from treadle.ir.node import Object
from treadle.ir.op import conjunction, conjuncts
from treadle.ir.traverse import rewrite_statements, variables
from treadle.tir.schedule.scope import BlockScope, DepKind
from treadle.tir.schedule.sref import StmtSRef

__all__ = ["CachedFlags", "ScheduleDebugMask", "ScheduleState"]


class ScheduleDebugMask(enum.IntEnum):
    VERIFY_SREF_TREE = 1
    VERIFY_CACHED_FLAGS = 2


class CachedFlags(NamedTuple):
    affine_binding: bool
    region_cover: bool
    stage_pipeline: bool


def _debug_bits(mask: Any) -> int:
    bits = {"none": 0, "all": sum(ScheduleDebugMask)}.get(mask) if isinstance(mask, str) else mask
    if not isinstance(bits, int) or bits < 0:
        raise ArgumentError(f'debug_mask is "none", "all" or a sum of ScheduleDebugMask flags, got {mask!r}')
    return bits


def _lineage(stmt: Any) -> Hashable:
    """What a loop or block keeps when it is rebuilt around other contents."""
    return (
        id(stmt.loop_var) if isinstance(stmt, ir.For) else (stmt.name_hint, *(id(axis.var) for axis in stmt.iter_vars))
    )


def _plainly_fills(block: StmtSRef) -> bool:
    """Whether a nest of plain loops, as yet unscheduled, writes every element of the block's outputs."""
    loops, realize, own = block.loops, block.node, block.stmt
    top, holder = block.top, block.scope.stmt.body
    if realize.predicate is not ir.TRUE or len(loops) != len(realize.iter_values) or top.seq_index < 0:
        return False
    if not isinstance(holder, ir.SeqStmt) or top.node not in holder.seq[top.seq_index :][:1]:
        return False
    extents = {}
    for loop, inner, axis, value in zip(loops, [*loops[1:], block], own.iter_vars, realize.iter_values):
        if loop.stmt.body is not inner.node or value is not loop.stmt.loop_var or not ir.is_const(loop.stmt.min, 0):
            return False
        if axis.iter_type == axis.DataPar or own.init is None:
            extents[id(axis.var)] = loop.stmt.extent
    return all(
        sorted(id(dom.min) for dom in write.region) == sorted(extents)
        and all(
            extents[id(dom.min)] == size and ir.is_const(dom.extent, 1)
            for dom, size in zip(write.region, write.buffer.shape)
        )
        for write in own.writes
    )


class ScheduleState(Object):
    def __init__(self, mod: ir.PrimFunc | ir.IRModule, *, debug_mask: str | int = "none") -> None:
        if not isinstance(mod, ir.PrimFunc | ir.IRModule):
            raise ArgumentTypeError(f"a schedule works on a PrimFunc or an IRModule, got {type(mod).__name__}")
        self.debug_mask = _debug_bits(debug_mask)
        self.mod = ir.IRModule({"main": mod} if isinstance(mod, ir.PrimFunc) else mod.by_name)
        #: For each function its srefs in program order.
        self.srefs: dict[str, list[StmtSRef]] = {}
        self._scopes: dict[StmtSRef, BlockScope] = {}
        #: Scopes that have been proved to be pipelines. Every primitive keeps them so.
        self.pipelines: set[StmtSRef] = set()
        for name in self.mod:
            self._index(name, {})

    def _index(self, name: str, heirs: Mapping[int, ir.Block]) -> None:
        """Point the srefs at the function as it is now. `heirs` maps the ids of old blocks to new ones."""
        old, found = self.srefs.get(name, []), list[Any]()
        todo: list[tuple[Any, int, int]] = [(self.mod[name].body, -1, -1)]
        while todo:
            node, parent, position = todo.pop()
            if isinstance(node, ir.For | ir.BlockRealize):
                stmt = node if isinstance(node, ir.For) else node.block
                todo.append((stmt.body, len(found), -1))
                found.append((stmt, node, parent, position))
            else:
                below = node.statements()
                todo += reversed(
                    [(child, parent, at if isinstance(node, ir.SeqStmt) else -1) for at, child in enumerate(below)]
                )
        present = {id(stmt) for stmt, *_ in found}
        waiting: dict[Hashable, list[StmtSRef]] = {}
        for sref in reversed(old):
            stmt = heirs.get(id(sref.stmt), sref.stmt)
            waiting.setdefault(("same", id(stmt)) if id(stmt) in present else _lineage(stmt), []).append(sref)
        srefs: list[StmtSRef] = []
        for stmt, node, parent, position in found:
            sref = (waiting.get(("same", id(stmt))) or waiting.get(_lineage(stmt)) or [StmtSRef()]).pop()
            sref.stmt, sref.node, sref.seq_index, sref.func_name, sref.children = stmt, node, position, name, []
            sref.parent = srefs[parent] if parent >= 0 else None
            if sref.parent is not None:
                sref.parent.children.append(sref)
            srefs.append(sref)
        for sref in (sref for rest in waiting.values() for sref in rest):
            sref.stmt, sref.node, sref.parent, sref.seq_index, sref.children = None, None, None, -1, []
        self.srefs[name], self._scopes = srefs, {}

    def edit(
        self, near: StmtSRef, edits: Mapping[int, Callable[[Any], Any]], heirs: Mapping[int, ir.Block] | None = None
    ) -> None:
        """Rewrite the function that holds `near`. Each edit gets its statement with the edits below it made."""
        self.install(near.func_name, self.edited(near, edits), heirs)

    def edited(self, near: StmtSRef, edits: Mapping[int, Callable[[Any], Any]]) -> ir.PrimFunc:
        func = self.mod[near.func_name]
        return func.with_body(rewrite_statements(func.body, edits))

    def install(self, name: str, func: ir.PrimFunc, heirs: Mapping[int, ir.Block] | None = None) -> None:
        self.mod = ir.IRModule({**self.mod.by_name, name: func})
        self._index(name, heirs or {})
        if self.debug_mask & ScheduleDebugMask.VERIFY_SREF_TREE:
            for ours, fresh in zip(self.srefs[name], ScheduleState(self.mod).srefs[name], strict=True):
                if ours.stmt is not fresh.stmt or (ours.parent and ours.parent.stmt) is not (
                    fresh.parent and fresh.parent.stmt
                ):
                    raise InternalError(f"the references into {name} are out of date")

    def replace(
        self, src_sref: StmtSRef, tgt_stmt: ir.Stmt, block_sref_reuse: Mapping[ir.Block, ir.Block] | None = None
    ) -> None:
        """Swap a loop for a loop or a `BlockRealize`, or a block for a block."""
        if not isinstance(tgt_stmt, ir.Block if src_sref.is_block else ir.For | ir.BlockRealize):
            raise ArgumentTypeError(
                f"a {type(src_sref.stmt).__name__} cannot be replaced by a {type(tgt_stmt).__name__}"
            )
        self.pipelines.clear()
        self.edit(
            src_sref,
            {id(src_sref.stmt): lambda _: tgt_stmt},
            {id(old): new for old, new in (block_sref_reuse or {}).items()},
        )

    def get_sref(self, stmt: ir.Stmt) -> StmtSRef | None:
        return next((sref for srefs in self.srefs.values() for sref in srefs if sref.stmt is stmt), None)

    def sref_of(self, stmt: ir.Stmt, func_name: str) -> StmtSRef:
        """The reference to a loop or block that a primitive has just made."""
        return next(
            sref
            for sref in self.srefs[func_name]
            if _lineage(sref.stmt) == _lineage(stmt) and (sref.stmt is stmt or getattr(stmt, "iter_vars", True))
        )

    def get_block_scope(self, block_sref: StmtSRef) -> BlockScope:
        if block_sref not in self._scopes:
            self._scopes[block_sref] = BlockScope(block_sref)
        return self._scopes[block_sref]

    def context(self, sref: StmtSRef, inside: bool = False) -> Simplifier:
        """What is known where a statement stands, or with `inside` in its body."""
        context = Simplifier(expand=False)
        for buffer in self.mod[sref.func_name].buffer_map.values():
            context.assume_sizes([extent for extent in buffer.shape if not isinstance(extent, ir.IntImm)])
        for at in reversed([*([sref] * inside), *sref.ancestors()]):
            for var, dom in (
                ((a.var, a.range) for a in at.stmt.iter_vars) if at.is_block else [(at.stmt.loop_var, at.stmt.range)]
            ):
                context.enter_loop(var, dom.min, dom.extent)
        return context

    def place(self, block: StmtSRef) -> Place:
        """The loops and conditions between a block and its scope."""
        chain = [*block.loops, block]
        place = Place()
        for holder, held in zip([block.scope, *chain], chain):
            body = holder.stmt.body
            if body is not held.node and not (
                isinstance(body, ir.SeqStmt) and held.seq_index >= 0 and held.node in body.seq[held.seq_index :][:1]
            ):
                place = next(found for stmt, found in places(body, place, into_blocks=False) if stmt is held.node)
            place = place if held is block else place._replace(loops=(*place.loops, held.stmt))
        return place

    def accesses(self, block: StmtSRef) -> list[Access]:
        """A block's declared regions, in terms of the loops of its scope."""
        return declared_accesses(block.node, self.place(block))

    def is_affine(self, block: StmtSRef, fixed: int = 0) -> bool:
        """Whether the bindings are splits and fusions of the block's loops, in any one step of the first `fixed`."""
        loops = {at.stmt.loop_var: at.stmt.range for at in block.loops[fixed:]}
        if not loops or not block.stmt.iter_vars:
            return not loops
        terms = conjuncts(block.node.predicate)
        bounds = conjunction(term for term in terms if not fixed or not variables(term).isdisjoint(loops))
        return detect_affine(self.context(block.loops[fixed]), block.node.iter_values, loops, bounds) is not None

    def _prove_cover(self, block: StmtSRef, producers: list[StmtSRef]) -> bool:
        context = self.context(block.scope, inside=True)
        writes = [access for producer in producers for access in self.accesses(producer) if access.is_write]
        reads = (access for access in self.accesses(block) if not access.is_write)
        sources = ((read, [write for write in writes if write.buffer is read.buffer]) for read in reads)
        return all(is_covered(context, read, found) for read, found in sources if found)

    def is_covered(self, block: StmtSRef) -> bool:
        if not any(at.is_block for at in block.ancestors()):
            return True
        edges = self.get_block_scope(block.scope).get_deps_by_dst(block)
        producers = list(dict.fromkeys(edge.src for edge in edges if edge.kind == DepKind.RAW))
        apart = (at for at in producers if not (at.loops and block.is_under(at.loops[0])))
        return sum(map(_plainly_fills, apart)) == len(producers) or self._prove_cover(block, producers)

    @fresh_atoms()  # the answer is kept, so a replay may work it out at another step
    def pipeline_breaker(self, scope: StmtSRef) -> StmtSRef | None:
        """A block of the scope that is not covered, or that overwrites what an earlier one reads."""
        found = self.get_block_scope(scope)
        for block in () if scope in self.pipelines else found.blocks:
            if any(edge.kind == DepKind.WAR for edge in found.get_deps_by_dst(block)) or not self.is_covered(block):
                return block
        self.pipelines.add(scope)
        return None

    def _get_cached_flags(self, block_sref: StmtSRef) -> CachedFlags:
        return CachedFlags(
            self.is_affine(block_sref), self.is_covered(block_sref), self.pipeline_breaker(block_sref) is None
        )
