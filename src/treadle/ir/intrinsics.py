"""Mathematical functions and calls, as expressions."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.errors import TreadleError
from treadle.ir import op
from treadle.ir.dots import DOTS
from treadle.ir.dtype import canonical, float_limits, info, integer_limits, round_float, with_lanes
from treadle.ir.expr import Call, Expr, FloatImm, IntImm, Select, as_expr, const

UNARY_MATH = (
    *("exp", "exp2", "exp10", "log", "log2", "log10", "log1p", "erf", "sigmoid", "sqrt", "rsqrt"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
BINARY_MATH = ("pow", "fmod", "atan2", "hypot", "copysign", "nextafter", "ldexp")
ROUNDING = ("floor", "ceil", "trunc", "round", "nearbyint")
BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "shift_left", "shift_right")

#: Operators that work lane by lane, with no effect but their value.
PURE = frozenset(
    f"tir.{name}"
    for name in (
        *UNARY_MATH,
        *BINARY_MATH,
        *ROUNDING,
        *BITWISE,
        *(name.removeprefix("tir.") for name in DOTS),
        *("fabs", "fma", "isnan", "popcount", "clz", "reinterpret", "likely", "if_then_else"),
    )
)


EXTERNS = ("tir.call_extern", "tir.call_pure_extern")
#: Operators that are not worked out lane by lane: calls, addresses, checks and markers.
_OTHERS = {
    f"tir.{name}"
    for name in (
        *("call_extern", "call_pure_extern", "address_of", "checked_index", "any_lane", "workspace", "ret", "prefetch"),
        *("type_annotation", "isnullptr", "call_llvm_intrin", "call_llvm_pure_intrin", "call_packed"),
        *("call_function", "call_linked", "array", "module_buffer", "vectorlow", "vectorhigh", "vectorcombine"),
        *("cp_async", "cp_async_commit", "cp_async_wait", "launch", "ldmatrix", "mma"),
    )
}


def is_operator(name: str) -> bool:
    """Whether a call may have this name. The classic runtime's own operators are accepted as text."""
    return name in PURE or name in _OTHERS or name.startswith(("tir.tvm_", "tir.TVMBackend"))


def call_intrin(dtype: str, func_name: str, *args: Any) -> Expr:
    return Call(dtype, func_name, args)


def call_extern(dtype: str, func_name: str, *args: Any) -> Expr:
    """Call a C function."""
    return Call(dtype, "tir.call_extern", (func_name, *args))


def call_pure_extern(dtype: str, func_name: str, *args: Any) -> Expr:
    """Call a C function that has no side effects."""
    return Call(dtype, "tir.call_pure_extern", (func_name, *args))


def _floats(name: str, *args: Expr) -> Expr:
    if not info(args[0].dtype).is_float:
        raise TreadleError(f'{name} needs a float, got {args[0].dtype}; cast it with .astype("float32")')
    return Call(args[0].dtype, f"tir.{name}", args)


def _unary(name: str) -> Callable[[Any], Expr]:
    return lambda x: _floats(name, as_expr(x))


def _binary(name: str) -> Callable[[Any, Any], Expr]:
    return lambda x, y: _floats(name, *op.promote(x, y))


def _rounding(name: str, fold: Callable[[float], Any]) -> Callable[[Any], Expr]:
    def build(x: Any) -> Expr:
        a = as_expr(x)
        if isinstance(a, FloatImm):
            return FloatImm(a.dtype, fold(round_float(a.value, a.dtype)))
        return _floats(name, a) if info(a.dtype).is_float else a

    return build


exp, exp2, exp10, log, log2, log10, log1p, erf, sigmoid, sqrt, rsqrt = map(_unary, UNARY_MATH[:11])
sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh = map(_unary, UNARY_MATH[11:])
power, fmod, atan2, hypot, copysign, nextafter = map(_binary, BINARY_MATH[:6])
floor, ceil, trunc = _rounding("floor", np.floor), _rounding("ceil", np.ceil), _rounding("trunc", np.trunc)
round, nearbyint = _rounding("round", np.rint), _rounding("nearbyint", np.rint)


def ldexp(x1: Any, x2: Any) -> Expr:
    return _floats("ldexp", as_expr(x1), op.cast("int32", x2))


def abs(x: Any) -> Expr:
    a = as_expr(x)
    kind = info(a.dtype).kind
    if isinstance(a, FloatImm):
        return FloatImm(a.dtype, builtins.abs(a.value))
    if info(a.dtype).is_float:
        return _floats("fabs", a)
    if isinstance(a, IntImm):
        return a if a.value >= 0 else -a
    return Select(a >= const(0, a.dtype), a, -a) if kind == "int" else a


def _bit_count(name: str, x: Any) -> Expr:
    a = as_expr(x)
    if not info(a.dtype).is_integer:
        raise TreadleError(f"{name} needs an integer, got {a.dtype}")
    return Call(with_lanes("int32", info(a.dtype).lanes) if name == "clz" else a.dtype, f"tir.{name}", (a,))


def popcount(x: Any) -> Expr:
    return _bit_count("popcount", x)


def clz(x: Any) -> Expr:
    return _bit_count("clz", x)


def isnan(x: Any) -> Expr:
    a = as_expr(x)
    kind = info(a.dtype)
    result = with_lanes("bool", kind.lanes)
    if not kind.is_float or isinstance(a, FloatImm):
        return const(isinstance(a, FloatImm) and math.isnan(a.value), result)
    return Call(result, "tir.isnan", (a.astype(with_lanes("float32", kind.lanes)) if kind.bits == 16 else a,))


def isinf(x: Any) -> Expr:
    a = as_expr(x)
    return op.equal(abs(a), const(math.inf, a.dtype)) if info(a.dtype).is_float else isnan(a)


def isfinite(x: Any) -> Expr:
    a = as_expr(x)
    return abs(a) < const(math.inf, a.dtype) if info(a.dtype).is_float else op.logical_not(isnan(a))


def max_value(dtype: str) -> Expr:
    """The greatest finite value of a type."""
    kind = info(canonical(dtype))
    return const(float(float_limits(dtype).max) if kind.is_float else integer_limits(kind.scalar)[1], dtype)


def min_value(dtype: str) -> Expr:
    """The least finite value of a type."""
    kind = info(canonical(dtype))
    return -max_value(dtype) if kind.is_float else const(integer_limits(kind.scalar)[0], dtype)


def extreme(dtype: str, sign: int) -> Expr:
    """The value that no other exceeds (`sign` 1) or undercuts (-1): an infinity, for floats."""
    if info(dtype).is_float:
        return const(sign * math.inf, dtype)
    return max_value(dtype) if sign > 0 else min_value(dtype)
