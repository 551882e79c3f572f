"""Powers, and divisions that round down."""

from __future__ import annotations

import functools
import numbers
from typing import Any

from treadle import ir, te
from treadle.ir import intrinsics, op
from treadle.ir.dtype import info
from treadle.te.broadcast import elementwise, stored_as
from treadle.te.promotion import working_type


def _is_past(rest: ir.Expr, b: ir.Expr) -> ir.Expr:
    """Whether a quotient that was rounded toward zero, and left this remainder, is above the true one."""
    zero = op.cast(b.dtype, 0)
    return op.all_of(op.not_equal(rest, zero), op.not_equal(rest < zero, b < zero))


def floor_quotient(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """The rounded quotient of floats may be a whole number that the true one falls short of. The remainder is exact."""
    if not info(a.dtype).is_float:
        return a // b
    dtype, (a, b) = a.dtype, (x.astype(working_type(x.dtype)) for x in (a, b))
    rest = intrinsics.fmod(a, b)
    whole = intrinsics.nearbyint((a - rest) / b)
    return ir.Select(b.equal(0), a / b, ir.Select(_is_past(rest, b), whole - 1, whole)).astype(dtype)


def floor_remainder(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    if not info(a.dtype).is_float:
        return a % b
    rest = intrinsics.fmod(a, b)
    return op.if_then_else(_is_past(rest, b), rest + b, rest)


def _integer_power(x: ir.Expr, exponent: ir.Expr, bits: int) -> ir.Expr:
    """By squaring, which is exact where float64 is not. The exponent's magnitude has at most so many bits."""
    result = one = ir.const(1, x.dtype)
    square, size = x, te.abs(exponent.astype("int64") if exponent.dtype != "uint64" else exponent)
    for bit in range(bits):
        result, square = result * (((size >> bit) & 1).astype(x.dtype) * (square - one) + one), square * square
    return ir.Select(te.any(exponent >= 0, te.abs(x).equal(1)), result, ir.const(0, x.dtype))


def _power(x: ir.Expr, exponent: ir.Expr) -> ir.Expr:
    is_real, known = (info(x.dtype).is_float, info(exponent.dtype).is_float), getattr(exponent, "value", None)
    if isinstance(known, numbers.Real) and known in (1, 2, 3, 4):
        return functools.reduce(op.multiply, [x] * int(float(known)))
    if not any(is_real):
        return _integer_power(x, exponent, known.bit_length() if isinstance(known, int) else info(exponent.dtype).bits)
    real = working_type(op.common_type(x.dtype, exponent.dtype)) if is_real[0] else "float64"
    base, power = op.promoted(real, x), op.promoted(real, exponent)
    if not is_real[1]:  # a large exponent turns even as a float
        sign = ir.Select((exponent & 1).equal(1), base, ir.const(1, real))
        return intrinsics.copysign(te.power(te.abs(base), power), sign)
    if not is_real[0]:
        is_whole = te.all(te.floor(power).equal(power), te.abs(power) < 64)
        return ir.Select(is_whole, _integer_power(x, power.astype("int32"), 6), te.power(base, power).astype(x.dtype))
    return te.power(base, power)


def pow(x: Any, exponent: Any) -> Any:
    """The result has the type of `x`."""
    result = elementwise("T_power", lambda a, b: _power(ir.as_expr(a), ir.as_expr(b)), x, exponent)
    dtype = x.dtype if isinstance(x, te.Tensor) else ir.as_expr(x).dtype
    return stored_as(result, dtype) if isinstance(result, te.Tensor) else result.astype(dtype)
