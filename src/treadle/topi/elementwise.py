"""Operators that work on each element of one tensor."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir, te
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.ir.dtype import info, integer_limits
from treadle.te.broadcast import arithmetic, elementwise, from_axes
from treadle.te.declare import tensor_shape


def _unary(name: str, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def operator(x: Any) -> Any:
        return elementwise(f"T_{name}", function, x)

    operator.__name__ = name
    return operator


def _sign(x: ir.Expr) -> ir.Expr:
    zero, one = op.cast(x.dtype, 0), op.cast(x.dtype, 1)
    return ir.Select(x > zero, one, ir.Select(x < zero, -one, x))


exp, log, sqrt, rsqrt = (_unary(name, getattr(te, name)) for name in ("exp", "log", "sqrt", "rsqrt"))
tanh, sigmoid, erf, abs = (_unary(name, getattr(te, name)) for name in ("tanh", "sigmoid", "erf", "abs"))
floor, ceil, round = (_unary(name, getattr(te, name)) for name in ("floor", "ceil", "round"))
negative, identity, sign = _unary("negative", op.negative), _unary("identity", ir.as_expr), _unary("sign", _sign)


def cast(x: Any, dtype: str) -> Any:
    return elementwise("T_cast", functools.partial(op.cast, dtype), x)


def _bound(dtype: str, value: Any) -> ir.Expr:
    """`value` as `dtype`. An integer beyond that type's range becomes the nearer end of it, where a cast would wrap."""
    if info(dtype).is_integer and isinstance(value, numbers.Integral | ir.IntImm):
        least, greatest = integer_limits(dtype)
        return ir.const(min(max(int(value), least), greatest), dtype)
    return op.cast(dtype, value)


def clip(x: te.Tensor, a_min: Any, a_max: Any) -> te.Tensor:
    if not info(x.dtype).is_float and any(isinstance(end, float) and end % 1 > 0 for end in (a_min, a_max)):
        x = cast(x, "float64")
    low, high = _bound(x.dtype, a_min), _bound(x.dtype, a_max)
    return elementwise("T_clip", lambda value: op.minimum(op.maximum(value, low), high), x)


def elemwise_sum(xs: Sequence[te.Tensor]) -> te.Tensor:
    if not xs:
        raise ArgumentError("elemwise_sum needs at least one tensor")
    return arithmetic("T_elemwise_sum", lambda *values: functools.reduce(op.add, values), *xs)


def full(shape: Any, dtype: str, fill_value: Any) -> te.Tensor:
    return from_axes("T_full", "elemwise", tensor_shape(shape, "T_full"), lambda _: op.cast(dtype, fill_value))


def full_like(x: te.Tensor, fill_value: Any) -> te.Tensor:
    return full(x.shape, x.dtype, fill_value)
