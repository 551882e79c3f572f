"""Tests a reducer's claim to be commutative, before threads rely on it.

A reducer of the usual operations is known by its form. Any other is tried on small values, with ties among them.
That can only find a reducer out: one that passes is trusted, as its declaration asks.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Sequence
from typing import Any

from treadle import ir
from treadle.arith.simplify import Simplifier
from treadle.ir.traverse import rewrite
from treadle.te.reducer import allows_factoring, allows_reordering, combine

_SAMPLES = 8
_FUNCTIONS: dict[str, Any] = {
    f"tir.{name}": getattr(math, name) for name in ("exp", "exp2", "log", "log1p", "log2", "sqrt", "fabs", "hypot")
} | {"tir.isnan": math.isnan}


def _folded(item: Any) -> Any:
    item = Simplifier().simplify(item) if item.children() else item
    if type(item) is ir.Call and item.op.name in _FUNCTIONS and all(type(x) is ir.FloatImm for x in item.args):
        try:
            return ir.const(_FUNCTIONS[item.op.name](*(x.value for x in item.children())), item.dtype)
        except (ValueError, OverflowError):
            return item
    return item


def _agree(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    return all(
        hasattr(a, "value")
        and not (a.children() or b.children())
        and math.isclose(a.value, b.value, rel_tol=1e-2 if "16" in a.dtype else 1e-5, abs_tol=1e-5)
        for a, b in zip(ours, theirs)
    )


def commutes(combiner: ir.CommReducer) -> bool:
    """Whether partial results may be combined in any order and grouping, with the identity any number of times."""
    if allows_reordering(combiner):
        return allows_factoring(combiner)

    def join(a: Sequence[ir.Expr], b: Sequence[ir.Expr]) -> list[ir.Expr]:
        return [rewrite(part, _folded) for part in combine(combiner, a, b)]

    draw = random.Random(0).randint
    points = [
        [ir.const(1 if x.dtype == "bool" else draw(1, 3), x.dtype) for x in combiner.lhs] for _ in range(_SAMPLES)
    ]
    nothing = join(combiner.identity_element, combiner.identity_element)
    return all(_agree(join(a, b), join(b, a)) for a, b in itertools.combinations(points, 2)) and all(
        _agree(join(nothing, a), a) and _agree(join(join(a, b), c), join(a, join(b, c)))
        for a, b, c in zip(points, points[1:], points[2:])
    )
