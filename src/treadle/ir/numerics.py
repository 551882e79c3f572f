"""The meaning of each operator, in NumPy. Call these with floating-point warnings switched off."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle import ir
from treadle.ir.dots import DOTS, Dot
from treadle.ir.dtype import info


def _is_float(a: Any) -> bool:
    return info(np.asarray(a).dtype.name).is_float


def _on_integers(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """NumPy divides bools as int8; this gives the operands' own type back."""
    return lambda a, b: function(a, b).astype(np.asarray(a).dtype)


def _divide(a: Any, b: Any) -> Any:
    return a / b if _is_float(a) else _on_integers(np.floor_divide)(_subtract(a, _on_integers(np.fmod)(a, b)), b)


def _subtract(a: Any, b: Any) -> Any:
    return a ^ b if np.asarray(a).dtype == bool else np.subtract(a, b)


def _round_half_away(a: Any) -> Any:
    whole = np.trunc(a)
    return np.where(np.abs(a - whole) >= 0.5, whole + np.sign(a), whole)


def _unsigned(a: Any) -> Any:
    return np.asarray(a).view(f"u{np.asarray(a).itemsize}")


def _leading_zeros(a: Any) -> Any:
    return np.vectorize(lambda n: np.asarray(a).itemsize * 8 - int(n).bit_length(), otypes="i")(_unsigned(a))


def _fma(a: Any, b: Any, c: Any) -> Any:
    return (np.asarray(a, np.longdouble) * b + c).astype(np.asarray(a).dtype)


def _dot(dot: Dot, a: Any, b: Any, *rest: Any) -> Any:
    start = _dot(dot, *rest) if len(rest) > 1 else sum(rest)
    left, right = (
        np.array(words, "<i4")[..., None].view(dtype).astype(dot.result) for words, dtype in zip((a, b), dot[:2])
    )
    return (left * right).sum(-1, dot.result) + start


def cast(value: Any, dtype: str) -> Any:
    """Integers wrap; floats saturate on their way to an integer, and NaN becomes 0."""
    value = np.asarray(value)
    if not _is_float(value) or np.dtype(dtype).kind not in "iu":
        return value.astype(dtype)
    limits, wide = np.iinfo(dtype), np.nan_to_num(value.astype(np.float64))
    too_high, too_low = wide >= float(limits.max), wide <= float(limits.min)
    inside = np.where(too_high | too_low, 0, wide).astype(dtype)
    return np.where(too_high, np.array(limits.max, dtype), np.where(too_low, np.array(limits.min, dtype), inside))


_SAME_NAME = (
    *("exp", "exp2", "log", "log2", "log10", "log1p", "sqrt", "sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "pow", "fmod", "atan2", "hypot", "copysign", "nextafter"),
    *("ldexp", "floor", "ceil", "trunc", "fabs", "isnan", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"),
)

#: By node class, or by the name of a call's operator.
OPERATORS: dict[Any, Callable[..., Any]] = {
    ir.Add: np.add,
    ir.Sub: _subtract,
    ir.Mul: np.multiply,
    ir.Div: _divide,
    ir.Mod: _on_integers(np.fmod),
    ir.FloorDiv: _on_integers(np.floor_divide),
    ir.FloorMod: _on_integers(np.mod),
    ir.Min: np.minimum,
    ir.Max: np.maximum,
    ir.And: np.logical_and,
    ir.Or: np.logical_or,
    ir.Not: np.logical_not,
    ir.EQ: np.equal,
    ir.NE: np.not_equal,
    ir.LT: np.less,
    ir.LE: np.less_equal,
    ir.GT: np.greater,
    ir.GE: np.greater_equal,
    **{f"tir.{name}": getattr(np, name) for name in _SAME_NAME},
    "tir.exp10": lambda a: 10**a,
    "tir.erf": lambda a: np.vectorize(math.erf, otypes="d")(a).astype(np.asarray(a).dtype),
    "tir.sigmoid": lambda a: 1 / (1 + np.exp(-a)),
    "tir.rsqrt": lambda a: 1 / np.sqrt(a),
    "tir.round": _round_half_away,
    "tir.nearbyint": np.rint,
    "tir.fma": _fma,
    "tir.shift_left": _on_integers(np.left_shift),
    "tir.shift_right": _on_integers(np.right_shift),
    "tir.popcount": lambda a: np.bitwise_count(_unsigned(a)).astype(np.asarray(a).dtype),
    "tir.clz": _leading_zeros,
    **{name: functools.partial(_dot, dot) for name, dot in DOTS.items()},
    "tir.likely": lambda a: a,
    "tir.any_lane": np.any,
}


def operator_of(x: Any) -> Callable[..., Any] | None:
    """The function of a node's children that gives its value. A call of libm counts as its intrinsic."""
    if type(x) is not ir.Call:
        return OPERATORS.get(type(x))
    if x.op.name in ("tir.call_extern", "tir.call_pure_extern"):
        name = x.args[0].value  # type: ignore[attr-defined]
        known = OPERATORS.get(f"tir.{name}") or OPERATORS.get(f"tir.{name.removesuffix('f')}")
        return known and (lambda _, *args: known(*args))
    if x.op.name == "tir.reinterpret" and info(x.dtype).lanes == 1:
        return lambda value: np.asarray(value).astype(x.args[0].dtype).view(x.dtype)
    return OPERATORS.get(x.op.name)
