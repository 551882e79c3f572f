"""Which int32 sums and products surely fit.

Those are written plainly, which reads better than a helper that wraps, and lets the compiler move a constant
term into the address of a load.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any

from treadle import ir
from treadle.ir.dtype import info, integer_limits
from treadle.ir.fold import trunc_div
from treadle.ir.traverse import Visit, Walker

Span = tuple[int, int]

#: Operations whose extremes lie at the ends of their operands' ranges; those in the second, if `b` is positive.
_AT_CORNERS: dict[Any, Callable[[int, int], int]] = {
    **{ir.Add: operator.add, ir.Sub: operator.sub, ir.Mul: operator.mul},
    **{ir.Min: min, ir.Max: max},
}
_DIVIDING: dict[Any, Callable[[int, int], int]] = {ir.Div: trunc_div, "tir.shift_right": operator.rshift}


def _exact(x: Any, parts: list[Span | None]) -> Span | None:
    """The range that `x` would have if it could not wrap."""
    kind = x.op.name if type(x) is ir.Call else type(x)
    if kind is ir.Cast:
        return parts[0]
    if len(parts) < 2 or (a := parts[-2]) is None or (b := parts[-1]) is None:
        return None
    if kind in (ir.Select, "tir.if_then_else"):
        return min(a[0], b[0]), max(a[1], b[1])
    if combine := _AT_CORNERS.get(kind) or (_DIVIDING.get(kind) if b[0] > 0 else None):
        corners = list(itertools.starmap(combine, itertools.product(a, b)))
        return min(corners), max(corners)
    if kind is ir.Mod and b[0] > 0:
        return 0 if a[0] >= 0 else 1 - b[1], b[1] - 1
    if kind == "tir.bitwise_and" and b[0] >= 0:
        return 0, b[1]
    if kind in ("tir.bitwise_or", "tir.bitwise_xor") and min(a[0], b[0]) >= 0:
        return 0, (1 << max(a[1], b[1]).bit_length()) - 1
    return None


class Ranges(Walker):
    """A visit gives the least and greatest value of an integer, and None for anything else."""

    def __init__(self) -> None:
        super().__init__()
        self._known: dict[ir.Var, Span] = {}

    def bind(self, var: ir.Var, low: ir.Expr, high: ir.Expr) -> None:
        if var in self._known:
            self.memo.clear()
        if info(var.dtype).is_integer:
            self._known[var] = self(low)[0], self(high)[1]

    def fits(self, x: ir.BinaryOp) -> bool:
        return _within(_exact(x, [self(x.a), self(x.b)]), x.dtype) is not None

    def visit_IntImm(self, x: ir.IntImm) -> Span:
        return x.value, x.value

    def visit_Expr(self, x: Any) -> Visit[Span | None]:
        if not info(x.dtype).is_integer:
            return None
        found = self._known.get(x) if isinstance(x, ir.Var) else _exact(x, (yield from self.each(x.children())))
        return _within(found, x.dtype) or integer_limits(x.dtype)


def _within(span: Span | None, dtype: str) -> Span | None:
    low, high = integer_limits(dtype)
    return span if span is not None and low <= span[0] and span[1] <= high else None
