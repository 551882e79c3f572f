"""Reductions over some axes of a tensor. Sums and products have NumPy's types."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir, te
from treadle.ir import op
from treadle.ops.elementwise import as_type, clip, exp, log, widened
from treadle.ops.indexing import flip
from treadle.ops.shapes import squeeze
from treadle.te import sizes
from treadle.te.arrays.axes import Axes, axis_numbers
from treadle.te.arrays.totals import count_of, max, mean, min, reduced, reduction, sum
from treadle.te.broadcast import stored_as
from treadle.te.declare import spatial_axis
from treadle.te.promotion import sum_type
from treadle.te.serial import PrefixOp
from treadle.te.tensor import REQUIRES

__all__ = [
    "all", "any", "argmax", "argmin", "cumulative_prod", "cumulative_sum", "logsumexp", "max", "mean", "min", "prod",
    "sum", "var", "cumsum",
]  # fmt: skip


prod = reduction(te.comm_reducer(op.multiply, lambda dtype: 1, "prod"), sum_type)
all = reduction(te.comm_reducer(op.logical_and, lambda dtype: True, "all"), lambda dtype: "bool")
any = reduction(te.comm_reducer(op.logical_or, lambda dtype: False, "any"), lambda dtype: "bool")


def var(data: te.Tensor, axis: Axes = None, keepdims: bool = False, correction: float = 0) -> te.Tensor:
    centred = (wide := widened(data)) - mean(wide, axis, True)
    count = count_of(data, axis_numbers(data, axis), wide.dtype) - correction
    return stored_as(sum(centred * centred, axis, keepdims) / te.max(count, 0), data.dtype)


def logsumexp(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
    wide = widened(data)
    top = clip(max(wide, axis, True), te.min_value(wide.dtype), te.max_value(wide.dtype))
    result = stored_as(log(sum(exp(wide - top), axis, True)) + top, data.dtype)
    return result if keepdims else squeeze(result, axis_numbers(data, axis))


def _cumulative(fold: str, identity: int) -> Callable[..., te.Tensor]:
    def running(
        data: te.Tensor,
        axis: int | None = None,
        dtype: str | None = None,
        exclusive: bool = False,
        reverse: bool = False,
    ) -> te.Tensor:
        """With no axis, over the flattened data. With `exclusive`, each element itself is left out."""
        data, axis = (data, axis or 0) if axis is not None or data.ndim == 1 else (data.reshape(-1), 0)
        data = as_type(data, dtype or sum_type(data.dtype))
        (at,), source = axis_numbers(data, axis), widened(flip(data, axis) if reverse else data)
        axes = [spatial_axis(extent, f"ax{n}") for n, extent in enumerate(data.shape)]
        term: ir.Expr = source(*(own.var - int(exclusive and n == at) for n, own in enumerate(axes)))
        term = op.if_then_else(axes[at].var > 0, term, op.cast(term.dtype, identity)) if exclusive else term
        total = PrefixOp(f"T_cumulative_{fold}", "", {}, axes, [term], data.ndim, at, fold).output(0)
        return stored_as(flip(total, at) if reverse else total, data.dtype)

    return running


cumulative_sum, cumulative_prod = _cumulative("add", 0), _cumulative("multiply", 1)
cumsum = cumulative_sum


def _position_of(extreme: Callable[..., te.Tensor]) -> Callable[..., te.Tensor]:
    def reduce(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
        """The first place of the extreme, or of a NaN. Two plain reductions, so that both vectorise.

        It is an int32, unless the axes have a constant count of elements past 2³¹, or an int64 size.
        """
        best, extents = extreme(data, axis, keepdims), [data.shape[at] for at in axis_numbers(data, axis)]
        count = count_of(data, axis_numbers(data, axis), "int64")
        sizes.require(count > 0, f"{data!r} has no elements along the axes to search, so it has no extreme")
        is_long = count.value >= 2**31 if type(count) is ir.IntImm else "int64" in (e.dtype for e in extents)
        dtype = "int64" if is_long else "int32"

        def first(x: ir.Expr, axes: Sequence[ir.IterVar], at: Sequence[Any]) -> Any:
            flat = op.cast(dtype, 0)
            for n, own in enumerate(axes):
                flat += own.astype(dtype) * math.prod((e.astype(dtype) for e in extents[n + 1 :]), start=ir.ONE)
            return te.min(ir.Select(te.any(x.equal(best(*at)), te.isnan(x)), flat, te.max_value(dtype)), axes)

        place = reduced(data, axis, keepdims, f"{data.name}_place", first)
        if type(count) is ir.IntImm:
            return place
        needs = [count > 0, "{} has no elements along the axes to search, so it has no extreme"]
        needs += [
            count <= te.max_value(dtype),
            "a place in {} does not fit int32; declare its sizes as int64",
        ]
        return place.op.replace(attrs={REQUIRES: tuple(needs)}).output(0)

    return reduce


argmax, argmin = _position_of(max), _position_of(min)
