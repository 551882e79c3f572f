"""Expressions as text, in two dialects: the classic one of `str()` and the script's Python."""

from __future__ import annotations

import json
import math
from typing import Any

from treadle.errors import TreadleError
from treadle.ir import expr as e
from treadle.ir.buffer import Buffer, BufferRegion
from treadle.ir.limits import MAX_PRINTED_NODES
from treadle.ir.node import Node
from treadle.ir.traverse import Visit, Walker, post_order

# Each infix operator: its classic sign, its Python sign and its Python precedence.
_INFIX: dict[type, tuple[str, str, int]] = {
    e.Or: (" || ", "or", 1),
    e.And: (" && ", "and", 2),
    e.EQ: (" == ", "==", 4),
    e.NE: (" != ", "!=", 4),
    e.LT: (" < ", "<", 4),
    e.LE: (" <= ", "<=", 4),
    e.GT: (" > ", ">", 4),
    e.GE: (" >= ", ">=", 4),
    e.Add: (" + ", "+", 5),
    e.Sub: (" - ", "-", 5),
    e.Mul: ("*", "*", 6),
    e.Div: (" / ", "/", 6),
    e.Mod: (" % ", "", 0),
    e.FloorDiv: ("", "//", 6),
    e.FloorMod: ("", "%", 6),
}
_NOT, _COMPARE, _SUM, _ATOM = 3, 4, 5, 9
_REMEMBERED_CHARACTERS = 1000


def quoted(text: str) -> str:
    """A Python string literal."""
    return json.dumps(text) if text.isascii() else repr(text)


def require_printable(x: Any) -> None:
    sizes: dict[int, int] = {}
    for part in post_order(x) if isinstance(x, Node) and x.children() else ():
        size = sizes[id(part)] = 1 + sum(sizes[id(child)] for child in part.children())
        if size > MAX_PRINTED_NODES:
            raise TreadleError(
                f"with its shared parts written out, an expression has more than {MAX_PRINTED_NODES} nodes, which is "
                "the limit for printing; inline fewer stages, or use ir.save_json"
            )


class ClassicText(Walker):
    """Fully parenthesised, with each variable's type at its first mention."""

    def __init__(self) -> None:
        super().__init__()
        self.names: dict[e.Var, str] = {}

    def _call(self, name: str, args: Any, brackets: str = "()") -> Visit[str]:
        with self.scope():  # a shared part is spelled again: its variables have been introduced by then
            parts = []
            for arg in args:
                parts.append(arg if isinstance(arg, str) else (yield arg))
                self.memo.clear()
        return f"{name}{brackets[0]}{', '.join(parts)}{brackets[1]}"

    def visit_Node(self, x: Any) -> Visit[str]:
        return self._call(type(x).__name__.lower(), [*x.children(), *([str(x.lanes)] if "lanes" in x.fields else [])])

    def visit_Var(self, x: e.Var) -> str:
        if x in self.names:
            return self.names[x]
        taken, name, count = set(self.names.values()), x.name, 0
        while name in taken:
            count += 1
            name = f"{x.name}_{count}"
        self.names[x] = name
        return f"{name}: {x.dtype}"

    def visit_IntImm(self, x: e.IntImm) -> str:
        if x.dtype == "bool":
            return str(bool(x.value))
        return str(x.value) if x.dtype == "int32" else f"{x.value}{x.dtype[0]}{x.dtype.lstrip('uint')}"

    def visit_FloatImm(self, x: e.FloatImm) -> str:
        return f"{x.value:g}f{x.dtype.removeprefix('float')}"

    def visit_StringImm(self, x: e.StringImm) -> str:
        return quoted(x.value)

    def visit_BinaryOp(self, x: e.BinaryOp) -> Visit[str]:
        sign = _INFIX.get(type(x), ("",))[0]
        if not sign:
            return (yield from self.visit_Node(x))
        a = yield x.a
        self.memo.clear()
        return f"({a}{sign}{(yield x.b)})"

    def visit_Not(self, x: e.Not) -> Visit[str]:
        return f"!{(yield x.a)}"

    def visit_Cast(self, x: e.Cast) -> Visit[str]:
        return self._call("cast", [x.dtype, x.value])

    def visit_Let(self, x: e.Let) -> Visit[str]:
        return f"let {(yield x.var)} = {(yield x.value)} in {(yield x.body)}"

    def visit_Call(self, x: e.Call) -> Visit[str]:
        return self._call(f"@{x.op.name}", [*x.args, f"dtype={x.dtype}"])

    def visit_Load(self, x: e.Load) -> Visit[str]:
        text = yield from self._call(f"({x.dtype}*){x.buffer_var.name}", [x.index], "[]")
        return text if e.is_const(x.predicate, 1) else f"{text} if {(yield x.predicate)}"

    def visit_BufferLoad(self, x: e.BufferLoad) -> Visit[str]:
        return self._call(x.buffer.name, x.indices, "[]")

    def visit_ProducerLoad(self, x: e.ProducerLoad) -> Visit[str]:
        return self._call(x.producer.name, x.indices, "[]")

    def visit_IterVar(self, x: e.IterVar) -> Visit[str]:
        return self._call("iter_var", [x.var.name, *x.children(), *filter(None, [x.thread_tag])])

    def visit_Range(self, x: e.Range) -> Visit[str]:
        return f"range(min={(yield x.min)}, ext={(yield x.extent)})"


class _ShortTexts(dict[int, Any]):
    """A memo that drops long texts. Keeping every prefix of a long sum would take quadratic memory."""

    def __setitem__(self, key: int, entry: tuple[e.Expr, tuple[str, int]]) -> None:
        if len(entry[1][0]) <= _REMEMBERED_CHARACTERS:
            super().__setitem__(key, entry)


class PythonText(Walker):
    """Script syntax with the fewest parentheses. A visit gives the text and its precedence."""

    def __init__(self, prefix: str = "T") -> None:
        super().__init__()
        self.T = prefix

    def var_name(self, var: e.Var) -> str:
        return var.name

    def buffer_name(self, buffer: Buffer) -> str:
        return buffer.name

    def text(self, x: Any) -> str:
        require_printable(x)
        with self.scope():
            self.memo = _ShortTexts()
            return self(x)[0]

    def _list(self, items: Any) -> Visit[str]:
        parts = []
        for item in items:
            parts.append(item if isinstance(item, str) else (yield item)[0])
        return ", ".join(parts)

    def _call(self, name: str, *args: Any) -> Visit[tuple[str, int]]:
        return f"{self.T}.{name}({(yield from self._list(args))})", _ATOM

    def _subscript(self, name: str, indices: Any) -> Visit[tuple[str, int]]:
        return f"{name}[{(yield from self._list(indices)) or '()'}]", _ATOM

    def _operand(self, x: e.Expr, at_least: int) -> Visit[str]:
        text, precedence = yield x
        return text if precedence >= at_least else f"({text})"

    def visit_Var(self, x: e.Var) -> tuple[str, int]:
        return self.var_name(x), _ATOM

    def visit_IntImm(self, x: e.IntImm) -> tuple[str, int]:
        if x.dtype == "bool":
            return str(bool(x.value)), _ATOM
        return str(x.value) if x.dtype == "int32" else f"{self.T}.{x.dtype}({x.value})", _ATOM

    def visit_FloatImm(self, x: e.FloatImm) -> tuple[str, int]:
        digits = repr(x.value) if math.isfinite(x.value) else f'"{x.value}"'
        return f"{self.T}.{x.dtype}({digits if digits == '-0.0' else digits.removesuffix('.0')})", _ATOM

    def visit_StringImm(self, x: e.StringImm) -> tuple[str, int]:
        return quoted(x.value), _ATOM

    def visit_BinaryOp(self, x: e.BinaryOp) -> Visit[tuple[str, int]]:
        _, sign, precedence = _INFIX.get(type(x), ("", "", 0))
        if not sign:
            name = "Mod" if isinstance(x, e.Mod) else type(x).__name__.lower()
            return (yield from self._call(name, x.a, x.b))
        a = yield from self._operand(x.a, precedence + (precedence == _COMPARE))
        return f"{a} {sign} {(yield from self._operand(x.b, precedence + 1))}", precedence

    def visit_Not(self, x: e.Not) -> Visit[tuple[str, int]]:
        return f"not {(yield from self._operand(x.a, _NOT))}", _NOT

    def visit_Cast(self, x: e.Cast) -> Visit[tuple[str, int]]:
        return self._call("cast", x.value, quoted(x.dtype))

    def visit_Select(self, x: e.Select) -> Visit[tuple[str, int]]:
        return self._call("Select", *x.children())

    def visit_Let(self, x: e.Let) -> Visit[tuple[str, int]]:
        return self._call("let", x.var, x.value, x.body)

    def visit_Ramp(self, x: e.Ramp) -> Visit[tuple[str, int]]:
        return self._call("ramp", x.base, x.stride, str(x.lanes))

    def visit_Broadcast(self, x: e.Broadcast) -> Visit[tuple[str, int]]:
        return self._call("broadcast", x.value, str(x.lanes))

    def visit_Shuffle(self, x: e.Shuffle) -> Visit[tuple[str, int]]:
        vectors, indices = (yield from self._list(x.vectors)), (yield from self._list(x.indices))
        return (yield from self._call("Shuffle", f"[{vectors}]", f"[{indices}]"))

    def visit_Call(self, x: e.Call) -> Visit[tuple[str, int]]:
        return self._call(x.op.name.removeprefix("tir."), *x.args, f"dtype={quoted(x.dtype)}")

    def visit_Load(self, x: e.Load) -> Visit[tuple[str, int]]:
        mask = [] if e.is_const(x.predicate, 1) else [x.predicate]
        return self._call("load", quoted(x.dtype), x.buffer_var, x.index, *mask)

    def visit_BufferLoad(self, x: e.BufferLoad) -> Visit[tuple[str, int]]:
        return self._subscript(self.buffer_name(x.buffer), x.indices)

    def visit_ProducerLoad(self, x: e.ProducerLoad) -> Visit[tuple[str, int]]:
        return self._subscript(x.producer.name, x.indices)

    def visit_Reduce(self, x: e.Reduce) -> Visit[tuple[str, int]]:
        return self._call("reduce", *x.source, f"axis=[{', '.join(axis.var.name for axis in x.axis)}]")

    def visit_BufferRegion(self, x: BufferRegion) -> Visit[tuple[str, int]]:
        return self._subscript(self.buffer_name(x.buffer), x.region)

    def visit_Range(self, x: e.Range) -> Visit[tuple[str, int]]:
        if e.is_const(x.extent, 1) and x.extent.dtype == "int32":
            return (yield x.min)
        begin, end = (yield x.min)[0], (yield from self._end(x))
        return f"{begin}:{end}" if " " not in end else f"{begin} : {end}", 0

    def _end(self, x: e.Range) -> Visit[str]:
        """The end of a range, spelled so that the parser recovers the extent as it stands."""
        if e.is_const(x.min, 0):
            return (yield x.extent)[0]
        if isinstance(x.min, e.IntImm) and isinstance(x.extent, e.IntImm) and x.min.dtype == x.extent.dtype:
            return (yield x.min + x.extent)[0]
        return f"{(yield from self._operand(x.min, _SUM))} + {(yield from self._operand(x.extent, _SUM + 1))}"

    def visit_RangeEnd(self, x: RangeEnd) -> Visit[tuple[str, int]]:
        return (yield from self._end(x.of)), 0


class RangeEnd:
    """Asks `PythonText` for the end of a range."""

    def __init__(self, of: e.Range) -> None:
        self.of = of
