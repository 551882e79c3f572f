"""Convolution and pooling, in one to three dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle import topi
from treadle.graph.network import shape_of
from treadle.onnx.node import Node, one_of
from treadle.te import Tensor
from treadle.te.broadcast import from_axes
from treadle.topi.nn.convolution import convolve_in
from treadle.topi.nn.padding import Window, parse_window
from treadle.topi.nn.pooling import pool

_PADDINGS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _halves(totals: Sequence[int], is_upper: bool) -> list[int]:
    before = [(total + (not is_upper)) // 2 for total in totals]
    return [*before, *(total - own for total, own in zip(totals, before))]


def _reaches(window: Window) -> list[int]:
    return [(size - 1) * gap + 1 for size, gap in zip(window.sizes, window.dilations)]


def _window(
    x: Tensor,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    dilations: Any = 1,
    pads: Any = 0,
    strides: Any = 1,
) -> Window:
    if not 3 <= x.ndim == len(kernel_shape) + 2 <= 5 or min(kernel_shape) < 1:
        raise ValueError(f"a window has a positive size for each of one to three dimensions, got {kernel_shape}")
    window = parse_window("NC" + "DHW"[5 - x.ndim :], kernel_shape, strides, pads, dilations)
    if one_of(auto_pad, _PADDINGS, "auto_pad").startswith("SAME"):
        steps = zip(shape_of(x)[2:], window.strides, _reaches(window))
        totals = [max((-(-n // stride) - 1) * stride + reach - n, 0) for n, stride, reach in steps]
        window = parse_window(
            window.layout, kernel_shape, strides, _halves(totals, auto_pad == "SAME_UPPER"), dilations
        )
    if min(*window.before, *window.after) < 0:
        raise ValueError(f"padding cannot be negative, got {pads}")
    return window


def _convolved(x: Tensor, w: Tensor, bias: Tensor | None, window: Window, group: int) -> Tensor:
    options = window.strides, [*window.before, *window.after], window.dilations
    result = convolve_in(x, w, window.layout, "OI" + window.layout[2:], options, group, None)
    return result if bias is None else result + topi.expand_dims(bias, 1, x.ndim - 2)


def conv(
    node: Node, x: Tensor, w: Tensor, bias: Any = None, group: int = 1, kernel_shape: Any = None, **geometry: Any
) -> Tensor:
    return _convolved(x, w, bias, _window(x, shape_of(w)[2:], **geometry), group)


def conv_transpose(
    node: Node,
    x: Tensor,
    w: Tensor,
    bias: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    auto_pad: str = "NOTSET",
    output_padding: Any = None,
    output_shape: Any = None,
    **geometry: Any,
) -> Tensor:
    """A plain convolution, with the filter turned round, of the input spread out by the strides."""
    (channels, each, *sizes), rank = shape_of(w), x.ndim - 2
    window, extra = _window(x, sizes, **geometry), output_padding or [0] * rank
    reaches, cut = _reaches(window), [*window.before, *window.after]
    if output_shape is None and one_of(auto_pad, _PADDINGS, "auto_pad").startswith("SAME"):
        output_shape = [n * stride for n, stride in zip(shape_of(x)[2:], window.strides)]
    if output_shape is not None:
        steps = zip(shape_of(x)[2:], window.strides, reaches, extra, output_shape[-rank:], strict=True)
        totals = [(n - 1) * stride + reach + more - wanted for n, stride, reach, more, wanted in steps]
        cut = _halves([max(total, 0) for total in totals], auto_pad == "SAME_UPPER")
        extra = [more - min(total, 0) for more, total in zip(extra, totals)]
    before = [reach - 1 - n for reach, n in zip(reaches, cut)]
    after = [reach - 1 - n + more for reach, n, more in zip(reaches, cut[rank:], extra, strict=True)]
    inputs = channels // group

    def turned(i: Sequence[Any]) -> Any:
        return w(i[0] // each * inputs + i[1], i[0] % each, *(size - 1 - at for size, at in zip(sizes, i[2:])))

    filters = from_axes("T", "", [each * group, inputs, *sizes], turned)
    plain = window._replace(strides=[1] * rank, before=before, after=after)
    return _convolved(topi.nn.dilate(x, [1, 1, *window.strides]), filters, bias, plain, group)


def _pooling(is_max: bool) -> Callable[..., Tensor]:
    def pooled(
        node: Node, x: Tensor, ceil_mode: int = 0, count_include_pad: int = 0, storage_order: int = 0, **geometry: Any
    ) -> Tensor:
        window, overhang = _window(x, **geometry), []
        for n, reach, stride, a, b in zip(
            shape_of(x)[2:], _reaches(window), window.strides, window.before, window.after
        ):
            more = -(n + a + b - reach) % stride if ceil_mode and geometry.get("auto_pad", "NOTSET") == "NOTSET" else 0
            overhang.append(more if b + more < reach else 0)  # no window starts in the padding at the end
        return pool(x, window, is_max, overhang, bool(count_include_pad))

    return pooled


OPERATORS: dict[str, Callable[..., Any]] = {
    "AveragePool": _pooling(is_max=False),
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "MaxPool": _pooling(is_max=True),
}
