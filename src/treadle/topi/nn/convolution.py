"""Convolution."""

from __future__ import annotations

from typing import Any

from treadle import te
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError
from treadle.topi.nn.padding import get_pad_tuple, pad, pair, window_count


def conv2d_nchw(
    Input: te.Tensor, Filter: te.Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: str | None = None
) -> te.Tensor:
    """The input is [batch, channel, height, width] and the filter [out, in, height, width]."""
    if Input.ndim != 4 or Filter.ndim != 4 or not Simplifier().equal(Input.shape[1], Filter.shape[1]):
        raise ArgumentError(f"conv2d_nchw needs two 4-d tensors that agree on axis 1, got {Input!r} and {Filter!r}")
    dtype, (sy, sx), (dy, dx) = out_dtype or Input.dtype, pair(stride), pair(dilation)
    filters, channels, height, width = Filter.shape
    top, left, bottom, right = get_pad_tuple(padding, ((height - 1) * dy + 1, (width - 1) * dx + 1))
    source = pad(Input, (0, 0, top, left), (0, 0, bottom, right), name="pad_temp")
    rc, ry, rx = (te.reduce_axis((0, size), name) for size, name in ((channels, "rc"), (height, "ry"), (width, "rx")))
    return te.compute(
        (
            Input.shape[0],
            filters,
            window_count(source.shape[2], height, sy, dy),
            window_count(source.shape[3], width, sx, dx),
        ),
        lambda nn, ff, yy, xx: te.sum(
            source[nn, rc, yy * sy + ry * dy, xx * sx + rx * dx].astype(dtype) * Filter[ff, rc, ry, rx].astype(dtype),
            axis=[rc, ry, rx],
        ),
        tag="conv2d_nchw",
    )
