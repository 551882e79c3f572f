"""Pieces of rewriting that several primitives share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir
from treadle.analysis.block_regions import with_inferred_regions
from treadle.ir.traverse import statements
from treadle.tir.schedule.refusal import Refusal
from treadle.tir.schedule.sref import StmtSRef

Edits = dict[int, Callable[[Any], Any]]


def elements(body: ir.Stmt) -> list[ir.Stmt]:
    return list(body.seq) if isinstance(body, ir.SeqStmt) else [body]


def inserted(body: ir.Stmt, at: int, stmt: ir.Stmt) -> ir.Stmt:
    """`body` as a sequence, with `stmt` before its element `at`."""
    old = elements(body)
    return ir.SeqStmt([*old[:at], stmt, *old[at:]])


def positions(body: ir.Stmt, blocks: Sequence[StmtSRef]) -> list[int]:
    """Which elements of `body` hold any of these blocks."""
    wanted = {id(block.stmt) for block in blocks}
    return [at for at, element in enumerate(elements(body)) if any(id(stmt) in wanted for stmt in statements(element))]


def removal(block: StmtSRef) -> Edits:
    """The edit that takes a block away, along with the loops that hold nothing else."""
    top = block
    while top.parent is not None and top.parent.stmt.body is top.node:
        top = top.parent
        if top.is_block:
            raise Refusal("{0} is the only leaf of the scope {1}, which cannot be left empty", block.stmt, top.stmt)
    return {id(top.node): lambda _: [] if top.seq_index >= 0 else ir.NO_OP}


def nested(loops: Sequence[tuple[ir.Var, ir.Expr]], body: ir.Stmt) -> ir.Stmt:
    """Serial loops from 0, given by variable and extent from the outermost in."""
    for var, extent in reversed(loops):
        body = ir.For(var, 0, extent, ir.ForKind.SERIAL, body)
    return body


def elementwise(
    name: str,
    shape: Sequence[ir.Expr],
    store: Callable[[Sequence[ir.Var]], ir.Stmt],
    where: Callable[[Sequence[ir.Var]], ir.Expr] = lambda _: ir.TRUE,
) -> tuple[ir.Stmt, ir.Block]:
    """A nest over `shape`, and its block. `store` is given the iterators and `where` the loops' variables."""
    counters = [ir.Var(f"ax{at}", extent.dtype) for at, extent in enumerate(shape)]
    axes = [ir.IterVar(ir.Range(e), ir.Var(f"v{at}", e.dtype), ir.IterVar.DataPar) for at, e in enumerate(shape)]
    block = with_inferred_regions(ir.Block(axes, (), (), name, store([axis.var for axis in axes])))
    return nested(list(zip(counters, shape)), ir.BlockRealize(counters, where(counters), block)), block


def chain(edits: Edits, stmt: ir.Stmt, edit: Callable[[Any], Any]) -> None:
    """Add an edit of `stmt`, after any that it has."""
    first = edits.get(id(stmt))
    edits[id(stmt)] = edit if first is None else lambda given: edit(first(given))


def allocate(edits: Edits, scope: StmtSRef, buffers: Sequence[ir.Buffer]) -> None:
    """Add the edit that has the block `scope` allocate these buffers too."""
    chain(edits, scope.stmt, lambda root: root.replace(alloc_buffers=[*root.alloc_buffers, *buffers]))
