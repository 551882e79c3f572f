"""Operators that scale elements by what they find among their neighbours."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir, te, topi
from treadle.graph.network import shape_of
from treadle.graph.scales import foldable
from treadle.onnx.node import Node
from treadle.onnx.operators.reductions import as_rows
from treadle.te import Tensor
from treadle.te.broadcast import elementwise, from_axes, stored_as
from treadle.te.promotion import working_type
from treadle.topi.reduction import as_type, axis_number, mean


def _wide(x: Tensor) -> Tensor:
    return as_type(x, working_type(x.dtype))


def _along_rows(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    return lambda node, x, axis=None: topi.reshape(function(*as_rows(node, x, axis)), x.shape)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """The largest element's own 1 stays out of the sum, which keeps the digits of a probability near 1."""
    below = _wide(x) - topi.max(_wide(x), axis, True)
    zero = ir.const(0, below.dtype)
    rest = topi.sum(elementwise("T", lambda d: ir.Select(d.equal(zero), zero, te.exp(d)), below), axis, True)
    ties = topi.sum(elementwise("T", lambda d: d.equal(zero).astype(d.dtype), below), axis, True)
    return stored_as(below - elementwise("T", ir.intrinsics.log1p, rest + (ties - 1)), x.dtype)


def _per_channel(values: Tensor, x: Tensor) -> Tensor:
    return topi.expand_dims(as_type(values, x.dtype), values.ndim, x.ndim - 1 - values.ndim)


def _mean_square(x: Tensor, axes: Sequence[int]) -> Tensor:
    return topi.sum(x * x, axes, True) / ir.const(math.prod(shape_of(x)[at] for at in axes), x.dtype)


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the distance from it, and the variance."""
    centred = x - (centre := mean(x, axes, True))
    return centre, centred, _mean_square(centred, axes)


def _standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    _, centred, variance = _moments(x, axes)
    return centred * topi.rsqrt(variance + epsilon)


def batch_norm(
    node: Node, x: Tensor, *given: Tensor, epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0
) -> list[Tensor]:
    wide, running = _wide(x), []
    scale, bias, centre, variance = (_per_channel(values, wide) for values in given)
    if training_mode:
        centre, _, variance = _moments(wide, [0, *range(2, x.ndim)])
        for old, new in zip(given[2:], (centre, variance)):
            running.append(stored_as(old * momentum + topi.reshape(new, old.shape) * (1 - momentum), old.dtype))
    scaled = foldable(foldable(wide - centre) * (scale * topi.rsqrt(variance + epsilon)))
    return [stored_as(foldable(scaled + bias), x.dtype), *running]


def instance_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor, epsilon: float = 1e-5) -> Tensor:
    plain = _standardized(_wide(x), range(2, x.ndim), epsilon)
    return stored_as(plain * _per_channel(scale, plain) + _per_channel(bias, plain), x.dtype)


def group_norm(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    plain = _standardized(topi.reshape(_wide(x), [x.shape[0], num_groups, -1]), [2], epsilon)
    plain = plain if node.opset < 21 else topi.reshape(plain, x.shape)  # the scale was one for each group
    return stored_as(topi.reshape(plain * _per_channel(scale, plain) + _per_channel(bias, plain), x.shape), x.dtype)


def layer_norm(
    node: Node, x: Tensor, scale: Tensor, bias: Any = None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    centre, centred, variance = _moments(_wide(x), range(axis_number(x, axis), x.ndim))
    result = centred * (factor := topi.rsqrt(variance + epsilon)) * _wide(scale)
    result = result if bias is None else result + _wide(bias)
    return [stored_as(result, x.dtype), as_type(centre, "float32"), as_type(factor, "float32")]


def rms_norm(
    node: Node, x: Tensor, scale: Tensor, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    wide = _wide(x)
    factor = topi.rsqrt(_mean_square(wide, range(axis_number(x, axis), x.ndim)) + epsilon)
    return stored_as(wide * factor * as_type(scale, wide.dtype), scale.dtype)


def lp_norm(node: Node, x: Tensor, axis: int = -1, p: int = 2) -> Tensor:
    if p not in (1, 2):
        raise ValueError(f"p is 1 or 2, got {p}")
    wide = _wide(x)
    norm = topi.sum(topi.abs(wide), axis, True) if p == 1 else topi.sqrt(topi.sum(wide * wide, axis, True))
    return stored_as(elementwise("T", lambda value, n: ir.Select(n.equal(0), n, value / n), wide, norm), x.dtype)


def mean_variance_norm(node: Node, x: Tensor, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    _, centred, variance = _moments(_wide(x), node.axes(x, axes or None))
    return stored_as(centred / (topi.sqrt(variance) + epsilon), x.dtype)


def local_response_norm(
    node: Node, x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    wide, rest, k = _wide(x), [0] * (x.ndim - 2), te.reduce_axis((0, size), "k")
    squares = topi.nn.pad(wide * wide, [0, (size - 1) // 2, *rest], [0, size // 2, *rest])
    total = from_axes("T", "", shape_of(x), lambda i: te.sum(squares(i[0], i[1] + k, *i[2:]), axis=k))
    return stored_as(wide * topi.power(total * (alpha / size) + bias, -beta), x.dtype)


OPERATORS: dict[str, Callable[..., Any]] = {
    "BatchNormalization": batch_norm,
    "GroupNormalization": group_norm,
    "InstanceNormalization": instance_norm,
    "LRN": local_response_norm,
    "LayerNormalization": layer_norm,
    "LogSoftmax": _along_rows(_log_softmax),
    "LpNormalization": lp_norm,
    "MeanVarianceNormalization": mean_variance_norm,
    "RMSNormalization": rms_norm,
    "Softmax": _along_rows(topi.nn.softmax),
}
