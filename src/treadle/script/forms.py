"""The `T.` functions that head a suite: loops, and the forms that wrap the statements after them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from treadle import ir
from treadle.analysis.threads import thread_binding
from treadle.errors import ArgumentError
from treadle.ir import ForKind
from treadle.ir.buffer import pointer_to
from treadle.ir.printer import LOOP_NAMES
from treadle.script.blocks import as_region
from treadle.script.builders import Unnamed, as_range, buffer

Wrap = Callable[[ir.Stmt], ir.Stmt]


class LoopHead(NamedTuple):
    dom: ir.Range
    kind: ForKind = ForKind.SERIAL
    thread: str | None = None
    annotations: Mapping[str, Any] | None = None

    def around(self, var: ir.Var, body: ir.Stmt) -> ir.For:
        binding = None if self.thread is None else thread_binding(self.thread)
        return ir.For(var, self.dom.min, self.dom.extent, self.kind, body, binding, self.annotations)


def _loop(kind: ForKind) -> Callable[..., list[LoopHead]]:
    def head(begin: Any, end: Any = None, annotations: Any = None) -> list[LoopHead]:
        return [LoopHead(as_range(*((0, begin) if end is None else (begin, end))), kind, None, dict(annotations or {}))]

    return head


def _thread_binding(begin: Any, end: Any = None, thread: Any = None, annotations: Any = None) -> list[LoopHead]:
    end, thread = (None, end) if isinstance(end, str) else (end, thread)
    if not isinstance(thread, str):
        raise ArgumentError('T.thread_binding needs a thread such as thread="threadIdx.x"')
    return [_loop(ForKind.THREAD_BINDING)(begin, end, annotations)[0]._replace(thread=thread)]


LOOPS: dict[str, Callable[..., list[LoopHead]]] = {
    **{name: _loop(kind) for name, kind in zip(LOOP_NAMES, ForKind)},
    "thread_binding": _thread_binding,
    "grid": lambda *extents: [LoopHead(as_range(0, extent)) for extent in extents],
}


class Opened(NamedTuple):
    """What a form puts around its body, and the value that it gives a name to, if any."""

    wrap: Wrap
    value: Any = None


def _around(made: ir.Stmt) -> Opened:
    """A statement is made at once, with no body yet, so that a mistake in it is blamed on its own line."""
    return Opened(lambda body: made.replace(body=body))


def _allocate(
    name: str, extents: Sequence[Any], dtype: str, scope: str = "global", condition: Any = True, annotations: Any = None
) -> Opened:
    var, sizes = pointer_to(name, dtype, scope), list(map(ir.as_expr, extents))
    return Opened(lambda body: ir.Allocate(var, dtype, sizes, condition, body, annotations), var)


def _decl_buffer(name: str, *args: Any, **keywords: Any) -> Opened:
    made = buffer(*args, **keywords).make(name)
    if "data" in keywords or len(args) > 2:
        return Opened(lambda body: body, made)
    return Opened(lambda body: ir.Allocate(made.data, made.dtype, made.shape, ir.TRUE, body), made)


def _let_stmt(name: str, value: Any, type_annotation: Unnamed | None = None) -> Opened:
    value = ir.as_expr(value)
    var = ir.Var(name, value.dtype) if type_annotation is None else type_annotation.make(name)
    return Opened(_let(var, value).wrap, var)


def _let(var: ir.Var, value: Any) -> Opened:
    if not isinstance(var, ir.Var):
        raise ArgumentError(f"only a variable can be bound, got {var!r}")
    return _around(ir.LetStmt(var, value, ir.NO_OP))


def _attr(attr_node: Any, attr_key: str, value: Any) -> Opened:
    return _around(ir.AttrStmt(attr_node, attr_key, value, ir.NO_OP))


def _assert(condition: Any, message: Any) -> Opened:
    return _around(ir.AssertStmt(condition, message, ir.NO_OP))


def _realize(buffer_slice: Any, scope: str | None, condition: Any = True) -> Opened:
    """A scope of None leaves the `realize_scope` attribute out."""
    region = as_region(buffer_slice)
    made = ir.BufferRealize(region.buffer, region.region, condition, ir.NO_OP)
    outer = (lambda body: body) if scope is None else _attr(region.buffer, "realize_scope", scope).wrap
    return Opened(lambda body: outer(made.replace(body=body)))


def launch_thread(tags: Mapping[ir.Var, str], env_var: ir.Var, extent: Any) -> Opened:
    if env_var not in tags:
        raise ArgumentError("T.launch_thread needs a variable made by T.env_thread")
    axis = ir.IterVar(ir.Range(extent), env_var, ir.IterVar.ThreadIndex, tags[env_var])
    return _attr(axis, "virtual_thread" if tags[env_var] == "vthread" else "thread_extent", extent)


#: Forms that give a value, which get the name that it will have first; then those that give none.
NAMING_FORMS: dict[str, Callable[..., Opened]] = {
    "allocate": _allocate,
    "decl_buffer": _decl_buffer,
    "LetStmt": _let_stmt,
}
PLAIN_FORMS: dict[str, Callable[..., Opened]] = {"attr": _attr, "realize": _realize, "let": _let, "Assert": _assert}
