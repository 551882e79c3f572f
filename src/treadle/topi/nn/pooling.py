"""Pooling."""

from __future__ import annotations

from typing import Any

from treadle import ops, te
from treadle.errors import ArgumentError
from treadle.ops.padding import parse_window
from treadle.ops.pooling import pool
from treadle.topi.transform import parse_layout
from treadle.topi.utils import pair


def _letters(data: te.Tensor, layout: str, pool_type: str) -> str:
    letters = "".join(letter for letter, _ in parse_layout(layout, data.ndim))
    if pool_type not in ("max", "avg") or [a for a in letters if a in "HWhw"] != ["H", "W"]:
        raise ArgumentError(f'pooling is "max" or "avg" over the whole axes H and W, got {pool_type!r} and {layout!r}')
    return letters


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


def global_pool(data: te.Tensor, pool_type: str, layout: str = "NCHW") -> te.Tensor:
    """One window over the whole image, which keeps its two axes."""
    axes = [_letters(data, layout, pool_type).index(a) for a in "HW"]
    return (ops.max if pool_type == "max" else ops.mean)(data, axes, keepdims=True)
