"""Operators that put elements at places that data gives, or that count their way to those places."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from treadle import ir, te
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.ops.elementwise import as_type, floor_divide, full, widened
from treadle.ops.indexing import from_start, require_within, take
from treadle.ops.padding import Window
from treadle.ops.reductions import cumulative_sum
from treadle.ops.shapes import reshape
from treadle.te import Tensor, sizes
from treadle.te.arrays.axes import axis_number
from treadle.te.broadcast import from_axes, stored_as
from treadle.te.declare import spatial_axis
from treadle.te.promotion import working_type
from treadle.te.serial import FOLDS, ScatterOp
from treadle.te.sizes import Size

__all__ = ["compress", "index_add", "nonzero", "scatter", "scatter_along_axis", "scatter_nd"]

#: Gives the value of a tensor of one integer as a size. A graph can do that.
Measure = Callable[[Tensor], Size]


class Update(NamedTuple):
    place: Sequence[Any]
    value: Any
    condition: Any = True


def scatter(
    x: Tensor, shape: Sequence[Size], update: Callable[[list[ir.Var]], Update], fold: str = "replace"
) -> Tensor:
    """`x`, with the update at each point of `shape` folded in, in row-major order."""
    if fold not in FOLDS:
        raise ArgumentError(f"a scatter folds by one of {', '.join(FOLDS)}; got {fold!r}")
    own = [spatial_axis(extent, f"ax{at}") for at, extent in enumerate(x.shape)]
    steps = [spatial_axis(ir.as_expr(extent), f"k{at}") for at, extent in enumerate(shape)]
    (place, value, condition), dtype = update([axis.var for axis in steps]), working_type(x.dtype)
    body = [widened(x)(*own), ir.as_expr(condition), op.cast(dtype, value), *map(ir.as_expr, place)]
    return stored_as(ScatterOp("T_scatter", "", {}, (*own, *steps), body, x.ndim, fold).output(0), x.dtype)


def scatter_along_axis(x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, fold: str = "replace") -> Tensor:
    """The inverse of `take_along_axis`."""
    require_within(indices, x, at := axis_number(x, axis))
    require_within(indices, updates, -1)

    def update(i: list[ir.Var]) -> Update:
        return Update([*i[:at], from_start(indices(*i), x.shape[at]), *i[at + 1 :]], widened(updates)(*i))

    return scatter(x, indices.shape, update, fold)


def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, fold: str = "replace") -> Tensor:
    """The inverse of `gather_nd`."""
    outer, depth = indices.shape[:-1], sizes.pinned(indices.shape[-1])
    if depth > x.ndim or not sizes.same_shapes(updates.shape, [*outer, *x.shape[depth:]]):
        raise ArgumentError(f"the updates {updates!r} do not fit the indices {indices!r} and the data {x!r}")

    def update(i: list[ir.Var]) -> Update:
        picked = (from_start(indices(*i[: len(outer)], n), x.shape[n]) for n in range(depth))
        return Update([*picked, *i[len(outer) :]], widened(updates)(*i))

    return scatter(x, updates.shape, update, fold)


def index_add(x: Tensor, indices: Tensor, updates: Tensor | float, axis: int = 0) -> Tensor:
    """As `np.add.at` along one axis: the inverse of `take`, where the updates of one place add up."""
    at = axis_number(x, axis)
    shape, end = [*x.shape[:at], *indices.shape, *x.shape[at + 1 :]], at + indices.ndim
    if isinstance(updates, Tensor) and not sizes.same_shapes(updates.shape, shape):
        raise ArgumentError(f"the updates {updates!r} do not fit the indices {indices!r} and the data {x!r}")

    def update(i: list[ir.Var]) -> Update:
        value = widened(updates)(*i) if isinstance(updates, Tensor) else updates
        return Update([*i[:at], from_start(indices(*i[at:end]), x.shape[at]), *i[end:]], value)

    return scatter(x, shape, update, "add")


def scattered_mean(scattered: Callable[[Tensor, Tensor, str], Tensor], x: Tensor, updates: Tensor) -> Tensor:
    """Of each element and the updates that a scatter leads to it. That of integers is rounded down."""
    dtype = "float64" if info(x.dtype).is_float else "int64"
    total = scattered(as_type(x, dtype), as_type(updates, dtype), "add")
    count = scattered(full(x.shape, 1, dtype), full(updates.shape, 1, dtype), "add")
    return as_type(total / count if dtype == "float64" else floor_divide(total, count), x.dtype)


def true_places(mask: Tensor, measure: Measure) -> Tensor:
    """The flat positions of the elements that are not zero."""
    flat = as_type(reshape(mask, [-1]), "bool")
    counts, length = cumulative_sum(as_type(flat, "int64"), 0), op.cast("int64", flat.shape[0])
    count = measure(te.compute((), lambda: op.if_then_else(length > 0, counts(length - 1), 0), "T_count"))
    return scatter(full([count], 0, "int64"), flat.shape, lambda i: Update([counts(*i) - 1], i[0], flat(*i)))


def nonzero(x: Tensor, measure: Measure) -> Tensor:
    """A row of indices for each axis."""
    places = true_places(x, measure)

    def element(i: Sequence[Any]) -> ir.Expr:
        found = ir.const(0, "int64")
        for at, extent in enumerate(x.shape):
            digit = places(i[1]) // te.max(math.prod(x.shape[at + 1 :], start=ir.const(1, "int64")), 1)
            found = ir.Select(i[0] >= at, digit % te.max(extent, 1), found)
        return found

    return from_axes("T_nonzero", "", [x.ndim, places.shape[0]], element)


def compress(x: Tensor, condition: Tensor, axis: int | None, measure: Measure) -> Tensor:
    return take(x, true_places(condition, measure), axis, mode="fast")


def overlap_add(columns: Tensor, extents: Sequence[Size], window: Window) -> Tensor:
    """The images [batch, channel, ...] whose windows add up to `columns` [batch, channel × tap, window]."""
    rank, channels = len(extents), sizes.quotient(columns.shape[1], sizes.count(window.sizes))
    images = full([columns.shape[0], channels, *extents], 0, columns.dtype)
    shape = [*images.shape[:2], *window.sizes, *window.result_shape(window.padded(images, 0, "padded"))[2:]]
    parts = widened(reshape(columns, shape))

    def update(i: list[ir.Var]) -> Update:
        steps = zip(i[2 + rank :], window.strides, i[2 : 2 + rank], window.dilations, window.before)
        at = [n * stride + k * gap - cut for n, stride, k, gap, cut in steps]
        return Update(
            [*i[:2], *at], parts(*i), op.conjunction(t for own, n in zip(at, extents) for t in (own >= 0, own < n))
        )

    return scatter(images, shape, update, "add")
