"""Writes a loop that is bound to GPU threads as the launch of those threads.

for i in thread_binding(64, "threadIdx.x"): S    ->    with launch_thread(i, 64): S
"""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.analysis.threads import is_virtual
from treadle.errors import TreadleError
from treadle.ir.traverse import rewrite, statements, substitute
from treadle.lowering.options import Options


def _is_bound(stmt: Any) -> bool:
    return type(stmt) is ir.For and stmt.kind == ir.ForKind.THREAD_BINDING and stmt.thread_binding is not None


def _launch(loop: Any) -> Any:
    if not _is_bound(loop):
        return loop
    var, tag = loop.loop_var, loop.thread_binding.thread_tag
    axis = ir.IterVar(ir.Range(loop.extent), var, ir.IterVar.ThreadIndex, tag)
    body = loop.body if ir.is_const(loop.min, 0) else substitute(loop.body, {var: var + loop.min})
    return ir.AttrStmt(axis, "virtual_thread" if is_virtual(tag) else "thread_extent", loop.extent, body)


def launch_threads(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    return func.with_body(rewrite(func.body, _launch)) if any(map(_is_bound, statements(func.body))) else func


def refuse_launches(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    """A CPU has no such threads."""
    if any(getattr(stmt, "attr_key", None) in ("thread_extent", "virtual_thread") for stmt in statements(func.body)):
        raise TreadleError("the function launches GPU threads, so it cannot be built for a CPU; use parallel, not bind")
    return func
