"""exp, log, tanh, erf and sigmoid as plain arithmetic, which runs on whole vectors with no call.

Each is within 4 units in the last place, with or without fused multiply-adds, and gives NumPy's results for
NaN, infinities, zeros and subnormals. The float32 coefficients are weighted minimax fits; the float64 ones are
Taylor's. float64 has no `erf` here.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from treadle import ir
from treadle.ir.dtype import info, with_lanes

LN2 = math.log(2)
#: ln 2 in two parts, the first so short that its product with an exponent is exact.
_LN2_PARTS = {32: (0.693359375, -2.1219444005469058e-4), 64: (0.6931471803691238, 1.9082149292705877e-10)}
#: log2(erfc(a)) / a for a up to 4, where erf rounds to 1.
_LOG_ERFC = (
    -1.627907,
    -0.9184447,
    -0.14832157,
    0.027852211,
    -0.00026511744,
    -0.0018281599,
    0.0005573503,
    -5.9753245e-05,
)


class _Format(NamedTuple):
    fraction: int
    bias: int
    #: (e^r - 1) / r for |r| up to ln 2 / 2, and (2^r - 1) / r for |r| up to 1 / 2.
    exp: Sequence[float]
    exp2: Sequence[float]
    #: How many terms of the series of atanh follow the first.
    log_terms: int


_FORMATS = {
    32: _Format(
        23,
        127,
        (0.9999997, 0.49999148, 0.16667657, 0.04189819, 0.008288777),
        (0.6931472, 0.24022649, 0.055503674, 0.009618311, 0.0013387382, 0.00015382147),
        4,
    ),
    64: _Format(
        52,
        1023,
        [1 / math.factorial(n) for n in range(1, 14)],
        [LN2**n / math.factorial(n) for n in range(1, 14)],
        10,
    ),
}
Value = ir.Expr | float


class Writer:
    """Builds expressions of one float type, in exactly the order written."""

    def __init__(self, dtype: str, has_fma: bool, is_short: bool = False) -> None:
        """If `is_short`, float64 is exact to 35 bits only, for a result that will be a float32."""
        self.dtype, self.has_fma, self.width = dtype, has_fma, info(dtype).bits
        self.format, self.integers = _FORMATS[self.width], with_lanes(f"int{self.width}", info(dtype).lanes)
        self.format = self.format._replace(exp=self.format.exp[:9], log_terms=5) if is_short else self.format
        #: Adding this rounds to a whole number, and leaves that in the last bits.
        self.rounder = 1.5 * 2**self.format.fraction

    def real(self, x: Value) -> ir.Expr:
        return x if isinstance(x, ir.Expr) else ir.const(float(x), self.dtype)

    def fma(self, *operands: Value) -> ir.Expr:
        a, b, c = map(self.real, operands)
        return ir.Call(self.dtype, "tir.fma", [a, b, c]) if self.has_fma else ir.Add(ir.Mul(a, b), c)

    def polynomial(self, x: ir.Expr, coefficients: Sequence[float]) -> ir.Expr:
        total = self.real(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self.fma(total, x, coefficient)
        return total

    def bits(self, x: ir.Expr) -> ir.Expr:
        return ir.Call(self.integers, "tir.reinterpret", [x])

    def from_bits(self, x: ir.Expr) -> ir.Expr:
        return ir.Call(self.dtype, "tir.reinterpret", [x])

    def on_bits(self, name: str, a: ir.Expr, b: ir.Expr | int) -> ir.Expr:
        return ir.Call(self.integers, f"tir.{name}", [a, b if isinstance(b, ir.Expr) else ir.const(b, self.integers)])

    def size(self, x: ir.Expr, limit: float = math.inf) -> ir.Expr:
        whole = ir.Call(self.dtype, "tir.fabs", [x])
        return whole if limit == math.inf else ir.Min(whole, self.real(limit))

    def is_negative(self, x: ir.Expr) -> ir.Expr:
        return ir.LT(self.bits(x), ir.const(0, self.integers))

    def signed_like(self, x: ir.Expr, size: ir.Expr) -> ir.Expr:
        sign = self.on_bits("bitwise_and", self.bits(x), -(1 << self.width - 1))
        return self.from_bits(self.on_bits("bitwise_or", self.bits(self.size(size)), sign))

    def _reduced(self, x: ir.Expr, offset: int) -> tuple[ir.Expr, ir.Expr]:
        """For x = n · ln 2 + r: a float whose last bits are n + `offset`, and e^r."""
        rounded = self.fma(x, 1 / LN2, self.rounder + offset)
        n, (high, low) = ir.Sub(rounded, self.real(self.rounder + offset)), _LN2_PARTS[self.width]
        return rounded, self.polynomial(self.fma(n, -low, self.fma(n, -high, x)), (1, *self.format.exp))

    def _scaled(self, rounded: ir.Expr, power: ir.Expr) -> ir.Expr:
        """`power` · 2^n, where n + 2 · bias is in `rounded`. Two factors let it overflow or be subnormal."""
        fraction = self.format.fraction
        first = self.on_bits("shift_left", self.on_bits("shift_right", self.bits(rounded), 1), fraction)
        second = ir.Sub(self.on_bits("shift_left", self.bits(rounded), fraction), first)
        return ir.Mul(ir.Mul(power, self.from_bits(first)), self.from_bits(second))

    def _clamped(self, x: ir.Expr, unit: float) -> ir.Expr:
        """At the low limit both factors are exactly 0, which spares the CPU its slow path for an underflow."""
        return ir.Min(ir.Max(x, self.real(-2 * self.format.bias * unit)), self.real((self.format.bias + 2) * unit))

    def exp(self, x: ir.Expr) -> ir.Expr:
        return self._scaled(*self._reduced(self._clamped(x, LN2), 2 * self.format.bias))

    def exp2(self, x: ir.Expr) -> ir.Expr:
        rounded = ir.Add(x := self._clamped(x, 1), shift := self.real(self.rounder + 2 * self.format.bias))
        return self._scaled(rounded, self.polynomial(ir.Sub(x, ir.Sub(rounded, shift)), (1, *self.format.exp2)))

    def _exp2m1(self, a: ir.Expr, b: Value) -> ir.Expr:
        """2^(a·b) - 1 for a product from -100 to 0, with no cancellation near 0."""
        shift = self.rounder + self.format.bias
        rounded = self.fma(a, b, shift)
        r = self.fma(a, b, ir.Sub(self.real(shift), rounded))
        scale = self.from_bits(self.on_bits("shift_left", self.bits(rounded), self.format.fraction))
        return self.fma(ir.Mul(scale, r), self.polynomial(r, self.format.exp2), ir.Sub(scale, self.real(1)))

    def tanh(self, x: ir.Expr) -> ir.Expr:
        e = self._exp2m1(self.size(x, 20), -2 / LN2)
        return self.signed_like(x, ir.Div(e, ir.Add(e, self.real(2))))

    def erf(self, x: ir.Expr) -> ir.Expr:
        a = self.size(x, 4)
        return self.signed_like(x, self._exp2m1(a, self.polynomial(a, _LOG_ERFC)))

    def sigmoid(self, x: ir.Expr) -> ir.Expr:
        """Both sides of the quotient are scaled up, so that one factor gives every power of two that is needed."""
        fraction, bias = self.format[:2]
        negative = self.from_bits(self.on_bits("bitwise_or", self.bits(x), -(1 << self.width - 1)))
        rounded, power = self._reduced(ir.Max(negative, self.real(-(bias + bias // 2) * LN2)), bias + bias // 2)
        e = ir.Mul(power, self.from_bits(self.on_bits("shift_left", self.bits(rounded), fraction)))
        one = self.real(2.0 ** (bias // 2))
        return ir.Div(ir.Select(self.is_negative(x), e, one), ir.Add(e, one))

    def log(self, x: ir.Expr, is_binary: bool = False) -> ir.Expr:
        """n · ln 2 + log(1 + f), the latter as 2 atanh(f / (2 + f)), where 1 + f lies between √½ and √2."""
        fraction, bias = self.format[:2]
        is_tiny = ir.LT(x, self.real(2.0 ** (1 - bias)))
        bits = self.bits(ir.Mul(x, ir.Select(is_tiny, self.real(2.0**fraction), self.real(1))))
        lowest = (bias - 1 << fraction) + int((math.sqrt(2) - 1) * 2**fraction)
        exponent = self.on_bits("shift_right", ir.Sub(bits, ir.const(lowest, self.integers)), fraction)
        f = ir.Sub(self.from_bits(ir.Sub(bits, self.on_bits("shift_left", exponent, fraction))), self.real(1))
        whole = exponent.astype(with_lanes("int32", info(self.dtype).lanes)).astype(self.dtype)
        n = ir.Sub(whole, ir.Select(is_tiny, self.real(fraction), self.real(0)))
        s = ir.Div(f, ir.Add(f, self.real(2)))
        series = self.polynomial(square := ir.Mul(s, s), [2 / (2 * k + 3) for k in range(self.format.log_terms)])
        high, low = _LN2_PARTS[self.width]
        small = self.fma(
            s, self.fma(square, series, ir.Mul(f, self.real(-1))), 0 if is_binary else ir.Mul(n, self.real(low))
        )
        value = self.fma(ir.Add(f, small), 1 / LN2, n) if is_binary else self.fma(n, high, ir.Add(f, small))
        usual = ir.Select(ir.LT(x, self.real(math.inf)), value, x)
        unusual = ir.Select(ir.EQ(x, self.real(0)), self.real(-math.inf), self.real(math.nan))
        return ir.Select(ir.GT(x, self.real(0)), usual, unusual)


def inlined(name: str, x: ir.Expr, has_fma: bool) -> ir.Expr | None:
    """The function of this name at a float32 or float64 `x`, if it is one of those here."""
    if name not in ("exp", "log", "tanh", "sigmoid") and (name, info(x.dtype).bits) != ("erf", 32):
        return None
    # Named first, so that a choice inside never has to be a branch around the reading of `x`.
    held = ir.Var("x", x.dtype)
    return ir.Let(held, x, getattr(Writer(x.dtype, has_fma), name)(held))
