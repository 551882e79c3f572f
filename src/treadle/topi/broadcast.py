"""Elementwise operators on two tensors or scalars, with broadcasting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle.ir import intrinsics, op
from treadle.ir.dtype import info
from treadle.te.broadcast import elementwise


def _binary(name: str, combine: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def operator(lhs: Any, rhs: Any) -> Any:
        return elementwise(f"T_{name}", combine, lhs, rhs)

    operator.__name__ = name
    return operator


def _floor_divide(left: Any, right: Any) -> Any:
    a, b = op.promote(left, right)
    return intrinsics.floor(a / b) if info(a.dtype).is_float else a // b


def _floor_mod(left: Any, right: Any) -> Any:
    a, b = op.promote(left, right)
    if not info(a.dtype).is_float:
        return a % b
    rest, zero = intrinsics.fmod(a, b), op.cast(a.dtype, 0)
    return op.if_then_else(op.all_of(op.not_equal(rest, zero), op.not_equal(rest < zero, b < zero)), rest + b, rest)


add, subtract, multiply = _binary("add", op.add), _binary("subtract", op.subtract), _binary("multiply", op.multiply)
divide, mod, power = _binary("divide", op.div), _binary("mod", op.truncmod), _binary("power", intrinsics.power)
floor_divide, floor_mod = _binary("floor_divide", _floor_divide), _binary("floor_mod", _floor_mod)
maximum, minimum = _binary("maximum", op.maximum), _binary("minimum", op.minimum)
less, less_equal = _binary("less", op.less), _binary("less_equal", op.less_equal)
greater, greater_equal = _binary("greater", op.greater), _binary("greater_equal", op.greater_equal)
equal, not_equal = _binary("equal", op.equal), _binary("not_equal", op.not_equal)
logical_and, logical_or = _binary("logical_and", op.logical_and), _binary("logical_or", op.logical_or)


def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where `condition` is not zero, else `y`."""
    return elementwise("T_where", lambda c, a, b: op.if_then_else(op.cast("bool", c), a, b), condition, x, y)
