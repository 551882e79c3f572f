"""Reads images at places that data gives. An image is [batch, channel, ...]."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir, te
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.ops.elementwise import as_type, widened
from treadle.ops.padding import Window
from treadle.ops.resize import Method
from treadle.ops.shapes import reshape
from treadle.te import Tensor, sizes
from treadle.te.broadcast import from_axes, stored_as
from treadle.te.sizes import Size

#: The index of each element along one axis that a place takes in, with its weight.
Taps = Sequence[tuple[ir.Expr, ir.Expr]]
#: Places are kept within this, so that their indices fit and NaN reads nothing.
_FAR = 2.0**30


def _taps(place: ir.Expr, mode: str) -> Taps:
    """Whole indices, which may lie outside."""
    place = ir.Select(te.abs(place) < _FAR, place, ir.intrinsics.copysign(ir.const(_FAR, place.dtype), place))
    if mode == "nearest":
        return [(te.nearbyint(place).astype("int64"), ir.const(1, place.dtype))]
    low, steps = te.floor(place), range(2) if mode == "linear" else range(-1, 3)
    return [(low.astype("int64") + at, Method(mode).weight(te.abs(place - low - at))) for at in steps]


def _clamped(index: ir.Expr, extent: Size) -> ir.Expr:
    return te.max(te.min(index, extent - 1), 0)


def _blended(read: Callable[..., ir.Expr], taps: Sequence[Taps], shape: Sequence[Size], fold: Any = op.add) -> ir.Expr:
    """What lies outside counts as zero."""
    terms = []
    for corner in itertools.product(*taps):
        indices, weights = zip(*corner)
        inside = op.conjunction(test for at, n in zip(indices, shape) for test in (at >= 0, at < n))
        value = read(*map(_clamped, indices, shape))
        terms.append(ir.Select(inside, value * math.prod(weights[1:], start=weights[0]), ir.const(0, value.dtype)))
    return functools.reduce(fold, terms)


def _reflected(place: ir.Expr, extent: ir.Expr, aligns_corners: bool) -> ir.Expr:
    start, span = (0.0, te.max(extent - 1, 0.5)) if aligns_corners else (-0.5, extent)
    turns = (place - start) / (span * 2)
    return te.abs(place - start - te.nearbyint(turns) * (span * 2)) + start


def grid_sample(x: Tensor, grid: Tensor, mode: str, padding: str, aligns_corners: bool) -> Tensor:
    """The last axis of `grid` has a place from -1 to 1 along each axis of the image, the last one first."""
    rank, image = x.ndim - 2, widened(x) if info(x.dtype).is_float else as_type(x, "float64")
    if grid.ndim != x.ndim or not (sizes.same(grid.shape[-1], rank) and sizes.same(grid.shape[0], x.shape[0])):
        raise ArgumentError(f"the grid {grid!r} does not fit the image {x!r}")

    def tabled(axis: int) -> Callable[[Sequence[Any]], Taps]:
        extent, length = x.shape[2 + axis], op.cast(image.dtype, x.shape[2 + axis])

        def kept(place: ir.Expr) -> ir.Expr:
            inside = _reflected(place, length, aligns_corners) if padding == "reflection" else place
            return place if padding == "zeros" else te.min(te.max(inside, 0), length - 1)

        def place(i: Sequence[Any]) -> ir.Expr:
            share = grid(*i, rank - 1 - axis).astype(image.dtype) + 1
            found = share / 2 * (length - 1) if aligns_corners else (share * length - 1) / 2
            return found if mode == "cubic" else kept(found)

        def moved(index: ir.Expr) -> ir.Expr:
            is_cubic = mode == "cubic" and padding != "zeros"
            return (
                _clamped(te.nearbyint(kept(index.astype(image.dtype))).astype("int64"), extent) if is_cubic else index
            )

        places = from_axes("T_places", "", grid.shape[:-1], place)
        return lambda i: [(moved(index), weight) for index, weight in _taps(places(*i), mode)]

    tables = list(map(tabled, range(rank)))

    def element(i: Sequence[Any]) -> ir.Expr:
        return _blended(functools.partial(image, *i[:2]), [taps([i[0], *i[2:]]) for taps in tables], x.shape[2:])

    return stored_as(from_axes("T_sample", "", [*x.shape[:2], *grid.shape[1:-1]], element), x.dtype)


def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    shape: Sequence[int],
    scale: float,
    samples: int,
    is_max: bool,
    shifts: bool,
) -> Tensor:
    """Pools each box, given as x, y, x, y, into bins. With `samples` 0, a bin is sampled about once a pixel."""
    image, corners = widened(x), widened(boxes) * scale - (0.5 if shifts else 0.0)
    if not sizes.same_shapes(boxes.shape, [images.shape[0], 4]):
        raise ArgumentError(f"the boxes {boxes!r} need four numbers and one image each")

    def bin_size(r: Any, axis: Any) -> ir.Expr:
        length = corners(r, 3 - axis) - corners(r, 1 - axis)
        return (length if shifts else te.max(length, 1)) / ir.Select(
            axis < 1, *(op.cast(length.dtype, n) for n in shape)
        )

    bins = te.compute([boxes.shape[0], 2], bin_size, "T_bins")
    counts = te.compute(bins.shape, lambda r, axis: te.max(te.ceil(bins(r, axis)).astype("int32"), 0), "T_counts")

    def element(r: Any, c: Any, *cell: Any) -> ir.Expr:
        steps = [te.reduce_axis((0, samples or counts(r, axis)), f"k{axis}") for axis in range(2)]
        taps, inside = list[Taps](), list[ir.Expr]()
        for axis, (at, step, extent) in enumerate(zip(cell, steps, x.shape[2:])):
            share = at.astype(image.dtype) + (step.var.astype(image.dtype) + 0.5) / step.range.extent.astype(
                image.dtype
            )
            place, length = corners(r, 1 - axis) + share * bins(r, axis), op.cast(image.dtype, extent)
            taps.append(_taps(te.min(te.max(place, 0), length - 1), "linear"))
            inside += [place >= -1, place <= length]
        value = _blended(functools.partial(image, images(r), c), taps, x.shape[2:], op.maximum if is_max else op.add)
        return (te.max if is_max else te.sum)(ir.Select(op.conjunction(inside), value, ir.const(0, image.dtype)), steps)

    pooled = te.compute([boxes.shape[0], x.shape[1], *shape], element, "T_roi")

    def finished(r: Any, *i: Any) -> ir.Expr:
        count = op.cast(image.dtype, samples**2 or counts(r, 0) * counts(r, 1))
        return ir.Select(count > 0, pooled(r, *i) if is_max else pooled(r, *i) / count, ir.const(0, image.dtype))

    return stored_as(te.compute(pooled.shape, finished, "T_roi"), x.dtype)


def roi_pool(x: Tensor, boxes: Tensor, shape: Sequence[int], scale: float) -> Tensor:
    """The greatest pixel in each bin of each box, given as image, x, y, x, y."""
    corners = te.compute(
        boxes.shape,
        lambda r, k: te.trunc((v := widened(boxes)(r, k) * scale) + ir.intrinsics.copysign(op.cast(v.dtype, 0.5), v)),
    )

    def ends(r: Any, axis: int, at: Any) -> tuple[ir.Expr, ir.Expr]:
        start = corners(r, 2 - axis)
        size = te.max(corners(r, 4 - axis) - start + 1, 1) / shape[axis]
        low, high = te.floor(at.astype(size.dtype) * size), te.ceil((at + 1).astype(size.dtype) * size)
        return _clamped((start + low).astype("int32"), x.shape[2 + axis] + 1), _clamped(
            (start + high).astype("int32"), x.shape[2 + axis] + 1
        )

    def element(r: Any, c: Any, *cell: Any) -> ir.Expr:
        steps = [te.reduce_axis(ends(r, axis, at), f"k{axis}") for axis, at in enumerate(cell)]
        return te.max(x(boxes(r, 0).astype("int64"), c, *steps), steps)

    def finished(r: Any, c: Any, *cell: Any) -> ir.Expr:
        is_filled = op.conjunction(op.less(*ends(r, axis, at)) for axis, at in enumerate(cell))
        return ir.Select(is_filled, pooled(r, c, *cell), op.cast(x.dtype, 0))

    pooled = te.compute([boxes.shape[0], x.shape[1], *shape], element, "T_roi")
    return te.compute(pooled.shape, finished, "T_roi")


def deformed_columns(x: Tensor, offsets: Tensor, mask: Tensor | None, window: Window, groups: int) -> Tensor:
    """What each tap of a window reads once it is moved by its offset: [batch, channel × tap, ...]."""
    rank, image, taps = x.ndim - 2, widened(x), math.prod(window.sizes)
    each, shape = sizes.quotient(x.shape[1], groups), window.result_shape(window.padded(x, 0, "padded"))[2:]
    if not sizes.same_shapes(offsets.shape, [x.shape[0], groups * taps * rank, *shape]):
        raise ArgumentError(f"the offsets {offsets!r} need {rank} numbers for each tap of each group at each result")

    def element(i: Sequence[Any]) -> ir.Expr:
        (n, g, c), steps, cell, tap = i[:3], i[3 : 3 + rank], i[3 + rank :], i[1]
        for step, size in zip(steps, window.sizes):
            tap = tap * size + step
        starts = (
            at * s + k * d - b for at, s, k, d, b in zip(cell, window.strides, steps, window.dilations, window.before)
        )
        places = (
            op.cast(image.dtype, start) + offsets(n, tap * rank + at, *cell).astype(image.dtype)
            for at, start in enumerate(starts)
        )
        value = _blended(
            functools.partial(image, n, g * each + c), [_taps(own, "linear") for own in places], x.shape[2:]
        )
        return value if mask is None else value * mask(n, tap, *cell).astype(image.dtype)

    columns = from_axes("T_columns", "", [x.shape[0], groups, each, *window.sizes, *shape], element)
    return stored_as(reshape(columns, [x.shape[0], x.shape[1] * taps, *shape]), x.dtype)
