"""Operators on each element alone. Operands take the result's type, or for a test the one that they share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from treadle import ir, ops, te
from treadle.ir import intrinsics, op
from treadle.ir.dtype import info
from treadle.ops import activations
from treadle.te.arrays.arithmetic import floor_quotient, floor_remainder
from treadle.te.broadcast import elementwise
from treadle.te.promotion import working_type
from treadle.torch.call import Call, Operator, Unsupported, converted, dtype_of, named, number


def _in_type(dtype: str, formula: Callable[..., Any], *operands: Any) -> te.Tensor:
    given = (own if own is None or isinstance(own, te.Tensor) else number(own, dtype) for own in operands)
    return elementwise("T_map", lambda *x: formula(*(own if own is None else number(own, dtype) for own in x)), *given)


def _each(formula: Callable[..., Any]) -> Operator:
    def operator(call: Call, *operands: Any) -> te.Tensor:
        operands = (
            operands
            if any(isinstance(own, te.Tensor) for own in operands)
            else (converted(operands[0], call.dtype), *operands[1:])
        )
        return _in_type(working_type(call.dtype), formula, *operands)

    return operator


def _whole(function: Callable[..., te.Tensor]) -> Operator:
    return lambda call, x, *options: function(converted(x, working_type(call.dtype)), *options)


def _comparison(test: Callable[[Any, Any], Any]) -> Operator:
    def operator(call: Call, a: Any, b: Any) -> te.Tensor:
        dtype = dtype_of(torch.result_type(*(0 if isinstance(x, torch.SymInt) else x for x in call.arguments)))
        return _in_type(dtype, lambda *x: test(*(own.astype("uint8") if dtype == "bool" else own for own in x)), a, b)

    return operator


def _logical(formula: Callable[..., Any]) -> Operator:
    return lambda call, *operands: _in_type("bool", formula, *operands)


def _scaled(combine: Callable[[Any, Any], Any]) -> Operator:
    return _each(lambda a, b, alpha: combine(a, b if getattr(alpha, "value", None) == 1 else b * alpha))


def _truncated(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return intrinsics.trunc(a / b) if info(a.dtype).is_float else op.truncdiv(a, b)


def divide(call: Call, a: Any, b: Any, mode: str | None = None) -> te.Tensor:
    return _each({None: op.div, "trunc": _truncated, "floor": floor_quotient}[mode])(call, a, b)


def power(call: Call, x: Any, exponent: Any) -> te.Tensor:
    base = converted(x, dtype := working_type(call.dtype))
    roots = {0.5: ops.sqrt, -0.5: ops.rsqrt, -1: ops.reciprocal, -2: lambda own: ops.reciprocal(own * own)}
    if info(dtype).is_float and isinstance(exponent, int | float) and exponent in roots:
        return roots[exponent](base)
    if dtype == "bool":
        raise Unsupported("a power of bools is not supported")
    return ops.pow(base, converted(exponent, dtype) if isinstance(exponent, te.Tensor) else number(exponent, dtype))


def _clamped(x: ir.Expr, low: Any = None, high: Any = None) -> ir.Expr:
    x = x if low is None else op.maximum(x, low)
    return x if high is None else op.minimum(x, high)


def _ignoring_nan(pick: Callable[[Any, Any], ir.Expr]) -> Callable[[ir.Expr, ir.Expr], ir.Expr]:
    return lambda a, b: ir.Select(intrinsics.isnan(a), b, ir.Select(intrinsics.isnan(b), a, pick(a, b)))


def _sign(x: ir.Expr) -> ir.Expr:
    return x if x.dtype == "bool" else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def where(call: Call, condition: te.Tensor, a: Any, b: Any) -> te.Tensor:
    return elementwise(
        "T_where", ir.Select, converted(condition, "bool"), *(converted(own, call.dtype) for own in (a, b))
    )


def gelu(call: Call, x: te.Tensor, approximate: str) -> te.Tensor:
    return (activations.gelu if approximate == "none" else activations.gelu_tanh)(x)


def to_copy(call: Call, x: te.Tensor, *options: Any) -> te.Tensor:
    return converted(x, call.dtype)


def filled(value: Callable[..., Any]) -> Operator:
    """`value` picks it from the arguments."""
    return lambda call, *given: ops.broadcast_to(converted(value(*given), call.dtype), call.shape)


def arange(call: Call, start: Any, step: Any) -> te.Tensor:
    dtype = "float64" if info(call.dtype).is_float else "int64"
    if dtype == "int64" and any(isinstance(own, float) for own in (start, step)):
        raise Unsupported("a range of integers from floats is not supported")
    return ops.ramp(call.shape[0], number(start, dtype), number(step, dtype))


_MATHS = (
    "acos acosh asin asinh atan atanh cos cosh erf exp exp2 log log10 log1p log2 rsqrt sigmoid sin sinh sqrt tan tanh"
)
_PLAIN = f"{_MATHS} abs atan2 ceil copysign floor hypot trunc".split()
OPERATORS = {name: _each(getattr(intrinsics, name)) for name in _PLAIN} | named(
    {
        "add": _scaled(op.add),
        "sub": _scaled(op.subtract),
        "mul": _each(op.multiply),
        "div true_divide": divide,
        "floor_divide": _each(floor_quotient),
        "remainder": _each(floor_remainder),
        "fmod": lambda call, a, b: ops.fmod(*(converted(own, working_type(call.dtype)) for own in (a, b))),
        "pow": power,
        "neg": _each(op.negative),
        "reciprocal": _whole(ops.reciprocal),
        "expm1": _whole(ops.expm1),
        "round.default": _each(intrinsics.nearbyint),
        "sign sgn": _each(_sign),
        "maximum max.other": _each(op.maximum),
        "minimum min.other": _each(op.minimum),
        "fmax": _each(_ignoring_nan(op.maximum)),
        "fmin": _each(_ignoring_nan(op.minimum)),
        "clamp clamp_min hardtanh": _each(_clamped),
        "clamp_max": _each(op.minimum),
        "relu": _each(lambda x: op.maximum(x, ir.const(0, x.dtype))),
        "gelu": gelu,
        "silu": _whole(activations.swish),
        "where.self": where,
        "eq": _comparison(op.equal),
        "ne": _comparison(op.not_equal),
        "lt": _comparison(op.less),
        "le": _comparison(op.less_equal),
        "gt": _comparison(op.greater),
        "ge": _comparison(op.greater_equal),
        "isnan": lambda call, x: ops.isnan(x),
        "isinf": lambda call, x: ops.isinf(x),
        "logical_and": _logical(op.logical_and),
        "logical_or": _logical(op.logical_or),
        "logical_xor": _logical(op.not_equal),
        "logical_not": _logical(op.logical_not),
        "bitwise_and": _each(op.bitwise_and),
        "bitwise_or": _each(op.bitwise_or),
        "bitwise_xor": _each(op.bitwise_xor),
        "bitwise_not": lambda call, x: ~x,
        "bitwise_left_shift __lshift__": _each(lambda a, b: a << b),
        "bitwise_right_shift __rshift__": _each(lambda a, b: a >> b),
        "_to_copy convert_element_type clone lift_fresh_copy": to_copy,
        "copy": filled(lambda x, source, *_: source),
        "full.default full_like fill": filled(lambda _, value, *options: value),
        "empty_permuted _efficientzerotensor": filled(lambda *_: 0),
        "scalar_tensor": filled(lambda value, *options: value),
        "arange.start_step": lambda call, start, end, step, *options: arange(call, start, step),
        "iota": lambda call, length, start, step, *options: arange(call, start, step),
    }
)
