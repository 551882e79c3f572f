"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from treadle import ir, te
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.ir.intrinsics import extreme
from treadle.ops.padding import Window
from treadle.te import sizes
from treadle.te.broadcast import from_axes, stored_as
from treadle.te.promotion import working_type
from treadle.te.sizes import Size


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


def pool(
    data: te.Tensor, given: Window, is_max: bool, overhang: Sequence[Size] | None, count_include_pad: bool
) -> te.Tensor:
    """Along any number of axes. The last window may reach `overhang` past the padding, which never counts."""
    overhang = overhang or [0] * len(given.sizes)
    letters, window = given.layout, given._replace(after=[n + more for n, more in zip(given.after, overhang)])
    source = data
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

    return total if is_max else stored_as(from_axes("T_pool_avg", "elemwise", total.shape, mean), data.dtype)
