"""What the GPU passes share: how they recognise launches, barriers and memory.

Until the last pass, a launch is a perfect nest of bound loops, so that the simplifier knows their ranges.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from treadle import ir
from treadle.analysis.threads import is_virtual, thread_tag
from treadle.ir import op
from treadle.ir.buffer import pointer_to, scope_of
from treadle.ir.dtype import info
from treadle.ir.intrinsics import PURE
from treadle.ir.traverse import pre_order, rebuilt, rewrite, statements

BLOCK_TAGS = ("blockIdx.z", "blockIdx.y", "blockIdx.x")
THREAD_TAGS = ("threadIdx.z", "threadIdx.y", "threadIdx.x")
#: The widest copy that one instruction makes, and the alignment of every allocation.
VECTOR_BYTES = 16
#: The operators that change no memory.
WITHOUT_EFFECT = frozenset((*PURE, "tir.checked_index", "tir.call_pure_extern"))


def effect(name: str, *args: Any) -> ir.Stmt:
    """A call of an operator, as a statement."""
    return ir.Evaluate(ir.Call("int32", f"tir.{name}", args))


BARRIER = effect("tvm_storage_sync", "shared")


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
    handles = (item for item in pre_order(root) if isinstance(item, ir.Expr) and item.dtype == "handle")
    places = (item.args[0] if ir.is_call(item, "tir.address_of") else item for item in handles)
    return {var for place in places if isinstance(var := getattr(place, "buffer_var", place), ir.Var)}


def first_lane(index: ir.Expr) -> ir.Expr:
    return index.base if type(index) is ir.Ramp else index


def shifted(root: ir.Stmt, offsets: Mapping[ir.Var, ir.Expr]) -> ir.Stmt:
    """Move each access to some buffers along."""

    def step(item: Any) -> Any:
        if type(item) not in (ir.Load, ir.Store) or item.buffer_var not in offsets:
            return item
        moved = first_lane(item.index) + offsets[item.buffer_var]
        return item.replace(index=ir.Ramp(moved, ir.ONE, item.index.lanes) if type(item.index) is ir.Ramp else moved)

    return rewrite(root, step)


def thread_loops(loops: list[ir.For]) -> list[ir.For]:
    return [loop for loop in loops if thread_tag(loop) in THREAD_TAGS]


def steps_of(loop: ir.For) -> int:
    """The extent of a loop that is known to have a constant one."""
    return int(loop.extent)  # type: ignore[call-overload]


def private_array(name: str, dtype: str, size: int) -> ir.Allocate:
    """An allocation that has yet to be given its body."""
    return ir.Allocate(pointer_to(name, dtype, "local"), dtype, [ir.const(size)], ir.TRUE, ir.NO_OP)


class Copy(NamedTuple):
    """A value that is `load` where `condition` holds, and the constant `fill` elsewhere."""

    load: ir.Load
    condition: ir.Expr
    fill: ir.Expr | None


def as_copy(value: Any) -> Copy | None:
    if type(value) is ir.Load:
        return Copy(value, ir.TRUE, None)
    if not op.is_choice(value):
        return None
    condition, chosen, fill = value.children()
    if isinstance(chosen, ir.IntImm | ir.FloatImm):
        condition, chosen, fill = op.logical_not(condition), fill, chosen
    inner = as_copy(chosen) if isinstance(fill, ir.IntImm | ir.FloatImm) else None
    if inner is None or repr(inner.fill if inner.fill is not None else fill) != repr(fill):
        return None
    return Copy(inner.load, op.logical_and(condition, inner.condition), fill)


def stage_name(stmt: ir.Stmt) -> str:
    """What to call some statements in a message: the last buffer that they write, device memory first."""
    written = [item.buffer_var for item in statements(stmt) if type(item) is ir.Store]
    names = [var.name for var in (*written, *filter(is_global, written))] or sorted(v.name for v in handed_on(stmt))
    return names[-1] if names else "the kernel"


def launches(body: ir.Stmt) -> Iterator[ir.For]:
    return (stmt for stmt in statements(body, lambda stmt: not thread_tag(stmt)) if thread_tag(stmt))


def opened(launch: ir.For) -> tuple[list[ir.For], ir.Stmt]:
    """The loops over blocks and threads, and what each thread runs."""
    loops: list[ir.For] = []
    body: Any = launch
    while thread_tag(body) and not is_virtual(thread_tag(body)):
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
        if not thread_tag(stmt):
            return map_statements(stmt, step)
        loops, body = opened(stmt)
        return closed(loops, change(loops, body))

    return func.with_body(step(func.body))
