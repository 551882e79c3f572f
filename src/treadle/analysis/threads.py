"""GPU threads in block IR: the loops that are bound to them, and which of them share a buffer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from treadle import ir

#: The annotation of a block whose body is `Evaluate(Reduce)`: each source, an element of a local buffer, is replaced by
#: its combination over the threads that the tags of the reduction's axes name.
ALL_REDUCE = "thread_all_reduce"

SHARED_SCOPES = ("shared", "shared.dyn", "warp")


def thread_tag(stmt: Any) -> str:
    """What a loop is bound to, or ""."""
    return stmt.thread_binding.thread_tag if type(stmt) is ir.For and stmt.thread_binding is not None else ""


def is_virtual(tag: str) -> bool:
    return tag.startswith(("vthread", "cthread"))


def is_thread(tag: str) -> bool:
    return tag.startswith("threadIdx.")


def is_block(tag: str) -> bool:
    return tag.startswith("blockIdx.")


def shares(scope: str, tag: str) -> bool:
    """Whether the steps of a loop bound to `tag` use one buffer of this scope between them."""
    return scope in SHARED_SCOPES and (is_thread(tag) or is_virtual(tag))


def scope_under(scope: str, tags: Iterable[str]) -> str:
    """The scope of a buffer that lives inside loops bound to `tags`. Global memory cannot be allocated there."""
    bound = [tag for tag in tags if tag]
    if scope not in ("", "global") or not bound:
        return scope
    return "shared" if all(map(is_block, bound)) else "local"


def thread_binding(tag: str) -> ir.IterVar:
    """What a loop that is bound to `tag` holds."""
    return ir.IterVar(None, ir.Var("iter", "int32"), ir.IterVar.ThreadIndex, tag)


def bound_loop(var: ir.Var, extent: Any, tag: str, body: ir.Stmt, notes: Mapping[str, Any] | None = None) -> ir.For:
    return ir.For(var, 0, extent, ir.ForKind.THREAD_BINDING, body, thread_binding(tag), notes)


def all_reduce(name: str, combiner: ir.CommReducer, buffers: Iterable[ir.Buffer], loops: Mapping[str, Any]) -> ir.Stmt:
    """Combine element 0 of each buffer over some threads, given as their tags with their extents."""
    axes = [ir.IterVar(ir.Range(size), ir.Var(tag, "int32"), ir.IterVar.CommReduce, tag) for tag, size in loops.items()]
    loads = [ir.BufferLoad(buffer, [ir.ZERO]) for buffer in buffers]
    regions = [ir.BufferRegion.point(load.buffer, load.indices) for load in loads]
    body = ir.Evaluate(ir.Reduce(combiner, loads, axes, None, 0))
    return ir.BlockRealize((), ir.TRUE, ir.Block((), regions, regions, name, body, annotations={ALL_REDUCE: 1}))
