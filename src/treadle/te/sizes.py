"""Extents as numbers or expressions, and what is known of them.

By itself, a definition must show that its extents agree. While a front end defines a graph, it may assume so
instead: what cannot be proved becomes a guard, which each call checks.
"""

from __future__ import annotations

import contextlib
import contextvars
import math
import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from treadle import ir
from treadle.arith.algebra import exact_quotient
from treadle.arith.linear import Atom, Kind, Linear, constant
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.ir.printer import brief
from treadle.te.tensor import Tensor

#: A number wherever its value is known. Arithmetic works on both kinds, but `==` does not: use `same`.
Size = Any


class Guard(NamedTuple):
    condition: ir.Expr
    #: What it means if that fails, and what the user knows the operator by.
    problem: str
    label: str


class Assumptions:
    def __init__(self) -> None:
        self.context, self.guards, self.label = Simplifier(), list[Guard](), ""
        #: What stands for a term that has been assumed equal to something else.
        self._replaced: dict[Atom, Linear] = {}

    def form(self, size: Size) -> Linear:
        """Sizes that are known to be equal have the same."""
        return self._resolved(self.context.linear(ir.as_expr(size)))

    def _resolved(self, form: Linear) -> Linear:
        total = constant(form.const)
        for atom, count in form.terms.items():
            if atom in self._replaced:
                own = self._resolved(self._replaced[atom])
            elif atom.kind is Kind.PRODUCT:
                own = math.prod(map(self._resolved, atom.args), start=constant(1))
            else:
                own = Linear({atom: 1})
            total += own * count
        return total

    def assume(self, condition: ir.Expr, problem: str) -> None:
        self.guards.append(Guard(condition, problem, self.label))
        for fact in self.context.constraints(condition):
            self.context.assume(fact)

    def assume_equal(self, a: Size, b: Size) -> None:
        """From now on, the newest term that can be solved for is written in the others."""
        gap, (a, b) = self.form(a) - self.form(b), map(ir.as_expr, (a, b))
        self.guards.append(Guard(a.equal(b), f"the sizes {brief(a)} and {brief(b)} must be equal", self.label))
        divisor = math.gcd(gap.const, *gap.terms.values())
        gap = Linear({atom: count // divisor for atom, count in gap.terms.items()}, gap.const // divisor)
        inside = {factor.atom for atom in gap.terms if atom.kind is Kind.PRODUCT for factor in atom.args}
        solvable = [atom for atom, count in gap.terms.items() if abs(count) == 1 and atom not in inside]
        if solvable:
            atom = max(solvable, key=lambda own: own.serial)
            self._replaced[atom] = Linear({atom: 1}) - gap * gap.terms[atom]

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: contextvars.ContextVar[Assumptions | None] = contextvars.ContextVar("assumptions", default=None)


def simple(size: Size) -> Size:
    if isinstance(size, numbers.Integral | ir.IntImm):
        return int(size)
    known = _current.get()
    found = Simplifier().simplify(ir.as_expr(size)) if known is None else known.form(size).to_expr("int64")
    return int(found) if isinstance(found, ir.IntImm) else found


def shape_of(tensor: Tensor) -> tuple[Size, ...]:
    return tuple(map(simple, tensor.shape))


def is_fixed(size: Size, value: int | None = None) -> bool:
    """Whether it is known to be a constant, or this one."""
    return isinstance(own := simple(size), int) and value in (None, own)


def count(shape: Iterable[Size]) -> Size:
    """The number of elements."""
    return simple(math.prod((op.cast("int64", extent) for extent in shape), start=ir.const(1, "int64")))


def holds(condition: ir.Expr | bool) -> bool:
    """Whether that can be proved."""
    known = _current.get()
    return condition if isinstance(condition, bool) else (known.context if known else Simplifier()).can_prove(condition)


def is_same(a: Size, b: Size) -> bool:
    """Whether they are known to be equal."""
    return is_fixed(a - b, 0) or holds(op.equal(a, b))


def same(a: Size, b: Size) -> bool:
    """Whether they are equal, which a graph assumes unless they surely differ."""
    if is_same(a, b):
        return True
    if (known := _current.get()) is None or is_fixed(a - b) or holds(op.not_equal(a, b)):
        return False
    known.assume_equal(a, b)
    return True


def same_shapes(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def require(condition: ir.Expr | bool, problem: str) -> None:
    """Raise if it surely fails. If it may, a graph checks it at each call."""
    if holds(op.logical_not(condition)):
        raise ArgumentError(problem)
    if (known := _current.get()) is not None and not holds(condition):
        known.assume(ir.as_expr(condition), problem)


def quotient(size: Size, divisor: Size) -> Size:
    """Rounded down, and with no division left if it is exact."""
    context = Simplifier()
    exact = (
        None if is_fixed(divisor) else exact_quotient(*(context.linear(ir.as_expr(simple(x))) for x in (size, divisor)))
    )
    return simple(size // divisor if exact is None else exact.to_expr("int64"))
