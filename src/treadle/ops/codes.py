"""Numbers of a byte or less, by their names in `ml_dtypes`.

A tensor holds their values in a type that has them all: float32, int8 or uint8. Their codes take a byte each.
"""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from treadle import ir, te
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.ops.elementwise import as_type, widened
from treadle.te import Tensor
from treadle.te.broadcast import elementwise

INTEGERS = ("int4", "uint4", "int2", "uint2")
POWERS = "float8_e8m0fnu"
FLOATS = (
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
    *("float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", POWERS),
)


def holder(kind: str) -> str:
    """The dtype of a tensor of such values. Any other type is its own."""
    return "float32" if kind in FLOATS else f"{kind[:-1]}8" if kind in INTEGERS else kind


def _bits(x: ir.Expr, dtype: str) -> ir.Expr:
    return ir.Call(dtype, "tir.reinterpret", [x])


def _code(kind: str, value: float) -> int:
    return int(np.array(value).astype(getattr(ml_dtypes, kind)).view("uint8"))


def _wrapped(x: ir.Expr, kind: str) -> ir.Expr:
    mask, sign = (1 << int(kind[-1])) - 1, 0 if kind.startswith("u") else 1 << (int(kind[-1]) - 1)
    return (((x.astype("int32") & mask) ^ sign) - sign).astype(holder(kind))


def _whole(x: ir.Expr, kind: str) -> ir.Expr:
    """An integer wraps, and a float that is out of range gives 0."""
    limits, wrapped = ml_dtypes.iinfo(getattr(ml_dtypes, kind)), _wrapped(x.astype("int64"), kind)
    if not info(x.dtype).is_float:
        return wrapped
    return ir.Select(te.all(x >= limits.min, x <= limits.max), wrapped, ir.const(0, wrapped.dtype))


def _power_below(size: ir.Expr) -> ir.Expr:
    integer, mask = ("int32", 0xFF << 23) if size.dtype == "float32" else ("int64", 0x7FF << 52)
    return _bits(_bits(size, integer) & ir.const(mask, integer), size.dtype)


def _nearest(x: ir.Expr, kind: str, saturate: bool) -> ir.Expr:
    facts, size = ml_dtypes.finfo(getattr(ml_dtypes, kind)), te.abs(x)
    most, least = (ir.const(float(end), x.dtype) for end in (facts.max, facts.smallest_normal))
    step = te.min(te.max(_power_below(size), least), most * 2) * 2.0**-facts.nmant
    near, beyond = te.nearbyint(size / step) * step, math.inf if kind == "float8_e5m2" else math.nan
    near = ir.Select(near > most, most if saturate or facts.bits < 8 else ir.const(beyond, x.dtype), near)
    if facts.bits < 8:  # there is no NaN
        return ir.Select(te.isnan(x), ir.const(-0.0, x.dtype), ir.intrinsics.copysign(near, x))
    signed = ir.intrinsics.copysign(near, x)
    return ir.Select(near.equal(0), near, signed) if kind.endswith("uz") else signed


def _nearest_power(x: ir.Expr, saturate: bool, rounding: str) -> ir.Expr:
    least, most, size = ir.const(2.0**-127, x.dtype), ir.const(2.0**127, x.dtype), te.abs(x)
    low = te.max(_power_below(size), least)
    power = (
        low if rounding == "down" else ir.Select(size > low if rounding == "up" else size >= low * 1.5, low * 2, low)
    )
    is_outside = te.any(size < least, power > most) if not saturate else ir.const(False)
    return ir.Select(te.any(te.isnan(x), is_outside), ir.const(math.nan, x.dtype), te.min(power, most))


def rounded_to(x: Tensor, kind: str, saturate: bool = True, rounding: str = "up") -> Tensor:
    """As a cast in `ml_dtypes` gives them. `rounding` is for the powers of two: "up", "down" or "nearest"."""
    if kind in INTEGERS:
        return elementwise("T_narrow", lambda value: _whole(value, kind), x)

    def element(value: ir.Expr) -> ir.Expr:
        near = _nearest_power(value, saturate, rounding) if kind == POWERS else _nearest(value, kind, saturate)
        return near.astype("float32")

    return elementwise("T_narrow", element, widened(x) if info(x.dtype).is_float else as_type(x, "float64"))


def _decoded(code: ir.Expr, kind: str) -> ir.Expr:
    if kind == POWERS:
        plain = ir.Select(code.equal(0), ir.const(2.0**-127, "float32"), _bits(code << 23, "float32"))
        return ir.Select(code.equal(255), ir.const(math.nan, "float32"), plain)
    facts = ml_dtypes.finfo(getattr(ml_dtypes, kind))
    size, sign = code & ((1 << (facts.bits - 1)) - 1), (code >> (facts.bits - 1)) << 31
    normal = _bits((size << (23 - facts.nmant)) + ((126 + facts.minexp) << 23), "float32")
    value = ir.Select(size >> facts.nmant > 0, normal, size.astype("float32") * float(facts.smallest_subnormal))
    if kind == "float8_e5m2":
        value = ir.Select(size.equal(_code(kind, math.inf)), ir.const(math.inf, "float32"), value)
    is_nan = (
        code.equal(128)
        if kind.endswith("uz")
        else size > _code(kind, math.inf if kind == "float8_e5m2" else float(facts.max))
    )
    return _bits(_bits(ir.Select(is_nan, ir.const(math.nan, "float32"), value), "int32") | sign, "float32")


def decode(codes: Tensor, kind: str) -> Tensor:
    return elementwise(
        "T_decode", lambda code: (_wrapped if kind in INTEGERS else _decoded)(code.astype("int32"), kind), codes
    )


def _encoded(x: ir.Expr, kind: str) -> ir.Expr:
    if kind in INTEGERS:
        return x.astype("int32") & ((1 << int(kind[-1])) - 1)
    size, facts = te.abs(x), ml_dtypes.finfo(getattr(ml_dtypes, kind))
    if kind == POWERS:
        return _bits(size, "int32") >> 23
    normal = (_bits(size, "int32") - ((126 + facts.minexp) << 23)) >> (23 - facts.nmant)
    code = ir.Select(
        size < float(facts.smallest_normal), (size / float(facts.smallest_subnormal)).astype("int32"), normal
    )
    code = ir.Select(te.isinf(x), op.cast("int32", _code(kind, math.inf)), code)
    code = ir.Select(te.isnan(x), op.cast("int32", _code(kind, math.nan)), code)
    return code | ((_bits(x, "int32") < 0).astype("int32") << (facts.bits - 1))


def encode(values: Tensor, kind: str) -> Tensor:
    """The codes of values that the type has."""
    return elementwise("T_encode", lambda value: _encoded(value, kind).astype("uint8"), values)


def bit_cast(x: Tensor, dtype: str) -> Tensor:
    def element(value: ir.Expr) -> ir.Expr:
        return value.astype(dtype) if "bool" in (dtype, x.dtype) else _bits(value, dtype)

    return elementwise("T_bits", element, x)
