"""Reductions, running totals and sorts. Their results are given their shapes afterwards."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle import ops
from treadle.ops import normalization
from treadle.te import Tensor
from treadle.te.arrays.totals import count_of
from treadle.te.promotion import working_type
from treadle.torch.call import Call, Operator, along, axes_of, converted, named


def _over(function: Callable[..., Tensor]) -> Operator:
    """The dimensions are the second argument, where that is no dtype."""

    def operator(call: Call, x: Tensor, dims: Any = None, *options: Any) -> Tensor:
        x = converted(x, working_type(call.dtype) if x.dtype != call.dtype else x.dtype)
        axes = axes_of(x, dims if isinstance(dims, int | list) else None)
        return function(x, axes, True) if axes else x

    return operator


def _mean_of_all(x: Tensor, axes: list[int], keepdims: bool) -> Tensor:
    """A loss, as a rule. It is summed in its own type, as PyTorch does. `ops.mean` uses float64, at half the speed."""
    return ops.sum(wide := ops.widened(x), axes, keepdims) / count_of(x, axes, wide.dtype)


def _test(function: Callable[..., Tensor]) -> Operator:
    """Here an empty list is no dimension."""

    def operator(call: Call, x: Tensor, dims: Any = None, keepdim: bool = False) -> Tensor:
        x, axes = converted(x, "bool"), [] if dims == [] else axes_of(x, dims)
        return function(x, axes, True) if axes else x

    return operator


def _place(function: Callable[..., Tensor]) -> Operator:
    def operator(call: Call, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
        return along(lambda own, at: function(own, at, True), ops.reshape(x, [-1]) if dim is None else x, dim or 0)

    return operator


def _with_place(extreme: Callable[..., Tensor], place: Callable[..., Tensor]) -> Operator:
    return lambda call, x, dim, keepdim: along(lambda own, at: [extreme(own, at, True), place(own, at, True)], x, dim)


def var_mean(call: Call, x: Tensor, dims: Any, correction: Any, keepdim: bool) -> list[Tensor]:
    own = ops.widened(x if x.ndim else ops.reshape(x, [1]))
    axes = axes_of(own, dims)
    return [ops.var(own, axes, True, 1 if correction is None else correction), ops.mean(own, axes, True)]


def _running(function: Callable[..., Tensor]) -> Operator:
    return lambda call, x, dim, dtype: along(
        lambda own, at: function(own, at, own.dtype), converted(x, call.dtype), dim
    )


def sort(call: Call, x: Tensor, *options: Any) -> list[Tensor]:
    dim, descending = options[-2:]
    return list(along(lambda own, at: ops.topk(own, own.shape[at], at, descending), x, dim))


def topk(call: Call, x: Tensor, k: Any, dim: int, largest: bool, is_sorted: bool) -> list[Tensor]:
    return list(along(lambda own, at: ops.topk(own, k if x.ndim else 1, at, largest), x, dim))


def variance(call: Call, x: Tensor, dims: Any, correction: Any, keepdim: bool) -> Tensor:
    return var_mean(call, x, dims, correction, keepdim)[0]


def _shares(function: Callable[..., Tensor]) -> Operator:
    return lambda call, x, dim, half_to_float: along(function, ops.widened(x), dim)


OPERATORS = named(
    {
        "sum.default sum.dim_IntList": _over(ops.sum),
        "mean.default": _over(_mean_of_all),
        "mean.dim": _over(ops.mean),
        "prod.default prod.dim_int": _over(ops.prod),
        "amax max.default": _over(ops.max),
        "amin min.default": _over(ops.min),
        "any.default any.dim any.dims": _test(ops.any),
        "all.default all.dim all.dims": _test(ops.all),
        "argmax": _place(ops.argmax),
        "argmin": _place(ops.argmin),
        "max.dim": _with_place(ops.max, ops.argmax),
        "min.dim": _with_place(ops.min, ops.argmin),
        "var.correction": variance,
        "var_mean.correction": var_mean,
        "cumsum.default": _running(ops.cumulative_sum),
        "cumprod.default": _running(ops.cumulative_prod),
        "sort.default sort.stable": sort,
        "topk": topk,
        "_softmax": _shares(normalization.softmax),
        "_log_softmax": _shares(normalization.log_softmax),
    }
)
