"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from treadle import ir, te
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.ir.intrinsics import extreme
from treadle.ops.elementwise import full, widened
from treadle.ops.padding import Window
from treadle.ops.scatters import Update, scatter
from treadle.ops.shapes import reshape
from treadle.te import sizes
from treadle.te.broadcast import from_axes, stored_as
from treadle.te.promotion import working_type
from treadle.te.sizes import Size

#: Up to this size a window keeps its constant size, even if a small image would leave some of it unused.
SMALL_WINDOW = 16


def _sum_type(dtype: str) -> str:
    """A mean fits its type where the sum behind it, and even the count, may not."""
    return "int64" if info(dtype).is_integer and info(dtype).bits < 64 else working_type(dtype)


def overhang_of(x: te.Tensor, window: Window) -> list[Size]:
    """How far a last, partial window reaches past the padding. None may start in the padding at the end."""
    found = []
    for letter, reach, stride, a, b in zip(window.axes, window.reaches, window.strides, window.before, window.after):
        more = (reach - x.shape[window.layout.index(letter)] - a - b) % stride
        found.append(sizes.simple(more * te.min(te.max(reach - b - more, 0), 1)))
    return found


def _trimmed(x: te.Tensor, window: Window) -> Window:
    """The same windows, without the steps that fall on padding in all of them."""
    found = []
    counts = window.result_shape(window.padded(x, 0, "padded"))
    for letter, size, stride, gap, a, b in zip(window.axes, *window[1:]):
        extent, count = (own[window.layout.index(letter)] for own in (x.shape, counts))
        first, last = te.max(op.cast("int64", a - te.max(count - 1, 0) * stride) // gap, 0), (a + extent - 1) // gap
        kept = sizes.simple(te.max(te.min(last + 1, size) - first, 1))
        if isinstance(kept, int) or not sizes.holds(size <= SMALL_WINDOW):
            size, a, b = kept, sizes.simple(a - first * gap), sizes.simple(b - (size - first - kept) * gap)
        found.append((size, a, b))
    kept, before, after = zip(*found)
    return window._replace(sizes=kept, before=before, after=after)


def pool(
    data: te.Tensor,
    given: Window,
    is_max: bool,
    overhang: Sequence[Size] | None,
    count_include_pad: bool,
    divides: bool = True,
) -> te.Tensor:
    """Along any number of axes. The last window may reach `overhang` past the padding, which never counts.

    Unless it `divides`, a mean stays a sum.
    """
    overhang = overhang or [0] * len(given.sizes)
    letters, window = given.layout, given._replace(after=[n + more for n, more in zip(given.after, overhang)])
    source, window = data, _trimmed(data, window)
    if any(not ir.is_const(ir.as_expr(amount), 0) for amount in (*window.before, *window.after)):
        source = window.padded(data, extreme(data.dtype, -1) if is_max else 0, "pad_temp", "elemwise")
    steps = {a: te.reduce_axis((0, size), f"rv{at}") for at, (a, size) in enumerate(zip(window.axes, window.sizes))}
    working = data.dtype if is_max else _sum_type(data.dtype)

    def element(indices: Sequence[Any]) -> Any:
        own = dict(zip(letters, indices))
        value = source(*{**own, **window.positions(own, steps)}.values()).astype(working)
        return (te.max if is_max else te.sum)(value, axis=list(steps.values()))

    total = from_axes("tensor", "pool_max" if is_max else "pool_sum", window.result_shape(source), element)

    def count(indices: Sequence[Any], at: int) -> ir.Expr:
        """How many steps of a window, along one axis, fall on what counts."""
        axis, size, gap, before = letters.index(given.axes[at]), given.sizes[at], given.dilations[at], given.before[at]
        if count_include_pad and ir.is_const(ir.as_expr(overhang[at]), 0):
            return ir.as_expr(size)
        start = indices[axis] * given.strides[at] - before
        low, high = (-before, data.shape[axis] + given.after[at]) if count_include_pad else (0, data.shape[axis])
        return te.max(te.min(op.ceildiv(high - start, gap), size) - te.max(op.ceildiv(low - start, gap), 0), 1)

    def mean(i: Sequence[Any]) -> ir.Expr:
        terms = math.prod((count(i, at) for at in range(len(given.sizes))), start=ir.ONE)
        return op.div(total(*i), terms.astype(working))

    return (
        total
        if is_max or not divides
        else stored_as(from_axes("T_pool_avg", "elemwise", total.shape, mean), data.dtype)
    )


def max_places(data: te.Tensor, best: te.Tensor, window: Window, is_column_major: bool = False) -> te.Tensor:
    """For NC data, the flat position in it of the first element of each window that is its maximum."""
    steps, extents = [te.reduce_axis((0, size), "k") for size in window.sizes], data.shape[2:]

    def element(i: Sequence[Any]) -> ir.Expr:
        at = [n * s + k * d - a for n, s, k, d, a in zip(i[2:], window.strides, steps, window.dilations, window.before)]
        flat, value = ir.const(0, "int64"), data(*i[:2], *at)
        for own, extent in zip(at, extents):
            flat = flat * extent + own
        inside = op.conjunction(test for own, extent in zip(at, extents) for test in (own >= 0, own < extent))
        is_best = op.if_then_else(inside, te.any(value.equal(best(*i)), te.isnan(value)), False)
        return te.min(ir.Select(is_best, flat, te.max_value("int64")), steps)

    def whole(i: Sequence[Any]) -> ir.Expr:
        flat, plane = first(*i), (op.cast("int64", i[0]) * data.shape[1] + i[1]) * sizes.count(extents)
        digits = (
            flat // sizes.count(extents[n + 1 :]) % extent * sizes.count(extents[:n])
            for n, extent in enumerate(extents)
        )
        return sum(digits, plane) if is_column_major else plane + flat

    first = from_axes("T_place", "", best.shape, element)
    return from_axes("T_place", "", best.shape, whole)


def unpooled(values: te.Tensor, places: te.Tensor, shape: Sequence[Size]) -> te.Tensor:
    """NC data of this shape, with each value added at its flat place within its channel."""
    zeros, wide = full([*shape[:2], sizes.count(shape[2:])], 0, values.dtype), widened(values)
    return reshape(scatter(zeros, values.shape, lambda i: Update([*i[:2], places(*i)], wide(*i)), "add"), shape)
