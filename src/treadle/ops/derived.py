"""Functions that are a line or two of the others."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from treadle import ir, te
from treadle.errors import ArgumentError
from treadle.ir.dtype import info
from treadle.ops.elementwise import full, ramp, sqrt
from treadle.ops.reductions import sum, var
from treadle.ops.scatters import scatter_along_axis
from treadle.ops.shapes import concat, expand_dims, permute_dims
from treadle.te import Tensor
from treadle.te.arrays.axes import Axes, axis_number
from treadle.te.broadcast import from_axes

__all__ = [
    "arange", "matrix_transpose", "moveaxis", "ones", "ones_like", "roll", "scatter_add", "square", "stack", "std",
    "vecdot", "zeros", "zeros_like",
]  # fmt: skip


def arange(start: float, stop: float | None = None, step: float = 1, dtype: str | None = None) -> Tensor:
    start, stop = (0, start) if stop is None else (start, stop)
    if not step:
        raise ArgumentError("the step of arange must not be 0")
    working = "int64" if all(isinstance(own, int) for own in (start, stop, step)) else "float64"
    values = ramp(max(math.ceil((stop - start) / step), 0), ir.const(start, working), ir.const(step, working))
    return values.astype(dtype or ("float32" if info(working).is_float else working))


def zeros(shape: Any, dtype: str = "float32") -> Tensor:
    return full(shape, 0, dtype)


def ones(shape: Any, dtype: str = "float32") -> Tensor:
    return full(shape, 1, dtype)


def zeros_like(x: Tensor, dtype: str | None = None) -> Tensor:
    return zeros(x.shape, dtype or x.dtype)


def ones_like(x: Tensor, dtype: str | None = None) -> Tensor:
    return ones(x.shape, dtype or x.dtype)


def square(x: Tensor) -> Tensor:
    return x * x


def std(x: Tensor, axis: Axes = None, keepdims: bool = False, correction: float = 0) -> Tensor:
    return sqrt(var(x, axis, keepdims, correction))


def vecdot(x1: Tensor, x2: Tensor, axis: int = -1) -> Tensor:
    return sum(x1 * x2, axis)


def stack(arrays: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concat([expand_dims(own, axis) for own in arrays], axis)


def moveaxis(x: Tensor, source: int, destination: int) -> Tensor:
    order = [at for at in range(x.ndim) if at != axis_number(x, source)]
    order.insert(axis_number(x, destination), axis_number(x, source))
    return permute_dims(x, order)


def matrix_transpose(x: Tensor) -> Tensor:
    return moveaxis(x, -1, -2)


def roll(x: Tensor, shift: int, axis: int | None = None) -> Tensor:
    if axis is None:
        return roll(x.reshape(-1), shift, 0).reshape(x.shape)
    extent = x.shape[at := axis_number(x, axis)]
    moved = shift % te.max(extent, 1)

    def element(i: Sequence[Any]) -> ir.Expr:
        before, after = (x(*i[:at], i[at] - moved + turn, *i[at + 1 :]) for turn in (extent, 0))
        return te.if_then_else(i[at] < moved, before, after)

    return from_axes("T_roll", "injective", x.shape, element)


def scatter_add(x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0) -> Tensor:
    return scatter_along_axis(x, indices, updates, axis, "add")
