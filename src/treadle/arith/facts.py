"""What is known about integers at a point of a program, and what follows from it.

A fact is a linear form that is not negative. Bounds are interval arithmetic over the facts. A proof
eliminates one atom after another, innermost first, within a fixed budget: it may fail, but never lies.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from treadle import ir
from treadle.arith.linear import UNBOUNDED, Atom, Bounds, Kind, Linear, leaf, monomial

PROOF_STEPS = 48
_MISSING = object()


def floor_of(bound: Any, divisor: int) -> Any:
    return bound if isinstance(bound, float) else bound // divisor


def _times(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def primitive(fact: Linear) -> Linear:
    """The same condition `fact >= 0`, with no common factor in its terms."""
    common = math.gcd(*fact.terms.values())
    if common <= 1:
        return fact
    return Linear({atom: c // common for atom, c in fact.terms.items()}, fact.const // common)


class Facts:
    def __init__(self) -> None:
        self._atom_limits: dict[Atom, Bounds] = {}
        self._sum_limits: dict[Any, Bounds] = {}
        self._relations: dict[Atom, tuple[Linear, ...]] = {}
        self._pins: dict[Any, tuple[Linear, int]] = {}
        self._level: dict[ir.Var, int] = {}
        self._undo: list[tuple[dict[Any, Any], Any, Any]] = []
        #: The bounds of atoms and the outcomes of proofs, under the present facts.
        self._cache: dict[Any, Any] = {}
        self._steps = 0

    def _set(self, table: dict[Any, Any], key: Any, value: Any) -> None:
        self._undo.append((table, key, table.get(key, _MISSING)))
        table[key] = value
        self._changed(table)

    def _changed(self, table: dict[Any, Any]) -> None:
        """Drop what was worked out from the table as it was."""
        self._cache = {}

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Forget, on the way out, what is learned inside."""
        mark, cache = len(self._undo), self._cache
        try:
            yield
        finally:
            while len(self._undo) > mark:
                table, key, old = self._undo.pop()
                if old is _MISSING:
                    del table[key]
                else:
                    table[key] = old
            self._cache = cache

    def assume(self, fact: Linear) -> None:
        """Learn that `fact >= 0`. Facts about memory that a store could change are not kept."""
        if not fact.terms or any(atom.is_mutable for atom in fact.terms):
            return
        fact = primitive(fact)
        if len(fact.terms) == 1:
            ((atom, sign),) = fact.terms.items()
            self._narrow(self._atom_limits, atom, (-fact.const, math.inf) if sign > 0 else (-math.inf, fact.const))
            for implied in self._implied(atom, sign, fact.const):
                self.assume(implied)
            return
        self._narrow(self._sum_limits, fact.shape, (-fact.const, math.inf))
        self._narrow(self._sum_limits, (-fact).shape, (-math.inf, fact.const))
        for atom in fact.terms:
            self._set(self._relations, atom, (*self._relations.get(atom, ()), fact))

    def _implied(self, atom: Atom, sign: int, const: int) -> list[Linear]:
        """What `sign * atom + const >= 0` says about the atom's operands."""
        if atom.kind is (Kind.MIN if sign > 0 else Kind.MAX):
            return [arg * sign + const for arg in atom.args]
        if atom.kind is Kind.DIGIT and atom.upper is None:
            return [atom.args[0] * sign + const * atom.lower + (atom.lower - 1) * (sign < 0)]
        if atom.kind is Kind.PRODUCT and sign > 0 > const and all(self.bounds(a)[0] >= 0 for a in atom.args):
            return [arg - 1 for arg in atom.args]
        return []

    def _narrow(self, table: dict[Any, Bounds], key: Any, new: Bounds) -> None:
        old = table.get(key, UNBOUNDED)
        self._set(table, key, (max(old[0], new[0]), min(old[1], new[1])))

    def confine(self, var: ir.Var, low: Linear, high: Linear) -> None:
        """Learn that `low <= var <= high`. Variables confined later count as further in."""
        self._set(self._level, var, len(self._undo) + 1)
        x = leaf(var)
        self._narrow(self._atom_limits, next(iter(x.terms)), (self.bounds(low)[0], self.bounds(high)[1]))
        if low.terms or high.terms:
            for fact in (x - low, high - x, high - low):
                self.assume(fact)

    def pin(self, x: Linear, value: int) -> None:
        """Learn that the sum of terms `x` equals `value`."""
        self.assume(x - value)
        self.assume(-x + value)
        self._set(self._pins, x.shape, (x, value))

    def without_pinned(self, x: Linear) -> Linear:
        """`x` with each pinned sum in it replaced by its value."""
        for pinned, value in self._pins.values():
            first, coefficient = next(iter(pinned.terms.items()))
            times = x.terms.get(first, 0) // coefficient
            if times and all(x.terms.get(atom) == c * times for atom, c in pinned.terms.items()):
                x = x - (pinned - value) * times
        return x

    def limit(self, var: ir.Var, limits: Bounds, override: bool) -> bool:
        """Set a variable's constant bounds, unless it has others and `override` is off."""
        (atom,) = leaf(var).terms
        allowed = override or self._atom_limits.get(atom, limits) == limits
        if allowed:
            self._set(self._atom_limits, atom, limits)
        return allowed

    def is_confined(self, var: ir.Var) -> bool:
        return var in self._level

    def bounds(self, x: Linear) -> Bounds:
        low = high = x.const
        for atom, c in x.terms.items():
            a, b = self._cache.get(atom) or self._atom_bounds(atom)
            low, high = (low + c * a, high + c * b) if c > 0 else (low + c * b, high + c * a)
        if self._sum_limits and len(x.terms) > 1 and (known := self._sum_limits.get(x.shape)):
            return max(low, known[0] + x.const), min(high, known[1] + x.const)
        return low, high

    def _atom_bounds(self, atom: Atom) -> Bounds:
        low, high = atom.limits if atom.kind is Kind.LEAF else self._structural_bounds(atom)
        known = self._atom_limits.get(atom, UNBOUNDED)
        found = self._cache[atom] = max(low, known[0]), min(high, known[1])
        return found

    def _structural_bounds(self, atom: Atom) -> Bounds:
        (low, high), *others = map(self.bounds, atom.args)
        if atom.kind is Kind.DIGIT:
            if atom.upper is not None:
                low, high = 0, min(high if low >= 0 else math.inf, atom.upper - 1)
            return floor_of(low, atom.lower), floor_of(high, atom.lower)
        if atom.kind is Kind.PRODUCT:
            for other in others:
                low, high = _times((low, high), other)
            return low, high
        b_low, b_high = others[0]
        if atom.kind is Kind.MIN:
            return min(low, b_low), min(high, b_high)
        if atom.kind is Kind.MAX:
            return max(low, b_low), max(high, b_high)
        if atom.kind is Kind.MOD:  # a zero divisor gives zero
            return min(0, b_low + 1), max(0, b_high - 1)
        size = max(abs(low), abs(high))
        return (min(low, 0), max(high, 0)) if b_low >= 0 else (-size, size)

    def proves(self, goal: Linear) -> bool:
        """Whether `goal >= 0` is sure."""
        low, high = self.bounds(goal)
        if low >= 0 or high < 0:
            return low >= 0
        if all(atom.kind is Kind.LEAF and atom not in self._relations for atom in goal.terms):
            return False
        key = goal.key
        if key not in self._cache:
            self._steps = PROOF_STEPS
            self._cache[key] = self._eliminate(goal, frozenset())
        return self._cache[key]

    def _rank(self, atom: Atom) -> tuple[int, int]:
        return max((self._level.get(var, 0) for var in atom.variables), default=0), atom.depth

    def _eliminate(self, goal: Linear, used: frozenset[Any]) -> bool:
        goal = primitive(goal)
        low, high = self.bounds(goal)
        self._steps -= 1
        if low >= 0 or high < 0 or self._steps < 0:
            return low >= 0
        # A minimum that must be large is exactly two goals, so it loses nothing to take it first.
        exact = (atom for atom, c in goal.terms.items() if atom.kind is (Kind.MIN if c > 0 else Kind.MAX))
        atom = next(exact, None) or max(goal.terms, key=self._rank)
        c = goal.terms[atom]
        rest = goal.where(lambda other: other is not atom) + goal.const
        if atom.kind in (Kind.MIN, Kind.MAX):
            needed = all if (atom.kind is Kind.MIN) == (c > 0) else any
            if needed(self._eliminate(rest + arg * c, used) for arg in atom.args):
                return True
        for fact in self._facts_about(atom, c > 0):
            d = fact.terms.get(atom, 0)
            if d * c > 0 and fact.key not in used:
                # Over the integers, goal >= 0 is the same as |d| * goal + |d| - 1 >= 0.
                if self._eliminate(goal * abs(d) + (abs(d) - 1) - fact * abs(c), used | {fact.key}):
                    return True
        edge = self.bounds(Linear({atom: c}))[0]
        return not isinstance(edge, float) and self._eliminate(rest + edge, used)

    def _facts_about(self, atom: Atom, from_below: bool) -> Iterator[Linear]:
        """Facts that may bound `atom` on one side."""
        yield from reversed(self._relations.get(atom, ()))
        x = Linear({atom: 1})
        if atom.kind is Kind.DIGIT:
            base = atom.args[0]
            if atom.upper is None:
                yield x * atom.lower + (atom.lower - 1) - base if from_below else base - x * atom.lower
            elif not from_below and self.bounds(base)[0] >= 0:
                yield base - x * atom.lower
        elif atom.kind is Kind.MOD and self.bounds(atom.args[1])[0] > 0:
            yield atom.args[1] - 1 - x
        elif atom.kind is Kind.DIV and self.bounds(atom.args[1])[0] > 0 and not from_below:
            yield from self._quotient_limits(x, *atom.args)
        elif atom.kind is Kind.PRODUCT:
            yield from self._product_limits(atom, from_below)

    def _quotient_limits(self, quotient: Linear, dividend: Linear, divisor: Linear) -> Iterator[Linear]:
        """`f // n < m`, where a fact says that `f < m * n`."""
        own = [
            part.key
            for part in (divisor.atom.args if divisor.atom and divisor.atom.kind is Kind.PRODUCT else (divisor,))
        ]
        for fact in (f for atom in dividend.terms for f in self._relations.get(atom, ())):
            limit = fact + dividend + 1
            if limit.atom is not None and limit.atom.kind is Kind.PRODUCT:
                others = [part for part in limit.atom.args if part.key not in own]
                if len(others) + len(own) == len(limit.atom.args):
                    yield monomial(others) - 1 - quotient

    def _product_limits(self, atom: Atom, from_below: bool) -> Iterator[Linear]:
        """Limits of the innermost factor, times the others if those are not negative."""
        inner = max(atom.args, key=lambda part: max(map(self._rank, part.terms)))
        others = monomial(part for part in atom.args if part is not inner)
        if inner.atom is not None and self.bounds(others)[0] >= 0:
            yield from (fact * others for fact in self._facts_about(inner.atom, from_below))
            edge = self.bounds(inner)[not from_below]
            if not isinstance(edge, float):
                yield (inner - edge) * others * (1 if from_below else -1)
