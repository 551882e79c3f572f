"""The operations that are not linear: division, remainder, minimum and maximum of linear forms."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping

from treadle import ir
from treadle.arith.facts import Facts, primitive
from treadle.arith.linear import Atom, Kind, Linear, compound, constant, factors, leaf, monomial
from treadle.ir.traverse import substitute


def _multiples(x: Linear, divisor: int) -> tuple[Linear, Linear]:
    """(q, r) with x = q * divisor + r, where r has the terms that `divisor` does not divide."""
    quotient = Linear({a: c // divisor for a, c in x.terms.items() if c % divisor == 0}, x.const // divisor)
    return quotient, Linear({a: c for a, c in x.terms.items() if c % divisor}, x.const % divisor)


def _symbolic_multiples(x: Linear, divisor: Linear) -> tuple[Linear, Linear]:
    """As `_multiples`, for a divisor of one term."""
    parts = []
    if len(divisor.terms) == 1 and not divisor.const:
        ((atom, size),) = divisor.terms.items()
        for term, c in x.terms.items():
            left = list(factors(term))
            for factor in factors(atom):
                at = next((i for i, part in enumerate(left) if part.key == factor.key), None)
                if at is None or c % size:
                    break
                del left[at]
            else:
                parts.append((monomial(left), c // size))
    quotient = Linear.total(parts)
    return quotient, x - quotient * divisor


def multiplied_out(x: Linear) -> Linear:
    """The same form, with no sum left as a factor of a product."""
    while any(part.atom is None for atom in x.terms for part in factors(atom)):  # a factor may be a product itself
        x = Linear.total((math.prod(factors(atom), start=constant(1)), c) for atom, c in x.terms.items()) + x.const
    return x


def _long_division(x: Linear, divisor: Linear) -> tuple[Linear, Linear]:
    """As `_multiples`, for a divisor of several terms."""

    def rank(atom: Atom) -> tuple[int, list[int]]:
        """An order that multiplying keeps, so that each step leaves a lower leading term."""
        return len(factors(atom)), sorted((a.serial for part in factors(atom) for a in part.terms), reverse=True)

    def leading(y: Linear) -> Linear:
        return Linear({(atom := max(y.terms, key=rank)): y.terms[atom]})

    quotient = constant(0)
    while x.terms and (step := _symbolic_multiples(leading(x), leading(divisor))[0]).value != 0:
        highest = max(map(rank, x.terms))
        quotient, x = quotient + step, x - step * divisor
        if any(rank(atom) >= highest for atom in x.terms):  # products made in different scopes do not cancel
            break
    return quotient, x


def exact_quotient(x: Linear, divisor: Linear) -> Linear | None:
    """`x / divisor`, if the forms show that nothing remains."""
    if x.value == 0 or x.key == divisor.key:
        return constant(int(x.value != 0)) if divisor.value != 0 else None
    if divisor.value is not None:
        quotient, rest = _multiples(x, divisor.value) if divisor.value > 0 else (x, x)
    else:
        quotient, rest = _long_division(multiplied_out(x), multiplied_out(divisor))
    return quotient if rest.value == 0 else None


def _digit(x: Linear) -> Atom | None:
    return x.atom if x.atom is not None and x.atom.kind is Kind.DIGIT else None


def _compound_count(x: Linear) -> int:
    return sum(part.kind is not Kind.LEAF for atom in x.terms for f in factors(atom) for part in f.terms)


def _is_plainer(x: Linear, than: Linear) -> bool:
    """With fewer compound terms, or as many that are less deep."""
    ours, theirs = ((_compound_count(own), sum(atom.depth for atom in own.terms)) for own in (x, than))
    return ours < theirs


class Algebra(Facts):
    """Each operation returns the simplest form that the facts allow."""

    def __init__(self) -> None:
        super().__init__()
        #: Symbolic divisions that would not simplify. Failed proofs are dear, so they are not tried again.
        self._stubborn: set[Hashable] = set()

    def _window(self, x: Linear, width: int) -> int | None:
        """`x // width`, if the bounds fix it."""
        low, high = self.bounds(x)
        if isinstance(high, float) or isinstance(low, float) or low // width != high // width:
            return None
        return low // width

    def _carry_free(self, x: Linear, divisor: int = 0) -> Iterator[tuple[int, Linear, Linear]]:
        """Ways to write x as g * high + low with 0 <= low < g, for g dividing `divisor`; large g first."""
        common, seen = divisor, set()
        for size in sorted(map(abs, x.terms.values()), reverse=True):
            common = math.gcd(common, size)
            if common > 1 and common not in seen:
                seen.add(common)
                high, low = _multiples(x, common)
                if (carry := self._window(low, common)) is not None:
                    yield common, high + carry, low - carry * common

    def floordiv(self, x: Linear, by: Linear | int) -> Linear:
        divisor = by if isinstance(by, int) else by.value
        if divisor is None:
            assert isinstance(by, Linear)
            return self._symbolic_divide(Kind.DIV, x, by)
        if divisor <= 1:
            return x * divisor if divisor >= -1 else self.floordiv(-x, -divisor)
        quotient, rest = _multiples(x, divisor)
        if (fixed := self._window(rest, divisor)) is not None:
            return quotient + fixed
        for common, high, _ in self._carry_free(rest, divisor):
            return quotient + self.floordiv(high, divisor // common)
        inner = _digit(rest - rest.const)
        if inner is not None and inner.upper is None:
            return quotient + self.floordiv(inner.args[0] + rest.const * inner.lower, inner.lower * divisor)
        if inner is not None and inner.upper and not rest.const and inner.upper % (inner.lower * divisor) == 0:
            return quotient + compound(Kind.DIGIT, inner.args[0], lower=inner.lower * divisor, upper=inner.upper)
        return quotient + compound(Kind.DIGIT, rest, lower=divisor)

    def floormod(self, x: Linear, by: Linear | int) -> Linear:
        divisor = by if isinstance(by, int) else by.value
        if divisor is None:
            assert isinstance(by, Linear)
            return self._symbolic_divide(Kind.MOD, x, by)
        if divisor <= 1:
            return constant(0) if divisor >= -1 else -self.floormod(-x, -divisor)
        rest = _multiples(x, divisor)[1]
        if (fixed := self._window(rest, divisor)) is not None:
            return rest - fixed * divisor
        for common, high, low in self._carry_free(rest, divisor):
            return self.floormod(high, divisor // common) * common + low
        for atom, c in rest.terms.items():
            if atom.upper and atom.lower == 1 and c * atom.upper % divisor == 0:
                return self.floormod(rest + (atom.args[0] - Linear({atom: 1})) * c, divisor)
        inner = _digit(rest)
        if inner is not None and inner.lower > 1 and (inner.upper or 0) % (inner.lower * divisor) == 0:
            return self.floordiv(self.floormod(inner.args[0], inner.lower * divisor), inner.lower)
        return compound(Kind.DIGIT, rest, upper=divisor)

    def _symbolic_divide(self, kind: Kind, x: Linear, divisor: Linear) -> Linear:
        if x.value == 0:  # a zero divisor gives zero too
            return x
        quotient, rest = constant(0), x
        if (key := (x.key, divisor.key)) not in self._stubborn and self.proves(divisor - 1):
            quotient, rest = _symbolic_multiples(x, divisor)
            if self.proves(rest) and self.proves(divisor - 1 - rest):
                return quotient if kind is Kind.DIV else rest
        if rest.key == x.key:
            self._stubborn.add(key)
        return compound(kind, rest, divisor) + (quotient if kind is Kind.DIV else 0)

    def ceildiv(self, x: Linear, by: Linear | int) -> Linear:
        return self.floordiv(x + by - 1, by)

    def minimum(self, a: Linear, b: Linear) -> Linear:
        return a if self.proves(b - a) else b if self.proves(a - b) else compound(Kind.MIN, a, b)

    def maximum(self, a: Linear, b: Linear) -> Linear:
        return a if self.proves(a - b) else b if self.proves(b - a) else compound(Kind.MAX, a, b)

    def rejoin(self, x: Linear) -> Linear:
        """Put adjacent digits back together: `f // 8 * 8 + f % 8` is `f`."""
        while _compound_count(x) > 1:
            better = next((y for y in self._rejoined(x) if _is_plainer(y, x)), None)
            if better is None:
                break
            x = better
        return x

    def _rejoined(self, x: Linear) -> Iterator[Linear]:
        for term, c in x.terms.items():
            for factor in factors(term):
                atom = factor.atom
                if atom is None or not (atom.upper or atom.kind is Kind.MOD):
                    continue
                others = () if term is atom else (other for other in factors(term) if other is not factor)
                scale = monomial(others)
                for equal in self._remainder_forms(atom, x):
                    yield x + (equal - factor) * scale * c

    def _remainder_forms(self, atom: Atom, around: Linear) -> Iterator[Linear]:
        """Other ways to write a remainder, in terms of the digits above it."""
        base = atom.args[0]
        if atom.upper is None:
            if self.proves(atom.args[1] - 1):
                yield base - self.floordiv(base, atom.args[1]) * atom.args[1]
            return
        uppers = {a.upper for a in around.terms if a.upper and a.upper > atom.upper and a.upper % atom.upper == 0}
        wholes = [base, *(self.floormod(base, upper) for upper in sorted(uppers))]
        # The remainder may have been respelled, where the digit above it could not be.
        above = (a.args[0] for a in around.terms if a.kind is Kind.DIGIT and a.lower == atom.upper and atom.lower == 1)
        wholes += (own for own in above if own.key != base.key and self.floormod(own, atom.upper).atom is atom)
        for whole in wholes:
            yield self.floordiv(whole, atom.lower) - self.floordiv(whole, atom.upper) * (atom.upper // atom.lower)

    def condition(self, x: Linear) -> Linear:
        """A simpler form that is negative exactly where `x` is."""
        while True:
            x = primitive(x)
            if coarse := next(self._carry_free(x), None):
                x = coarse[1]
                continue
            if len(x.terms) != 1:
                return x
            ((atom, sign),) = x.terms.items()
            if atom.kind is not Kind.DIGIT or atom.upper is not None:
                return x
            x = atom.args[0] * sign + x.const * atom.lower + (atom.lower - 1) * (sign < 0)

    def rebuild(self, atom: Atom, args: list[Linear]) -> Linear:
        """An atom's operation on other operands."""
        if atom.kind is Kind.DIGIT:
            return self.floordiv(self.floormod(args[0], atom.upper) if atom.upper else args[0], atom.lower)
        if atom.kind is Kind.PRODUCT:
            return math.prod(args, start=constant(1))
        operation = {Kind.DIV: self.floordiv, Kind.MOD: self.floormod, Kind.MIN: self.minimum, Kind.MAX: self.maximum}
        return operation[atom.kind](*args)

    def substitute(self, x: Linear, values: Mapping[ir.Var, Linear]) -> Linear:
        def replaced(atom: Atom) -> Linear:
            if atom.variables.isdisjoint(values):
                return Linear({atom: 1})
            if atom.kind is not Kind.LEAF:
                return self.rebuild(atom, [self.substitute(arg, values) for arg in atom.args])
            if isinstance(atom.expr, ir.Var):
                return values[atom.expr]
            return leaf(substitute(atom.expr, {v: values[v].to_expr(v.dtype) for v in atom.variables if v in values}))

        return self.rejoin(Linear.total((replaced(atom), c) for atom, c in x.terms.items()) + x.const)
