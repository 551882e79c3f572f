"""Dense layers and layer normalisation, with their classic signatures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ops, te
from treadle.errors import ArgumentError
from treadle.te import sizes
from treadle.te.arrays.axes import axis_numbers


def dense(data: te.Tensor, weight: te.Tensor, bias: te.Tensor | None = None, out_dtype: str | None = None) -> te.Tensor:
    """The weight is [out, in]."""
    return ops.product("dense", data, weight, (False, True), out_dtype, bias)


def batch_matmul(
    tensor_a: te.Tensor,
    tensor_b: te.Tensor,
    oshape: Any = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> te.Tensor:
    """By default the operands are [batch, m, k] and [batch, n, k]. `oshape` follows from them, and is ignored."""
    return ops.product("batch_matmul", tensor_a, tensor_b, (transpose_a, transpose_b), out_dtype)


def layer_norm(
    data: te.Tensor,
    gamma: te.Tensor | None = None,
    beta: te.Tensor | None = None,
    axis: int | Sequence[int] = -1,
    epsilon: float = 1e-5,
) -> te.Tensor:
    """Zero mean and unit variance over the given axes, then `gamma` and `beta`, which have those axes' shape."""
    axes = axis_numbers(data, axis)
    shape = [data.shape[at] for at in axes]

    def spread(given: te.Tensor | None) -> te.Tensor | None:
        if given is not None and not sizes.same_shapes(given.shape, shape):
            raise ArgumentError(f"in layer_norm, {given.name} must have the shape {shape}, got {given!r}")
        if given is None or axes == list(range(data.ndim - len(axes), data.ndim)):
            return given
        return ops.reshape(given, [extent if at in axes else 1 for at, extent in enumerate(data.shape)])

    return ops.normalization.standardize(data, axes, epsilon, spread(gamma), spread(beta)).result
