"""Reductions over some axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle import ops
from treadle.ir.dtype import info
from treadle.onnx.node import Node, Operator
from treadle.te import Tensor
from treadle.te.broadcast import stored_as

Fold = Callable[[Tensor, Sequence[int], bool], Tensor]


def _reduction(fold: Fold, is_real: bool = False) -> Operator:
    def reduce(node: Node, x: Tensor, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        listed = [] if axes is None else node.axes(x, axes)
        wide = ops.as_type(x, "float64") if is_real and not info(x.dtype).is_float else ops.widened(x)
        if not listed and (noop_with_empty_axes or not x.ndim):  # each element is then a reduction of its own
            return stored_as(fold(ops.expand_dims(wide, 0), [0], False), x.dtype)
        return stored_as(fold(wide, listed or range(x.ndim), bool(keepdims)), x.dtype)

    return reduce


def _place(find: Callable[..., Tensor]) -> Operator:
    def reduce(node: Node, x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        found = ops.as_type(find(ops.flip(x, axis) if select_last_index else x, axis, bool(keepdims)), "int64")
        return ops.subtract(x.shape[axis] - 1, found) if select_last_index else found

    return reduce


def _cumulative(fold: Callable[..., Tensor]) -> Operator:
    return lambda node, x, axis, exclusive=0, reverse=0: fold(
        x, *node.axes(x, axis), x.dtype, bool(exclusive), bool(reverse)
    )


def global_lp_pool(node: Node, x: Tensor, p: float = 2) -> Tensor:
    return stored_as(ops.pow(ops.sum(ops.pow(ops.abs(ops.widened(x)), p), range(2, x.ndim), True), 1 / p), x.dtype)


OPERATORS: dict[str, Operator] = {
    "ArgMax": _place(ops.argmax),
    "ArgMin": _place(ops.argmin),
    "CumProd": _cumulative(ops.cumulative_prod),
    "CumSum": _cumulative(ops.cumulative_sum),
    "GlobalAveragePool": lambda node, x: _reduction(ops.mean)(node, x, range(2, x.ndim), 1, 1),
    "GlobalLpPool": global_lp_pool,
    "GlobalMaxPool": lambda node, x: _reduction(ops.max)(node, x, range(2, x.ndim), 1, 1),
    "ReduceL1": _reduction(lambda x, *along: ops.sum(ops.abs(x), *along)),
    "ReduceL2": _reduction(lambda x, *along: ops.sqrt(ops.sum(x * x, *along)), is_real=True),
    "ReduceLogSum": _reduction(lambda x, *along: ops.log(ops.sum(x, *along)), is_real=True),
    "ReduceLogSumExp": _reduction(ops.logsumexp, is_real=True),
    "ReduceMax": _reduction(ops.max),
    "ReduceMean": _reduction(ops.mean),
    "ReduceMin": _reduction(ops.min),
    "ReduceProd": _reduction(ops.prod),
    "ReduceSum": _reduction(ops.sum),
    "ReduceSumSquare": _reduction(lambda x, *along: ops.sum(x * x, *along)),
}
