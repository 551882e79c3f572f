"""Spectra, and random numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle import ops, te
from treadle.errors import ArgumentError
from treadle.onnx.files import dtype_of
from treadle.onnx.node import Node, Operator
from treadle.ops import fourier, random
from treadle.te import Tensor, sizes
from treadle.te.broadcast import stored_as


def _spectrum(node: Node, x: Tensor, length: sizes.Size | None, is_inverse: bool, is_onesided: bool) -> Tensor:
    """Along the last axis but one."""
    *outer, count, parts = (*x.shape[:-1], sizes.pinned(x.shape[-1]))
    if parts not in (1, 2):
        raise ArgumentError(f"the last axis holds a real part and perhaps an imaginary one, got an extent of {parts}")
    rows = ops.reshape(ops.widened(x), [sizes.count(outer), count, parts])
    length = length if length is not None else 2 * count - 2 if is_inverse and is_onesided else count
    found = fourier.fft(
        fourier.mirrored(rows, length) if is_inverse and is_onesided else rows, length, is_inverse, node.repeat
    )
    if is_onesided:
        found = te.compute(
            [found.shape[0], *((length, 1) if is_inverse else (length // 2 + 1, 2))], lambda *i: found(*i)
        )
    return stored_as(ops.reshape(found, [*outer, *found.shape[1:]]), x.dtype)


def dft(node: Node, x: Tensor, length: Any = None, axis: Any = None, inverse: int = 0, onesided: int = 0) -> Tensor:
    (at,), last = node.axes(x, (1 if node.opset < 20 else -2) if axis is None else axis), x.ndim - 2
    order = [{at: last, last: at}.get(n, n) for n in range(x.ndim)]
    found = _spectrum(
        node, ops.permute_dims(x, order), None if length is None else node.size(length), bool(inverse), bool(onesided)
    )
    return ops.permute_dims(found, order)


def stft(node: Node, x: Tensor, step: Tensor, window: Any = None, length: Any = None, onesided: int = 1) -> Tensor:
    signal, hop = ops.widened(x if x.ndim > 2 else ops.expand_dims(x, 2)), node.size(step)
    size = node.size(length) if length is not None else signal.shape[1] if window is None else window.shape[0]
    sizes.require(
        te.all(hop > 0, signal.shape[1] >= size), "the step must be positive, and the signal as long as a frame"
    )
    shape = [x.shape[0], sizes.simple((signal.shape[1] - size) // hop + 1), size, signal.shape[2]]
    frames = te.compute(shape, lambda b, f, k, p: signal(b, f * hop + k, p), "T_frames")
    frames = frames if window is None else frames * ops.expand_dims(ops.widened(window), 1)
    found = _spectrum(node, frames, size, False, bool(onesided))
    return stored_as(fourier.above_the_cut(found, size) if sizes.is_fixed(shape[3], 1) else found, x.dtype)


def mel_matrix(node: Node, bands: Tensor, length: Tensor, *hertz: Tensor, output_datatype: int = 1) -> Tensor:
    filters = fourier.mel_filters(node.size(bands), node.size(length), *map(node.scalar, hertz))
    return ops.as_type(filters, dtype_of(output_datatype))


def _drawing(draw: Callable[..., Tensor]) -> Operator:
    def define(node: Node, like: Any = None, shape: Any = (), dtype: int = 0, seed: Any = None, **law: float) -> Tensor:
        own = dtype_of(dtype) if dtype else "float32" if like is None else like.dtype
        return draw(shape if like is None else like.shape, node.random_key(seed), dtype=own, **law)

    return define


def bernoulli(node: Node, x: Tensor, dtype: int = 0, seed: Any = None) -> Tensor:
    chances = ops.widened(x)
    drawn = random.uniform(x.shape, node.random_key(seed), dtype=chances.dtype)
    return ops.astype(drawn < chances, dtype_of(dtype) if dtype else x.dtype)


def multinomial(node: Node, x: Tensor, dtype: int = 6, sample_size: int = 1, seed: Any = None) -> Tensor:
    return ops.as_type(random.categorical(x, sample_size, node.random_key(seed)), dtype_of(dtype))


OPERATORS: dict[str, Operator] = {
    "Bernoulli": bernoulli,
    "DFT": dft,
    "MelWeightMatrix": mel_matrix,
    "Multinomial": multinomial,
    **dict.fromkeys(("RandomNormal", "RandomNormalLike"), _drawing(random.normal)),
    **dict.fromkeys(("RandomUniform", "RandomUniformLike"), _drawing(random.uniform)),
    "STFT": stft,
}
