"""Operators that work on each element alone, with broadcasting."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from treadle import ir, ops
from treadle.onnx.files import kind_of
from treadle.onnx.node import Node, Operator, one_of, plain
from treadle.ops import activations, codes, random
from treadle.te import Tensor


def _folding(function: Callable[[Tensor, Tensor], Tensor]) -> Operator:
    return lambda node, *operands: functools.reduce(function, operands)


def power(node: Node, x: Tensor, exponent: Tensor) -> Tensor:
    is_number = node.is_known(exponent) and exponent.ndim <= x.ndim and node.array(exponent).size == 1
    return ops.pow(x, node.scalar(exponent) if is_number else exponent)


def clip(node: Node, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    x = x if low is None else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)


def gelu(node: Node, x: Tensor, approximate: str = "none") -> Tensor:
    is_exact = one_of(approximate, ("none", "tanh"), "the approximation") == "none"
    return activations.gelu(x) if is_exact else activations.gelu_tanh(x)


def is_infinite(node: Node, x: Tensor, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return ops.logical_and(ops.isinf(x), ops.where(x < 0, bool(detect_negative), bool(detect_positive)))


def shift(node: Node, x: Tensor, amount: Tensor, direction: str) -> Tensor:
    is_left = one_of(direction, ("LEFT", "RIGHT"), "the direction") == "LEFT"
    return (ops.bitwise_left_shift if is_left else ops.bitwise_right_shift)(x, amount)


def converted(node: Node, x: Tensor, kind: str, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """It rounds even what is narrow by name already, and may not be in fact."""
    if codes.holder(kind) == kind:
        return ops.as_type(ops.widened(x) if x.dtype == kind else x, kind)
    node.output_kinds[0] = kind
    return codes.rounded_to(x, kind, bool(saturate), one_of(round_mode, ("up", "down", "nearest"), "the rounding"))


def bit_cast(node: Node, x: Tensor, to: int) -> Tensor:
    kind, given = kind_of(to), node.input_kinds[0]
    bits = codes.encode(x, given) if given else x
    if codes.holder(kind) == kind:
        return codes.bit_cast(bits, kind)
    node.output_kinds[0] = kind
    return codes.decode(codes.bit_cast(bits, "uint8"), kind)


def dropout(node: Node, x: Tensor, ratio: Any = None, training_mode: Any = None, seed: Any = None) -> list[Tensor]:
    if training_mode is None or (node.is_known(training_mode) and not node.array(training_mode)):
        return [x, ops.full(x.shape, True, "bool")]
    share = ir.const(0.5) if ratio is None else node.scalar(ratio)
    return random.dropout(
        x, ir.Select(node.scalar(training_mode), share, ir.const(0, share.dtype)), node.random_key(seed)
    )


_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Erf Exp Expm1 Floor Greater IsNaN Less Log Log1p "
    "Reciprocal Round Sigmoid Sign Sin Sinh Sqrt Tan Tanh Where"
)
_ACTIVATIONS = "Celu Elu Mish PRelu Relu Selu Shrink Softplus Softsign Swish"

OPERATORS: dict[str, Operator] = {
    **{name: plain(getattr(ops, name.lower())) for name in _SAME_NAME.split()},
    **{name: plain(getattr(activations, name.lower())) for name in _ACTIVATIONS.split()},
    "And": plain(ops.logical_and),
    "BitShift": shift,
    "BitwiseAnd": plain(ops.bitwise_and),
    "BitwiseNot": plain(ops.bitwise_invert),
    "BitwiseOr": plain(ops.bitwise_or),
    "BitwiseXor": plain(ops.bitwise_xor),
    "BitCast": bit_cast,
    "Cast": lambda node, x, to, **options: converted(node, x, kind_of(to), **options),
    "CastLike": lambda node, x, like, **options: converted(node, x, node.input_kinds[1] or like.dtype, **options),
    "Clip": clip,
    "Div": plain(ops.trunc_divide),
    "Dropout": dropout,
    "Gelu": gelu,
    "GreaterOrEqual": plain(ops.greater_equal),
    "HardSigmoid": plain(activations.hard_sigmoid),
    "HardSwish": plain(activations.hard_swish),
    "Identity": lambda node, x: x,
    "IsInf": is_infinite,
    "LeakyRelu": plain(activations.leaky_relu),
    "LessOrEqual": plain(ops.less_equal),
    "Max": _folding(ops.maximum),
    "Mean": lambda node, *operands: ops.add_all(operands) / len(operands),
    "Min": _folding(ops.minimum),
    "Mod": lambda node, a, b, fmod=0: ops.fmod(a, b) if fmod else ops.remainder(a, b),
    "Mul": plain(ops.multiply),
    "Neg": plain(ops.negative),
    "Not": plain(ops.logical_not),
    "Or": plain(ops.logical_or),
    "Pow": power,
    "Sub": plain(ops.subtract),
    "Sum": lambda node, *operands: ops.add_all(operands),
    "ThresholdedRelu": plain(activations.threshold),
    "Xor": plain(ops.logical_xor),
}
