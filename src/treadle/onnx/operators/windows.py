"""Convolution and pooling, in one to three dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ops, te
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.onnx.node import Node, Operator, one_of
from treadle.ops.activations import swish
from treadle.ops.convolution import convolve, convolve_transposed
from treadle.ops.padding import Window, parse_window
from treadle.ops.pooling import max_places, overhang_of, pool
from treadle.ops.sampling import deformed_columns
from treadle.ops.scatters import overlap_add
from treadle.te import Tensor, sizes
from treadle.te.broadcast import stored_as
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


def _pooled(
    x: Tensor, is_max: bool, ceil_mode: int = 0, count_include_pad: int = 0, divides: bool = True, **geometry: Any
) -> Tensor:
    window, is_ceiled = _window(x, **geometry), ceil_mode and geometry.get("auto_pad", "NOTSET") == "NOTSET"
    return pool(x, window, is_max, overhang_of(x, window) if is_ceiled else None, bool(count_include_pad), divides)


def max_pool(node: Node, x: Tensor, ceil_mode: int = 0, storage_order: int = 0, **geometry: Any) -> list[Tensor]:
    best = _pooled(x, True, ceil_mode, **geometry)
    return [best, max_places(x, best, _window(x, **geometry), bool(storage_order))] if node.wants(1) else [best]


def lp_pool(node: Node, x: Tensor, p: float = 2, **geometry: Any) -> Tensor:
    powers = ops.pow(ops.abs(ops.widened(x)), p)
    return stored_as(ops.pow(_pooled(powers, False, divides=False, **geometry), 1 / p), x.dtype)


def max_unpool(node: Node, x: Tensor, places: Tensor, shape: Any = None, **geometry: Any) -> Tensor:
    window = _window(x, **geometry)
    steps = zip(x.shape[2:], window.strides, window.sizes, window.before, window.after)
    extents = [*x.shape[:2], *((n - 1) * stride + size - a - b for n, stride, size, a, b in steps)]
    extents = extents if shape is None else node.sizes(shape)
    zeros, at, values = (ops.reshape(own, [-1]) for own in (ops.full(extents, 0, x.dtype), places, x))
    return ops.reshape(ops.scatter_along_axis(zeros, at, values), extents)


def columns_to_image(
    node: Node, x: Tensor, image: Tensor, block: Tensor, dilations: Any = 1, pads: Any = 0, strides: Any = 1
) -> Tensor:
    extents = node.sizes(image)
    return overlap_add(
        x, extents, parse_window("NC" + "DHW"[-len(extents) :], node.sizes(block), strides, pads, dilations)
    )


def deform_conv(
    node: Node,
    x: Tensor,
    w: Tensor,
    offsets: Tensor,
    bias: Any = None,
    mask: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    offset_group: int = 1,
    **geometry: Any,
) -> Tensor:
    columns = deformed_columns(x, offsets, mask, _window(x, shape_of(w)[2:], **geometry), offset_group)
    return conv(node, columns, ops.reshape(w, [w.shape[0], -1, *[1] * (w.ndim - 2)]), bias, group)


def causal_conv(
    node: Node, x: Tensor, w: Tensor, bias: Any = None, past: Any = None, activation: str = "none", dilation: int = 1
) -> list[Tensor]:
    """A depthwise convolution over the past and `x`, and the past of the next call."""
    (batch, channels, length), taps = shape_of(x), shape_of(w)[2]
    sizes.require(op.all_of(taps >= 1, dilation >= 1), "its kernel's size and its dilation must be positive")
    kept = [batch, channels, sizes.simple((taps - 1) * dilation)]
    past = te.compute(kept, lambda *_: op.cast(x.dtype, 0)) if past is None else past
    shapes = [(w, [channels, 1, taps]), (past, kept), (bias, [channels])]
    if not all(own is None or sizes.same_shapes(own.shape, shape) for own, shape in shapes):
        raise ArgumentError(f"its weights, bias or past do not fit {x!r}")
    whole, k = ops.concat([past, x], 2), te.reduce_axis((0, taps), "k")
    steps, weights = ops.widened(whole), ops.widened(w)
    y = te.compute(x.shape, lambda b, c, t: te.sum(steps(b, c, t + k * dilation) * weights(c, 0, k), k), "T_conv")
    y = y if bias is None else y + ops.widened(bias)[:, None]
    y = y if one_of(activation, ("none", "silu", "swish"), "the activation") == "none" else swish(y)
    return [stored_as(y, x.dtype), te.compute(kept, lambda b, c, t: whole(b, c, length + t), "T_state")]


OPERATORS: dict[str, Operator] = {
    "AveragePool": lambda node, x, **options: _pooled(x, False, **options),
    "CausalConvWithState": causal_conv,
    "Col2Im": columns_to_image,
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "DeformConv": deform_conv,
    "LpPool": lp_pool,
    "MaxPool": max_pool,
    "MaxUnpool": max_unpool,
}
