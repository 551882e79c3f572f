"""Convolution. A layout names the axes: N batch, C channel, O and I a filter's out and in, D, H, W space."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ir, te
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError
from treadle.ops import convolution
from treadle.ops.convolution import STEP_NAMES
from treadle.ops.elementwise import as_type
from treadle.ops.padding import get_pad_tuple, parse_window
from treadle.te import sizes
from treadle.te.broadcast import from_axes, stored_as
from treadle.te.promotion import product_type, working_type
from treadle.te.winograd import winograd_stages

_FILTER_LAYOUTS = {"NCHW": "OIHW", "NHWC": "HWIO", "HWCN": "HWIO", "NCW": "OIW", "NWC": "WIO"}
_FILTER_LAYOUTS |= {"NCDHW": "OIDHW", "NDHWC": "DHWIO"}


def _convolved(
    data: te.Tensor,
    weight: te.Tensor,
    layout: str,
    weight_layout: str,
    options: Sequence[Any],
    groups: int,
    out_dtype: str | None,
) -> te.Tensor:
    """`options` are the strides, the padding and the dilation. The layouts may have the blocks c, i and o."""
    taps = dict(zip(weight_layout, weight.shape))
    window = parse_window(layout, [taps.get(a, 1) for a in layout if a in "DHW"], *options)
    return convolution.convolve_in(data, weight, weight_layout, window, groups, out_dtype)


def conv2d(
    input: te.Tensor,
    filter: te.Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    layout: str = "NCHW",
    out_dtype: str | None = None,
    groups: int = 1,
) -> te.Tensor:
    """The filter is OIHW for NCHW data, and HWIO for NHWC or HWCN."""
    if len(layout) != 4 or layout not in _FILTER_LAYOUTS:
        raise ArgumentError(f"the layout of conv2d is NCHW, NHWC or HWCN, got {layout!r}")
    return _convolved(input, filter, layout, _FILTER_LAYOUTS[layout], (strides, padding, dilation), groups, out_dtype)


def conv1d(
    data: te.Tensor,
    kernel: te.Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    layout: str = "NCW",
    out_dtype: str | None = None,
    groups: int = 1,
) -> te.Tensor:
    """The filter is OIW for NCW data, and WIO for NWC."""
    if layout not in ("NCW", "NWC"):
        raise ArgumentError(f"the layout of conv1d is NCW or NWC, got {layout!r}")
    return _convolved(data, kernel, layout, _FILTER_LAYOUTS[layout], (strides, padding, dilation), groups, out_dtype)


def _in_layout(layout: str) -> Any:
    def convolve(
        Input: te.Tensor, Filter: te.Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: str | None = None
    ) -> te.Tensor:
        return _convolved(Input, Filter, layout, _FILTER_LAYOUTS[layout], (stride, padding, dilation), 1, out_dtype)

    return convolve


def _grouped_in_layout(layout: str) -> Any:
    def convolve(
        Input: te.Tensor,
        Filter: te.Tensor,
        stride: Any,
        padding: Any,
        dilation: Any,
        groups: int,
        out_dtype: str | None = None,
    ) -> te.Tensor:
        return conv2d(Input, Filter, stride, padding, dilation, layout, out_dtype, groups)

    return convolve


conv2d_nchw, conv2d_nhwc, conv2d_hwcn = map(_in_layout, ("NCHW", "NHWC", "HWCN"))
conv3d_ncdhw, conv3d_ndhwc = map(_in_layout, ("NCDHW", "NDHWC"))
group_conv2d_nchw, group_conv2d_nhwc = map(_grouped_in_layout, ("NCHW", "NHWC"))


def _transposed(layout: str) -> Any:
    def convolve(
        Input: te.Tensor,
        Filter: te.Tensor,
        strides: Any,
        padding: Any,
        out_dtype: str | None = None,
        output_padding: Any = 0,
    ) -> te.Tensor:
        """The filter starts with its inputs, and then has its outputs."""
        if Input.ndim != len(layout) or Filter.ndim != len(layout):
            raise ArgumentError(f"expected {layout} data and an IO{layout[2:]} filter, got {Input!r} and {Filter!r}")
        window = parse_window(layout, sizes.shape_of(Filter)[2:], strides, padding, 1)
        after = [cut - more for cut, more in zip(window.after, get_pad_tuple(output_padding, window.sizes))]
        x, w = (as_type(own, out_dtype or own.dtype) for own in (Input, Filter))
        return convolution.convolve_transposed(x, w, None, window._replace(after=after), 1)

    return convolve


conv1d_transpose_ncw, conv2d_transpose_nchw, conv3d_transpose_ncdhw = map(_transposed, ("NCW", "NCHW", "NCDHW"))


def conv2d_NCHWc(
    data: te.Tensor, kernel: te.Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: str | None = None
) -> te.Tensor:
    """On blocked channels: the data is NCHWc and the filter OIHWio, as `layout_transform` makes them."""
    return _convolved(data, kernel, "NCHWc", "OIHWio", (stride, padding, dilation), 1, out_dtype)


def conv2d_winograd_nchw(Input: te.Tensor, Filter: te.Tensor, padding: Any, tile_size: int = 4) -> te.Tensor:
    """`conv2d_nchw` at stride 1 by Winograd's method, with none of the guard that `compile` gives its own."""
    direct: Any = conv2d_nchw(Input, Filter, 1, padding, 1).op
    return winograd_stages(direct, tile_size)[-1].output(0)


def _depthwise(layout: str, weight_layout: str) -> Any:
    def convolve(
        Input: te.Tensor, Filter: te.Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: str | None = None
    ) -> te.Tensor:
        """The filter has an axis for the channel, and after it one for the results of each channel."""
        extents, at = dict(zip(weight_layout, Filter.shape)), layout.index("C")
        dtype = out_dtype or product_type(Input.dtype, Filter.dtype)
        if Input.ndim != 4 or Filter.ndim != 4 or not Simplifier().equal(Input.shape[at], extents["C"]):
            raise ArgumentError(f"expected {layout} data and a {weight_layout} filter, got {Input!r} and {Filter!r}")
        window = parse_window(layout, (extents["H"], extents["W"]), stride, padding, dilation)
        source, steps = (
            window.padded(Input, 0.0, "PaddedInput"),
            {a: te.reduce_axis((0, extents[a]), STEP_NAMES[a]) for a in "HW"},
        )

        def element(indices: Sequence[Any]) -> ir.Expr:
            own = dict(zip(layout, indices))
            read = {**own, **window.positions(own, steps), "C": own["C"] // extents["M"]}
            picked = {**steps, "C": read["C"], "M": own["C"] % extents["M"]}
            pair = source(*(read[a] for a in layout)), Filter(*(picked[a] for a in weight_layout))
            return te.sum(
                pair[0].astype(working_type(dtype)) * pair[1].astype(working_type(dtype)), list(steps.values())
            )

        shape = window.result_shape(source)
        shape[at] *= extents["M"]
        return stored_as(from_axes("DepthwiseConv2d", f"depthwise_conv2d_{layout.lower()}", shape, element), dtype)

    return convolve


depthwise_conv2d_nchw, depthwise_conv2d_nhwc = _depthwise("NCHW", "CMHW"), _depthwise("NHWC", "HWCM")
