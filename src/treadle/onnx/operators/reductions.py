"""Reductions over some axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir, te, topi
from treadle.graph.network import shape_of
from treadle.ir.dtype import info
from treadle.onnx.node import Node
from treadle.onnx.operators.indexing import strided_slice
from treadle.te import Tensor
from treadle.te.broadcast import from_axes, stored_as
from treadle.te.promotion import working_type
from treadle.topi.reduction import as_type, axis_number, mean

Fold = Callable[[Tensor, Sequence[int], bool], Tensor]


def _reduction(fold: Fold, is_real: bool = False) -> Callable[..., Tensor]:
    def reduce(node: Node, x: Tensor, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        listed = [] if axes is None else node.axes(x, axes)
        dtype = "float64" if is_real and not info(x.dtype).is_float else working_type(x.dtype)
        wide = as_type(x, dtype)
        if not listed and (noop_with_empty_axes or not x.ndim):  # each element is then a reduction of its own
            return stored_as(fold(topi.expand_dims(wide, 0), [0], False), x.dtype)
        return stored_as(fold(wide, listed or range(x.ndim), bool(keepdims)), x.dtype)

    return reduce


def _log_sum_exp(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    top = topi.clip(topi.max(x, axes, True), te.min_value(x.dtype), te.max_value(x.dtype))
    result = topi.log(topi.sum(topi.exp(x - top), axes, True)) + top
    return result if keepdims else topi.squeeze(result, axes)


def _place(find: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(node: Node, x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        extent = shape_of(x)[axis_number(x, axis)]
        if not select_last_index:
            return as_type(find(x, axis, bool(keepdims)), "int64")
        backwards = strided_slice(node, x, [-1], [-extent - 1], [axis], [-1])  # type: ignore[arg-type]
        return as_type(extent - 1 - find(backwards, axis, bool(keepdims)), "int64")

    return reduce


def hardmax(node: Node, x: Tensor, axis: int | None = None) -> Tensor:
    rows, at = as_rows(node, x, axis)
    best = topi.argmax(rows, at)
    marked = from_axes("T", "", rows.shape, lambda i: best(*i[:at], *i[at + 1 :]).equal(i[at]).astype(x.dtype))
    return topi.reshape(marked, x.shape)


def as_rows(node: Node, x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """The tensor and the axis that softmax and its kin work along. Before opset 13 that takes in all later axes."""
    at = axis_number(x, (1 if node.opset < 13 else -1) if axis is None else axis)
    if node.opset >= 13 or at == x.ndim - 1:
        return x, at
    return topi.reshape(x, [*shape_of(x)[:at], math.prod(shape_of(x)[at:])]), at


def cumulative_sum(node: Node, x: Tensor, axis: Tensor, exclusive: int = 0, reverse: int = 0) -> Tensor:
    (at,), dtype = node.axes(x, axis), working_type(x.dtype)
    k = te.reduce_axis((0, x.shape[at]), "k")

    def element(i: Sequence[Any]) -> ir.Expr:
        counts = (k - i[at] if reverse else i[at] - k) >= exclusive
        return te.sum(ir.Select(counts, x(*i[:at], k, *i[at + 1 :]).astype(dtype), ir.const(0, dtype)), axis=k)

    return stored_as(from_axes("T", "", x.shape, element), x.dtype)


OPERATORS: dict[str, Callable[..., Any]] = {
    "ArgMax": _place(topi.argmax),
    "ArgMin": _place(topi.argmin),
    "CumSum": cumulative_sum,
    "GlobalAveragePool": lambda node, x: _reduction(mean)(node, x, range(2, x.ndim), 1, 1),
    "GlobalMaxPool": lambda node, x: _reduction(topi.max)(node, x, range(2, x.ndim), 1, 1),
    "Hardmax": hardmax,
    "ReduceL1": _reduction(lambda x, *along: topi.sum(topi.abs(x), *along)),
    "ReduceL2": _reduction(lambda x, *along: topi.sqrt(topi.sum(x * x, *along)), is_real=True),
    "ReduceLogSum": _reduction(lambda x, *along: topi.log(topi.sum(x, *along)), is_real=True),
    "ReduceLogSumExp": _reduction(_log_sum_exp, is_real=True),
    "ReduceMax": _reduction(topi.max),
    "ReduceMean": _reduction(mean),
    "ReduceMin": _reduction(topi.min),
    "ReduceProd": _reduction(topi.prod),
    "ReduceSum": _reduction(topi.sum),
    "ReduceSumSquare": _reduction(lambda x, *along: topi.sum(x * x, *along)),
}
