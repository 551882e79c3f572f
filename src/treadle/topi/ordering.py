"""Running totals, sorts, searches and scatters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle import ops
from treadle.errors import ArgumentError
from treadle.te import Tensor

__all__ = ["argsort", "cumprod", "cumsum", "scatter", "scatter_add", "searchsorted", "sort", "topk"]


def _running(total: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def running(data: Tensor, axis: int | None = None, dtype: str | None = None, exclusive: Any = None) -> Tensor:
        """With no axis, over the flattened data."""
        return total(data.reshape(-1) if axis is None else data, axis or 0, dtype or None, bool(exclusive))

    return running


cumsum, cumprod = _running(ops.cumulative_sum), _running(ops.cumulative_prod)


def sort(data: Tensor, axis: int = -1, is_ascend: Any = 1) -> Tensor:
    return ops.sort(data, axis, not is_ascend)


def argsort(
    data: Tensor, valid_count: Any = None, axis: int = -1, is_ascend: Any = 1, dtype: str = "float32"
) -> Tensor:
    if valid_count is not None:
        raise ArgumentError("argsort takes no valid_count; give the other elements a value that sorts last")
    return ops.as_type(ops.argsort(data, axis, not is_ascend), dtype)


def topk(
    data: Tensor, k: int = 1, axis: int = -1, ret_type: str = "both", is_ascend: Any = False, dtype: str = "int64"
) -> Any:
    """A `k` below 1 takes all."""
    if ret_type not in ("both", "values", "indices"):
        raise ArgumentError(f'ret_type is "both", "values" or "indices", got {ret_type!r}')
    values, places = ops.topk(data, data.shape[axis] if k < 1 else k, axis, not is_ascend)
    places = ops.as_type(places, dtype)
    return {"both": [values, places], "values": values, "indices": places}[ret_type]


def searchsorted(sorted_sequence: Tensor, values: Tensor, right: bool = False, out_dtype: str = "int64") -> Tensor:
    return ops.as_type(ops.searchsorted(sorted_sequence, values, "right" if right else "left"), out_dtype)


def scatter(data: Tensor, indices: Tensor, updates: Tensor, axis: int = 0) -> Tensor:
    return ops.scatter_along_axis(data, indices, updates, axis)


def scatter_add(data: Tensor, indices: Tensor, updates: Tensor, axis: int = 0) -> Tensor:
    return ops.scatter_along_axis(data, indices, updates, axis, "add")
