"""Resizing. A layout names the axes, and D, H and W are those that are resized."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ops
from treadle.errors import ArgumentError
from treadle.ops.resize import MAPPINGS, ROUNDINGS, Method, Stretch
from treadle.te import Tensor, sizes

__all__ = ["resize1d", "resize2d", "resize3d", "upsampling"]

_MODES = {"nearest_neighbor": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic", "bicubic": "cubic"}


def _resizer(usual: str) -> Any:
    def resize(
        data: Tensor,
        size: Sequence[Any],
        layout: str = usual,
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        bicubic_alpha: float = -0.5,
        bicubic_exclude: Any = 0,
        out_dtype: str | None = None,
    ) -> Tensor:
        mapping = coordinate_transformation_mode
        rounding = rounding_method or ("round" if mapping == "align_corners" else "floor")
        rounding = "round_prefer_ceil" if rounding == "round" else rounding
        for given, known in ((method, _MODES), (mapping, MAPPINGS), (rounding, ROUNDINGS)):
            if given not in known:
                raise ArgumentError(f"a resize has no {given!r}; choose from {', '.join(known)}")
        if sorted(layout) != sorted(usual) or data.ndim != len(layout) or len(size) != len(layout) - 2:
            raise ArgumentError(f"cannot resize {data!r} to {size!r} in the layout {layout!r}; its letters are {usual}")
        axes = map(layout.index, usual[2:])
        stretches = [Stretch(at, new, new, sizes.simple(data.shape[at])) for at, new in zip(axes, size)]
        own = Method(_MODES[method], mapping, rounding, bicubic_alpha, False, bool(bicubic_exclude))
        return ops.resize.resize(ops.as_type(data, out_dtype or data.dtype), stretches, own)

    return resize


resize1d, resize2d, resize3d = map(_resizer, ("NCW", "NCHW", "NCDHW"))


def upsampling(
    data: Tensor,
    scale_h: float,
    scale_w: float,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> Tensor:
    extents = dict(zip(layout, sizes.shape_of(data)))
    size = [
        extents.get(axis, 1) * int(scale) if scale % 1 == 0 else round(sizes.pinned(extents.get(axis, 1)) * scale)
        for axis, scale in (("H", scale_h), ("W", scale_w))
    ]
    return resize2d(data, size, layout, method, "align_corners" if align_corners else "asymmetric")
