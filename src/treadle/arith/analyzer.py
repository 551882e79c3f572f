"""The classic face of the simplifier."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from treadle import ir
from treadle.arith.corners import opaque_bounds, quotient_bounds
from treadle.arith.int_set import NEG_INF, POS_INF, IntervalSet, covering
from treadle.arith.linear import Bounds, Kind, Linear
from treadle.arith.modular import ModularSet, modular_set, with_congruences
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError, TreadleError
from treadle.ir.dtype import INDEX_TYPES, info
from treadle.ir.node import Object


@dataclass
class ConstIntBound(Object):
    """Inclusive constant bounds."""

    min_value: int
    max_value: int
    POS_INF: ClassVar[int] = 2**63 - 1
    NEG_INF: ClassVar[int] = -POS_INF


def _integer(value: Any) -> ir.Expr:
    x = ir.as_expr(value)
    if info(x.dtype).is_float or x.dtype == "handle":
        raise ArgumentError(f"only integers can be bounded, got {x!r} of type {x.dtype}")
    return x


def _outer_lanes(x: ir.Expr) -> list[ir.Expr]:
    """Scalars between which all lanes of `x` lie."""
    if isinstance(x, ir.Ramp):
        return [x.base, x.base + x.stride * (x.lanes - 1)]
    return [x.value if isinstance(x, ir.Broadcast) else x]


class Analyzer:
    """Simplifies and bounds integer expressions, given what it has been told about their variables."""

    def __init__(self) -> None:
        self._context = Simplifier(expand=False)
        self._congruences: dict[ir.Var, ModularSet] = {}

    def simplify(self, expr: Any, steps: int = 2) -> ir.Expr:
        result = ir.as_expr(expr)
        for _ in range(steps):
            result = self._context.simplify(result)
        return result

    def canonical_simplify(self, expr: Any) -> ir.Expr:
        return self.simplify(expr, 1)

    def rewrite_simplify(self, expr: Any) -> ir.Expr:
        """As `simplify`, but the outermost sum keeps its terms in the order written, and adds its constant."""
        x = ir.as_expr(expr)
        if x.dtype not in INDEX_TYPES or not (form := self._context.linear(x)).terms:
            return self.simplify(x, 1)
        rest = Linear(None, form.const).to_expr(x.dtype)
        result: ir.Expr | None = None
        for atom, c in form.terms.items():
            term = Linear({atom: abs(c)}).to_expr(x.dtype)
            if result is None and c < 0:
                result, rest = ir.Sub(rest, term), ir.const(0, x.dtype)
            else:
                result = term if result is None else (ir.Add if c > 0 else ir.Sub)(result, term)
        return rest if result is None else result + rest

    def bind(self, var: ir.Var, expr: Any) -> None:
        """Give `var` a value or a `Range`."""
        if isinstance(expr, ir.Range):
            self._context.enter_loop(var, expr.min, expr.extent)
        else:
            value = ir.const(expr, var.dtype) if isinstance(expr, int | float) else ir.as_expr(expr).astype(var.dtype)
            self._context.bind(var, self._context.linear(value) if var.dtype in INDEX_TYPES else self.simplify(value))

    def update(self, var: ir.Var, info: ConstIntBound, override: bool = False) -> None:
        """Give `var` constant bounds. Changing earlier ones takes `override`."""
        low = -math.inf if info.min_value <= info.NEG_INF else int(info.min_value)
        high = math.inf if info.max_value >= info.POS_INF else int(info.max_value)
        if not self._context.limit(var, (low, high), override):
            raise TreadleError(f"{var.name} already has other bounds; pass override=True to replace them")

    @contextlib.contextmanager
    def constraint_scope(self, constraint: Any) -> Iterator[None]:
        """A scope in which `constraint` is taken to hold."""
        condition, outer = ir.as_expr(constraint), self._congruences
        self._congruences = with_congruences(outer, condition)
        try:
            with self._context.given(condition):
                yield
        finally:
            self._congruences = outer

    def _bounds(self, x: ir.Expr) -> Bounds:
        """The bounds of the value that `x` has when it is an operand, and so has wrapped if it does."""
        return self._form_bounds(self._context.sealed(self._context.linear(x), x.dtype))

    def _form_bounds(self, form: Linear) -> Bounds:
        with self._context.scope():
            todo = list(form.terms)
            while todo:
                atom = todo.pop()
                todo += [inner for arg in atom.args for inner in arg.terms]
                if atom.kind is Kind.DIV:
                    edges = quotient_bounds(self._form_bounds(atom.args[0]), self._form_bounds(atom.args[1]))
                else:
                    edges = opaque_bounds(atom.expr, self._bounds)
                for sign, edge in zip((1, -1), edges):
                    if not isinstance(edge, float):
                        self._context.assume((Linear({atom: 1}) - edge) * sign)
            return self._context.bounds(form)

    def const_int_bound(self, expr: Any) -> ConstIntBound:
        lows, highs = zip(*(self._form_bounds(self._context.linear(x)) for x in _outer_lanes(_integer(expr))))
        return ConstIntBound(max(min(lows), ConstIntBound.NEG_INF), min(max(highs), ConstIntBound.POS_INF))

    def modular_set(self, expr: Any) -> ModularSet:
        return modular_set(self._context, self._context.linear(_integer(expr)), self._congruences, self._bounds)

    def int_set(self, expr: Any, dom_map: Mapping[ir.Var, IntervalSet]) -> IntervalSet:
        """A set that holds the values of `expr` as the variables of `dom_map` run over their sets."""
        context, x = self._context, _integer(expr)
        if any(dom.is_nothing() for dom in dom_map.values()):
            return IntervalSet(POS_INF, NEG_INF)
        ranges = {var: dom.interval(context) for var, dom in dom_map.items()}
        return IntervalSet.of(covering(context, x, ranges), info(x.dtype).scalar)
