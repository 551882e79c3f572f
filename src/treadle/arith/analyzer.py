"""The classic face of the simplifier."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from treadle import ir
from treadle.arith.interval import Interval, relax
from treadle.arith.linear import Linear, constant, leaf
from treadle.arith.simplify import Simplifier
from treadle.errors import TreadleError


@dataclass
class ConstIntBound:
    """Inclusive constant bounds."""

    min_value: int
    max_value: int
    POS_INF: ClassVar[int] = 2**63 - 1
    NEG_INF: ClassVar[int] = -POS_INF


@dataclass
class ModularSet:
    """The values `coeff * n + base`."""

    coeff: int
    base: int


class IntervalSet:
    """Inclusive symbolic bounds. An open side is the variable `neg_inf` or `pos_inf`."""

    def __init__(self, min_value: Any, max_value: Any) -> None:
        self.min_value, self.max_value = ir.as_expr(min_value), ir.as_expr(max_value)


_NEG_INF, _POS_INF = ir.Var("neg_inf", "handle"), ir.Var("pos_inf", "handle")


class Analyzer:
    """Simplifies and bounds integer expressions, given what it has been told about their variables."""

    def __init__(self) -> None:
        self._context = Simplifier(expand=False)

    def simplify(self, expr: Any, steps: int = 2) -> ir.Expr:
        result = ir.as_expr(expr)
        for _ in range(steps):
            result = self._context.simplify(result)
        return result

    def canonical_simplify(self, expr: Any) -> ir.Expr:
        return self.simplify(expr, 1)

    rewrite_simplify = canonical_simplify

    def bind(self, var: ir.Var, expr: Any) -> None:
        """Give `var` a value or a `Range`."""
        if isinstance(expr, ir.Range):
            self._context.enter_loop(var, expr.min, expr.extent)
        else:
            value = ir.as_expr(expr)
            is_index = value.dtype in ("int32", "int64")
            self._context.bind(var, self._context.linear(value) if is_index else self.simplify(value))

    def update(self, var: ir.Var, info: ConstIntBound, override: bool = False) -> None:
        """Give `var` constant bounds. Changing earlier ones takes `override`."""
        low = -math.inf if info.min_value <= info.NEG_INF else info.min_value
        high = math.inf if info.max_value >= info.POS_INF else info.max_value
        if not self._context.limit(var, (low, high), override):
            raise TreadleError(f"{var.name} already has other bounds; pass override=True to replace them")

    @contextlib.contextmanager
    def constraint_scope(self, constraint: Any) -> Iterator[None]:
        with self._context.given(ir.as_expr(constraint)):
            yield

    def const_int_bound(self, expr: Any) -> ConstIntBound:
        low, high = self._context.bounds(self._context.linear(ir.as_expr(expr)))
        return ConstIntBound(max(low, ConstIntBound.NEG_INF), min(high, ConstIntBound.POS_INF))

    def modular_set(self, expr: Any) -> ModularSet:
        form = self._context.linear(ir.as_expr(expr))
        step = math.gcd(*form.terms.values())
        return ModularSet(step, form.const % step if step else form.const)

    def int_set(self, expr: Any, dom_map: Mapping[ir.Var, IntervalSet]) -> IntervalSet:
        """The values of `expr` as the variables of `dom_map` run over their sets."""
        context, x = self._context, ir.as_expr(expr)

        def end(value: ir.Expr) -> Linear | None:
            return None if value.dtype == "handle" else context.linear(value)

        ranges = {var: Interval(end(dom.min_value), end(dom.max_value)) for var, dom in dom_map.items()}
        low, high = relax(context, context.linear(x), ranges)
        return IntervalSet(low.to_expr(x.dtype) if low else _NEG_INF, high.to_expr(x.dtype) if high else _POS_INF)


def detect_linear_equation(expr: Any, var_list: Sequence[ir.Var]) -> list[ir.Expr]:
    """The coefficient of each variable, then the rest; empty if `expr` is not linear in them."""
    context, x = Simplifier(), ir.as_expr(expr)
    form = context.linear(x)
    zeros = dict.fromkeys(var_list, constant(0))
    rest = context.substitute(form, zeros)
    slopes = [context.substitute(form, {**zeros, var: constant(1)}) - rest for var in var_list]
    rebuilt = Linear.total([(rest, 1), *((slope * leaf(var), 1) for slope, var in zip(slopes, var_list))])
    return [part.to_expr(x.dtype) for part in (*slopes, rest)] if (rebuilt - form).value == 0 else []
