"""Extents as numbers or expressions, and what is known of them.

By itself, a definition must show that its extents agree. While a front end defines a graph, it may assume so
instead: what cannot be proved becomes a guard, which each call checks.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from treadle import ir
from treadle.arith.algebra import exact_quotient
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.ir.dtype import INDEX_TYPES
from treadle.ir.traverse import rewrite
from treadle.te.assumptions import current, equality, spelled
from treadle.te.tensor import Tensor

#: A number wherever its value is known. Arithmetic works on both kinds, but `==` does not: use `same`.
Size = Any
_NUMBERS = (int, ir.IntImm, np.integer)


def simple(size: Size) -> Size:
    if isinstance(size, _NUMBERS):
        return int(size)
    known = current.get()
    found = Simplifier().simplify(ir.as_expr(size)) if known is None else known.simplest(size)
    return int(found) if isinstance(found, ir.IntImm) else found


def shape_of(tensor: Tensor) -> tuple[Size, ...]:
    return tuple(map(simple, tensor.shape))


def is_fixed(size: Size, value: int | None = None) -> bool:
    """Whether it is known to be a constant, or this one."""
    return isinstance(own := simple(size), int) and value in (None, own)


def count(shape: Iterable[Size]) -> Size:
    """The number of elements."""
    extents = list(shape)
    fixed = math.prod(int(extent) for extent in extents if isinstance(extent, _NUMBERS))
    others = [op.cast("int64", extent) for extent in extents if not isinstance(extent, _NUMBERS)]
    return simple(math.prod(others, start=ir.const(fixed, "int64"))) if others else fixed


def holds(condition: ir.Expr | bool) -> bool:
    """Whether that can be proved."""
    if isinstance(condition, bool):
        return condition
    if (known := current.get()) is None:
        return Simplifier().can_prove(condition)

    def resolved(x: Any) -> Any:
        is_of_sizes = isinstance(x, ir.Compare) and x.a.dtype in INDEX_TYPES
        return type(x)(*map(known.simplest, x.children())) if is_of_sizes else x

    return known.context.can_prove(rewrite(condition, resolved))


def is_same(a: Size, b: Size) -> bool:
    """Whether they are known to be equal."""
    return is_fixed(a - b, 0) or holds(op.equal(a, b))


def same(a: Size, b: Size) -> bool:
    """Whether they are equal, which a graph assumes unless they surely differ."""
    if is_same(a, b):
        return True
    if (known := current.get()) is None or is_fixed(a - b) or holds(op.not_equal(a, b)):
        return False
    known.assume_equal(a, b)
    return True


def broadcast(a: Size, b: Size) -> Size | None:
    """The extent that two give together, or None if they do not broadcast."""
    if is_fixed(a, 1) or is_fixed(b, 1):
        return b if is_fixed(a, 1) else a
    if is_same(a, b):
        return a
    if (known := current.get()) is None or (is_fixed(a) and is_fixed(b)):
        return None
    a, b = (op.cast("int64", simple(size)) for size in (a, b))
    may_be_one = [size for size in (a, b) if not holds(op.not_equal(size, 1))]
    if not may_be_one:
        return simple(a) if same(a, b) else None
    fits = op.any_of(a.equal(b), *(size.equal(1) for size in may_be_one))
    known.check(fits, equality(a, b))
    if known.guesses and not (is_fixed(a - b) or holds(op.not_equal(a, b))):
        known.assume_equal(a, b, is_guess=True)
        return simple(a)
    known.stretched.update(known.form(size).key for size in may_be_one)
    return simple(ir.Select(a.equal(1), b, a) if len(may_be_one) == 2 else b if may_be_one[0] is a else a)


def broadcast_index(index: Any, extent: Size) -> Any:
    """Where an operand of this extent is read."""
    if is_fixed(extent, 1):
        return 0
    known = current.get()
    return op.minimum(index, extent - 1) if known and known.form(extent).key in known.stretched else index


def decide(condition: ir.Expr | bool) -> bool:
    """Whether it holds. If that depends on the call, a graph guesses that it goes as at the typical sizes."""
    if holds(condition):
        return True
    if (known := current.get()) is None or holds(op.logical_not(condition)):
        return False
    answer = bool(known.variables.at_typical(condition))
    guessed = ir.as_expr(condition) if answer else op.logical_not(condition)
    known.assume(guessed, f"it was compiled for {spelled(guessed)}", is_guess=True)
    return answer


def expects(condition: ir.Expr) -> bool:
    """Whether it may be counted on. A graph guesses so of its inputs' sizes, if it holds at the typical ones."""
    known = current.get()
    is_usual = known is not None and not known.variables.time_of(condition) and known.variables.at_typical(condition)
    return decide(condition) if is_usual else holds(condition)


def pinned(size: Size) -> int:
    """A size that must be a constant. A graph guesses that it has its typical value."""
    if not isinstance(own := simple(size), int):
        if (known := current.get()) is None or known.variables.time_of(own):
            raise ArgumentError(f"the size {spelled(own)} must be a constant")
        known.assume_equal(own, value := known.variables.at_typical(own), is_guess=True)
        return value
    return own


def same_shapes(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def require(condition: ir.Expr | bool, problem: str) -> None:
    """Raise if it surely fails. If it may, a graph checks it at each call."""
    if holds(op.logical_not(condition)):
        raise ArgumentError(problem)
    if (known := current.get()) is not None and not holds(condition):
        known.assume(ir.as_expr(condition), problem)


def quotient(size: Size, divisor: Size) -> Size:
    """Rounded down, and with no division left if it is exact."""
    context = Simplifier()
    exact = (
        None if is_fixed(divisor) else exact_quotient(*(context.linear(ir.as_expr(simple(x))) for x in (size, divisor)))
    )
    return simple(size // divisor if exact is None else exact.to_expr("int64"))
