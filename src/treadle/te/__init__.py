"""Tensor expressions: state a computation element by element, and schedule its loops."""

from treadle.ir.intrinsics import (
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
    fmod,
    isfinite,
    isinf,
    isnan,
    log,
    log2,
    log10,
    max_value,
    min_value,
    nearbyint,
    popcount,
    power,
    round,
    rsqrt,
    sigmoid,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    trunc,
)
from treadle.ir.op import all_of as all
from treadle.ir.op import any_of as any
from treadle.ir.op import div, floordiv, floormod, if_then_else, truncdiv, truncmod
from treadle.ir.op import floordiv as indexdiv
from treadle.ir.op import floormod as indexmod
from treadle.te.declare import compute, placeholder, reduce_axis, size_var, tag_scope, thread_axis, var
from treadle.te.extern import ExternOp, call_function, extern
from treadle.te.gradients.stages import gradient
from treadle.te.intrin import TensorComputeOp, TensorIntrin, decl_tensor_intrin
from treadle.te.prim_func import create_prim_func
from treadle.te.reducer import comm_reducer, max, min, sum
from treadle.te.scan import ScanOp, scan
from treadle.te.schedule import Schedule, create_schedule
from treadle.te.serial import SerialOp
from treadle.te.stage import Stage
from treadle.te.tensor import ComputeOp, Operation, PlaceholderOp, Tensor, TensorSlice

__all__ = [
    "ComputeOp", "ExternOp", "Operation", "PlaceholderOp", "Schedule", "Stage", "Tensor", "TensorSlice",
    "ScanOp", "SerialOp", "TensorComputeOp", "TensorIntrin", "decl_tensor_intrin", "scan",
    "abs", "acos", "acosh", "all", "any", "asin", "asinh", "atan", "atanh", "call_function", "ceil", "comm_reducer",
    "compute", "cos", "cosh", "create_prim_func", "create_schedule", "div", "erf", "exp", "extern",
    "floor", "floordiv", "floormod", "fmod", "gradient", "if_then_else", "indexdiv", "indexmod", "isfinite", "isinf",
    "isnan", "log", "log10", "log2", "max", "max_value", "min", "min_value", "nearbyint", "placeholder",
    "popcount", "power", "reduce_axis", "round", "rsqrt", "sigmoid", "sin", "sinh", "size_var", "sqrt",
    "sum", "tag_scope", "tan", "tanh", "thread_axis", "trunc", "truncdiv", "truncmod", "var",
]  # fmt: skip
