"""Real numbers as integer codes: value = (code - zero) * scale."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from treadle import ir, te
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.ops import codes
from treadle.ops.elementwise import widened
from treadle.te import Tensor, sizes
from treadle.te.arrays.axes import axis_number
from treadle.te.broadcast import broadcast_read, broadcast_shape, from_axes, stored_as

#: Added to a small float32, this rounds it to a whole number, which is then the low bits of the sum.
_ROUNDER = np.float32(3 << 22)


class Spread(NamedTuple):
    """How scales and zeros go with the elements: one for all, one for each step or block of an axis, or broadcast."""

    axis: int | None = None
    block: int = 0

    def read(self, own: Tensor, x: Tensor, i: Sequence[Any]) -> ir.Expr:
        if all(sizes.is_fixed(extent, 1) for extent in own.shape):
            return own(*[0] * own.ndim)
        if self.axis is None or (own.ndim > 1 and not self.block):
            fits, value = sizes.same_shapes(broadcast_shape([x, own]), x.shape), broadcast_read(own, i)
        elif self.block:
            at = axis_number(x, self.axis)
            fits = sizes.same_shapes(
                own.shape, [*x.shape[:at], op.ceildiv(x.shape[at], self.block), *x.shape[at + 1 :]]
            )
            value = own(*i[:at], i[at] // self.block, *i[at + 1 :])
        else:
            fits, value = sizes.same(own.shape[0], x.shape[at := axis_number(x, self.axis)]), own(i[at])
        if not fits:
            raise ArgumentError(f"scales or zero points of the shape {sizes.shape_of(own)} do not fit {x!r}")
        return value


WHOLE = Spread()


def _centred(x: Tensor, zero: Tensor | None, spread: Spread, i: Sequence[Any]) -> ir.Expr:
    dtype = "float32" if any(info(own.dtype).is_float for own in (x, zero or x)) else "int32"
    return x(*i).astype(dtype) if zero is None else x(*i).astype(dtype) - spread.read(zero, x, i).astype(dtype)


def centred(x: Tensor, zero: Tensor | None, spread: Spread = WHOLE) -> Tensor:
    """The codes less their zero, in int32."""
    return from_axes("T_centred", "", x.shape, lambda i: _centred(x, zero, spread, i))


def dequantize(x: Tensor, scale: Tensor, zero: Tensor | None = None, spread: Spread = WHOLE) -> Tensor:
    """In float32."""

    def element(i: Sequence[Any]) -> ir.Expr:
        return _centred(x, zero, spread, i).astype("float32") * spread.read(scale, x, i).astype("float32")

    return from_axes("T_dequantize", "", x.shape, element)


def _code(value: ir.Expr, zero: ir.Expr, kind: str) -> ir.Expr:
    """The nearest integer, with a half going to the even one, plus the zero. It saturates, and NaN gives the least."""
    limits, zero = ml_dtypes.iinfo(kind), zero.astype("int32")
    low, high = ((int(end) - zero).astype("float32") for end in (limits.min, limits.max))
    value = ir.Select(value > low, value, low)
    bits = ir.Call("int32", "tir.reinterpret", [ir.Select(value < high, value, high) + float(_ROUNDER)])
    return (bits + (zero - int(_ROUNDER.view("int32")))).astype(codes.holder(kind))


def to_codes(x: Tensor, zero: Tensor | None, kind: str, spread: Spread = WHOLE, saturate: bool = True) -> Tensor:
    """From float32 values that are in units of the scale."""

    def shift(i: Sequence[Any]) -> ir.Expr:
        return ir.ZERO if zero is None else spread.read(zero, x, i)

    if kind in codes.FLOATS:
        moved = x if zero is None else from_axes("T_shifted", "", x.shape, lambda i: x(*i) + shift(i))
        return codes.rounded_to(moved, kind, saturate)
    if kind not in (*codes.INTEGERS, "int8", "uint8", "int16", "uint16"):
        raise ArgumentError(f"codes have at most 16 bits, so they cannot be {kind}")
    return from_axes("T_quantize", "", x.shape, lambda i: _code(x(*i), shift(i), kind))


def in_units(x: Tensor, scale: Tensor, spread: Spread = WHOLE, precision: str = "float32") -> Tensor:
    """The quotients, rounded to `precision`, in float32."""

    def element(i: Sequence[Any]) -> ir.Expr:
        quotient = x(*i).astype("float32") / spread.read(scale, x, i).astype("float32")
        return quotient.astype(precision).astype("float32")

    return from_axes("T_units", "", x.shape, element)


def quantize(x: Tensor, scale: Tensor, zero: Tensor | None, kind: str) -> Tensor:
    return to_codes(in_units(x, scale), zero, kind)


def dynamic_quantize(x: Tensor) -> list[Tensor]:
    """Codes of uint8 that span the values and 0, then their scale and zero."""
    steps = [te.reduce_axis((0, extent), f"k{at}") for at, extent in enumerate(x.shape or [1])]
    both = te.comm_reducer(lambda a, b: (te.min(a[0], b[0]), te.max(a[1], b[1])), lambda *_: (0, 0))
    value = x(*steps[: x.ndim])
    least, most = te.compute((), lambda: both((value, value), axis=steps), "T_ends")
    scale = te.compute(
        (), lambda: ir.Select(most() > least(), (most() - least()) / 255, ir.const(1, x.dtype)), "T_scale"
    )
    zero = te.compute((), lambda: _code(-least() / scale(), ir.ZERO, "uint8"), "T_zero")
    return [quantize(x, scale, zero, "uint8"), scale, zero]


def rounded_by_blocks(x: Tensor, block: int) -> Tensor:
    """What is left of float32 values as int8 codes, with a scale for each whole block of the last axis."""
    k, spread = te.reduce_axis((0, block), "k"), Spread(-1, block)
    shape = [*x.shape[:-1], x.shape[-1] // block]
    scale = from_axes("T_peak", "", shape, lambda i: te.max(te.abs(x(*i[:-1], i[-1] * block + k)), axis=k)) / 127
    return dequantize(to_codes(in_units(x, scale, spread), None, "int8"), scale, None, spread)


def unpack(x: Tensor, bits: int, count: sizes.Size) -> Tensor:
    """The first codes in the bytes along the last axis. The first of a byte has its lowest bits."""
    each = 8 // bits

    def element(i: Sequence[Any]) -> ir.Expr:
        shift = (i[-1] % each * bits).astype("uint8")
        return x(*i[:-1], i[-1] // each) >> shift & ir.const((1 << bits) - 1, "uint8")

    return from_axes("T_unpack", "", [*x.shape[:-1], count], element)


def unpacked_array(packed: np.ndarray, bits: int) -> np.ndarray:
    """As `unpack`, for all the codes of an array."""
    if bits == 8:
        return packed
    result = np.empty((*packed.shape, 8 // bits), "uint8")
    for at in range(8 // bits):
        np.bitwise_and(packed >> at * bits, (1 << bits) - 1, out=result[..., at])
    return result.reshape(*packed.shape[:-1], -1)


def scaled(total: Tensor, factor: Tensor, spread: Spread = WHOLE) -> Tensor:
    """Sums of codes as floats, in the type of the factor."""
    return stored_as(dequantize(total, widened(factor), None, spread), factor.dtype)
