"""Activations that work on each element alone."""

from __future__ import annotations

import math

from treadle import ir, te
from treadle.ir.dtype import info
from treadle.te.broadcast import elementwise, stored_as
from treadle.te.promotion import working_type


def relu(x: te.Tensor) -> te.Tensor:
    return te.compute(x.shape, lambda *i: te.max(x(*i), ir.const(0, x.dtype)), tag="elemwise")


def leaky_relu(x: te.Tensor, alpha: float) -> te.Tensor:
    x = x if info(x.dtype).is_float or alpha % 1 == 0 else x.astype("float64")
    zero, slope = ir.const(0, x.dtype), ir.const(alpha, x.dtype)
    return elementwise("T_leaky_relu", lambda value: ir.Select(value > zero, value, value * slope), x)


def gelu(x: te.Tensor) -> te.Tensor:
    """The exact form, by `erf`."""

    def element(value: ir.Expr) -> ir.Expr:
        wide = value.astype(working_type(x.dtype))
        half = wide * 0.5
        return half * te.erf(wide * math.sqrt(0.5)) + half

    return stored_as(elementwise("T_gelu", element, x), x.dtype)
