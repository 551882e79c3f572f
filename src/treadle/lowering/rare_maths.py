"""Trigonometry, powers and the C library's other functions as vector arithmetic, within 4 units in the last place.

A formula may give NaN where it does not hold, as for the sine of a huge angle. Only a vector that has a NaN then calls
the library. float64 has no `pow`, `exp10` or `log10` here: with no wider type, whole results would not be exact.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from treadle import ir
from treadle.ir.dtype import info, with_lanes
from treadle.lowering.maths import Writer

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
#: By width: the greatest angle that three parts of π reduce exactly enough, and the terms of the sine's series.
_TURNS = {32: (2.0**15, 7), 64: (2.0**22, 11)}
#: (atan(t) / t - 1) / t² in powers of t², for t up to 1.
_ATAN = {
    32: (-0.33333167, 0.19994137, -0.14214209, 0.10678939, -0.075805746, 0.043553494, -0.016581153, 0.0029745824),
    64: (
        -0.3333333333333333, 0.19999999999999554, -0.14285714285648404, 0.11111111107234799, -0.09090908969557403,
        0.07692305354678655, -0.06666636435777692, 0.05882074956371294, -0.05261265735709454, 0.04752086773576656,
        -0.04308119655330471, 0.03872640214042632, -0.033750132001619734, 0.027567942297344678, -0.020238706986393514,
        0.012756172907694298, -0.006575683344151699, 0.002622977891906089, -0.0007518472526973822,
        0.0001368724853148122, -1.1832505417555692e-05,
    ),
}  # fmt: skip


def _call(name: str, *args: ir.Expr) -> ir.Expr:
    return ir.Call(args[0].dtype, f"tir.{name}", args)


def _parts_of_pi(width: int) -> list[float]:
    parts: list[float] = []
    for _ in range(3):
        parts.append(float(np.dtype(f"float{width}").type(_PI - sum(map(Fraction, parts)))))
    return parts


def _wave(w: Writer, x: ir.Expr, is_cosine: bool) -> ir.Expr:
    """±sin(x - n π), for the nearest whole n, or for a cosine the nearest half."""
    limit, terms = _TURNS[w.width]
    rest = w.size(x) if is_cosine else x
    turns = w.fma(rest, 1 / math.pi, 0.5) if is_cosine else ir.Mul(rest, w.real(1 / math.pi))
    rounded = ir.Add(turns, w.real(w.rounder))
    n = ir.Sub(ir.Sub(rounded, w.real(w.rounder)), w.real(0.5 * is_cosine))
    for part in _parts_of_pi(w.width):
        rest = w.fma(n, -part, rest)
    series = w.polynomial(
        square := ir.Mul(rest, rest), [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, terms)]
    )
    value = w.fma(ir.Mul(rest, square), series, rest)
    value = w.from_bits(w.on_bits("bitwise_xor", w.bits(value), w.on_bits("shift_left", w.bits(rounded), w.width - 1)))
    value = value if is_cosine else ir.Select(ir.EQ(x, w.real(0)), x, value)
    return ir.Select(ir.LT(w.size(x), w.real(limit)), value, w.real(math.nan))


def _angle(w: Writer, y: ir.Expr, x: ir.Expr) -> ir.Expr:
    rise, run = w.size(y), w.size(x)
    is_steep = ir.GT(rise, run)
    t = ir.Div(ir.Select(is_steep, run, rise), ir.Select(is_steep, rise, run))
    angle = w.fma(ir.Mul(t, square := ir.Mul(t, t)), w.polynomial(square, _ATAN[w.width]), t)
    angle = ir.Select(is_steep, ir.Sub(w.real(math.pi / 2), angle), angle)
    return w.signed_like(y, ir.Select(w.is_negative(x), ir.Sub(w.real(math.pi), angle), angle))


def _other_side(w: Writer, x: ir.Expr) -> ir.Expr:
    return _call("sqrt", ir.Mul(ir.Sub(w.real(1), x), ir.Add(w.real(1), x)))


def _power(w: Writer, x: ir.Expr, y: ir.Expr) -> ir.Expr:
    size, half = w.exp(ir.Mul(y, w.log(w.size(x)))), ir.Mul(y, w.real(0.5))
    signed = ir.Select(ir.EQ(_call("floor", half), half), size, w.signed_like(x, size))
    return ir.Select(ir.And(w.is_negative(x), ir.NE(_call("floor", y), y)), w.real(math.nan), signed)


def _log1p(w: Writer, x: ir.Expr) -> ir.Expr:
    """The quotient makes up for the rounding of 1 + x."""
    whole = ir.Add(x, w.real(1))
    return w.signed_like(x, ir.Add(w.log(whole), ir.Div(ir.Sub(x, ir.Sub(whole, w.real(1))), whole)))


def _halves(w: Writer, x: ir.Expr, sign: int) -> ir.Expr:
    """cosh(x), or with the sign -1 sinh(|x|)."""
    grown = w.exp(w.size(x))
    return ir.Select(
        ir.LT(grown, w.real(math.inf)), w.fma(grown, 0.5, ir.Div(w.real(0.5 * sign), grown)), w.real(math.nan)
    )


def _sinh(w: Writer, x: ir.Expr) -> ir.Expr:
    series = w.polynomial(ir.Mul(x, x), [1 / math.factorial(2 * k + 1) for k in range(3 + w.width // 10)])
    return ir.Select(ir.LT(w.size(x), w.real(1)), ir.Mul(x, series), w.signed_like(x, _halves(w, x, -1)))


def _asinh(w: Writer, x: ir.Expr) -> ir.Expr:
    share = ir.Div(ir.Mul(x, x), ir.Add(_call("sqrt", w.fma(x, x, 1)), w.real(1)))
    return w.signed_like(x, _log1p(w, ir.Add(w.size(x), share)))


def _acosh(w: Writer, x: ir.Expr) -> ir.Expr:
    rise = ir.Sub(x, w.real(1))
    root = _call("sqrt", ir.Mul(rise, ir.Add(w.size(x), w.real(1))))
    return _log1p(w, ir.Add(rise, root))


def _atanh(w: Writer, x: ir.Expr) -> ir.Expr:
    ratio = ir.Div(ir.Add(size := w.size(x), size), ir.Sub(w.real(1), size))
    return w.signed_like(x, ir.Mul(_log1p(w, ratio), w.real(0.5)))


def _hypot(w: Writer, x: ir.Expr, y: ir.Expr) -> ir.Expr:
    square, least = w.fma(x, x, ir.Mul(y, y)), w.real(2.0 ** (w.format.fraction - w.format.bias))
    is_whole = ir.Or(ir.GT(square, least), ir.EQ(ir.Add(w.size(x), w.size(y)), w.real(0)))
    return ir.Select(ir.And(is_whole, ir.LT(square, w.real(math.inf))), _call("sqrt", square), w.real(math.nan))


_WAVES: dict[str, Callable[..., ir.Expr]] = {
    "sin": lambda w, x: _wave(w, x, False),
    "cos": lambda w, x: _wave(w, x, True),
    "tan": lambda w, x: ir.Div(_wave(w, x, False), _wave(w, x, True)),
}
_DIRECT: dict[str, Callable[..., ir.Expr]] = {
    "atan2": _angle,
    "atan": lambda w, x: _angle(w, x, w.real(1)),
    "asin": lambda w, x: _angle(w, x, _other_side(w, x)),
    "acos": lambda w, x: _angle(w, _other_side(w, x), x),
    "exp2": Writer.exp2,
    "log2": lambda w, x: w.log(x, is_binary=True),
    "log1p": _log1p,
    "sinh": _sinh,
    "cosh": lambda w, x: _halves(w, x, 1),
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
    "hypot": _hypot,
}
#: These are worked out in float64, by series that are just long enough.
_WIDENED: dict[str, Callable[..., ir.Expr]] = {
    "pow": _power,
    "exp10": lambda w, x: w.exp(ir.Mul(x, w.real(math.log(10)))),
    "log10": lambda w, x: ir.Mul(w.log(x), w.real(1 / math.log(10))),
}
#: For the others, NaN is always the answer.
_PARTIAL = ("sin", "cos", "tan", "atan2", "pow", "hypot", "log1p", "sinh", "cosh", "asinh", "acosh", "atanh")


def _has_nan(x: ir.Expr) -> ir.Expr:
    """Of any lane."""
    return ir.NE(x, x) if info(x.dtype).lanes == 1 else ir.Call("bool", "tir.any_lane", [ir.NE(x, x)])


def inlined(name: str, args: tuple[ir.Expr, ...], has_fma: bool) -> ir.Expr | None:
    """The function of this name, if it is one of those here."""
    dtype, held = args[0].dtype, [ir.Var("x", own.dtype) for own in args]
    own, wide = Writer(dtype, has_fma), with_lanes("float64", info(dtype).lanes)
    if name in _WAVES and has_fma:
        value = _WAVES[name](own, *held)
    elif name in _DIRECT:
        value = _DIRECT[name](own, *held)
    elif name in _WIDENED and own.width == 32:
        value = ir.Cast(dtype, _WIDENED[name](Writer(wide, has_fma, True), *(ir.Cast(wide, x) for x in held)))
    else:
        return None
    if name in _PARTIAL:
        found = ir.Var("found", dtype)
        mended = ir.Select(ir.NE(found, found), _call(name, *held), found)
        value = ir.Let(found, value, ir.Call(dtype, "tir.if_then_else", [_has_nan(found), mended, found]))
    for var, given in zip(held, args):
        value = ir.Let(var, given, value)
    return value
