"""Congruences: what an integer leaves when divided by a constant."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from treadle import ir
from treadle.arith.corners import unchanged_source
from treadle.arith.linear import UNBOUNDED, Atom, Bounds, Kind, Linear
from treadle.arith.simplify import Simplifier
from treadle.ir.dtype import info, integer_limits, wrap
from treadle.ir.node import Object
from treadle.ir.op import conjuncts, is_choice


@dataclass
class ModularSet(Object):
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


def modular_set(
    context: Simplifier,
    x: Linear,
    known: Mapping[ir.Var, ModularSet],
    bounds: Callable[[ir.Expr], Bounds] = lambda _: UNBOUNDED,
) -> ModularSet:
    """A set that holds every value of `x`."""

    def of(value: ir.Expr) -> ModularSet:
        return modular_set(context, context.sealed(context.linear(value), value.dtype), known, bounds)

    def of_bits(call: Any) -> ModularSet:
        """A shift or a mask by a constant."""
        (a, b), name, bits = map(of, call.args), call.op.name, info(call.dtype).bits
        if name == "tir.bitwise_and":
            fixed = (math.gcd(own.coeff, 1 << bits) for own in (a, b))
            sure = [(size - 1, own.base) for size, own in zip(fixed, (a, b))]
            known_bits = (sure[0][0] & sure[1][0]) | (sure[0][0] & ~a.base) | (sure[1][0] & ~b.base)
            size = (known_bits + 1) & ~known_bits
            return (
                _reduced(size, a.base & b.base)
                if size < 1 << bits
                else ModularSet(0, wrap(a.base & b.base, call.dtype))
            )
        if b.coeff or not 0 <= b.base < bits:
            return ModularSet(1, 0)
        if name == "tir.shift_right":
            return ModularSet(1, 0) if a.coeff % (1 << b.base) else _reduced(a.coeff >> b.base, a.base >> b.base)
        low, high = (end * (1 << b.base) for end in bounds(call.args[0]))
        fits = integer_limits(call.dtype)[0] <= low and high <= integer_limits(call.dtype)[1]
        return _reduced(math.gcd(a.coeff << b.base, 0 if fits else 1 << bits), a.base << b.base)

    def of_atom(atom: Atom) -> ModularSet:
        if any(ir.is_call(atom.expr, f"tir.{name}") for name in ("shift_left", "shift_right", "bitwise_and")):
            return of_bits(atom.expr)
        if type(cast := atom.expr) is ir.Cast:
            if (source := unchanged_source(cast, bounds)) is not None:
                return of(source)
            if info(cast.value.dtype).is_integer and info(cast.dtype).is_integer:
                return _reduced(math.gcd((whole := of(cast.value)).coeff, 1 << info(cast.dtype).bits), whole.base)
        args = [context.linear(arm) for arm in atom.expr.children()[1:]] if is_choice(atom.expr) else atom.args
        parts = [modular_set(context, arg, known, bounds) for arg in args]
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
