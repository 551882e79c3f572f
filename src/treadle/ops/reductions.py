"""Reductions over some axes of a tensor. Sums and products have NumPy's types."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir, te
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.ops.axes import Axes, axis_numbers
from treadle.ops.elementwise import clip, exp, log, widened
from treadle.ops.indexing import flip
from treadle.ops.shapes import squeeze
from treadle.te import sizes
from treadle.te.broadcast import elementwise, from_axes, stored_as
from treadle.te.declare import spatial_axis
from treadle.te.promotion import sum_type, working_type
from treadle.te.serial import PrefixOp
from treadle.te.tensor import REQUIRES

__all__ = [
    "all", "any", "argmax", "argmin", "cumulative_prod", "cumulative_sum", "logsumexp", "max", "mean", "min", "prod",
    "sum", "var",
]  # fmt: skip


def _reduced(data: te.Tensor, axis: Axes, keepdims: bool, name: str, fold: Callable[..., Any]) -> te.Tensor:
    """`fold` gets an element, the reduce axes, and the index of the result."""
    gone = {at: te.reduce_axis((0, data.shape[at]), f"k{at}") for at in axis_numbers(data, axis)}
    kept = [at for at in range(data.ndim) if keepdims or at not in gone]

    def element(indices: Sequence[Any]) -> Any:
        point = {**dict(zip(kept, indices)), **gone}
        return fold(data(*(point[at] for at in range(data.ndim))), list(gone.values()), indices)

    return from_axes(name, "comm_reduce", [1 if at in gone else data.shape[at] for at in kept], element)


def _reduction(reducer: Callable[..., Any], result: Callable[[str], str] = str) -> Callable[..., te.Tensor]:
    def reduce(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
        dtype = result(data.dtype)
        working = working_type(dtype) if result is sum_type else dtype
        total = _reduced(data, axis, keepdims, f"{data.name}_red", lambda x, axes, _: reducer(x.astype(working), axes))
        return stored_as(total, dtype)

    return reduce


sum, max, min = _reduction(te.sum, sum_type), _reduction(te.max), _reduction(te.min)
prod = _reduction(te.comm_reducer(op.multiply, lambda dtype: 1, "prod"), sum_type)
all = _reduction(te.comm_reducer(op.logical_and, lambda dtype: True, "all"), lambda dtype: "bool")
any = _reduction(te.comm_reducer(op.logical_or, lambda dtype: False, "any"), lambda dtype: "bool")


def _count(data: te.Tensor, axes: Sequence[int], dtype: str) -> ir.Expr:
    return math.prod((data.shape[at].astype("int64") for at in axes), start=ir.const(1, "int64")).astype(dtype)


def mean(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
    """That of equal values is their value. That of integers is rounded toward zero, and nothing wraps on the way."""
    kind, axes = info(data.dtype), axis_numbers(data, axis)

    def total(dtype: str, term: Callable[[ir.Expr, Sequence[Any]], ir.Expr] = lambda x, _: x) -> te.Tensor:
        name = f"{data.name}_red"
        return _reduced(data, axes, keepdims, name, lambda x, steps, at: te.sum(term(x.astype(dtype), at), steps))

    dtype = "float64" if kind.is_float else sum_type(data.dtype)
    count = _count(data, axes, dtype)
    if kind.bits < 64:
        return stored_as(elementwise("T_divide", op.div, total(dtype), count), data.dtype)
    if kind.is_float:
        rough = total(dtype) / count
        rest = total(dtype, lambda x, at: x - rough(*at)) / count
        return elementwise("T_mean", lambda a, b: ir.Select(te.isfinite(b), a + b, a), rough, rest)

    def joined(wholes: ir.Expr, rest: ir.Expr) -> ir.Expr:
        floor = wholes + rest // count
        return floor + te.all(floor < 0, op.not_equal(rest % count, 0)).astype(dtype)

    return elementwise("T_mean", joined, total(dtype, lambda x, _: x // count), total(dtype, lambda x, _: x % count))


def var(data: te.Tensor, axis: Axes = None, keepdims: bool = False, correction: float = 0) -> te.Tensor:
    centred = (wide := widened(data)) - mean(wide, axis, True)
    count = _count(data, axis_numbers(data, axis), wide.dtype) - correction
    return stored_as(sum(centred * centred, axis, keepdims) / te.max(count, 0), data.dtype)


def logsumexp(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
    wide = widened(data)
    top = clip(max(wide, axis, True), te.min_value(wide.dtype), te.max_value(wide.dtype))
    result = stored_as(log(sum(exp(wide - top), axis, True)) + top, data.dtype)
    return result if keepdims else squeeze(result, axis_numbers(data, axis))


def _cumulative(fold: str, identity: int) -> Callable[..., te.Tensor]:
    def running(data: te.Tensor, axis: int, exclusive: bool = False, reverse: bool = False) -> te.Tensor:
        """In the type of `data`. With `exclusive`, each element itself is left out."""
        (at,), source = axis_numbers(data, axis), widened(flip(data, axis) if reverse else data)
        axes = [spatial_axis(extent, f"ax{n}") for n, extent in enumerate(data.shape)]
        term: ir.Expr = source(*(own.var - int(exclusive and n == at) for n, own in enumerate(axes)))
        term = op.if_then_else(axes[at].var > 0, term, op.cast(term.dtype, identity)) if exclusive else term
        total = PrefixOp(f"T_cumulative_{fold}", "", {}, axes, [term], data.ndim, at, fold).output(0)
        return stored_as(flip(total, at) if reverse else total, data.dtype)

    return running


cumulative_sum, cumulative_prod = _cumulative("add", 0), _cumulative("multiply", 1)


def _position_of(extreme: Callable[..., te.Tensor]) -> Callable[..., te.Tensor]:
    def reduce(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
        """The first place of the extreme, or of a NaN. Two plain reductions, so that both vectorise.

        It is an int32, unless the axes have a constant count of elements past 2³¹, or an int64 size.
        """
        best, extents = extreme(data, axis, keepdims), [data.shape[at] for at in axis_numbers(data, axis)]
        count = _count(data, axis_numbers(data, axis), "int64")
        sizes.require(count > 0, f"{data!r} has no elements along the axes to search, so it has no extreme")
        is_long = count.value >= 2**31 if type(count) is ir.IntImm else "int64" in (e.dtype for e in extents)
        dtype = "int64" if is_long else "int32"

        def first(x: ir.Expr, axes: Sequence[ir.IterVar], at: Sequence[Any]) -> Any:
            flat = op.cast(dtype, 0)
            for n, own in enumerate(axes):
                flat += own.astype(dtype) * math.prod((e.astype(dtype) for e in extents[n + 1 :]), start=ir.ONE)
            return te.min(ir.Select(te.any(x.equal(best(*at)), te.isnan(x)), flat, te.max_value(dtype)), axes)

        place = _reduced(data, axis, keepdims, f"{data.name}_place", first)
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
