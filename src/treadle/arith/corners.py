"""Constant bounds of the operations that a linear form does not look into, from those of their operands."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from treadle import ir
from treadle.arith.facts import floor_of
from treadle.arith.linear import UNBOUNDED, Bounds
from treadle.ir.dtype import info, integer_limits
from treadle.ir.op import is_choice

#: Integers up to these sizes pass through a float unchanged.
_EXACT = {"bfloat16": 1 << 8, "float16": 1 << 11, "float32": 1 << 24, "float64": 1 << 53}


def _truncated(a: Any, b: int) -> Any:
    return floor_of(a, b) if a >= 0 else -floor_of(-a, b)


def quotient_bounds(a: Bounds, b: Bounds, divide: Callable[[Any, int], Any] = floor_of) -> Bounds:
    """A divisor of zero gives zero."""
    ends = [0] if b[0] <= 0 <= b[1] else []
    for sign, least, most in ((1, max(b[0], 1), b[1]), (-1, max(-b[1], 1), -b[0])):
        if least <= most:
            ends += [divide(sign * end, min(size, 1 << 64)) for end in a for size in (least, most)]
    return min(ends), max(ends)


def unchanged_source(x: ir.Expr, bounds: Callable[[ir.Expr], Bounds]) -> ir.Expr | None:
    """The integer that a chain of casts starts from, if none of them changes it."""
    types: list[str] = []
    while type(x) is ir.Cast and (not types or info(x.dtype).is_float):
        types.append(x.dtype)
        x = x.value
    if not types or not info(x.dtype).is_integer:
        return None
    low, high = bounds(x)
    limits = ((-_EXACT[own], _EXACT[own]) if own in _EXACT else integer_limits(own) for own in types)
    return x if all(least <= low and high <= most for least, most in limits) else None


def _of_operation(x: ir.Expr, a: Bounds, b: Bounds) -> Bounds:
    if isinstance(x, ir.Div | ir.FloorDiv):
        return quotient_bounds(a, b, floor_of if isinstance(x, ir.FloorDiv) else _truncated)
    if isinstance(x, ir.Mod):
        size = max(abs(b[0]), abs(b[1]), 1) - 1
        return max(min(a[0], 0), -size), min(max(a[1], 0), size)
    if ir.is_call(x, "tir.bitwise_and"):
        return (0, min(tops)) if (tops := [high for low, high in (a, b) if low >= 0]) else UNBOUNDED
    if not 0 <= b[0] <= b[1] < info(x.dtype).bits:
        return UNBOUNDED
    ends = [end * (1 << n) if ir.is_call(x, "tir.shift_left") else floor_of(end, 1 << n) for end in a for n in b]
    return min(ends), max(ends)


def opaque_bounds(x: Any, bounds: Callable[[ir.Expr], Bounds]) -> Bounds:
    if is_choice(x):
        lows, highs = zip(*map(bounds, x.children()[1:]))
        return min(lows), max(highs)
    if type(x) is ir.Cast:
        return UNBOUNDED if (source := unchanged_source(x, bounds)) is None else bounds(source)
    is_bitwise = any(ir.is_call(x, f"tir.{name}") for name in ("shift_left", "shift_right", "bitwise_and"))
    if not (is_bitwise or isinstance(x, ir.Div | ir.FloorDiv | ir.Mod)) or not info(x.dtype).is_integer:
        return UNBOUNDED
    (low, high), (least, most) = _of_operation(x, *map(bounds, x.children())), integer_limits(x.dtype)
    may_wrap = not ir.is_call(x, "tir.shift_right") and (-math.inf < low < least or most < high < math.inf)
    return UNBOUNDED if may_wrap or (ir.is_call(x, "tir.shift_left") and high - low == math.inf) else (low, high)
