"""What each kind of serial operation gives, in plain NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treadle import ir
from treadle.errors import BoundsError
from treadle.te.serial import OrderOp, PrefixOp, ScatterOp, SerialOp, SortOp

#: Gives an expression at every point of some axes, as an array of their shape.
Values = Callable[[ir.Expr, Sequence[ir.IterVar]], np.ndarray]

_UFUNCS: dict[str, Any] = {"add": np.add, "multiply": np.multiply, "max": np.maximum, "min": np.minimum}


def _scattered(own: ScatterOp, values: Values) -> np.ndarray:
    result = values(own.body[0], own.axis[: own.rank]).copy()
    chosen, *parts = (values(x, own.axis[own.rank :]) for x in own.body[1:])
    updates, *place = (part[chosen] for part in parts)
    for index, extent in zip(place, result.shape):
        if len(wrong := index[(index < 0) | (index >= extent)]):
            raise BoundsError(f"the index {wrong[0]} is out of range for the extent {extent}")
    flat = np.ravel_multi_index(place, result.shape) if place and len(updates) else np.zeros(len(updates), int)
    if own.fold == "replace":
        result.reshape(-1)[flat] = updates
    else:
        _UFUNCS[own.fold].at(result.reshape(-1), flat, updates)
    return result


def _sorted(own: SortOp, values: Values) -> np.ndarray:
    keys, takes_part = (values(x, [*own.axis[:-2], own.axis[-1]]) for x in own.body)
    result = values(ir.const(-1, "int64"), own.axis[:-1]).copy()
    order = np.lexsort((keys, ~takes_part))[..., : result.shape[-1]]
    result[..., : order.shape[-1]] = np.where(np.take_along_axis(takes_part, order, -1), order, -1)
    return result


def _kept(own: SerialOp, values: Values) -> np.ndarray:
    takes_part, conflicts, limit = (values(x, own.axis[: own.rank + (at == 1)]) for at, x in enumerate(own.body))
    kept = np.zeros_like(takes_part)
    for at in range(kept.shape[-1]):
        kept[..., at] = takes_part[..., at] & ~(conflicts[..., at, :] & kept).any(-1) & (kept.sum(-1) < limit[..., at])
    return kept


def serial_values(own: SerialOp, values: Values) -> np.ndarray:
    if isinstance(own, PrefixOp):
        terms = values(own.body[0], own.axis)
        working = "float64" if terms.dtype.kind == "f" else terms.dtype
        return _UFUNCS[own.fold].accumulate(terms, own.along, working).astype(terms.dtype)
    if isinstance(own, OrderOp):
        return np.sort(values(own.body[0], own.axis))[..., :: -1 if own.descending else 1].copy()
    if isinstance(own, ScatterOp):
        return _scattered(own, values)
    return _sorted(own, values) if isinstance(own, SortOp) else _kept(own, values)
