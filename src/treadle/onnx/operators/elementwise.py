"""Operators that work on each element alone, with broadcasting."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from treadle import ir, te, topi
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.onnx.files import dtype_of
from treadle.onnx.node import Node, one_of
from treadle.te import Tensor
from treadle.te.broadcast import elementwise, stored_as
from treadle.te.promotion import working_type
from treadle.topi.reduction import as_type


def _plain(function: Callable[..., Any]) -> Callable[..., Tensor]:
    return lambda node, *operands, **attributes: elementwise("T", functools.partial(function, **attributes), *operands)


def _wide(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """For a formula of several steps, which 16-bit floats work out in float32."""
    widened = _plain(lambda x, **attributes: function(x.astype(working_type(x.dtype)), **attributes))
    return lambda node, x, **attributes: stored_as(widened(node, x, **attributes), x.dtype)


def _folding(function: Callable[[Any, Any], Any]) -> Callable[..., Tensor]:
    return _plain(lambda *values: functools.reduce(function, values))


def _like(x: ir.Expr, value: float) -> ir.Expr:
    return ir.const(value, x.dtype)


def _clamped(x: ir.Expr, low: float, high: float) -> ir.Expr:
    return op.minimum(op.maximum(x, _like(x, low)), _like(x, high))


def _elu(x: ir.Expr, alpha: float = 1.0) -> ir.Expr:
    t = te.tanh(x * _like(x, 0.5))  # exp(x) - 1 is 2t / (1 - t), in which nothing cancels below zero
    return ir.Select(x < 0, t * _like(x, 2 * alpha) / (1 - t), x)


def _selu(x: ir.Expr, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875) -> ir.Expr:
    return _elu(x, alpha) * _like(x, gamma)


def _celu(x: ir.Expr, alpha: float = 1.0) -> ir.Expr:
    scaled = x / _like(x, alpha)
    return ir.Select(x < 0, te.tanh(scaled * _like(x, 0.5)) * (te.exp(scaled) + 1) * _like(x, alpha), x)


def _softplus(x: ir.Expr) -> ir.Expr:
    return op.maximum(x, _like(x, 0)) + ir.intrinsics.log1p(te.exp(-te.abs(x)))


def _hard_sigmoid(x: ir.Expr, alpha: float = 0.2, beta: float = 0.5) -> ir.Expr:
    return _clamped(x * _like(x, alpha) + _like(x, beta), 0, 1)


def _shrink(x: ir.Expr, bias: float = 0.0, lambd: float = 0.5) -> ir.Expr:
    real = x if info(x.dtype).is_float else x.astype("float64")
    value = x if bias % 1 == 0 else real
    step = op.cast(value.dtype, int(bias)) if bias % 1 == 0 else _like(real, bias)
    return ir.Select(real < -lambd, value + step, ir.Select(real > lambd, value - step, _like(value, 0)))


def _is_infinite(x: ir.Expr, detect_negative: int = 1, detect_positive: int = 1) -> ir.Expr:
    return te.all(te.isinf(x), ir.Select(x < 0, ir.const(bool(detect_negative)), ir.const(bool(detect_positive))))


def _shift(x: ir.Expr, amount: ir.Expr, direction: str) -> ir.Expr:
    return x << amount if one_of(direction, ("LEFT", "RIGHT"), "the direction") == "LEFT" else x >> amount


def _integer_power(x: ir.Expr, exponent: ir.Expr, bits: int) -> ir.Expr:
    """By squaring, which is exact where float64 is not. The exponent's magnitude has at most so many bits."""
    result, square, size = _like(x, 1), x, te.abs(exponent.astype("int64") if exponent.dtype != "uint64" else exponent)
    for bit in range(bits):
        result, square = (
            result * (((size >> bit) & 1).astype(x.dtype) * (square - _like(x, 1)) + _like(x, 1)),
            square * square,
        )
    return ir.Select(te.any(exponent >= 0, te.abs(x).equal(1)), result, _like(x, 0))


def _power(x: ir.Expr, exponent: ir.Expr, bits: int) -> ir.Expr:
    is_real = info(x.dtype).is_float, info(exponent.dtype).is_float
    if not any(is_real):
        return _integer_power(x, exponent, bits)
    real = working_type(op.common_type(x.dtype, exponent.dtype)) if is_real[0] else "float64"
    base, power = x.astype(real), exponent.astype(real)
    if not is_real[1]:  # a large exponent turns even as a float
        sign = ir.Select((exponent & 1).equal(1), base, _like(base, 1))
        return ir.intrinsics.copysign(te.power(te.abs(base), power), sign)
    if not is_real[0]:
        is_whole = te.all(te.floor(power).equal(power), te.abs(power) < 64)
        return ir.Select(is_whole, _integer_power(x, power.astype("int32"), 6), te.power(base, power).astype(x.dtype))
    return te.power(base, power)


def power(node: Node, x: Tensor, exponent: Tensor) -> Tensor:
    bits = info(exponent.dtype).bits
    if node.is_known(exponent) and exponent.ndim <= x.ndim and (known := node.array(exponent)).size == 1:
        if known.item() in (1, 2, 3, 4):
            return elementwise("T", lambda base: functools.reduce(op.multiply, [base] * int(known.item())), x)
        if info(exponent.dtype).is_integer:
            bits = known.item().bit_length()
    return stored_as(elementwise("T", functools.partial(_power, bits=bits), x, exponent), x.dtype)


def modulo(node: Node, a: Tensor, b: Tensor, fmod: int = 0) -> Tensor:
    if not fmod:
        return topi.floor_mod(a, b)
    return elementwise("T", te.fmod, a, b) if info(a.dtype).is_float else topi.mod(a, b)


def clip(node: Node, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    x = x if low is None else topi.maximum(x, low)
    return x if high is None else topi.minimum(x, high)


def gelu(node: Node, x: Tensor, approximate: str = "none") -> Tensor:
    if one_of(approximate, ("none", "tanh"), "the approximation") == "none":
        return topi.nn.gelu(x)
    slope = math.sqrt(2 / math.pi)
    return _wide(lambda v: v * 0.5 * (te.tanh((v * v * 0.044715 + 1) * v * _like(v, slope)) + 1))(node, x)


def _converted(x: Tensor, dtype: str) -> Tensor:
    """It rounds even what is narrow by name already, and may not be in fact."""
    return as_type(as_type(x, working_type(dtype)) if x.dtype == dtype else x, dtype)


def cast(node: Node, x: Tensor, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _converted(x, dtype_of(to))


def dropout(node: Node, x: Tensor, ratio: Any = 0.5, training_mode: Any = None, seed: int = 0) -> list[Tensor]:
    if training_mode is not None and node.array(training_mode) and (ratio is None or node.array(ratio)):
        raise ValueError("random dropout is not supported; export the model for inference")
    return [x, topi.full(x.shape, "bool", True)]


_SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Sigmoid Sin Sinh Sqrt Tan Tanh"

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _plain(getattr(te, name.lower())) for name in _SAME_NAME.split()},
    "Add": _plain(op.add),
    "And": _plain(op.logical_and),
    "BitShift": _plain(_shift),
    "BitwiseAnd": _plain(lambda a, b: a & b),
    "BitwiseNot": _plain(op.bitwise_not),
    "BitwiseOr": _plain(lambda a, b: a | b),
    "BitwiseXor": _plain(lambda a, b: a ^ b),
    "Cast": cast,
    "CastLike": lambda node, x, like, saturate=1, round_mode="up": _converted(x, like.dtype),
    "Celu": _wide(_celu),
    "Clip": clip,
    "Div": _plain(op.div),
    "Dropout": dropout,
    "Elu": _wide(_elu),
    "Equal": _plain(op.equal),
    "Gelu": gelu,
    "Greater": _plain(op.greater),
    "GreaterOrEqual": _plain(op.greater_equal),
    "HardSigmoid": _wide(_hard_sigmoid),
    "HardSwish": _wide(lambda x: x * _hard_sigmoid(x, 1 / 6)),
    "Identity": lambda node, x: x,
    "IsInf": _plain(_is_infinite),
    "IsNaN": _plain(te.isnan),
    "LeakyRelu": _wide(lambda x, alpha=0.01: ir.Select(x > 0, x, x * _like(x, alpha))),
    "Less": _plain(op.less),
    "LessOrEqual": _plain(op.less_equal),
    "Max": _folding(op.maximum),
    "Mean": _plain(lambda *values: functools.reduce(op.add, values) / len(values)),
    "Min": _folding(op.minimum),
    "Mish": _wide(lambda x: x * te.tanh(_softplus(x))),
    "Mod": modulo,
    "Mul": _plain(op.multiply),
    "Neg": _plain(op.negative),
    "Not": _plain(op.logical_not),
    "Or": _plain(op.logical_or),
    "PRelu": _plain(lambda x, slope: ir.Select(x < 0, x * slope, x)),
    "Pow": power,
    "Reciprocal": _plain(lambda x: _like(x, 1) / x),
    "Relu": lambda node, x: topi.nn.relu(x),
    "Round": _plain(te.nearbyint),
    "Selu": _wide(_selu),
    "Shrink": _wide(_shrink),
    "Sign": lambda node, x: topi.sign(x),
    "Softplus": _wide(_softplus),
    "Softsign": _wide(lambda x: x / (te.abs(x) + 1)),
    "Sub": _plain(op.subtract),
    "Sum": _folding(op.add),
    "Swish": _wide(lambda x, alpha=1.0: x * te.sigmoid(x * _like(x, alpha))),
    "ThresholdedRelu": _wide(lambda x, alpha=1.0: ir.Select(x > _like(x, alpha), x, _like(x, 0))),
    "Where": _plain(ir.Select),
    "Xor": _plain(op.not_equal),
}
