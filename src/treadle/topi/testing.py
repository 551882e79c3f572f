"""Operators written in NumPy, and default schedules, for the tests of classic programs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treadle.errors import ArgumentError
from treadle.target import Target
from treadle.topi import cuda, generic, nn
from treadle.topi.utils import pair

__all__ = [
    "conv2d_nchw_python", "conv2d_nhwc_python", "dilate_python", "get_broadcast_schedule",
    "get_conv2d_nchw_implement", "get_elemwise_schedule", "get_injective_schedule", "get_reduce_schedule",
    "softmax_python",
]  # fmt: skip


def conv2d_nchw_python(a_np: np.ndarray, w_np: np.ndarray, stride: Any, padding: Any, groups: int = 1) -> np.ndarray:
    """The filter is OIHW. The sums are exact for integers, and in float64 otherwise."""
    top, left, bottom, right = nn.get_pad_tuple(padding, w_np.shape[2:])
    wide = np.int64 if a_np.dtype.kind in "iu" and w_np.dtype.kind in "iu" else np.float64
    padded = np.pad(a_np.astype(wide), [(0, 0), (0, 0), (top, bottom), (left, right)])
    down, across = pair(stride)
    windows = np.lib.stride_tricks.sliding_window_view(padded, w_np.shape[2:], (2, 3))[:, :, ::down, ::across]
    parts = zip(np.split(windows, groups, 1), np.split(w_np.astype(wide), groups))
    result = np.concatenate([np.einsum("nchwrs,ocrs->nohw", x, w, optimize=True) for x, w in parts], 1)
    return result if wide is np.int64 else result.astype(np.result_type(a_np, w_np))


def conv2d_nhwc_python(a_np: np.ndarray, w_np: np.ndarray, stride: Any, padding: Any, groups: int = 1) -> np.ndarray:
    """The filter is HWIO."""
    result = conv2d_nchw_python(a_np.transpose(0, 3, 1, 2), w_np.transpose(3, 2, 0, 1), stride, padding, groups)
    return result.transpose(0, 2, 3, 1)


def softmax_python(a_np: np.ndarray, axis: int = 1) -> np.ndarray:
    powers = np.exp(a_np - a_np.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def dilate_python(input_np: np.ndarray, strides: Sequence[int], dilation_value: Any = 0) -> np.ndarray:
    shape = [(size - 1) * step + 1 for size, step in zip(input_np.shape, strides, strict=True)]
    result = np.full(shape, dilation_value, input_np.dtype)
    result[tuple(slice(None, None, step) for step in strides)] = input_np
    return result


def get_injective_schedule(target: Any) -> Callable[..., Any]:
    keys = Target(target).keys
    if "cpu" not in keys and "cuda" not in keys:
        raise ArgumentError(f"there are default schedules only for CPU and CUDA targets, got {target}")
    return cuda.schedule_injective if "cuda" in keys else generic.schedule_injective


get_elemwise_schedule = get_broadcast_schedule = get_reduce_schedule = get_injective_schedule


def get_conv2d_nchw_implement(target: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The operator and its schedule."""
    return nn.conv2d_nchw, get_injective_schedule(target)
