"""Operators that scale elements by what they find among their neighbours."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from treadle import ir, te
from treadle.ops import reductions
from treadle.ops.elementwise import abs, as_type, log1p, pow, rsqrt, sqrt, widened
from treadle.ops.padding import pad
from treadle.ops.shapes import expand_dims, reshape
from treadle.te import Tensor, sizes
from treadle.te.arrays.axes import Axes, axis_number, axis_numbers
from treadle.te.broadcast import broadcast_read, broadcast_shape, elementwise, from_axes, stored_as
from treadle.te.tensor import FOLDABLE


def _along(reducer: Callable[..., Any], source: Tensor, at: int, name: str) -> Callable[..., Any]:
    """A reader, at an index of `source`, of `source` reduced along one axis."""
    k, shape = te.reduce_axis((0, source.shape[at]), "k"), (*source.shape[:at], *source.shape[at + 1 :])
    reduced = te.compute(shape, lambda *i: reducer(source(*i[:at], k, *i[at:]), axis=k), name, "softmax_output")
    return lambda *i: reduced(*i[:at], *i[at + 1 :])


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    at, wide = axis_number(x, axis), widened(x)
    top = _along(te.max, wide, at, "T_softmax_maxelem")
    powers = te.compute(x.shape, lambda *i: te.exp(wide(*i) - top(*i)), "T_softmax_exp", "softmax_output")
    total = _along(te.sum, powers, at, "T_softmax_expsum")
    shares = te.compute(x.shape, lambda *i: powers(*i) / total(*i), "T_softmax_norm", "softmax_output", {"axis": at})
    return stored_as(shares, x.dtype)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The largest element's own 1 stays out of the sum, which keeps the digits of a probability near 1."""
    below = (wide := widened(x)) - reductions.max(wide, axis, True)
    zero = ir.const(0, below.dtype)
    rest = reductions.sum(elementwise("T_exp", lambda d: ir.Select(d.equal(zero), zero, te.exp(d)), below), axis, True)
    ties = reductions.sum(elementwise("T_ties", lambda d: d.equal(zero).astype(d.dtype), below), axis, True)
    return stored_as(below - log1p(rest + (ties - 1)), x.dtype)


class Normalized(NamedTuple):
    """The statistics keep their axes, and are in the type that the work was done in."""

    result: Tensor
    mean: Tensor
    #: One over the standard deviation.
    factor: Tensor


def _count(x: Tensor, axes: Sequence[int]) -> ir.Expr:
    return ir.as_expr(sizes.count(x.shape[at] for at in axes)).astype(x.dtype)


def standardize(
    data: Tensor, axis: Axes, epsilon: float, scale: Tensor | None = None, bias: Tensor | None = None
) -> Normalized:
    """Zero mean and unit variance over some axes, and then `scale` and `bias`, which broadcast."""
    axes, x = axis_numbers(data, axis), widened(data)
    mean = reductions.mean(x, axes, keepdims=True)
    squares = reductions.sum(elementwise("T_square", lambda a, m: (d := a - m) * d, x, mean), axes, keepdims=True)
    factor = elementwise("T_scale", lambda total: te.rsqrt(total / _count(x, axes) + epsilon), squares)

    def element(i: Sequence[Any]) -> ir.Expr:
        value = (x(*i) - broadcast_read(mean, i)) * broadcast_read(factor, i)
        value = value if scale is None else value * broadcast_read(scale, i)
        return value if bias is None else value + broadcast_read(bias, i)

    shape = broadcast_shape([own for own in (data, scale, bias) if own is not None])
    return Normalized(stored_as(from_axes("T_layer_norm", "injective", shape, element), data.dtype), mean, factor)


def per_channel(values: Tensor, x: Tensor) -> Tensor:
    """Values along the second axis of `x`, and any that follow it, ready to broadcast."""
    return expand_dims(as_type(values, x.dtype), values.ndim, x.ndim - 1 - values.ndim)


def foldable(step: Tensor) -> Tensor:
    """One step of a batch norm."""
    return step.op.replace(attrs={**step.op.attrs, FOLDABLE: ir.TRUE}).output(0)


def batch_norm(x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, epsilon: float) -> Tensor:
    wide = widened(x)
    scale, bias, mean, variance = (per_channel(values, wide) for values in (scale, bias, mean, variance))
    scaled = foldable(foldable(wide - mean) * (scale * rsqrt(variance + epsilon)))
    return stored_as(foldable(scaled + bias), x.dtype)


def group_norm(x: Tensor, groups: int, scale: Tensor | None, bias: Tensor | None, epsilon: float) -> Normalized:
    """`scale` and `bias` have a value for each channel, or for each group."""
    sizes.require(x.shape[1] % groups < 1, f"{x.shape[1]} channels do not make {groups} equal groups")
    grouped = reshape(x, [x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])
    shape = [groups, -1, *[1] * (x.ndim - 2)]
    affine = (None if own is None else reshape(own, shape) for own in (scale, bias))
    found = standardize(grouped, range(2, x.ndim + 1), epsilon, *affine)
    return found._replace(result=reshape(found.result, x.shape))


def rms_factor(x: Tensor, axis: Axes, epsilon: float) -> Tensor:
    wide, axes = widened(x), axis_numbers(x, axis)
    return rsqrt(reductions.sum(wide * wide, axes, True) / _count(wide, axes) + epsilon)


def rms_norm(x: Tensor, scale: Tensor, axis: Axes, epsilon: float) -> Tensor:
    wide = widened(x)
    return stored_as(wide * rms_factor(wide, axis, epsilon) * as_type(scale, wide.dtype), scale.dtype)


def unit_norm(x: Tensor, axis: int, p: int) -> Tensor:
    """Each row over its 1-norm or 2-norm. A row of zeros stays."""
    wide = widened(x)
    norm = reductions.sum(abs(wide), axis, True) if p == 1 else sqrt(reductions.sum(wide * wide, axis, True))
    return stored_as(elementwise("T_unit", lambda value, n: ir.Select(n.equal(0), n, value / n), wide, norm), x.dtype)


def local_response_norm(x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    wide, rest, k = widened(x), [0] * (x.ndim - 2), te.reduce_axis((0, size), "k")
    squares = pad(wide * wide, [0, (size - 1) // 2, *rest], [0, size // 2, *rest])
    total = from_axes("T_lrn", "", x.shape, lambda i: te.sum(squares(i[0], i[1] + k, *i[2:]), axis=k))
    return stored_as(wide * pow(total * (alpha / size) + bias, -beta), x.dtype)
