"""Operators that scale each row by what they find in all of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir, te
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError
from treadle.te.broadcast import elementwise, from_axes, stored_as
from treadle.te.promotion import working_type
from treadle.topi import reduction
from treadle.topi.reduction import as_type, axis_number


def _along(reducer: Callable[..., Any], source: te.Tensor, at: int, name: str) -> Callable[..., Any]:
    """A reader, at an index of `source`, of `source` reduced along one axis."""
    k, shape = te.reduce_axis((0, source.shape[at]), "k"), (*source.shape[:at], *source.shape[at + 1 :])
    reduced = te.compute(shape, lambda *i: reducer(source(*i[:at], k, *i[at:]), axis=k), name, "softmax_output")
    return lambda *i: reduced(*i[:at], *i[at + 1 :])


def _softmax_parts(x: te.Tensor, at: int) -> tuple[Callable[..., Any], te.Tensor, Callable[..., Any]]:
    top = _along(te.max, x, at, "T_softmax_maxelem")
    powers = te.compute(x.shape, lambda *i: te.exp(x(*i) - top(*i)), "T_softmax_exp", "softmax_output")
    return top, powers, _along(te.sum, powers, at, "T_softmax_expsum")


def softmax(x: te.Tensor, axis: int = -1) -> te.Tensor:
    at = axis_number(x, axis)
    _, powers, total = _softmax_parts(as_type(x, working_type(x.dtype)), at)
    shares = te.compute(x.shape, lambda *i: powers(*i) / total(*i), "T_softmax_norm", "softmax_output", {"axis": at})
    return stored_as(shares, x.dtype)


def log_softmax(x: te.Tensor, axis: int = -1) -> te.Tensor:
    wide = as_type(x, working_type(x.dtype))
    top, _, total = _softmax_parts(wide, axis_number(x, axis))
    return stored_as(te.compute(x.shape, lambda *i: wide(*i) - top(*i) - te.log(total(*i)), "T_log_softmax"), x.dtype)


def layer_norm(
    data: te.Tensor,
    gamma: te.Tensor | None = None,
    beta: te.Tensor | None = None,
    axis: int | Sequence[int] = -1,
    epsilon: float = 1e-5,
) -> te.Tensor:
    """Zero mean and unit variance over the given axes, then `gamma` and `beta`, which have those axes' shape."""
    axes = sorted({axis_number(data, at) for at in (axis if isinstance(axis, Sequence) else [axis])})
    shape, x = [data.shape[at] for at in axes], as_type(data, working_type(data.dtype))
    for given in (tensor for tensor in (gamma, beta) if tensor is not None):
        if given.ndim != len(shape) or not all(map(Simplifier().equal, given.shape, shape)):
            raise ArgumentError(f"in layer_norm, {given.name} must have the shape {shape}, got {given!r}")
    count = math.prod(shape, start=ir.ONE).astype(x.dtype)
    mean = reduction.mean(x, axes, keepdims=True)
    squares = reduction.sum(elementwise("T_square", lambda a, m: (d := a - m) * d, x, mean), axes, keepdims=True)
    scale = elementwise("T_scale", lambda total: te.rsqrt(total / count + epsilon), squares)

    def element(i: Sequence[Any]) -> ir.Expr:
        row, own = [0 if at in axes else index for at, index in enumerate(i)], [i[at] for at in axes]
        value = (x(*i) - mean(*row)) * scale(*row)
        value = value if gamma is None else value * gamma(*own)
        return value if beta is None else value + beta(*own)

    return stored_as(from_axes("T_layer_norm", "injective", data.shape, element), data.dtype)
