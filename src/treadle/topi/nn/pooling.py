"""Pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import te
from treadle.errors import ArgumentError
from treadle.ir.intrinsics import extreme
from treadle.te.broadcast import from_axes
from treadle.topi.nn.padding import get_pad_tuple, pad, pair, window_count


def pool2d(
    data: te.Tensor, kernel: Any, stride: Any, dilation: Any, padding: Sequence[int], pool_type: str
) -> te.Tensor:
    """The maximum of each window of an NCHW tensor. Padding never wins."""
    if pool_type != "max" or data.ndim != 4:
        raise ArgumentError(f'pool2d takes a 4-d tensor and the pool type "max", got {data!r} and {pool_type!r}')
    sizes, strides, dilations = pair(kernel), pair(stride), pair(dilation)
    top, left, bottom, right = amounts = get_pad_tuple(padding, sizes)
    if any(amounts):
        data = pad(data, (0, 0, top, left), (0, 0, bottom, right), extreme(data.dtype, -1), "pad_temp", "elemwise")
    window = [te.reduce_axis((0, size), f"rv{at}") for at, size in enumerate(sizes)]

    def element(i: Sequence[Any]) -> Any:
        return te.max(
            data(*i[:2], *(at * s + r * d for at, s, r, d in zip(i[2:], strides, window, dilations))), axis=window
        )

    return from_axes(
        "tensor", "pool_max", [*data.shape[:2], *map(window_count, data.shape[2:], sizes, strides, dilations)], element
    )
