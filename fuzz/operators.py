"""What ONNX's operators mean, in float64 NumPy, with the error that the default options allow each element.

A sum may be off by a small multiple of ε times the magnitudes of its own terms. Narrow floats are held as float32.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import helper

from fuzz import values
from fuzz.values import FLOATS, Value, choose, constant, exactly, extreme, monotonic

#: The multiples of ε for a plain sum, and for a sum of products.
SUM, PRODUCT = 32, 128


def moved(x: Value, move: Callable[[np.ndarray], Any]) -> Value:
    return Value(np.asarray(move(x.data)), x.dtype, np.asarray(move(np.broadcast_to(x.error, np.shape(x.data)))))


def joined(parts: Sequence[Value], join: Callable[[list[np.ndarray]], np.ndarray]) -> Value:
    errors = [np.broadcast_to(x.error, x.data.shape) for x in parts]
    return Value(join([x.data for x in parts]), parts[0].dtype, join(errors))


def _first(x: Value, axes: Sequence[int]) -> Value:
    """With these axes as one first axis."""
    rest = [n for at, n in enumerate(x.data.shape) if at not in np.mod(axes, x.data.ndim)]
    return moved(x, lambda a: np.moveaxis(a, axes, range(len(axes))).reshape(-1, *rest))


def _sum(terms: Value, multiple: int = SUM) -> Value:
    if not terms.is_float:
        return exactly(terms.data.sum(0, terms.dtype), terms.dtype, moved(terms, lambda a: a.max(0)))
    return values.total(moved(terms, np.asarray), multiple)


def _mean(terms: Value) -> Value:
    count = len(terms.data)
    if not terms.is_float:
        whole = np.asarray(terms.data.astype(object).sum(0), object)
        mean = np.asarray(np.sign(whole) * (np.abs(whole) // count), object)
        return exactly(mean, terms.dtype, moved(terms, lambda a: a.max(0)))
    is_flat = ((terms.data == terms.data[0]) & (terms.error == 0)).all(0) & (np.abs(terms.data[0]) < 1e30)
    return choose(Value(is_flat, "bool"), moved(terms, lambda a: a[0]), _sum(terms) / constant(count, terms.dtype))


def _largest(terms: Value) -> Value:
    return Value(terms.data.max(0), terms.dtype, terms.error.max(0))


def _reduction(fold: Callable[[Value], Value]) -> Callable[..., Value]:
    def reduce(x: Value, axes: Any, keepdims: int = 1) -> Value:
        listed = np.ravel(getattr(axes, "data", axes)).tolist()
        result = fold(_first(x, listed))
        return moved(result, lambda a: np.expand_dims(a, listed)) if keepdims else result

    return reduce


reduce_sum, reduce_mean, reduce_max = map(_reduction, (_sum, _mean, _largest))


def _loosely(x: Value, ulps: int) -> Value:
    """For an operator whose formula is its own business."""
    eps, tiny, _ = values.limits(x.dtype)
    return Value(x.data, x.dtype, x.error + ulps * (eps * np.where(np.isfinite(x.data), np.abs(x.data), 0) + tiny))


def _real(x: Value, number: float) -> Value:
    return constant(np.float32(number), x.dtype)


def _softmax(x: Value, axis: int) -> Value:
    powers = monotonic(np.exp, 4, x - reduce_max(x, [axis]))
    return _loosely(powers / reduce_sum(powers, [axis]), 2)


def _layer_norm(x: Value, scale: Value, bias: Value) -> Value:
    centred = x - reduce_mean(x, [-1])
    deviation = monotonic(np.sqrt, 1, _loosely(reduce_mean(centred * centred, [-1]), SUM) + _real(x, 1e-5))
    return _loosely(centred / deviation, 2) * scale + bias


def _batch_norm(x: Value, *given: Value) -> Value:
    scale, bias, mean, variance = (moved(v, lambda a: a.reshape(-1, *[1] * (x.data.ndim - 2))) for v in given)
    factor = _loosely(scale / monotonic(np.sqrt, 1, variance + _real(x, 1e-5)), 2)
    return x * factor - mean * factor + bias


def _matmul(a: Value, b: Value) -> Value:
    return _sum(_first(moved(a, lambda v: v[..., None]) * moved(b, lambda v: v[..., None, :, :]), [-2]), PRODUCT)


def _gemm(a: Value, b: Value, c: Value, alpha: float, beta: float, transB: int) -> Value:
    scale = functools.partial(_real, a) if a.is_float else lambda factor: constant(int(factor), a.dtype)
    return _matmul(a, moved(b, np.transpose) if transB else b) * scale(alpha) + c * scale(beta)


def _windows(x: Value, size: int, stride: int, pad: int, fill: float) -> Value:
    """The steps of a square window, as a new first axis."""
    widths = [(0, 0), (0, 0), (pad, pad), (pad, pad)]
    x = Value(np.pad(x.data, widths, constant_values=fill), x.dtype, np.pad(moved(x, np.asarray).error, widths))
    slid = moved(
        x, lambda a: np.lib.stride_tricks.sliding_window_view(a, (size, size), (2, 3))[:, :, ::stride, ::stride]
    )
    return _first(slid, [4, 5])


def _conv(x: Value, w: Value, bias: Value | None = None, *, strides: Any, pads: Any, group: int) -> Value:
    steps, (filters, each, size, _) = _windows(x, w.data.shape[2], strides[0], pads[0], 0), w.data.shape
    results = []
    for k in range(filters):
        start = k // (filters // group) * each
        own = moved(steps, lambda a: a[:, :, start : start + each])  # noqa: B023
        taps = moved(w, lambda a: a[k].reshape(each, size**2).T[:, None, :, None, None])  # noqa: B023
        results.append(_sum(_first(own * taps, [0, 2]), PRODUCT))
    y = joined(results, lambda parts: np.stack(parts, 1))
    return y if bias is None else y + moved(bias, lambda a: a[:, None, None])


def _conv_transpose(x: Value, w: Value, *, strides: Any, pads: Any) -> Value:
    """By its definition: each tap adds the whole input to every so many results."""
    (size, _), stride, terms = w.data.shape[2:], strides[0], []
    full = [(n - 1) * stride + size for n in x.data.shape[2:]]
    for c, r, s in np.ndindex(w.data.shape[0], size, size):
        term = moved(x, lambda a: a[:, c, None]) * moved(w, lambda a: a[c, :, r, s, None, None])  # noqa: B023

        def spread(a: np.ndarray, r: int = r, s: int = s) -> np.ndarray:
            out = np.zeros([*a.shape[:2], *full])
            out[:, :, r::stride, s::stride][:, :, : a.shape[2], : a.shape[3]] = a
            return out[:, :, pads[0] : full[0] - pads[0], pads[0] : full[1] - pads[0]]

        terms.append(moved(term, spread))
    return _sum(joined(terms, np.stack), PRODUCT)


def _scatter_add(x: Value, indices: Value, updates: Value, axis: int, reduction: str) -> Value:
    places = np.moveaxis(indices.data, axis, 0) % x.data.shape[axis]

    def spread(a: np.ndarray, step: int) -> np.ndarray:
        out = np.zeros(x.data.shape, a.dtype)
        np.put_along_axis(out, np.expand_dims(places[step], axis), a.take([step], axis), axis)
        return out

    return _sum(joined([x, *(moved(updates, functools.partial(spread, step=n)) for n in range(len(places)))], np.stack))


def _top(x: Value, k: Value, axis: int, largest: int) -> Value:
    ordered = np.flip(np.sort(x.data, axis), axis) if largest else np.sort(x.data, axis)
    doubt = np.broadcast_to(moved(x, np.asarray).error.max(axis, keepdims=True), ordered.shape)
    return moved(Value(ordered, x.dtype, doubt), lambda a: a.take(range(k.data[0]), axis))


def _argmax(x: Value, axis: int, keepdims: int) -> Value:
    doubt = moved(x, lambda a: a.max(axis, keepdims=bool(keepdims)))
    return exactly(x.data.argmax(axis, keepdims=bool(keepdims)), "int64", doubt)


def _cumsum(x: Value, axis: Value) -> Value:
    at = int(axis.data)
    heads = (moved(x, functools.partial(np.take, indices=range(n + 1), axis=at)) for n in range(x.data.shape[at]))
    return joined([reduce_sum(head, [at]) for head in heads], lambda parts: np.concatenate(parts, at))


def _resize(x: Value, roi: None, scales: None, sizes: Value, **attributes: str) -> Value:
    """By nearest neighbours, in whole numbers."""
    for axis, (old, new) in enumerate(zip(x.data.shape, sizes.data)):
        i = np.arange(new)
        is_asymmetric = attributes["coordinate_transformation_mode"] == "asymmetric"
        twice = 2 * i * old if is_asymmetric else (2 * i + 1) * old - new
        place = twice // (2 * new) if attributes["nearest_mode"] == "floor" else -((new - twice) // (2 * new))
        x = moved(x, functools.partial(np.take, indices=place.clip(0, old - 1), axis=axis))
    return x


def _pad(x: Value, pads: Value, mode: str) -> Value:
    return moved(x, lambda a: np.pad(a, pads.data.reshape(2, -1).T, mode))


def _slice(x: Value, *given: Value) -> Value:
    start, end, axis, step = (int(v.data[0]) for v in given)
    return moved(x, lambda a: a[(*[slice(None)] * axis, slice(start, end, step))])


def _cast(x: Value, to: int) -> Value:
    dtype = helper.tensor_dtype_to_np_dtype(to).name
    return x.astype(dtype).astype(held_as(dtype))


def _power(x: Value, exponent: Value) -> Value:
    result = functools.reduce(operator.mul, itertools.repeat(x, int(exponent.data)))
    return _loosely(result, 4 + int(exponent.data)) if x.is_float else result


def _divide(a: Value, b: Value) -> Value:
    return a / b if a.is_float else (a - exactly(np.fmod(a.data, b.data), a.dtype, a, b)) // b


def _quantize(x: Value, scale: Value, zero: Value) -> Value:
    """The standard leaves the code of NaN open."""
    limits = np.iinfo(zero.dtype)
    code = monotonic(lambda a: np.clip(np.rint(a) + zero.data, limits.min, limits.max), 0, x / scale)
    is_known = np.isfinite(code.data) & np.isfinite(code.error)
    return Value(
        np.where(is_known, code.data, 0).astype(zero.dtype), zero.dtype, np.where(is_known, code.error, np.inf)
    )


def _dequantize(x: Value, scale: Value, zero: Value, axis: int = 1, block_size: int = 0) -> Value:
    def spread(a: np.ndarray) -> np.ndarray:
        if block_size:
            return a.repeat(block_size, axis).take(range(x.data.shape[axis]), axis)
        return a.reshape(-1, *[1] * (x.data.ndim - axis - 1)) if a.ndim else a

    centred = Value(x.data - spread(np.asarray(zero.data, "float64")), "float32", x.error)
    return centred * moved(scale, spread)


def held_as(dtype: str) -> str:
    return "float32" if dtype in FLOATS[:2] else dtype


OPERATORS: dict[str, Callable[..., Value]] = {
    "Abs": lambda x: Value(np.abs(x.data), x.dtype, x.error),
    "Add": operator.add,
    "ArgMax": _argmax,
    "AveragePool": lambda x, kernel_shape, strides, pads, count_include_pad: (
        _sum(_windows(x, kernel_shape[0], strides[0], pads[0], 0)) / _real(x, math.prod(kernel_shape))
    ),
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Compress": lambda x, keep, axis: moved(x, lambda a: a.compress(keep.data, axis)),
    "Concat": lambda *parts, axis: joined(parts, lambda arrays: np.concatenate(arrays, axis)),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "CumSum": _cumsum,
    "DequantizeLinear": _dequantize,
    "Div": _divide,
    "Elu": lambda x: monotonic(lambda a: np.where(a < 0, np.expm1(a), a), 6, x),
    "Exp": functools.partial(monotonic, np.exp, 4),
    "Floor": functools.partial(monotonic, np.floor, 0),
    "Gather": lambda x, at, axis: moved(x, lambda a: a.take(at.data, axis)),
    "Gemm": _gemm,
    "Greater": operator.gt,
    "LayerNormalization": _layer_norm,
    "MatMul": _matmul,
    "Max": functools.partial(extreme, np.maximum),
    "MaxPool": lambda x, kernel_shape, strides, pads: _largest(
        _windows(x, kernel_shape[0], strides[0], pads[0], -np.inf)
    ),
    "Mean": lambda a, b: (a + b) / _real(a, 2),
    "Min": functools.partial(extreme, np.minimum),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Pad": _pad,
    "Pow": _power,
    "QuantizeLinear": _quantize,
    "ReduceMax": reduce_max,
    "ReduceMean": reduce_mean,
    "ReduceSum": reduce_sum,
    "Relu": lambda x: extreme(np.maximum, x, constant(0, x.dtype)),
    "Reshape": lambda x, shape: moved(x, lambda a: a.reshape(shape.data)),
    "Resize": _resize,
    "ScatterElements": _scatter_add,
    "Shape": lambda x: Value(np.array(np.shape(x.data), "int64"), "int64"),
    "Sigmoid": functools.partial(monotonic, lambda a: np.exp(np.minimum(a, 0)) / (1 + np.exp(-np.abs(a))), 4),
    "Slice": _slice,
    "Softmax": _softmax,
    "Sqrt": functools.partial(monotonic, np.sqrt, 1),
    "Sub": operator.sub,
    "Tanh": functools.partial(monotonic, np.tanh, 4),
    "TopK": _top,
    "Transpose": lambda x, perm: moved(x, lambda a: a.transpose(perm)),
    "Where": choose,
}
