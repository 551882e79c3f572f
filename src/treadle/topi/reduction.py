"""Reductions over some axes of a tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle import te
from treadle.errors import ArgumentError
from treadle.te.broadcast import from_axes


def axis_number(data: te.Tensor, axis: int) -> int:
    if not -data.ndim <= axis < data.ndim:
        raise ArgumentError(f"{data.name} has {data.ndim} dimensions, so it has no axis {axis}")
    return axis % data.ndim


def _reduction(reducer: Callable[..., Any]) -> Callable[..., te.Tensor]:
    def reduce(data: te.Tensor, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> te.Tensor:
        listed = range(data.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis]
        gone = {
            at: te.reduce_axis((0, data.shape[at]), f"k{at}") for at in sorted({axis_number(data, a) for a in listed})
        }
        kept = [at for at in range(data.ndim) if keepdims or at not in gone]

        def element(indices: Sequence[Any]) -> Any:
            point = {**dict(zip(kept, indices)), **gone}
            return reducer(data(*(point[at] for at in range(data.ndim))), axis=list(gone.values()))

        return from_axes(
            f"{data.name}_red", "comm_reduce", [1 if at in gone else data.shape[at] for at in kept], element
        )

    return reduce


sum, max, min = _reduction(te.sum), _reduction(te.max), _reduction(te.min)
