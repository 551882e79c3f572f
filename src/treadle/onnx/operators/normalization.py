"""Operators that scale elements by what they find among their neighbours."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle import ops
from treadle.onnx.node import Node, Operator, one_of, plain
from treadle.ops import normalization
from treadle.te import Tensor, sizes
from treadle.te.arrays.axes import axis_number
from treadle.te.broadcast import stored_as


def _along_rows(function: Callable[[Tensor, int], Tensor]) -> Operator:
    """Before opset 13, a row takes in all later axes."""

    def apply(node: Node, x: Tensor, axis: int | None = None) -> Tensor:
        at = axis_number(x, (1 if node.opset < 13 else -1) if axis is None else axis)
        if node.opset >= 13 or at == x.ndim - 1:
            return function(x, at)
        return ops.reshape(function(ops.reshape(x, [*x.shape[:at], sizes.count(x.shape[at:])]), at), x.shape)

    return apply


def _hardmax(x: Tensor, axis: int) -> Tensor:
    on, off = (ops.astype(value, x.dtype) for value in (1, 0))
    return ops.one_hot(ops.argmax(x, axis), x.shape[axis], on, off, axis)


def batch_norm(
    node: Node, x: Tensor, *given: Tensor, epsilon: float, momentum: float, training_mode: int = 0
) -> list[Tensor]:
    (scale, bias, *moments), running = given, []
    if training_mode:
        fresh = [find(ops.widened(x), [0, *range(2, x.ndim)]) for find in (ops.mean, ops.var)]
        running = [stored_as(old * momentum + new * (1 - momentum), old.dtype) for old, new in zip(moments, fresh)]
        moments = fresh
    return [normalization.batch_norm(x, scale, bias, moments[0], moments[1], epsilon), *running]


def instance_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    affine = (normalization.per_channel(values, x) for values in (scale, bias))
    return normalization.standardize(x, range(2, x.ndim), epsilon, *affine).result


def group_norm(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor, num_groups: int, epsilon: float, stash_type: int = 1
) -> Tensor:
    return normalization.group_norm(x, num_groups, scale, bias, epsilon).result


def layer_norm(
    node: Node, x: Tensor, scale: Tensor, bias: Any = None, *, epsilon: float, axis: int = -1, stash_type: int = 1
) -> list[Tensor]:
    result, *statistics = normalization.standardize(x, range(axis_number(x, axis), x.ndim), epsilon, scale, bias)
    return [result, *(ops.as_type(own, "float32") for own in statistics)]


def rms_norm(node: Node, x: Tensor, scale: Tensor, epsilon: float, axis: int = -1, stash_type: int = 1) -> Tensor:
    return normalization.rms_norm(x, scale, range(axis_number(x, axis), x.ndim), epsilon)


def mean_variance_norm(node: Node, x: Tensor, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    wide, along = ops.widened(x), node.axes(x, axes or None)
    return stored_as((wide - ops.mean(wide, along, True)) / (ops.sqrt(ops.var(wide, along, True)) + epsilon), x.dtype)


OPERATORS: dict[str, Operator] = {
    "BatchNormalization": batch_norm,
    "GroupNormalization": group_norm,
    "Hardmax": _along_rows(_hardmax),
    "InstanceNormalization": instance_norm,
    "LRN": plain(normalization.local_response_norm),
    "LayerNormalization": layer_norm,
    "LogSoftmax": _along_rows(normalization.log_softmax),
    "LpNormalization": lambda node, x, axis=-1, p=2: normalization.unit_norm(x, axis, one_of(p, (1, 2), "p")),
    "MeanVarianceNormalization": mean_variance_norm,
    "RMSNormalization": rms_norm,
    "Softmax": _along_rows(normalization.softmax),
}
