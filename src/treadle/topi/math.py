"""Operators that work on each element of one tensor."""

from typing import Any

from treadle import ops, te
from treadle.ops import (
    abs,
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    ceil,
    cos,
    cosh,
    erf,
    exp,
    floor,
    isfinite,
    isinf,
    isnan,
    log,
    log2,
    log10,
    negative,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    trunc,
)
from treadle.ops import astype as cast
from treadle.ops import positive as identity
from treadle.ops import round_away as round

__all__ = [
    "abs", "acos", "acosh", "asin", "asinh", "atan", "atanh", "cast", "ceil", "clip", "cos", "cosh", "erf", "exp",
    "floor", "identity", "isfinite", "isinf", "isnan", "log", "log10", "log2", "negative", "round", "rsqrt",
    "sigmoid", "sign", "sin", "sinh", "sqrt", "tan", "tanh", "trunc",
]  # fmt: skip


def clip(x: te.Tensor, a_min: Any, a_max: Any) -> te.Tensor:
    return ops.clip(x, a_min, a_max)
