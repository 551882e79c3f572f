"""Reductions over some axes of a tensor. Sums and products of 16-bit floats are worked out in float32."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir, te
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.te.broadcast import from_axes
from treadle.topi.elementwise import cast

Axes = int | Sequence[int] | None


def axis_number(data: te.Tensor, axis: int) -> int:
    if not -data.ndim <= axis < data.ndim:
        raise ArgumentError(f"{data.name} has {data.ndim} dimensions, so it has no axis {axis}")
    return int(axis) % data.ndim


def working_type(dtype: str) -> str:
    """The type in which to accumulate a result of `dtype`."""
    return "float32" if info(dtype).is_float and info(dtype).bits == 16 else dtype


def as_type(x: te.Tensor, dtype: str) -> te.Tensor:
    return x if x.dtype == dtype else cast(x, dtype)


def _reduced(data: te.Tensor, axis: Axes, keepdims: bool, name: str, fold: Callable[..., Any]) -> te.Tensor:
    """`fold` gets an element, the reduce axes, and the index of the result."""
    listed = range(data.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    gone = {at: te.reduce_axis((0, data.shape[at]), f"k{at}") for at in sorted({axis_number(data, a) for a in listed})}
    kept = [at for at in range(data.ndim) if keepdims or at not in gone]

    def element(indices: Sequence[Any]) -> Any:
        point = {**dict(zip(kept, indices)), **gone}
        return fold(data(*(point[at] for at in range(data.ndim))), list(gone.values()), indices)

    return from_axes(name, "comm_reduce", [1 if at in gone else data.shape[at] for at in kept], element)


def _reduction(reducer: Callable[..., Any], working: Callable[[str], str] = str) -> Callable[..., te.Tensor]:
    def reduce(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
        dtype = working(data.dtype)
        total = _reduced(data, axis, keepdims, f"{data.name}_red", lambda x, axes, _: reducer(x.astype(dtype), axes))
        return total if dtype == "bool" else as_type(total, data.dtype)

    return reduce


sum, max, min = _reduction(te.sum, working_type), _reduction(te.max), _reduction(te.min)
prod = _reduction(te.comm_reducer(op.multiply, lambda dtype: 1, "prod"), working_type)
all = _reduction(te.comm_reducer(op.logical_and, lambda dtype: True, "all"), lambda dtype: "bool")
any = _reduction(te.comm_reducer(op.logical_or, lambda dtype: False, "any"), lambda dtype: "bool")


def _position_of(extreme: Callable[..., te.Tensor]) -> Callable[..., te.Tensor]:
    def reduce(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
        """The first place of the extreme, or of a NaN, as int32. Two plain reductions, so that both vectorise."""
        best = extreme(data, axis, keepdims)

        def first(x: ir.Expr, axes: Sequence[ir.IterVar], at: Sequence[Any]) -> Any:
            extents = [own.range.extent for own in axes]
            flat = op.cast("int32", 0)
            for n, own in enumerate(axes):
                flat += (own * math.prod(extents[n + 1 :], start=ir.ONE)).astype("int32")
            return te.min(ir.Select(te.any(x.equal(best(*at)), te.isnan(x)), flat, te.max_value("int32")), axes)

        return _reduced(data, axis, keepdims, f"{data.name}_place", first)

    return reduce


argmax, argmin = _position_of(max), _position_of(min)
