"""Random numbers as a hash of a key and of each element's position, so that they do not depend on the schedule."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir, te
from treadle.ir import op
from treadle.ops import reductions
from treadle.ops.elementwise import as_type, exp, widened
from treadle.te import Tensor
from treadle.te.broadcast import elementwise, from_axes, stored_as
from treadle.te.promotion import working_type
from treadle.te.sizes import Size

#: Integers that together pick one stream of numbers.
Key = Sequence[Any]


def _word(value: Any) -> ir.Expr:
    return ir.const(value % 2**64, "uint64") if isinstance(value, int) else op.cast("uint64", value)


def _mixed(state: ir.Expr, step: Any) -> ir.Expr:
    """SplitMix64's output, so many steps after a state."""
    z = state + _word(step) * _word(0x9E3779B97F4A7C15)
    z = (z ^ (z >> _word(30))) * _word(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> _word(27))) * _word(0x94D049BB133111EB)
    return z ^ (z >> _word(31))


def _drawn(shape: Sequence[Size], key: Key, value: Callable[[ir.Expr], ir.Expr]) -> Tensor:
    state = _word(1)
    for part in key:
        state = _mixed(state ^ _word(part), 1)
    start = te.compute((), lambda: state, "T_key")

    def element(i: Sequence[Any]) -> ir.Expr:
        flat = ir.const(0, "int64")
        for at, extent in zip(i, shape):
            flat = flat * extent + at
        return value(_mixed(start(), flat))

    return from_axes("T_random", "", shape, element)


def _fraction(bits: ir.Expr, dtype: str) -> ir.Expr:
    """The top bits as a float from 0 up to 1."""
    digits, integer = (53, "int64") if dtype == "float64" else (24, "int32")
    return (bits >> _word(64 - digits)).astype(integer).astype(dtype) * ir.const(2.0**-digits, dtype)


def uniform(shape: Sequence[Size], key: Key, low: float = 0.0, high: float = 1.0, dtype: str = "float32") -> Tensor:
    return stored_as(_drawn(shape, key, lambda bits: _fraction(bits, working_type(dtype)) * (high - low) + low), dtype)


def normal(shape: Sequence[Size], key: Key, mean: float = 0.0, scale: float = 1.0, dtype: str = "float32") -> Tensor:
    """By Box and Muller's method."""

    def value(bits: ir.Expr) -> ir.Expr:
        radius, turn = (_fraction(own, working_type(dtype)) for own in (bits, _mixed(bits, 1)))
        return te.sqrt(te.log(1 - radius) * -2) * te.cos(turn * math.tau) * scale + mean

    return stored_as(_drawn(shape, key, value), dtype)


def dropout(x: Tensor, ratio: ir.Expr, key: Key) -> list[Tensor]:
    """The result, and the mask of what it keeps."""
    wide, kept = widened(x), uniform(x.shape, key) >= ratio.astype("float32")
    scaled = elementwise(
        "T_dropout", lambda value, keeps: value * keeps.astype(wide.dtype) / (1 - ratio.astype(wide.dtype)), wide, kept
    )
    return [stored_as(scaled, x.dtype), kept]


def categorical(logits: Tensor, count: Size, key: Key) -> Tensor:
    """`count` classes for each row, drawn by their unnormalised logarithms."""
    wide = as_type(logits, "float64")
    bounds = reductions.cumulative_sum(exp(wide - reductions.max(wide, 1, True)), 1)
    drawn, last = uniform([logits.shape[0], count], key, dtype="float64"), logits.shape[1] - 1
    k = te.reduce_axis((0, last), "k")
    return te.compute(
        drawn.shape, lambda i, j: te.sum((bounds(i, k) <= drawn(i, j) * bounds(i, last)).astype("int64"), k)
    )
