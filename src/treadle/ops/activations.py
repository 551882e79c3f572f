"""Activations that work on each element alone."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from treadle import ir, te
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.te import Tensor
from treadle.te.broadcast import elementwise, stored_as
from treadle.te.promotion import working_type


def _each(formula: Callable[..., ir.Expr]) -> Callable[..., Tensor]:
    """The operator for a formula of several steps, which 16-bit floats work out in float32."""

    @functools.wraps(formula)
    def operator(x: Tensor, *args: float, **options: float) -> Tensor:
        def element(value: ir.Expr) -> ir.Expr:
            return formula(value.astype(working_type(x.dtype)), *args, **options)

        return stored_as(elementwise(f"T_{formula.__name__.lstrip('_')}", element, x), x.dtype)

    return operator


def _like(x: ir.Expr, value: float) -> ir.Expr:
    return ir.const(value, x.dtype)


def relu(x: Tensor) -> Tensor:
    return te.compute(x.shape, lambda *i: te.max(x(*i), ir.const(0, x.dtype)), tag="elemwise")


def _leaky_relu(x: ir.Expr, alpha: float) -> ir.Expr:
    return ir.Select(x > _like(x, 0), x, x * _like(x, alpha))


def leaky_relu(x: Tensor, alpha: float = 0.01) -> Tensor:
    return _each(_leaky_relu)(x if info(x.dtype).is_float or alpha % 1 == 0 else x.astype("float64"), alpha)


def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return elementwise("T_prelu", lambda value, factor: ir.Select(value < 0, value * factor, value), x, slope)


@_each
def gelu(x: ir.Expr) -> ir.Expr:
    """The exact form, by `erf`."""
    half = x * 0.5
    return half * te.erf(x * math.sqrt(0.5)) + half


@_each
def gelu_tanh(x: ir.Expr) -> ir.Expr:
    """(1 + tanh u) / 2 is the sigmoid of 2u, in which nothing cancels."""
    return x * te.sigmoid((x * x * 0.044715 + 1) * x * _like(x, math.sqrt(8 / math.pi)))


def _elu(x: ir.Expr, alpha: float = 1.0) -> ir.Expr:
    t = te.tanh(x * _like(x, 0.5))  # exp(x) - 1 is 2t / (1 - t), in which nothing cancels below zero
    return ir.Select(x < 0, t * _like(x, 2 * alpha) / (1 - t), x)


@_each
def selu(x: ir.Expr, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> ir.Expr:
    return _elu(x, alpha) * _like(x, gamma)


@_each
def celu(x: ir.Expr, alpha: float = 1.0) -> ir.Expr:
    scaled = x / _like(x, alpha)
    return ir.Select(x < 0, te.tanh(scaled * _like(x, 0.5)) * (te.exp(scaled) + 1) * _like(x, alpha), x)


def _softplus(x: ir.Expr) -> ir.Expr:
    return op.maximum(x, _like(x, 0)) + ir.intrinsics.log1p(te.exp(-te.abs(x)))


@_each
def mish(x: ir.Expr) -> ir.Expr:
    return x * te.tanh(_softplus(x))


@_each
def softsign(x: ir.Expr) -> ir.Expr:
    return x / (te.abs(x) + 1)


@_each
def swish(x: ir.Expr, alpha: float = 1.0) -> ir.Expr:
    return x * te.sigmoid(x * _like(x, alpha))


def _hard_sigmoid(x: ir.Expr, alpha: float = 1 / 6, beta: float = 0.5) -> ir.Expr:
    return op.minimum(op.maximum(x * _like(x, alpha) + _like(x, beta), _like(x, 0)), _like(x, 1))


@_each
def hard_swish(x: ir.Expr) -> ir.Expr:
    return x * _hard_sigmoid(x)


@_each
def threshold(x: ir.Expr, alpha: float = 1.0, value: float = 0.0) -> ir.Expr:
    return ir.Select(x > _like(x, alpha), x, _like(x, value))


@_each
def shrink(x: ir.Expr, bias: float = 0.0, lambd: float = 0.5) -> ir.Expr:
    real = x if info(x.dtype).is_float else x.astype("float64")
    value = x if bias % 1 == 0 else real
    step = op.cast(value.dtype, int(bias)) if bias % 1 == 0 else _like(real, bias)
    return ir.Select(real < -lambd, value + step, ir.Select(real > lambd, value - step, _like(value, 0)))


elu, softplus, hard_sigmoid = _each(_elu), _each(_softplus), _each(_hard_sigmoid)
