"""Operators as plain tensor expressions. They have no schedules of their own."""

from treadle.topi import cuda, generic, nn, tag, utils
from treadle.topi.broadcast import (
    add,
    divide,
    equal,
    floor_divide,
    floor_mod,
    greater,
    greater_equal,
    less,
    less_equal,
    logical_and,
    logical_or,
    maximum,
    minimum,
    mod,
    multiply,
    not_equal,
    power,
    subtract,
    where,
)
from treadle.topi.elementwise import (
    abs,
    cast,
    ceil,
    clip,
    elemwise_sum,
    erf,
    exp,
    floor,
    full,
    full_like,
    identity,
    log,
    negative,
    round,
    rsqrt,
    sigmoid,
    sign,
    sqrt,
    tanh,
)
from treadle.topi.products import matmul
from treadle.topi.reduction import all, any, argmax, argmin, max, min, prod, sum
from treadle.topi.transform import (
    broadcast_to,
    concatenate,
    expand_dims,
    layout_transform,
    reshape,
    split,
    squeeze,
    take,
    transpose,
)

__all__ = [
    "abs", "add", "all", "any", "argmax", "argmin", "broadcast_to", "cast", "ceil", "clip", "concatenate", "cuda",
    "divide", "elemwise_sum", "equal", "erf", "exp", "expand_dims", "floor", "floor_divide", "floor_mod", "full",
    "full_like", "generic", "greater", "greater_equal", "identity", "layout_transform", "less", "less_equal", "log",
    "logical_and", "logical_or", "matmul", "max", "maximum", "min", "minimum", "mod", "multiply", "negative", "nn",
    "not_equal", "power", "prod", "reshape", "round", "rsqrt", "sigmoid", "sign", "split", "sqrt", "squeeze",
    "subtract", "sum", "tag", "take", "tanh", "transpose", "utils", "where",
]  # fmt: skip
