"""Scatters, sorts, and the operators whose results have a size that depends on data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle import ir, ops
from treadle.errors import ArgumentError
from treadle.onnx.node import Node, Operator, one_of
from treadle.ops import sorting
from treadle.ops.scatters import Update, scattered_mean
from treadle.te import Tensor, sizes
from treadle.te.arrays.axes import axis_number

_FOLDS = {"none": "replace", "add": "add", "mean": "add", "mul": "multiply", "max": "max", "min": "min"}


def _scattered(scatter: Callable[..., Tensor], x: Tensor, updates: Tensor, reduction: str) -> Tensor:
    fold = _FOLDS[one_of(reduction, list(_FOLDS), "the reduction")]
    return scattered_mean(scatter, x, updates) if reduction == "mean" else scatter(x, updates, fold)


def scatter_elements(
    node: Node, x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _scattered(lambda a, b, fold: ops.scatter_along_axis(a, indices, b, axis, fold), x, updates, reduction)


def scatter_nd(node: Node, x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    return _scattered(lambda a, b, fold: ops.scatter_nd(a, indices, b, fold), x, updates, reduction)


def tensor_scatter(
    node: Node, x: Tensor, updates: Tensor, starts: Any = None, axis: int = -2, mode: str = "linear"
) -> Tensor:
    at, wraps = axis_number(x, axis), one_of(mode, ("linear", "circular"), "the mode") == "circular"
    if not sizes.same_shapes(updates.shape, [*x.shape[:at], updates.shape[at], *x.shape[at + 1 :]]):
        raise ArgumentError("the update may differ from the cache only along the axis")

    def update(i: list[ir.Var]) -> Update:
        place = i[at] if starts is None else starts(i[0]) + i[at]
        return Update([*i[:at], place % x.shape[at] if wraps else place, *i[at + 1 :]], updates(*i))

    return ops.scatter(x, updates.shape, update)


def top_k(node: Node, x: Tensor, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    return list(ops.topk(x, node.size(k), axis, bool(largest)))


def unique(node: Node, x: Tensor, axis: int | None = None, sorted: int = 1) -> list[Tensor]:
    return list(sorting.unique(ops.reshape(x, [-1]) if axis is None else x, axis or 0, bool(sorted), node.graph.count))


def non_max_suppression(node: Node, boxes: Tensor, scores: Tensor, *settings: Any, center_point_box: int = 0) -> Tensor:
    given = zip((*settings, None, None, None), (0, 0.0, None))
    limit, overlap, least = (
        usual if own is None or sizes.is_fixed(sizes.count(own.shape), 0) else node.scalar(own) for own, usual in given
    )
    return sorting.non_max_suppression(boxes, scores, bool(center_point_box), limit, overlap, least, node.graph.count)


OPERATORS: dict[str, Operator] = {
    "Compress": lambda node, x, condition, axis=None: ops.compress(x, condition, axis, node.graph.count),
    "NonMaxSuppression": non_max_suppression,
    "NonZero": lambda node, x: ops.nonzero(x, node.graph.count),
    "Scatter": scatter_elements,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
    "TensorScatter": tensor_scatter,
    "TopK": top_k,
    "Unique": unique,
}
