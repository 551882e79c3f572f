"""Arithmetic on constants, giving exactly what the kernel would compute."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from treadle.ir import expr as e
from treadle.ir.dtype import info, integer_limits, round_float, wrap
from treadle.ir.expr import Expr, FloatImm, IntImm
from treadle.ir.untyped import exact_value, literal


def trunc_div(a: int, b: int) -> int:
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _float_div(a: float, b: float) -> float:
    return a / b if b != 0 else a * math.copysign(math.inf, b)


_ANY: dict[type, Callable[[Any, Any], Any]] = {
    e.Add: operator.add,
    e.Sub: operator.sub,
    e.Mul: operator.mul,
    e.Min: lambda a, b: a if a < b or a != a else b,
    e.Max: lambda a, b: a if a > b or a != a else b,
    e.EQ: operator.eq,
    e.NE: operator.ne,
    e.LT: operator.lt,
    e.LE: operator.le,
    e.GT: operator.gt,
    e.GE: operator.ge,
}
_FLOAT = {**_ANY, e.Div: _float_div}
_INTEGER = {
    **_ANY,
    e.Div: trunc_div,
    e.Mod: lambda a, b: a - trunc_div(a, b) * b if b else 0,
    e.FloorDiv: lambda a, b: a // b if b else 0,
    e.FloorMod: lambda a, b: a % b if b else 0,
    e.And: operator.and_,
    e.Or: operator.or_,
}


def fold_binary(cls: type[e.BinaryOp], a: Expr, b: Expr) -> Expr | None:
    """The value of `cls(a, b)` if both are constants."""
    if type(a) is IntImm and type(b) is IntImm:
        value = _INTEGER[cls](a.value, b.value)
        if issubclass(cls, e.Compare) or a.dtype == "bool":
            return e.TRUE if value else e.FALSE
        return IntImm(a.dtype, wrap(value, a.dtype))
    if type(a) is FloatImm and type(b) is FloatImm and cls in _FLOAT:
        value = _FLOAT[cls](round_float(a.value, a.dtype), round_float(b.value, a.dtype))
        if issubclass(cls, e.Compare):
            return e.TRUE if value else e.FALSE
        x, y = exact_value(a), exact_value(b)
        if x is not None and y is not None:
            return literal(round_float(value, a.dtype), _FLOAT[cls](x, y))
        return FloatImm(a.dtype, round_float(value, a.dtype))
    return None


def _rounded_to_odd(value: int) -> float:
    """As a float64 whose last bit shows if any were lost, so that it rounds to a narrower float as `value` does."""
    lost = max(value.bit_length() - 53, 0)
    return float((value >> lost | (value % (1 << lost) != 0)) << lost)


def fold_cast(dtype: str, constant: IntImm | FloatImm) -> Expr:
    """Integers wrap; floats saturate on the way to an integer, and NaN gives 0."""
    value = round_float(constant.value, constant.dtype) if type(constant) is FloatImm else constant.value
    if dtype == "bool":
        return e.TRUE if value != 0 else e.FALSE
    if info(dtype).is_float:
        is_rounded_twice = isinstance(value, int) and dtype != "float64"
        return FloatImm(dtype, round_float(_rounded_to_odd(int(value)) if is_rounded_twice else value, dtype))
    if isinstance(value, float):
        low, high = integer_limits(dtype)
        return IntImm(dtype, 0 if value != value else int(min(max(value, low), high)))
    return IntImm(dtype, wrap(value, dtype))
