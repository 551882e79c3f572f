"""Powers, and divisions that round down."""

from __future__ import annotations

from typing import Any

from treadle import ir, te
from treadle.ir import intrinsics, op
from treadle.ir.dtype import info
from treadle.ir.powers import raised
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


def pow(x: Any, exponent: Any) -> Any:
    """The result has the type of `x`."""
    result = elementwise("T_power", lambda a, b: raised(ir.as_expr(a), ir.as_expr(b)), x, exponent)
    dtype = x.dtype if isinstance(x, te.Tensor) else ir.as_expr(x).dtype
    return stored_as(result, dtype) if isinstance(result, te.Tensor) else result.astype(dtype)
