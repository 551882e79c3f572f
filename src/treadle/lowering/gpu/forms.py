"""What the GPU passes share: how they recognise launches, barriers and memory.

Until the last pass, a launch is a perfect nest of bound loops, so that the simplifier knows their ranges.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from treadle import ir
from treadle.ir.buffer import scope_of
from treadle.ir.dtype import info
from treadle.ir.traverse import pre_order, rebuilt, statements

BLOCK_TAGS = ("blockIdx.z", "blockIdx.y", "blockIdx.x")
THREAD_TAGS = ("threadIdx.z", "threadIdx.y", "threadIdx.x")
#: The widest copy that one instruction makes, and the alignment of every allocation.
VECTOR_BYTES = 16
BARRIER = ir.Evaluate(ir.Call("int32", "tir.tvm_storage_sync", ["shared"]))


def tag_of(stmt: Any) -> str:
    """The thread that a loop is bound to, or else nothing."""
    return stmt.thread_binding.thread_tag if type(stmt) is ir.For and stmt.thread_binding is not None else ""


def is_virtual(tag: str) -> bool:
    return tag.startswith(("vthread", "cthread"))


def is_barrier(stmt: Any) -> bool:
    return type(stmt) is ir.Evaluate and ir.is_call(stmt.value, "tir.tvm_storage_sync")


def is_shared(pointer: ir.Var) -> bool:
    return scope_of(pointer) == "shared"


def is_global(pointer: ir.Var) -> bool:
    return scope_of(pointer) == "global"


def is_private(pointer: ir.Var) -> bool:
    return not is_shared(pointer) and not is_global(pointer)


def bytes_of(dtype: str) -> int:
    return info(dtype).bytes * info(dtype).lanes


def size_of(allocate: ir.Allocate) -> int:
    """The elements of an allocation inside a launch."""
    return int(allocate.extents[0])  # type: ignore[call-overload]


def own_expressions(stmt: ir.Stmt) -> list[ir.Expr]:
    return [child for child in stmt.children() if isinstance(child, ir.Expr)]


def map_statements(stmt: Any, change: Callable[[Any], ir.Stmt]) -> ir.Stmt:
    """`stmt` with each statement directly in it changed."""
    if type(stmt) is ir.SeqStmt:
        return ir.sequence(map(change, stmt.seq))
    return rebuilt(stmt, [change(child) if isinstance(child, ir.Stmt) else child for child in stmt.children()])


def loaded(root: ir.Node) -> set[ir.Var]:
    return {item.buffer_var for item in pre_order(root) if type(item) is ir.Load}


def stored(root: ir.Stmt) -> set[ir.Var]:
    return {item.buffer_var for item in statements(root) if type(item) is ir.Store}


def handed_on(root: ir.Node) -> set[ir.Var]:
    """The buffers that are given to a call, which may do anything with them."""
    found = (
        item.args[0] if ir.is_call(item, "tir.address_of") else item for item in pre_order(root) if _is_handle(item)
    )
    return {item.buffer_var if type(item) is ir.Load else item for item in found if isinstance(item, ir.Load | ir.Var)}


def _is_handle(item: Any) -> bool:
    return isinstance(item, ir.Expr) and item.dtype == "handle"


def stage_name(stmt: ir.Stmt) -> str:
    """What to call some statements in a message: the last buffer that they write, device memory first."""
    written = [item.buffer_var for item in statements(stmt) if type(item) is ir.Store]
    names = [var.name for var in (*written, *filter(is_global, written))] or sorted(v.name for v in handed_on(stmt))
    return names[-1] if names else "the kernel"


def launches(body: ir.Stmt) -> Iterator[ir.For]:
    return (stmt for stmt in statements(body, lambda stmt: not tag_of(stmt)) if tag_of(stmt))


def opened(launch: ir.For) -> tuple[list[ir.For], ir.Stmt]:
    """The loops over blocks and threads, and what each thread runs."""
    loops: list[ir.For] = []
    body: Any = launch
    while tag_of(body) and not is_virtual(tag_of(body)):
        loops.append(body)
        body = body.body
    return loops, body


def closed(around: list[Any], body: ir.Stmt) -> ir.Stmt:
    """`body` inside copies of some statements, which are listed from the outermost in."""
    for stmt in reversed(around):
        body = stmt.replace(body=body)
    return body


def map_kernels(func: ir.PrimFunc, change: Callable[[list[ir.For], ir.Stmt], ir.Stmt]) -> ir.PrimFunc:
    """Change what the threads of each launch run. `change` is also given the launch's loops."""

    def step(stmt: Any) -> ir.Stmt:
        if not tag_of(stmt):
            return map_statements(stmt, step)
        loops, body = opened(stmt)
        return closed(loops, change(loops, body))

    return func.with_body(step(func.body))
