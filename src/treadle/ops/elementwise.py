"""Operators that work on each element alone, with broadcasting. Where they take a tensor, a scalar will do."""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir, te
from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir import intrinsics, op
from treadle.ir.dtype import info, integer_limits
from treadle.te.arrays.arithmetic import floor_quotient, floor_remainder, pow
from treadle.te.broadcast import IDENTITY_TEST, arithmetic, elementwise, from_axes, stored_as, true_divide
from treadle.te.declare import tensor_shape
from treadle.te.promotion import result_type, working_type
from treadle.te.sizes import Size

__all__ = [
    "abs", "acos", "acosh", "add", "add_all", "as_type", "asin", "asinh", "astype", "atan", "atanh",
    "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "ceil",
    "clip", "cos", "cosh", "divide", "equal", "erf", "exp", "expm1",
    "eye", "floor", "floor_divide", "fmod", "full", "greater",
    "greater_equal", "isinf", "isnan", "less", "less_equal", "log", "log1p", "logical_and", "logical_not", "logical_or",
    "logical_xor", "maximum", "minimum", "multiply", "negative", "not_equal", "positive", "pow", "reciprocal",
    "remainder", "round", "round_away", "rsqrt", "sigmoid", "sign", "sin", "sinh", "sqrt", "subtract", "tan", "tanh",
    "trunc_divide", "where", "widened", "atan2", "copysign", "hypot", "isfinite", "log10", "log2", "ramp", "trunc",
]  # fmt: skip


def _unary(name: str, function: Callable[[Any], Any] | None = None) -> Callable[[Any], Any]:
    def apply(x: Any) -> Any:
        return elementwise(f"T_{name}", function or getattr(intrinsics, name), x)

    apply.__name__ = name
    return apply


def _sign(x: ir.Expr) -> ir.Expr:
    zero, one = op.cast(x.dtype, 0), op.cast(x.dtype, 1)
    return ir.Select(x > zero, one, ir.Select(x < zero, -one, x))


exp, log, log1p, sqrt, rsqrt, sigmoid, erf = map(_unary, ("exp", "log", "log1p", "sqrt", "rsqrt", "sigmoid", "erf"))
sin, cos, tan, asin, acos, atan = map(_unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_unary, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
abs, floor, ceil, isnan, isinf = map(_unary, ("abs", "floor", "ceil", "isnan", "isinf"))
log2, log10, trunc, isfinite = map(_unary, ("log2", "log10", "trunc", "isfinite"))
#: A half goes to the even neighbour, or away from zero.
round, round_away = _unary("nearbyint"), _unary("round")
negative, positive, sign = _unary("negative", op.negative), _unary("identity", ir.as_expr), _unary("sign", _sign)
logical_not, bitwise_invert = _unary("logical_not", op.logical_not), _unary("bitwise_not", op.bitwise_not)
reciprocal = _unary("reciprocal", lambda x: ir.const(1, x.dtype) / x)


def _expm1(x: ir.Expr) -> ir.Expr:
    """Near zero it is tanh(x / 2) (exp(x) + 1), in which nothing cancels."""
    wide = x.astype(working_type(x.dtype))
    return ir.Select(te.abs(wide) < 1, te.tanh(wide / 2) * (te.exp(wide) + 1), te.exp(wide) - 1)


def expm1(x: te.Tensor) -> te.Tensor:
    return stored_as(elementwise("T_expm1", _expm1, x), x.dtype)


def _binary(name: str, combine: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(lhs: Any, rhs: Any) -> Any:
        return arithmetic(f"T_{name}", combine, lhs, rhs)

    apply.__name__ = name
    return apply


def _fmod(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return intrinsics.fmod(a, b) if info(a.dtype).is_float else op.truncmod(a, b)


add, subtract, multiply = _binary("add", op.add), _binary("subtract", op.subtract), _binary("multiply", op.multiply)
#: Integers give float64, as in NumPy; or they stay integers, and round toward zero.
divide, trunc_divide = true_divide, _binary("divide", op.div)
floor_divide, remainder = _binary("floor_divide", floor_quotient), _binary("floor_mod", floor_remainder)
fmod, maximum, minimum = _binary("mod", _fmod), _binary("maximum", op.maximum), _binary("minimum", op.minimum)
atan2, copysign, hypot = (_binary(name, getattr(intrinsics, name)) for name in ("atan2", "copysign", "hypot"))
less, less_equal = _binary("less", op.less), _binary("less_equal", op.less_equal)
greater, greater_equal = _binary("greater", op.greater), _binary("greater_equal", op.greater_equal)
equal, not_equal = _binary("equal", op.equal), _binary("not_equal", op.not_equal)
logical_and, logical_or = _binary("logical_and", op.logical_and), _binary("logical_or", op.logical_or)
logical_xor, bitwise_xor = _binary("logical_xor", op.not_equal), _binary("bitwise_xor", operator.xor)
bitwise_and, bitwise_or = _binary("bitwise_and", operator.and_), _binary("bitwise_or", operator.or_)
bitwise_left_shift, bitwise_right_shift = (
    _binary("left_shift", operator.lshift),
    _binary("right_shift", operator.rshift),
)


def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where `condition` is not zero, else `y`."""
    if type(condition) is bool:
        raise ArgumentTypeError(f"the condition of where is the Python bool {condition}. {IDENTITY_TEST}")

    def chosen(test: Any, *values: Any) -> ir.Expr:
        dtype = result_type(values)
        return op.if_then_else(op.cast("bool", test), *(op.promoted(dtype, value) for value in values))

    return elementwise("T_where", chosen, condition, x, y)


def astype(x: Any, dtype: str) -> Any:
    return elementwise("T_cast", functools.partial(op.cast, dtype), x)


def as_type(x: te.Tensor, dtype: str) -> te.Tensor:
    """As `astype`, but with no stage if it has that type."""
    return x if x.dtype == dtype else astype(x, dtype)


def widened(x: te.Tensor) -> te.Tensor:
    """In the type to work in."""
    return as_type(x, working_type(x.dtype))


def _bound(dtype: str, value: Any) -> ir.Expr:
    """`value` as `dtype`. An integer beyond that type's range becomes the nearer end of it, where a cast would wrap."""
    if info(dtype).is_integer and isinstance(value, numbers.Integral | ir.IntImm):
        least, greatest = integer_limits(dtype)
        return ir.const(min(max(int(value), least), greatest), dtype)
    return op.cast(dtype, value)


def clip(x: te.Tensor, min: Any = None, max: Any = None) -> te.Tensor:
    if any(end is None or isinstance(end, te.Tensor) for end in (min, max)):
        x = x if min is None else maximum(x, min)
        return x if max is None else minimum(x, max)
    if not info(x.dtype).is_float and any(isinstance(end, float) and end % 1 > 0 for end in (min, max)):
        x = astype(x, "float64")
    low, high = _bound(x.dtype, min), _bound(x.dtype, max)
    return elementwise("T_clip", lambda value: op.minimum(op.maximum(value, low), high), x)


def add_all(xs: Sequence[te.Tensor]) -> te.Tensor:
    if not xs:
        raise ArgumentError("a sum needs at least one tensor")
    return arithmetic("T_elemwise_sum", lambda *values: functools.reduce(op.add, values), *xs)


def full(shape: Any, fill_value: Any, dtype: str | None = None) -> te.Tensor:
    dtype = dtype or ir.as_expr(fill_value).dtype
    return from_axes("T_full", "elemwise", tensor_shape(shape, "T_full"), lambda _: op.cast(dtype, fill_value))


def ramp(count: Size, start: ir.Expr, step: ir.Expr) -> te.Tensor:
    """`count` values, of the type of `start`. Floats are worked out in float64."""
    dtype = "float64" if info(start.dtype).is_float else start.dtype
    values = te.compute((count,), lambda i: start.astype(dtype) + i.astype(dtype) * step.astype(dtype), "T_arange")
    return stored_as(values, start.dtype)


def eye(rows: Size, columns: Size = None, k: int = 0, dtype: str = "float32") -> te.Tensor:
    columns = rows if columns is None else columns
    return te.compute((rows, columns), lambda i, j: (i + k).equal(j).astype(dtype), "T_eye")
