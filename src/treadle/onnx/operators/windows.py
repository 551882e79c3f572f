"""Convolution and pooling, in one to three dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import te
from treadle.ir import op
from treadle.onnx.node import Node, Operator, one_of
from treadle.ops.convolution import convolve, convolve_transposed
from treadle.ops.padding import Window, parse_window
from treadle.ops.pooling import overhang_of, pool
from treadle.te import Tensor, sizes
from treadle.te.sizes import Size, shape_of

_PADDINGS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _halves(totals: Sequence[Size], is_upper: bool) -> list[Size]:
    before = [(total + (not is_upper)) // 2 for total in totals]
    return list(map(sizes.simple, [*before, *(total - own for total, own in zip(totals, before))]))


def _window(
    x: Tensor,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    dilations: Any = 1,
    pads: Any = 0,
    strides: Any = 1,
) -> Window:
    if not 3 <= x.ndim == len(kernel_shape) + 2 <= 5 or any(sizes.holds(size < 1) for size in kernel_shape):
        raise ValueError(f"a window has a positive size for each of one to three dimensions, got {kernel_shape}")
    window = parse_window("NC" + "DHW"[5 - x.ndim :], kernel_shape, strides, pads, dilations)
    if one_of(auto_pad, _PADDINGS, "auto_pad").startswith("SAME"):
        steps = zip(shape_of(x)[2:], window.strides, window.reaches)
        totals = [te.max((op.ceildiv(n, stride) - 1) * stride + reach - n, 0) for n, stride, reach in steps]
        window = parse_window(
            window.layout, kernel_shape, strides, _halves(totals, auto_pad == "SAME_UPPER"), dilations
        )
    if any(sizes.holds(amount < 0) for amount in (*window.before, *window.after)):
        raise ValueError(f"padding cannot be negative, got {pads}")
    return window


def conv(
    node: Node, x: Tensor, w: Tensor, bias: Any = None, group: int = 1, kernel_shape: Any = None, **geometry: Any
) -> Tensor:
    return convolve(x, w, bias, _window(x, shape_of(w)[2:], **geometry), group)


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
    window, rank = _window(x, shape_of(w)[2:], **geometry), x.ndim - 2
    extra, reaches, cut = output_padding or [0] * rank, window.reaches, [*window.before, *window.after]
    if output_shape is None and one_of(auto_pad, _PADDINGS, "auto_pad").startswith("SAME"):
        output_shape = [n * stride for n, stride in zip(shape_of(x)[2:], window.strides)]
    if output_shape is not None:
        steps = zip(shape_of(x)[2:], window.strides, reaches, extra, output_shape[-rank:], strict=True)
        totals = [(n - 1) * stride + reach + more - wanted for n, stride, reach, more, wanted in steps]
        cut = _halves([te.max(total, 0) for total in totals], auto_pad == "SAME_UPPER")
        extra = [more - te.min(total, 0) for more, total in zip(extra, totals)]
    after = [sizes.simple(n - more) for n, more in zip(cut[rank:], extra, strict=True)]
    return convolve_transposed(x, w, bias, window._replace(before=cut[:rank], after=after), group)


def _pooling(is_max: bool) -> Operator:
    def pooled(
        node: Node, x: Tensor, ceil_mode: int = 0, count_include_pad: int = 0, storage_order: int = 0, **geometry: Any
    ) -> Tensor:
        window, is_ceiled = _window(x, **geometry), ceil_mode and geometry.get("auto_pad", "NOTSET") == "NOTSET"
        return pool(x, window, is_max, overhang_of(x, window) if is_ceiled else None, bool(count_include_pad))

    return pooled


OPERATORS: dict[str, Operator] = {
    "AveragePool": _pooling(is_max=False),
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "MaxPool": _pooling(is_max=True),
}
