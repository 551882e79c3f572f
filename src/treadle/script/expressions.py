"""Interprets the expressions of a script's syntax tree. Only what is listed here can happen."""

from __future__ import annotations

import ast
import contextlib
import operator
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

from treadle import ir
from treadle.errors import DiagnosticError, TreadleError
from treadle.ir import op
from treadle.ir.dtype import info, with_lanes
from treadle.ir.limits import MAX_SCRIPT_ITEMS
from treadle.script import builders
from treadle.script.builders import Function, Unnamed
from treadle.script.source import Source, too_deep

#: What a prefix such as `T` stands for in text.
PREFIX = object()
_BUFFER_FIELDS = ("data", "elem_offset", "shape", "strides", "dtype")
_ON_PYTHON_NUMBERS = {"Add": operator.add, "Sub": operator.sub, "Mult": operator.mul, "Div": operator.truediv}


class Macro(NamedTuple):
    source: Source
    definition: ast.FunctionDef
    names: Mapping[str, Any]
    is_hygienic: bool


class Expressions:
    def __init__(self, source: Source, outside: Mapping[str, Any]) -> None:
        self.source, self.outside = source, outside
        self.names: ChainMap[str, Any] = ChainMap()

    @contextlib.contextmanager
    def blaming(self, node: Any) -> Iterator[None]:
        """Report what goes wrong inside as a mistake at `node`."""
        try:
            yield
        except DiagnosticError:
            raise
        except RecursionError:
            self.source.fail(node, too_deep())
        except (TreadleError, TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            self.source.fail(node, str(error).split("<locals>.")[-1].replace("<lambda>() ", "the call "))

    @contextlib.contextmanager
    def scope(self, names: Mapping[str, Any] | None = None) -> Iterator[None]:
        self.names = self.names.new_child(dict(names or {}))
        yield
        self.names = self.names.parents

    def _is_prefix(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Name):
            value = None if node.id in self.names else self.outside.get(node.id)
            return value is PREFIX or (isinstance(value, ModuleType) and value.__name__ == "treadle.script.tir")
        return isinstance(node, ast.Attribute) and node.attr == "tir" and getattr(node.value, "attr", None) == "script"

    def member(self, node: ast.expr) -> str | None:
        """The name after the prefix, such as "block" or "axis.remap", if `node` is one."""
        if not isinstance(node, ast.Attribute):
            return None
        if self._is_prefix(node.value):
            return node.attr
        return f"axis.{node.attr}" if self.member(node.value) == "axis" else None

    def called(self, node: ast.expr) -> str | None:
        return self.member(node.func) if isinstance(node, ast.Call) else None

    def arguments(self, call: ast.Call) -> tuple[list[Any], dict[str, Any]]:
        if any(keyword.arg is None for keyword in call.keywords):
            self.source.fail(call, "`**` is not supported in a call")
        return self._items(call.args), {str(keyword.arg): self.value(keyword.value) for keyword in call.keywords}

    def apply(self, call: ast.Call, function: Callable[..., Any], *leading: Any) -> Any:
        args, keywords = self.arguments(call)
        with self.blaming(call):
            return function(*leading, *args, **keywords)

    def value(self, node: ast.expr) -> Any:
        """An IR expression, or a plain value such as a string, a tuple, a buffer or a region."""
        handler = getattr(self, f"_value_{type(node).__name__}", None)
        if handler is None:
            self.source.fail(
                node, f"this kind of expression ({type(node).__name__}) is not part of the script language"
            )
        with self.blaming(node):
            return handler(node)

    def expr(self, node: ast.expr) -> ir.Expr:
        with self.blaming(node):
            return self.as_expr(self.value(node))

    def as_expr(self, value: Any) -> ir.Expr:
        """As a value, a slice of constant length in the last dimension is a vector."""
        if not isinstance(value, ir.BufferRegion):
            return ir.as_expr(value)
        *outer, last = value.region
        if (
            not all(ir.is_const(dom.extent, 1) for dom in outer)
            or not isinstance(last.extent, ir.IntImm)
            or last.extent.value < 2
        ):
            raise TreadleError("a slice is not a value, unless it is one run of constant length in the last dimension")
        return ir.BufferLoad(value.buffer, [*(dom.min for dom in outer), ir.Ramp(last.min, ir.ONE, last.extent.value)])

    def _operand(self, node: ast.expr) -> Any:
        value = self.value(node)
        with self.blaming(node):
            return value if isinstance(value, int | float) else self.as_expr(value)

    def _items(self, nodes: list[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            items += self.value(node.value) if isinstance(node, ast.Starred) else (self.value(node),)
            if len(items) > MAX_SCRIPT_ITEMS:
                self.source.fail(node, f"this makes {len(items)} items, and the limit is {MAX_SCRIPT_ITEMS}")
        return items

    def _value_Constant(self, node: ast.Constant, sign: int = 1) -> Any:
        value = node.value
        if value is None or isinstance(value, str):
            return value
        made = ir.const(value if sign > 0 else -value)  # type: ignore[operator]
        made.span = self.source.span(node)
        return made

    def _value_Name(self, node: ast.Name) -> Any:
        if node.id not in self.names and (node.id not in self.outside or self._is_prefix(node)):
            self.source.fail(node, f"unknown name {node.id}")
        return self.names[node.id] if node.id in self.names else self.outside[node.id]

    def _value_Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self._items(node.elts))

    _value_List = _value_Tuple

    def _value_Dict(self, node: ast.Dict) -> dict[str, Any]:
        keys = [key and self.value(key) for key in node.keys]
        if not all(isinstance(key, str) for key in keys):
            self.source.fail(node, "the keys of attributes must be strings")
        return dict(zip(keys, map(self.value, node.values)))  # type: ignore[arg-type]

    def _value_Lambda(self, node: ast.Lambda) -> Function:
        names = [arg.arg for arg in node.args.args]

        def call(*values: Any) -> Any:
            with self.scope(dict(zip(names, values))):
                return self.value(node.body)

        return Function(names, call)

    def _value_Attribute(self, node: ast.Attribute) -> Any:
        if (name := self.member(node)) is not None:
            if not builders.is_type_name(name):
                self.source.fail(node, f"T.{name} is not a type, and only a type can stand without a call")
            return builders.typed(name)
        owner = self.value(node.value)
        is_own = isinstance(owner, ir.Node | str | tuple | dict) or owner is None
        if node.attr.startswith("_") or (is_own and node.attr not in _BUFFER_FIELDS):
            self.source.fail(node, f"the script can read a buffer's {', '.join(_BUFFER_FIELDS)}, but not .{node.attr}")
        return getattr(owner, node.attr)

    def _binary(self, node: ast.AST, symbol: ast.AST, a: Any, b: Any) -> Any:
        name = type(symbol).__name__
        if name not in builders.ARITHMETIC:
            self.source.fail(node, f"the operator {name} is not part of the script language")
        with self.blaming(node):
            if isinstance(a, float) and isinstance(b, int | float) and name in _ON_PYTHON_NUMBERS:
                return _ON_PYTHON_NUMBERS[name](a, b)
            return builders.ARITHMETIC[name](a, b)

    def _value_BinOp(self, node: ast.BinOp) -> Any:
        chain = [node]
        while isinstance(chain[-1].left, ast.BinOp):  # a long sum is a loop, not a recursion
            chain.append(chain[-1].left)
        result = self._operand(chain[-1].left)
        for link in reversed(chain):
            result = self._binary(link, link.op, result, self._operand(link.right))
        return result

    def _value_BoolOp(self, node: ast.BoolOp) -> Any:
        result, *others = map(self._operand, node.values)
        for other in others:
            result = self._binary(node, node.op, result, other)
        return result

    def _value_Compare(self, node: ast.Compare) -> ir.Expr:
        operands = list(map(self._operand, (node.left, *node.comparators)))
        result, *others = (self._binary(node, *step) for step in zip(node.ops, operands, operands[1:]))
        for other in others:
            result = ir.And(result, other)
        return result

    def _value_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if (
            isinstance(node.op, ast.USub)
            and isinstance(node.operand, ast.Constant)
            and type(node.operand.value) in (int, float)
        ):
            return self._value_Constant(node.operand, -1)
        value = self._operand(node.operand)
        if isinstance(node.op, ast.USub):
            return -value
        return {ast.Not: ir.Not, ast.Invert: op.bitwise_not, ast.UAdd: ir.as_expr}[type(node.op)](value)

    def _range(self, node: ast.expr, extent: ir.Expr) -> ir.Range:
        if not isinstance(node, ast.Slice):
            return ir.Range.from_min_extent(self.expr(node), 1)
        if node.step is not None:
            self.source.fail(node, "a slice cannot have a step")
        return builders.as_range(
            self.expr(node.lower) if node.lower else 0, self.expr(node.upper) if node.upper else extent
        )

    def _value_Subscript(self, node: ast.Subscript) -> Any:
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if self.member(node.value) == "Buffer":
            return builders.buffer(*map(self.value, parts))
        if self.member(node.value) == "Ptr":
            return builders.typed("handle", self.member(parts[0]) or self.value(parts[0]), *map(self.value, parts[1:]))
        owner = self.value(node.value)
        if isinstance(owner, ir.Buffer) and any(isinstance(part, ast.Slice) for part in parts):
            if len(parts) != len(owner.shape):
                raise TreadleError(f"{owner.name} has {len(owner.shape)} dimensions but got {len(parts)} indices")
            return ir.BufferRegion(owner, list(map(self._range, parts, owner.shape)))
        indices = self._items(parts)
        if isinstance(owner, ir.Buffer):
            return ir.BufferLoad(owner, list(map(self.as_expr, indices)))
        if len(indices) != 1:
            raise TreadleError(f"this takes one index, got {len(indices)}; only a buffer takes several")
        if isinstance(owner, tuple | list):
            return owner[operator.index(indices[0])]
        index = self.as_expr(indices[0])
        return ir.Load(with_lanes("float32", info(index.dtype).lanes), builders.pointer(owner), index)

    def _value_Call(self, node: ast.Call) -> Any:
        name = self.called(node)
        if name is None:
            method = node.func
            is_pointer = isinstance(method, ast.Attribute) and method.attr == "access_ptr"
            if is_pointer and isinstance(buffer := self.value(method.value), ir.Buffer):  # type: ignore[attr-defined]
                return self.apply(node, buffer.access_ptr)
            self.source.fail(node, "only T. functions can be called here")
        if builders.is_type_name(name):
            return self.apply(node, builders.typed, name)
        args, keywords = self.arguments(node)
        args = [self.as_expr(arg) if isinstance(arg, ir.BufferRegion) else arg for arg in args]
        if any(isinstance(arg, Unnamed) for arg in args):
            self.source.fail(node, "a declaration must be assigned to a name before it is used")
        if name in builders.BUILDERS:
            return builders.BUILDERS[name](*args, **keywords)
        return builders.operator_call(name, args, keywords)
