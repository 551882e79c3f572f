"""Sizes of scratch memory that cannot wrap around.

`n * n * n * 4` is 0 in 64 bits when n is 2**21, and a kernel would then write to memory that it was never given.
So the size is also worked out in floating point, and one that is far too large becomes one that no system grants.
"""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.ir.traverse import pre_order, variables

#: More bytes than any computer has, and few enough to be multiplied by a thread count.
TOO_MANY_BYTES = 1 << 52


def _estimate(x: Any) -> ir.Expr:
    kind = type(x)
    if kind in (ir.Add, ir.Sub, ir.Mul, ir.Div):
        return kind(_estimate(x.a), _estimate(x.b))
    if kind in (ir.Min, ir.Max):
        a, b = _estimate(x.a), _estimate(x.b)
        return ir.Select(a < b, *((a, b) if kind is ir.Min else (b, a)))
    if kind is ir.Select:
        condition, *values = x.children()
        return ir.Select(condition, *map(_estimate, values))
    if ir.is_call(x, "tir.shift_right") and type(x.args[1]) is ir.IntImm:
        return _estimate(x.args[0]) * ir.const(0.5 ** x.args[1].value, "float64")
    return ir.const(float(x.value), "float64") if kind is ir.IntImm else ir.Cast("float64", x)


def _may_be_large(factor: ir.Expr) -> bool:
    return factor.value > TOO_MANY_BYTES >> 31 if isinstance(factor, ir.IntImm) else bool(variables(factor))


def saturated(size: ir.Expr) -> ir.Expr:
    """A lowered count of bytes, or `TOO_MANY_BYTES` if it is more than that."""
    has_product = any(type(x) is ir.Mul and _may_be_large(x.a) and _may_be_large(x.b) for x in pre_order(size))
    if not has_product and all(var.dtype == "int32" for var in variables(size)):
        return size
    fits = _estimate(size) < ir.const(float(TOO_MANY_BYTES), "float64")
    return ir.Call("int64", "tir.if_then_else", [fits, size, ir.const(TOO_MANY_BYTES, "int64")])
