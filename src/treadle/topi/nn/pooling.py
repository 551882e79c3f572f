"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from treadle import ir, te
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.ir.intrinsics import extreme
from treadle.te.broadcast import from_axes, stored_as
from treadle.te.promotion import working_type
from treadle.topi import reduction
from treadle.topi.nn.padding import Window, pair, parse_window
from treadle.topi.transform import parse_layout


def _letters(data: te.Tensor, layout: str, pool_type: str) -> str:
    letters = "".join(letter for letter, _ in parse_layout(layout, data.ndim))
    if pool_type not in ("max", "avg") or [a for a in letters if a in "HWhw"] != ["H", "W"]:
        raise ArgumentError(f'pooling is "max" or "avg" over the whole axes H and W, got {pool_type!r} and {layout!r}')
    return letters


def _sum_type(dtype: str) -> str:
    """A mean fits its type where the sum behind it, and even the count, may not."""
    return "int64" if info(dtype).is_integer and info(dtype).bits < 64 else working_type(dtype)


def pool2d(
    data: te.Tensor,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    count_include_pad: bool = True,
) -> te.Tensor:
    """The maximum or the mean of each window. Padding never wins a maximum. `ceil_mode` keeps a last partial window."""
    window = parse_window(_letters(data, layout, pool_type), pair(kernel), stride, padding, dilation)
    return pool(
        data, window, pool_type == "max", [n - 1 if ceil_mode else 0 for n in window.strides], count_include_pad
    )


def pool(data: te.Tensor, given: Window, is_max: bool, overhang: Sequence[Any], count_include_pad: bool) -> te.Tensor:
    """Along any number of axes. The last window may reach `overhang` past the padding, which never counts."""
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


def global_pool(data: te.Tensor, pool_type: str, layout: str = "NCHW") -> te.Tensor:
    """One window over the whole image, which keeps its two axes."""
    axes = [_letters(data, layout, pool_type).index(a) for a in "HW"]
    return (reduction.max if pool_type == "max" else reduction.mean)(data, axes, keepdims=True)
