"""Resize: along each axis, a result is a weighted sum of a few elements, by tables that are worked out at load."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treadle import ir, te, topi
from treadle.graph.network import shape_of
from treadle.onnx.node import Node, one_of
from treadle.te import Tensor
from treadle.te.broadcast import from_axes
from treadle.topi.reduction import as_type, working_type

#: Where a result lies in the source, given its index, the scale, the old extent and the new.
_PLACES: dict[str, Callable[[np.ndarray, float, int, int], np.ndarray]] = {
    "half_pixel": lambda i, scale, old, new: (i + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda i, scale, old, new: (old - new / scale) / 2 + (i + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda i, scale, old, new: ((i + 0.5) / scale - 0.5) * (new > 1),
    "align_corners": lambda i, scale, old, new: i * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda i, scale, old, new: i / scale,
    "tf_half_pixel_for_nn": lambda i, scale, old, new: (i + 0.5) / scale,
}
_NEAREST: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda place: np.ceil(place - 0.5),
    "round_prefer_ceil": lambda place: np.floor(place + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _taps(places: np.ndarray, cubic: float | None, stretch: float) -> tuple[np.ndarray, np.ndarray]:
    """For each place, the indices around it and their weights. A `stretch` over 1 widens the filter."""
    reach = int(np.ceil((1 if cubic is None else 2) * stretch))
    indices = np.floor(places)[:, None] + np.arange(1 - reach, reach + 1)
    d = np.abs(indices - places[:, None]) / stretch
    if cubic is None:
        return indices, np.maximum(1 - d, 0)
    near, far = ((cubic + 2) * d - (cubic + 3)) * d * d + 1, cubic * (d - 1) * (d - 2) ** 2
    return indices, np.where(d <= 1, near, far * (d < 2))


def _resampled(node: Node, x: Tensor, axis: int, indices: np.ndarray, weights: np.ndarray | None) -> Tensor:
    table = node.constant(indices.clip(0, shape_of(x)[axis] - 1), "int32")
    if weights is None:
        return topi.take(x, table, axis)
    factors, k = node.constant(weights, x.dtype), te.reduce_axis((0, weights.shape[1]), "k")

    def element(i: Sequence[Any]) -> ir.Expr:
        place = te.min(te.max(table(i[axis], k), 0), x.shape[axis] - 1)  # in plain sight, so that it needs no check
        return te.sum(x(*i[:axis], place, *i[axis + 1 :]) * factors(i[axis], k), axis=k)

    return from_axes("T", "", [*x.shape[:axis], len(indices), *x.shape[axis + 1 :]], element)


def _sizes(node: Node, old: np.ndarray, scales: Any, sizes: Any, policy: str) -> tuple[np.ndarray, np.ndarray]:
    if sizes is None or not shape_of(sizes)[0]:
        return np.floor(old.astype("float32") * node.array(scales)).astype(int), node.array(scales).astype(float)
    if one_of(policy, ("stretch", "not_larger", "not_smaller"), "the policy") == "stretch":
        return node.array(sizes), node.array(sizes) / old
    scale = (min if policy == "not_larger" else max)(node.array(sizes) / old)
    return np.floor(old * scale + 0.5).astype(int), np.full(len(old), scale)


def resize(
    node: Node,
    x: Tensor,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    place_of = _PLACES.get(one_of(coordinate_transformation_mode, (*_PLACES, "tf_crop_and_resize"), "the mapping"))
    is_nearest, chosen = one_of(mode, ("nearest", "linear", "cubic"), "the mode") == "nearest", node.axes(x, axes)
    olds, result = np.take(shape_of(x), chosen), x if is_nearest else as_type(x, working_type(x.dtype))
    if not is_nearest and "float" not in x.dtype:
        raise ValueError("only floats are interpolated")
    plans = zip(chosen, olds, *_sizes(node, olds, scales, sizes, keep_aspect_ratio_policy), strict=True)
    outside = np.zeros([1] * x.ndim, bool)
    for n, (axis, old, new, scale) in enumerate(plans):
        if place_of is None:
            start, end = node.array(roi).astype(float).reshape(2, -1)[:, n] * (old - 1)
            places = (
                start + np.arange(new) * (end - start) / (scale * old - 1) if new > 1 else np.array([start + end]) / 2
            )
            outside = outside | ((places < 0) | (places > old - 1)).reshape(-1, *[1] * (x.ndim - axis - 1))
        else:
            places = place_of(np.arange(new), scale, old, new)
        if new == old and (places == np.arange(new)).all():
            continue
        if is_nearest:
            rounded = _NEAREST[one_of(nearest_mode, list(_NEAREST), "the rounding")](places)
            result = _resampled(node, result, axis, rounded, None)
        else:
            stretch = max(1 / scale, 1) if antialias else 1
            indices, weights = _taps(places, cubic_coeff_a if mode == "cubic" else None, stretch)
            weights = weights * ((indices >= 0) & (indices < old)) if exclude_outside else weights
            result = _resampled(node, result, axis, indices, weights / weights.sum(1, keepdims=True))
    if outside.any():
        result = topi.where(node.constant(outside), ir.const(extrapolation_value).astype(result.dtype), result)
    return as_type(result, x.dtype)


OPERATORS: dict[str, Callable[..., Any]] = {"Resize": resize}
