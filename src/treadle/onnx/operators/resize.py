"""Resize, and Upsample before it."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from treadle.onnx.node import Node, Operator, one_of
from treadle.ops import resize as resizing
from treadle.ops.resize import Method, Stretch
from treadle.te import Tensor, sizes


def _meant(value: Any) -> Fraction:
    """The plain fraction that a float was rounded from, such as 1 / 3, or else nearly its value."""
    exact = Fraction(float(value))
    plain = (exact.limit_denominator(1 << bits) for bits in range(0, 13, 3))
    return next((own for own in plain if type(value)(float(own)) == value), exact.limit_denominator(1 << 24))


def _by_scale(axis: int, old: sizes.Size, scale: Any) -> Stretch:
    up, down = _meant(scale).as_integer_ratio()
    return Stretch(axis, int(np.float32(old) * scale) if isinstance(old, int) else old * up // down, up, down)


def _by_size(axis: int, old: sizes.Size, new: sizes.Size) -> Stretch:
    if isinstance(old, int) and isinstance(new, int):
        return Stretch(axis, new, *Fraction(new, old or 1).as_integer_ratio())
    times = sizes.quotient(new, old)
    return (
        Stretch(axis, new, times, 1)
        if isinstance(times, int) and sizes.is_same(times * old, new)
        else Stretch(axis, new, new, old)
    )


def _stretches(node: Node, x: Tensor, axes: list[int], scales: Any, given: Any, policy: str) -> list[Stretch]:
    olds = [sizes.simple(x.shape[axis]) for axis in axes]
    if given is None or sizes.is_fixed(given.shape[0], 0):
        return [_by_scale(*own) for own in zip(axes, olds, node.array(scales), strict=True)]
    if one_of(policy, ("stretch", "not_larger", "not_smaller"), "the policy") == "stretch":
        return [_by_size(*own) for own in zip(axes, olds, node.sizes(given), strict=True)]
    ratios = (Fraction(new, int(old) or 1) for new, old in zip(node.ints(given), olds, strict=True))
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    up, down = scale.as_integer_ratio()
    return [Stretch(axis, math.floor(old * scale + Fraction(1, 2)), up, down) for axis, old in zip(axes, olds)]


def resize(
    node: Node,
    x: Tensor,
    roi: Any = None,
    scales: Any = None,
    given: Any = None,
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
    stretches = _stretches(node, x, node.axes(x, axes), scales, given, keep_aspect_ratio_policy)
    mapping = one_of(coordinate_transformation_mode, list(resizing.MAPPINGS), "the mapping")
    if mapping == "tf_crop_and_resize":
        ends = node.array(roi).reshape(2, -1).T
        stretches = [own._replace(crop=(_meant(a), _meant(b))) for own, (a, b) in zip(stretches, ends, strict=True)]
    rounding = one_of(nearest_mode, list(resizing.ROUNDINGS), "the rounding")
    options = cubic_coeff_a, bool(antialias), bool(exclude_outside), extrapolation_value
    if one_of(mode, ("nearest", "linear", "cubic"), "the mode") == "nearest" and node.opset < 11:
        for own in stretches:  # the rounding depended on which way it scales
            x = resizing.resize(x, [own], Method(mode, mapping, "floor" if own.up >= own.down else "ceil"))
        return x
    return resizing.resize(x, stretches, Method(mode, mapping, rounding, *options))


OPERATORS: dict[str, Operator] = {"Resize": resize, "Upsample": resize}
