"""Elementwise operators on two tensors or scalars, with broadcasting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle import ir
from treadle.errors import ArgumentTypeError
from treadle.ir import intrinsics, op
from treadle.ir.dtype import info
from treadle.te.broadcast import IDENTITY_TEST, arithmetic, elementwise, true_divide
from treadle.te.promotion import result_type, working_type


def _binary(name: str, combine: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def operator(lhs: Any, rhs: Any) -> Any:
        return arithmetic(f"T_{name}", combine, lhs, rhs)

    operator.__name__ = name
    return operator


def _is_past(rest: ir.Expr, b: ir.Expr) -> ir.Expr:
    """Whether a quotient that was rounded toward zero, and left this remainder, is above the true one."""
    zero = op.cast(b.dtype, 0)
    return op.all_of(op.not_equal(rest, zero), op.not_equal(rest < zero, b < zero))


def _floor_divide(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """The rounded quotient of floats may be a whole number that the true one falls short of. The remainder is exact."""
    if not info(a.dtype).is_float:
        return a // b
    dtype, (a, b) = a.dtype, (x.astype(working_type(x.dtype)) for x in (a, b))
    rest = intrinsics.fmod(a, b)
    whole = intrinsics.nearbyint((a - rest) / b)
    return ir.Select(b.equal(0), a / b, ir.Select(_is_past(rest, b), whole - 1, whole)).astype(dtype)


def _floor_mod(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    if not info(a.dtype).is_float:
        return a % b
    rest = intrinsics.fmod(a, b)
    return op.if_then_else(_is_past(rest, b), rest + b, rest)


add, subtract, multiply = _binary("add", op.add), _binary("subtract", op.subtract), _binary("multiply", op.multiply)
mod, power = _binary("mod", op.truncmod), _binary("power", intrinsics.power)
floor_divide, floor_mod = _binary("floor_divide", _floor_divide), _binary("floor_mod", _floor_mod)
maximum, minimum = _binary("maximum", op.maximum), _binary("minimum", op.minimum)
less, less_equal = _binary("less", op.less), _binary("less_equal", op.less_equal)
greater, greater_equal = _binary("greater", op.greater), _binary("greater_equal", op.greater_equal)
equal, not_equal = _binary("equal", op.equal), _binary("not_equal", op.not_equal)
logical_and, logical_or = _binary("logical_and", op.logical_and), _binary("logical_or", op.logical_or)


def divide(lhs: Any, rhs: Any) -> Any:
    """Integers give float64, as in NumPy. `floor_divide` keeps them integers."""
    return true_divide(lhs, rhs)


def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where `condition` is not zero, else `y`."""
    if type(condition) is bool:
        raise ArgumentTypeError(f"the condition of where is the Python bool {condition}. {IDENTITY_TEST}")

    def chosen(test: Any, *values: Any) -> ir.Expr:
        dtype = result_type(values)
        return op.if_then_else(op.cast("bool", test), *(op.promoted(dtype, value) for value in values))

    return elementwise("T_where", chosen, condition, x, y)
