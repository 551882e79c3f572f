"""Intervals as users see them: with expressions for ends."""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.arith.interval import Interval
from treadle.arith.simplify import Simplifier

NEG_INF, POS_INF = ir.Var("neg_inf", "handle"), ir.Var("pos_inf", "handle")


class IntervalSet:
    """Inclusive symbolic bounds. An open side is the variable `neg_inf` or `pos_inf`; the empty set swaps them."""

    def __init__(self, min_value: Any, max_value: Any) -> None:
        self.min_value, self.max_value = ir.as_expr(min_value), ir.as_expr(max_value)

    @staticmethod
    def of(interval: Interval, dtype: str) -> IntervalSet:
        low, high = interval
        return IntervalSet(low.to_expr(dtype) if low else NEG_INF, high.to_expr(dtype) if high else POS_INF)

    def interval(self, context: Simplifier) -> Interval:
        ends = (self.min_value, self.max_value)
        return Interval(*(None if end.dtype == "handle" else context.linear(end) for end in ends))

    def is_nothing(self) -> bool:
        return self.min_value is POS_INF or self.max_value is NEG_INF

    def is_everything(self) -> bool:
        return self.min_value is NEG_INF and self.max_value is POS_INF

    def __repr__(self) -> str:
        return f"IntervalSet[{self.min_value!r}, {self.max_value!r}]"
