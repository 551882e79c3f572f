"""Trigonometry, powers and the C library's other functions as vector arithmetic, within 4 units in the last place.

A formula may give NaN where it does not hold, as for the sine of a huge angle. Only a vector that has a NaN then calls
the library. float64 has only sin, cos and tan here.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from treadle import ir
from treadle.ir.dtype import info, with_lanes
from treadle.lowering.maths import LN2, Writer

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
#: By width: the greatest angle that three parts of π reduce exactly enough, and the terms of the sine's series.
_TURNS = {32: (2.0**15, 7), 64: (2.0**22, 11)}
#: (atan(t) / t - 1) / t² in powers of t², for t up to 1.
_ATAN = (-0.33333167, 0.19994137, -0.14214209, 0.10678939, -0.075805746, 0.043553494, -0.016581153, 0.0029745824)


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
    angle = w.fma(ir.Mul(t, square := ir.Mul(t, t)), w.polynomial(square, _ATAN), t)
    angle = ir.Select(is_steep, ir.Sub(w.real(math.pi / 2), angle), angle)
    return w.signed_like(y, ir.Select(w.is_negative(x), ir.Sub(w.real(math.pi), angle), angle))


def _other_side(w: Writer, x: ir.Expr) -> ir.Expr:
    return _call("sqrt", ir.Mul(ir.Sub(w.real(1), x), ir.Add(w.real(1), x)))


def _power(w: Writer, x: ir.Expr, y: ir.Expr) -> ir.Expr:
    size, half = w.exp(ir.Mul(y, w.log(w.size(x)))), ir.Mul(y, w.real(0.5))
    signed = ir.Select(ir.EQ(_call("floor", half), half), size, w.signed_like(x, size))
    return ir.Select(ir.And(w.is_negative(x), ir.NE(_call("floor", y), y)), w.real(math.nan), signed)


def _unless_tiny(w: Writer, x: ir.Expr, value: ir.Expr) -> ir.Expr:
    """For a function that starts as x itself."""
    return ir.Select(ir.LT(w.size(x), w.real(2.0**-25)), x, value)


def _halves(w: Writer, x: ir.Expr, sign: int) -> ir.Expr:
    """cosh(x), or with the sign -1 sinh(|x|)."""
    grown = w.exp(w.size(x))
    return w.fma(grown, 0.5, ir.Div(w.real(0.5 * sign), grown))


def _sinh(w: Writer, x: ir.Expr) -> ir.Expr:
    series = ir.Mul(x, w.polynomial(ir.Mul(x, x), (1, 1 / 6, 1 / 120)))
    return ir.Select(ir.LT(w.size(x), w.real(0.1)), series, w.signed_like(x, _halves(w, x, -1)))


def _area(w: Writer, x: ir.Expr, shift: int) -> ir.Expr:
    return w.log(ir.Add(w.size(x), _call("sqrt", w.fma(x, x, shift))))


_WAVES: dict[str, Callable[..., ir.Expr]] = {
    "sin": lambda w, x: _wave(w, x, False),
    "cos": lambda w, x: _wave(w, x, True),
    "tan": lambda w, x: ir.Div(_wave(w, x, False), _wave(w, x, True)),
}
_ANGLES: dict[str, Callable[..., ir.Expr]] = {
    "atan2": _angle,
    "atan": lambda w, x: _angle(w, x, w.real(1)),
    "asin": lambda w, x: _angle(w, x, _other_side(w, x)),
    "acos": lambda w, x: _angle(w, _other_side(w, x), x),
}
#: These are worked out in float64, by series that are just long enough.
_WIDENED: dict[str, Callable[..., ir.Expr]] = {
    "pow": _power,
    "exp2": lambda w, x: w.exp(ir.Mul(x, w.real(LN2))),
    "exp10": lambda w, x: w.exp(ir.Mul(x, w.real(math.log(10)))),
    "log2": lambda w, x: ir.Mul(w.log(x), w.real(1 / LN2)),
    "log10": lambda w, x: ir.Mul(w.log(x), w.real(1 / math.log(10))),
    "log1p": lambda w, x: _unless_tiny(w, x, w.log(ir.Add(x, w.real(1)))),
    "sinh": _sinh,
    "cosh": lambda w, x: _halves(w, x, 1),
    "asinh": lambda w, x: _unless_tiny(w, x, w.signed_like(x, _area(w, x, 1))),
    "acosh": lambda w, x: ir.Select(w.is_negative(x), w.real(math.nan), _area(w, x, -1)),
    "atanh": lambda w, x: _unless_tiny(
        w, x, ir.Mul(w.log(ir.Div(ir.Add(w.real(1), x), ir.Sub(w.real(1), x))), w.real(0.5))
    ),
    "hypot": lambda w, x, y: _call("sqrt", w.fma(x, x, ir.Mul(y, y))),
}
#: For the others, NaN is always the answer.
_PARTIAL = ("sin", "cos", "tan", "atan2", "pow", "hypot")


def _has_nan(x: ir.Expr) -> ir.Expr:
    """Of any lane."""
    return ir.NE(x, x) if info(x.dtype).lanes == 1 else ir.Call("bool", "tir.any_lane", [ir.NE(x, x)])


def inlined(name: str, args: tuple[ir.Expr, ...], has_fma: bool) -> ir.Expr | None:
    """The function of this name, if it is one of those here."""
    dtype, held = args[0].dtype, [ir.Var("x", own.dtype) for own in args]
    own, wide = Writer(dtype, has_fma), with_lanes("float64", info(dtype).lanes)
    if name in _WAVES and has_fma:
        value = _WAVES[name](own, *held)
    elif name in _ANGLES and own.width == 32:
        value = _ANGLES[name](own, *held)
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
