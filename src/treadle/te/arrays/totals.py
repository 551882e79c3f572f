"""Sums, extremes and means over some axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir, te
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.te.arrays.axes import Axes, axis_numbers
from treadle.te.broadcast import elementwise, from_axes, stored_as
from treadle.te.promotion import sum_type, working_type


def reduced(data: te.Tensor, axis: Axes, keepdims: bool, name: str, fold: Callable[..., Any]) -> te.Tensor:
    """`fold` gets an element, the reduce axes, and the index of the result."""
    gone = {at: te.reduce_axis((0, data.shape[at]), f"k{at}") for at in axis_numbers(data, axis)}
    kept = [at for at in range(data.ndim) if keepdims or at not in gone]

    def element(indices: Sequence[Any]) -> Any:
        point = {**dict(zip(kept, indices)), **gone}
        return fold(data(*(point[at] for at in range(data.ndim))), list(gone.values()), indices)

    return from_axes(name, "comm_reduce", [1 if at in gone else data.shape[at] for at in kept], element)


def reduction(reducer: Callable[..., Any], result: Callable[[str], str] = str) -> Callable[..., te.Tensor]:
    def reduce(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
        dtype = result(data.dtype)
        working = working_type(dtype) if result is sum_type else dtype
        total = reduced(data, axis, keepdims, f"{data.name}_red", lambda x, axes, _: reducer(x.astype(working), axes))
        return stored_as(total, dtype)

    return reduce


sum, max, min = reduction(te.sum, sum_type), reduction(te.max), reduction(te.min)


def count_of(data: te.Tensor, axes: Sequence[int], dtype: str) -> ir.Expr:
    return math.prod((data.shape[at].astype("int64") for at in axes), start=ir.const(1, "int64")).astype(dtype)


def mean(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
    """That of equal values is their value. That of integers is rounded toward zero, and nothing wraps on the way."""
    kind, axes = info(data.dtype), axis_numbers(data, axis)

    def total(dtype: str, term: Callable[[ir.Expr, Sequence[Any]], ir.Expr] = lambda x, _: x) -> te.Tensor:
        name = f"{data.name}_red"
        return reduced(data, axes, keepdims, name, lambda x, steps, at: te.sum(term(x.astype(dtype), at), steps))

    dtype = "float64" if kind.is_float else sum_type(data.dtype)
    count = count_of(data, axes, dtype)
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
