"""The base of expressions, and Python's operators on them."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.errors import ArgumentError
from treadle.ir.defining import is_defining
from treadle.ir.dtype import INDEX_TYPES
from treadle.ir.node import Node


@functools.cache
def _builder(name: str) -> Callable[..., Expr]:
    from treadle.ir import intrinsics, op, powers  # which build the nodes of this module

    return getattr({"abs": intrinsics, "power": powers}.get(name, op), name)


def _operator(name: str, reflected: bool = False) -> Callable[[Any, Any], Expr]:
    def method(self: Any, other: Any) -> Expr:
        if isinstance(other, Producer):  # a whole tensor broadcasts, which is its own business
            return NotImplemented
        return _builder(name)(other, self) if reflected else _builder(name)(self, other)

    return method


class Operand:
    """Python's operators, for whatever can stand for an expression."""

    __slots__ = ()
    __array_ufunc__ = None  # makes `np.float32(2) * expr` come here

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("true_divide"), _operator("true_divide", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lshift__, __rlshift__ = _operator("shift_left"), _operator("shift_left", True)
    __rshift__, __rrshift__ = _operator("shift_right"), _operator("shift_right", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    equal = _operator("equal")
    __hash__ = object.__hash__

    def asobject(self) -> Expr:
        raise NotImplementedError

    def astype(self, dtype: str) -> Expr:
        return _builder("cast")(dtype, self)

    def __neg__(self) -> Expr:
        return _builder("negative")(self)

    def __pos__(self) -> Expr:
        return self.asobject()

    def __abs__(self) -> Expr:
        return _builder("abs")(self.asobject())

    def __invert__(self) -> Expr:
        return _builder("bitwise_not")(self)

    def __eq__(self, other: object) -> Any:
        return Equality(self, other, True)

    def __ne__(self, other: object) -> Any:
        return Equality(self, other, False)

    def __bool__(self) -> bool:
        raise ArgumentError(
            f"the expression {self!r} has no truth value until the kernel runs; write te.all, te.any or "
            "te.if_then_else in place of Python's `and`, `or`, `if` or a chained comparison"
        )


#: The `origin` of a variable that stands for an index or an element.
VARYING = Ellipsis


def _varies(operand: Any) -> bool:
    """Whether it holds an index or an element."""
    if isinstance(operand, Producer):
        return not operand.shape
    todo, seen = [operand.asobject()] if isinstance(operand, Operand) else [], set()
    while todo:
        x = todo.pop()
        if type(x).__name__.endswith("Load") or getattr(x, "origin", None) is VARYING:
            return True
        seen.add(id(x))
        todo += [child for child in x.children() if id(child) not in seen]
    return False


class Equality(Operand):
    """`a == b` or `a != b`: a comparison inside an expression, and elsewhere a test of identity to Python."""

    __slots__ = ("a", "b", "positive")

    def __init__(self, a: Any, b: Any, positive: bool) -> None:
        self.a, self.b, self.positive = a, b, positive

    def __bool__(self) -> bool:
        is_comparable = isinstance(self.b, Operand | Producer | numbers.Number | np.bool_)
        is_one_index = self.a is self.b and self.a.asobject().dtype in INDEX_TYPES
        if is_defining() and is_comparable and not is_one_index and (_varies(self.a) or _varies(self.b)):
            return super().__bool__()
        return (self.a is self.b) == self.positive

    def asobject(self) -> Expr:
        return _builder("equal" if self.positive else "not_equal")(self.a, self.b)

    def __repr__(self) -> str:
        return repr(self.asobject())


class Producer(Node):
    """What a `ProducerLoad` reads: a tensor that has no buffer yet."""

    __slots__ = ()
    if TYPE_CHECKING:

        @property
        def name(self) -> str: ...
        @property
        def dtype(self) -> str: ...
        @property
        def shape(self) -> Sequence[Expr]: ...


class Expr(Operand, Node):
    __slots__ = ("origin",)
    dtype: str
    #: How the user's code made it, where Python's operators need to know. Mostly unset, and no part of the IR.
    origin: Any

    def asobject(self) -> Expr:
        return self


PrimExpr = Expr
