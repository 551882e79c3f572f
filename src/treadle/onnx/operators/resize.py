"""Operators that read images between their pixels."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from treadle import ir, te
from treadle.errors import ArgumentError
from treadle.graph import values
from treadle.ir import op
from treadle.onnx.node import Node, Operator, one_of
from treadle.ops import resize as resizing
from treadle.ops import sampling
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


def _by_unknown_scale(node: Node, axis: int, old: sizes.Size, scale: ir.Expr) -> Stretch:
    """As `_meant` would read it, but in a kernel."""
    k, wide = te.reduce_axis((1, 4097), "k"), scale.astype("float64")
    is_meant = (te.nearbyint(wide * k.var.astype("float64")) / k.var.astype("float64")).astype(scale.dtype).equal(scale)
    down = te.compute((), lambda: te.min(ir.Select(is_meant, k.var, ir.const(1 << 24, k.var.dtype)), k))
    parts = te.floor(op.cast(scale.dtype, old) * scale), te.nearbyint(wide * down().astype("float64")), down()
    extent, up, below = (part.astype("int64") for part in parts)
    ratio = node.sizes(te.compute([3], lambda i: ir.Select(i < 1, extent, ir.Select(i < 2, up, below))))
    sizes.require(op.all_of(ratio[0] >= 0, ratio[1] > 0, ratio[2] > 0), "a scale must be positive")
    return Stretch(axis, *ratio)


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
        if not sizes.same_shapes(scales.shape, [len(axes)]):
            raise ArgumentError(f"it takes one scale for each of {len(axes)} axes")
        known = enumerate(values.known_elements(node.graph, node.small(scales)))
        return [
            _by_scale(axis, old, np.float32(own.value))
            if type(own) is ir.FloatImm
            else _by_unknown_scale(node, axis, old, scales(at))
            for axis, old, (at, own) in zip(axes, olds, known, strict=True)
        ]
    if not sizes.same_shapes(given.shape, [len(axes)]):
        raise ArgumentError(f"it takes one size for each of {len(axes)} axes")
    if one_of(policy, ("stretch", "not_larger", "not_smaller"), "the policy") == "stretch":
        return [_by_size(*own) for own in zip(axes, olds, node.sizes(given), strict=True)]
    ratios = (Fraction(new, sizes.pinned(old) or 1) for new, old in zip(node.ints(given), olds, strict=True))
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    up, down = scale.as_integer_ratio()
    return [
        Stretch(axis, math.floor(sizes.pinned(old) * scale + Fraction(1, 2)), up, down) for axis, old in zip(axes, olds)
    ]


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
        if not sizes.same_shapes(roi.shape, [2 * len(stretches)]):
            raise ArgumentError(f"its region takes a start and an end for each of {len(stretches)} axes")
        ends = node.array(roi).reshape(2, -1).T
        stretches = [own._replace(crop=(_meant(a), _meant(b))) for own, (a, b) in zip(stretches, ends, strict=True)]
    rounding = one_of(nearest_mode, list(resizing.ROUNDINGS), "the rounding")
    options = cubic_coeff_a, bool(antialias), bool(exclude_outside), extrapolation_value
    if one_of(mode, ("nearest", "linear", "cubic"), "the mode") == "nearest" and node.opset < 11:
        for own in stretches:  # the rounding depended on which way it scales
            x = resizing.resize(
                x, [own], Method(mode, mapping, "floor" if sizes.decide(own.up >= own.down) else "ceil")
            )
        return x
    return resizing.resize(x, stretches, Method(mode, mapping, rounding, *options))


def grid_sample(
    node: Node, x: Tensor, grid: Tensor, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    method = one_of(mode.removeprefix("bi"), ("nearest", "linear", "cubic"), "the mode")
    edges = one_of(padding_mode, ("zeros", "border", "reflection"), "the padding")
    return sampling.grid_sample(x, grid, method, edges, bool(align_corners))


def roi_align(
    node: Node,
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    is_max, shifts = one_of(mode, ("avg", "max"), "the mode") == "max", coordinate_transformation_mode == "half_pixel"
    shape = output_height, output_width
    return sampling.roi_align(
        x, boxes, images, shape, spatial_scale, sampling_ratio, is_max, shifts and node.opset >= 16
    )


OPERATORS: dict[str, Operator] = {
    "GridSample": grid_sample,
    "MaxRoiPool": lambda node, x, boxes, pooled_shape, spatial_scale: sampling.roi_pool(
        x, boxes, pooled_shape, spatial_scale
    ),
    "Resize": resize,
    "RoiAlign": roi_align,
    "Upsample": resize,
}
