"""Resize: along each axis, a result is a weighted sum of a few elements, by tables that are worked out at load."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from treadle import ir, te, topi
from treadle.graph.network import shape_of
from treadle.ir.dtype import info
from treadle.onnx.node import Node, one_of
from treadle.te import Tensor
from treadle.te.broadcast import elementwise, from_axes, stored_as
from treadle.te.promotion import working_type
from treadle.topi.reduction import as_type

HALF = Fraction(1, 2)

#: Where a result lies in the source, given its index, the scale, the old extent and the new. These are exact
#: fractions, since the least error at the boundary of a pixel picks its neighbour.
_PLACES: dict[str, Callable[[int, Fraction, int, int], Any]] = {
    "half_pixel": lambda i, scale, old, new: (i + HALF) / scale - HALF,
    "half_pixel_symmetric": lambda i, scale, old, new: (old - new / scale) / 2 + (i + HALF) / scale - HALF,
    "pytorch_half_pixel": lambda i, scale, old, new: (i + HALF) / scale - HALF if new > 1 else 0,
    "align_corners": lambda i, scale, old, new: Fraction(i * (old - 1), max(new - 1, 1)),
    "asymmetric": lambda i, scale, old, new: i / scale,
    "tf_half_pixel_for_nn": lambda i, scale, old, new: (i + HALF) / scale,
}
_NEAREST: dict[str, Callable[[Fraction], int]] = {
    "round_prefer_floor": lambda place: math.ceil(place - HALF),
    "round_prefer_ceil": lambda place: math.floor(place + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}
#: The tables of one axis are worked out element by element.
MAX_EXTENT = 1 << 24


def _meant(value: Any) -> Fraction:
    """The plain fraction that a float was rounded from, such as 1 / 3, or else its exact value."""
    exact = Fraction(float(value))
    plain = (exact.limit_denominator(1 << bits) for bits in range(0, 13, 3))
    return next((fraction for fraction in plain if type(value)(float(fraction)) == value), exact)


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

    is_dense = weights.all()

    def element(i: Sequence[Any]) -> ir.Expr:
        place = te.min(te.max(table(i[axis], k), 0), x.shape[axis] - 1)  # in plain sight, so that it needs no check
        term = x(*i[:axis], place, *i[axis + 1 :]) * (factor := factors(i[axis], k))
        # A neighbour of no weight is no term, even if it is not finite.
        return te.sum(term if is_dense else ir.Select(factor.equal(0), factor, term), axis=k)

    return from_axes("T", "", [*x.shape[:axis], len(indices), *x.shape[axis + 1 :]], element)


def _sizes(node: Node, olds: list[int], scales: Any, sizes: Any, policy: str) -> tuple[list[int], list[Fraction]]:
    if sizes is None or not shape_of(sizes)[0]:
        given = node.array(scales)
        return list(map(int, np.array(olds, "float32") * given)), list(map(_meant, given))
    ratios = [Fraction(new, old or 1) for new, old in zip(node.ints(sizes), olds, strict=True)]
    if one_of(policy, ("stretch", "not_larger", "not_smaller"), "the policy") == "stretch":
        return node.ints(sizes), ratios
    scale = (min if policy == "not_larger" else max)(ratios)
    return [math.floor(old * scale + HALF) for old in olds], [scale] * len(olds)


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
    is_real = info(x.dtype).is_float
    working = working_type(x.dtype) if is_real else "float32" if info(x.dtype).bits <= 8 else "float64"
    olds, result = [shape_of(x)[axis] for axis in chosen], x if is_nearest else as_type(x, working)
    plans = zip(chosen, olds, *_sizes(node, olds, scales, sizes, keep_aspect_ratio_policy), strict=True)
    outside = np.zeros([1] * x.ndim, bool)
    for n, (axis, old, new, scale) in enumerate(plans):
        if not 0 <= new <= MAX_EXTENT:
            raise ValueError(f"it would give an axis the extent {new}; the limit is {MAX_EXTENT}")
        if place_of is None:
            start, end = (_meant(side) * (old - 1) for side in node.array(roi).reshape(2, -1)[:, n])
            places = [start + (end - start) * (Fraction(i, new - 1) if new > 1 else HALF) for i in range(new)]
            is_outside = np.array([not 0 <= place <= old - 1 for place in places], bool)
            outside = outside | is_outside.reshape(-1, *[1] * (x.ndim - axis - 1))
        else:
            places = [place_of(i, scale, old, new) for i in range(new)]
        if places == list(range(old)):
            continue
        if is_nearest:
            # Before opset 11, that depends on which way it scales.
            way = nearest_mode if node.opset >= 11 else "floor" if scale >= 1 else "ceil"
            rounded = list(map(_NEAREST[one_of(way, list(_NEAREST), "the rounding")], places))
            result = _resampled(node, result, axis, np.array(rounded, int), None)
        else:
            stretch = max(float(1 / scale), 1) if antialias else 1
            indices, weights = _taps(np.array(places, float), cubic_coeff_a if mode == "cubic" else None, stretch)
            weights = weights * ((indices >= 0) & (indices < old)) if exclude_outside else weights
            result = _resampled(node, result, axis, indices, weights / weights.sum(1, keepdims=True))
    if outside.any():
        result = topi.where(node.constant(outside), ir.const(extrapolation_value).astype(result.dtype), result)
    return stored_as(result if is_real or is_nearest else elementwise("T", te.nearbyint, result), x.dtype)


OPERATORS: dict[str, Callable[..., Any]] = {"Resize": resize, "Upsample": resize}
