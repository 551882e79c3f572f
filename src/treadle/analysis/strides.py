"""Strides: padded ones for a buffer, and estimates of those of a read, which guide choices and prove nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.arith.linear import Linear, constant
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError
from treadle.ir.limits import MAX_ALIGN_FACTOR

#: What a symbolic size is taken to be when there is no hint.
DEFAULT_SIZE = 512
#: The stride reported for an index that depends on data.
IRREGULAR = 1 << 20


def typical_value(context: Simplifier, x: Linear, known: Mapping[ir.Var, int]) -> int | None:
    """`x` at the `known` values, with `DEFAULT_SIZE` for other variables. None if it depends on data."""
    return context.substitute(x, {var: constant(known.get(var, DEFAULT_SIZE)) for var in x.variables}).value


def typical_stride(
    context: Simplifier,
    load: Any,
    var: ir.Var,
    hints: Mapping[ir.Var, int] | None = None,
    shape: Any = None,
    step: int = 1,
) -> int:
    """How many elements a tensor read moves when `var` goes up by `step`. `shape` is that of its buffer."""
    total, pitch = 0, 1
    for index, extent in zip(reversed(load.indices), reversed(shape or load.producer.shape)):
        form = context.linear(index).where(lambda atom: var in atom.variables)
        if form.terms:
            sizes = {v: n for v, n in (hints or {}).items() if v in form.variables}
            origin = {**dict.fromkeys(form.variables, 1 if form.coefficient(var) is None else 0), **sizes}
            before, after = (typical_value(context, form, {**origin, var: at}) for at in (0, step))
            if before is None or after is None:
                return IRREGULAR
            total += (after - before) * pitch
        pitch *= typical_value(context, context.linear(extent), hints or {}) or 1
    return total


def aligned_strides(shape: Sequence[ir.Expr], wishes: Sequence[tuple[int, int] | None]) -> list[ir.Expr]:
    """Strides padded so that each is its wish's offset modulo its factor. Empty if there are no wishes."""
    strides: list[ir.Expr] = []
    stride: Any = 1  # a Python int while it is constant, which cannot wrap around
    for extent, wish in zip(reversed(shape), reversed(wishes)) if any(wishes) else ():
        if wish is not None:
            factor, offset = wish
            if factor > MAX_ALIGN_FACTOR:
                raise ArgumentError(f"storage_align has the factor {factor}, and the limit is {MAX_ALIGN_FACTOR}")
            stride += (offset % factor - stride) % factor
        strides.insert(0, ir.as_expr(stride))
        stride *= extent.value if isinstance(extent, ir.IntImm) else extent
    return strides
