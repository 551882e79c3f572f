"""Powers of expressions."""

from __future__ import annotations

import functools
import numbers
from typing import Any

from treadle.ir import intrinsics, op
from treadle.ir.dtype import info
from treadle.ir.expr import Expr, FloatImm, Select, as_expr, const


def _integer_power(x: Expr, exponent: Expr, bits: int) -> Expr:
    """By squaring, which is exact where float64 is not. The exponent's magnitude has at most so many bits."""
    result = one = const(1, x.dtype)
    square, size = x, intrinsics.abs(exponent.astype("int64") if exponent.dtype != "uint64" else exponent)
    for bit in range(bits):
        result, square = result * (((size >> bit) & 1).astype(x.dtype) * (square - one) + one), square * square
    return Select(op.any_of(exponent >= 0, intrinsics.abs(x).equal(1)), result, const(0, x.dtype))


def raised(x: Expr, exponent: Expr) -> Expr:
    """An integer stays one, whatever the exponent. A narrow float may come back wider."""
    is_real, known = (info(x.dtype).is_float, info(exponent.dtype).is_float), getattr(exponent, "value", None)
    if isinstance(known, numbers.Real) and known in (1, 2, 3, 4):
        return functools.reduce(op.multiply, [x] * int(float(known)))
    if not any(is_real):
        return _integer_power(x, exponent, known.bit_length() if isinstance(known, int) else info(exponent.dtype).bits)
    real = op.common_type(op.common_type(x.dtype, exponent.dtype), "float32") if is_real[0] else "float64"
    base, power = op.promoted(real, x), op.promoted(real, exponent)
    if not is_real[1]:  # a large exponent turns even as a float
        sign = Select((exponent & 1).equal(1), base, const(1, real))
        return intrinsics.copysign(intrinsics.power(intrinsics.abs(base), power), sign)
    if not is_real[0]:
        is_whole = op.all_of(intrinsics.floor(power).equal(power), intrinsics.abs(power) < 64)
        return Select(
            is_whole, _integer_power(x, power.astype("int32"), 6), intrinsics.power(base, power).astype(x.dtype)
        )
    return intrinsics.power(base, power)


def power(left: Any, right: Any) -> Expr:
    """What `**` means. Its type is that of a product."""
    x, exponent = op.promote(left, right)
    if isinstance(exponent, FloatImm) and exponent.value == 0.5:
        return intrinsics.sqrt(x)
    return raised(x, exponent if info(x.dtype).is_float else as_expr(right)).astype(x.dtype)
