"""Writes statements one after another, with `with` for loops and branches.

ib = ir_builder.create()
a = ib.buffer_ptr(buffer)
with ib.for_range(0, n) as i:
    a[i] = a[i] + 1
stmt = ib.get()
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from treadle import ir
from treadle.errors import ArgumentError, ArgumentTypeError, TreadleError
from treadle.ir import op
from treadle.ir.buffer import pointer_to
from treadle.ir.dtype import canonical, info, stored_type
from treadle.ir.expr import Operand, as_indices, as_shape
from treadle.ir.operand import VARYING

__all__ = ["BufferVar", "IRBuilder", "create"]

Wrap = Callable[[ir.Stmt], ir.Stmt]

_LOOP_KINDS = {
    "serial": ir.ForKind.SERIAL,
    "parallel": ir.ForKind.PARALLEL,
    "vectorize": ir.ForKind.VECTORIZED,
    "unroll": ir.ForKind.UNROLLED,
}


class BufferVar(Operand):
    """A typed pointer. Indexing it loads, and assigning to an element emits a store.

    A single index is flat and counts elements from the pointer. A tuple has one index for each dimension.
    """

    __slots__ = ("_builder", "_data", "_layout", "dtype")

    def __init__(self, builder: IRBuilder, data: ir.Var, dtype: str, layout: ir.Buffer | None = None) -> None:
        self._builder, self._data, self._layout, self.dtype = builder, data, layout, canonical(dtype)

    def asobject(self) -> ir.Var:
        return self._data

    def _position(self, index: Any) -> ir.Expr:
        if not isinstance(index, tuple | list):
            flat = ir.as_expr(index)
        elif self._layout is None:
            raise ArgumentError(f"the pointer {self._data.name} has no shape, so it takes one flat index")
        else:
            flat = self._layout.offset_of(as_indices(self._layout, index))
        if not info(flat.dtype).is_integer:
            raise ArgumentError(f"an index of {self._data.name} must be an integer, got {flat.dtype} {flat!r}")
        if info(flat.dtype).lanes > 1:
            raise ArgumentError(f"an index of {self._data.name} must be a scalar; for vectors use Buffer.vload")
        lanes = info(self.dtype).lanes
        return flat if lanes == 1 else ir.Ramp(flat * lanes, ir.ONE, lanes)

    def __getitem__(self, index: Any) -> ir.Expr:
        return ir.Load(stored_type(self.dtype), self._data, self._position(index)).astype(self.dtype)

    def __setitem__(self, index: Any, value: Any) -> None:
        value = ir.as_expr(value)
        if value.dtype != self.dtype:
            raise ArgumentError(
                f"{self._data.name} holds {self.dtype}, but the value {value!r} is {value.dtype}; "
                f'convert it with .astype("{self.dtype}") or tir.const(value, "{self.dtype}")'
            )
        self._builder.emit(ir.Store(self._data, value.astype(stored_type(self.dtype)), self._position(index)))

    def __iter__(self) -> Any:
        raise ArgumentTypeError(f"the pointer {self._data.name} cannot be iterated; loop with for_range")

    def __repr__(self) -> str:
        return f"BufferVar({self._data.name}, {self.dtype})"


def _assembled(items: Sequence[ir.Stmt | Wrap]) -> ir.Stmt:
    """One statement for a scope. Each wrapper goes around all that follows it."""
    backwards: list[ir.Stmt] = []
    for item in reversed(items):
        if isinstance(item, ir.Stmt):
            backwards.append(item)
        else:
            backwards = [item(ir.stmt_seq(*reversed(backwards)))]
    return ir.stmt_seq(*reversed(backwards))


def _condition(value: Any) -> ir.Expr:
    return ir.as_expr(value).astype("bool")


class IRBuilder:
    """Collects statements; `get` gives them as one."""

    def __init__(self) -> None:
        self._scopes: list[list[ir.Stmt | Wrap]] = [[]]
        self._unnamed_loops = 0

    def emit(self, stmt: Any) -> None:
        """Add a statement, or an expression to evaluate."""
        self._scopes[-1].append(stmt if isinstance(stmt, ir.Stmt) else ir.Evaluate(stmt))

    def get(self) -> ir.Stmt:
        """All that has been emitted."""
        if len(self._scopes) > 1:
            raise TreadleError("get() is called inside a `with` of the builder; call it after the last one has ended")
        return _assembled(self._scopes[0])

    @contextlib.contextmanager
    def _scope(self, wrap: Wrap, value: Any = None) -> Iterator[Any]:
        self._scopes.append([])
        try:
            yield value
        finally:
            items = self._scopes.pop()
        self.emit(wrap(_assembled(items)))

    def new_scope(self) -> contextlib.AbstractContextManager[None]:
        """A scope at whose end the lets, attributes and allocations made in it end."""
        return self._scope(lambda body: body)

    def for_range(
        self, begin: Any, end: Any, name: str = "i", dtype: str = "int32", kind: str = "serial"
    ) -> contextlib.AbstractContextManager[ir.Var]:
        """A loop from `begin` up to `end`. Loops left with the name `i` are called i, j, k, i_3 and so on."""
        if kind not in _LOOP_KINDS:
            raise ArgumentError(f"a loop's kind is one of {', '.join(_LOOP_KINDS)}; got {kind!r}")
        dom = ir.Range(begin, end)
        if not (info(dom.extent.dtype).is_integer and info(canonical(dtype)).is_integer):
            raise ArgumentError(f"a loop counts in integers, got {begin!r} to {end!r} as {dtype}")
        if name == "i":
            name = "ijk"[self._unnamed_loops] if self._unnamed_loops < 3 else f"i_{self._unnamed_loops}"
            self._unnamed_loops += 1
        var = ir.Var(name, dtype)
        var.origin = VARYING
        return self._scope(lambda body: ir.For(var, dom.min, dom.extent, _LOOP_KINDS[kind], body), var)

    def while_loop(self, condition: Any) -> contextlib.AbstractContextManager[None]:
        test = _condition(condition)
        return self._scope(lambda body: ir.While(test, body))

    def if_scope(self, cond: Any) -> contextlib.AbstractContextManager[None]:
        test = _condition(cond)
        return self._scope(lambda body: ir.IfThenElse(test, body))

    def else_scope(self) -> contextlib.AbstractContextManager[None]:
        """The other arm of the `if_scope` that has just ended."""
        items = self._scopes[-1]
        branch = items[-1] if items else None
        if not isinstance(branch, ir.IfThenElse) or branch.else_case is not None:
            raise TreadleError("else_scope must come directly after an if_scope")

        def completed(body: ir.Stmt) -> ir.Stmt:
            items.pop()
            return branch.replace(else_case=body)

        return self._scope(completed)

    def _wrap_rest(self, head: ir.Stmt) -> None:
        self._scopes[-1].append(lambda body: head.replace(body=body))

    def let(self, var_name: str, value: Any) -> ir.Var:
        """A variable that holds the value as it is now, for the rest of the scope."""
        value = ir.as_expr(value)
        var = ir.Var(var_name, value.dtype)
        self._wrap_rest(ir.LetStmt(var, value, ir.NO_OP))
        return var

    def scope_attr(self, node: Any, attr_key: str, value: Any) -> None:
        """Put an attribute around the rest of the scope."""
        self._wrap_rest(ir.AttrStmt(node, attr_key, value, ir.NO_OP))

    def allocate(self, dtype: str, shape: Any, name: str = "buf", scope: str = "") -> BufferVar:
        """Uninitialised memory that lasts for the rest of the scope."""
        dtype = canonical(dtype)
        layout = ir.decl_buffer(shape, dtype, name, pointer_to(name, stored_type(dtype), scope))
        self._wrap_rest(ir.Allocate(layout.data, stored_type(dtype), layout.shape, ir.TRUE, ir.NO_OP))
        return BufferVar(self, layout.data, dtype, layout)

    def pointer(self, content_type: str, name: str = "ptr", scope: str = "") -> BufferVar:
        """A new pointer variable, which something else must define."""
        return BufferVar(self, pointer_to(name, content_type, scope), content_type)

    def buffer_ptr(self, buf: ir.Buffer, shape: Any = None) -> BufferVar:
        """The data pointer of a buffer. With `shape`, tuples index it as a compact array of that shape."""
        if not isinstance(buf, ir.Buffer):
            raise ArgumentTypeError(f"buffer_ptr takes a Buffer, such as those that te.extern passes; got {buf!r}")
        layout = buf if shape is None else buf.replace(shape=as_shape(shape), strides=())
        return BufferVar(self, buf.data, buf.dtype, layout)

    def likely(self, expr: Any) -> ir.Expr:
        """Mark a condition as one that nearly always holds."""
        return op.likely(expr)


def create() -> IRBuilder:
    """A builder with nothing in it yet."""
    return IRBuilder()
