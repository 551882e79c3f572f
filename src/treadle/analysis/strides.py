"""Estimates of how far apart in memory the steps of a loop read. They guide choices and prove nothing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from treadle import ir
from treadle.arith.linear import Linear, constant
from treadle.arith.simplify import Simplifier

#: What a symbolic size is taken to be when there is no hint.
DEFAULT_SIZE = 512
#: The stride reported for an index that depends on data.
IRREGULAR = 1 << 20


def typical_value(context: Simplifier, x: Linear, known: Mapping[ir.Var, int]) -> int | None:
    """`x` at the `known` values, with `DEFAULT_SIZE` for other variables. None if it depends on data."""
    return context.substitute(x, {var: constant(known.get(var, DEFAULT_SIZE)) for var in x.variables}).value


def typical_stride(context: Simplifier, load: Any, var: ir.Var, hints: Mapping[ir.Var, int] | None = None) -> int:
    """How many elements a tensor read moves when `var` goes up by one."""
    total, pitch = 0, 1
    for index, extent in zip(reversed(load.indices), reversed(load.producer.shape)):
        form = context.linear(index).where(lambda atom: var in atom.variables)
        if form.terms:
            sizes = {v: n for v, n in (hints or {}).items() if v in form.variables}
            origin = {**dict.fromkeys(form.variables, 1 if form.coefficient(var) is None else 0), **sizes}
            before, after = (typical_value(context, form, {**origin, var: at}) for at in (0, 1))
            if before is None or after is None:
                return IRREGULAR
            total += (after - before) * pitch
        pitch *= typical_value(context, context.linear(extent), hints or {}) or 1
    return total
