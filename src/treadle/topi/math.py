"""Operators that work on each element of one tensor."""

from treadle.ops import abs, ceil, clip, erf, exp, floor, log, negative, rsqrt, sigmoid, sign, sqrt, tanh
from treadle.ops import astype as cast
from treadle.ops import positive as identity
from treadle.ops import round_away as round

__all__ = [
    "abs", "cast", "ceil", "clip", "erf", "exp", "floor", "identity", "log", "negative", "round", "rsqrt", "sigmoid",
    "sign", "sqrt", "tanh",
]  # fmt: skip
