"""Congruences: what an integer leaves when divided by a constant."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass

from treadle import ir
from treadle.arith.linear import Atom, Kind, Linear
from treadle.arith.simplify import Simplifier
from treadle.ir.op import conjuncts, is_choice


@dataclass
class ModularSet:
    """The values `coeff * n + base`."""

    coeff: int
    base: int


def _reduced(coeff: int, base: int) -> ModularSet:
    return ModularSet(coeff, base % coeff if coeff else base)


def _either(a: ModularSet, b: ModularSet) -> ModularSet:
    return _reduced(math.gcd(a.coeff, b.coeff, a.base - b.base), a.base)


def _both(a: ModularSet, b: ModularSet) -> ModularSet:
    """The Chinese remainder theorem, for positive moduli. If the two contradict, any answer is true."""
    common = math.gcd(a.coeff, b.coeff)
    steps = (b.base - a.base) // common * pow(a.coeff // common, -1, b.coeff // common)
    return _reduced(math.lcm(a.coeff, b.coeff), a.base + a.coeff * steps)


def _product(a: ModularSet, b: ModularSet) -> ModularSet:
    return _reduced(math.gcd(a.coeff * b.coeff, a.coeff * b.base, a.base * b.coeff), a.base * b.base)


def with_congruences(known: Mapping[ir.Var, ModularSet], condition: ir.Expr) -> dict[ir.Var, ModularSet]:
    """`known`, and what the parts of `condition` like `x % 4 == 1` add to it."""
    found = dict(known)
    for part in conjuncts(condition):
        if isinstance(part, ir.EQ) and isinstance(part.a, ir.FloorMod | ir.Mod):
            var, modulus, rest = part.a.a, part.a.b, part.b
            if isinstance(var, ir.Var) and isinstance(modulus, ir.IntImm) and isinstance(rest, ir.IntImm):
                found[var] = _both(found.get(var, ModularSet(1, 0)), ModularSet(abs(modulus.value) or 1, rest.value))
    return found


def modular_set(context: Simplifier, x: Linear, known: Mapping[ir.Var, ModularSet]) -> ModularSet:
    """A set that holds every value of `x`."""

    def of_atom(atom: Atom) -> ModularSet:
        args = [context.linear(arm) for arm in atom.expr.children()[1:]] if is_choice(atom.expr) else atom.args
        parts = [modular_set(context, arg, known) for arg in args]
        if atom.kind in (Kind.MIN, Kind.MAX) or is_choice(atom.expr):
            return _either(*parts)
        if atom.kind is Kind.PRODUCT:
            return functools.reduce(_product, parts)
        if atom.kind is Kind.DIGIT:
            whole = _reduced(math.gcd(parts[0].coeff, atom.upper or 0), parts[0].base)
            if whole.coeff % atom.lower == 0:
                return ModularSet(
                    0 if whole.coeff == atom.upper else whole.coeff // atom.lower, whole.base // atom.lower
                )
        return known.get(atom.expr, ModularSet(1, 0))

    terms = [(of_atom(atom), c) for atom, c in x.terms.items()]
    return _reduced(math.gcd(*(part.coeff * c for part, c in terms)), x.const + sum(part.base * c for part, c in terms))
