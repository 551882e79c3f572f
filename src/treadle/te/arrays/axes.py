"""Axes as callers name them."""

from __future__ import annotations

from collections.abc import Sequence

from treadle.errors import ArgumentError
from treadle.te.tensor import Tensor

Axes = int | Sequence[int] | None


def axis_number(x: Tensor, axis: int) -> int:
    if not -x.ndim <= axis < x.ndim:
        raise ArgumentError(f"{x.name} has {x.ndim} dimensions, so it has no axis {axis}")
    return int(axis) % x.ndim


def axis_numbers(x: Tensor, axis: Axes) -> list[int]:
    """In rising order. None is all of them."""
    given = range(x.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    return sorted({axis_number(x, at) for at in given})
