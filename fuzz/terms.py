"""Draws expressions of every type over given leaves."""

from __future__ import annotations

from collections.abc import Callable
from random import Random

from fuzz.program import Term
from fuzz.values import FLOATS

INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
DTYPES = (*FLOATS, *INTEGERS, "bool", *["float32"] * 6, *["int32"] * 4)

_ARITHMETIC = ("({} + {})", "({} + {})", "({} - {})", "({} * {})", "({} * {})", "te.min({}, {})", "te.max({}, {})")
_DIVISIONS = ("({} // {})", "({} % {})", "te.truncdiv({}, {})", "te.truncmod({}, {})")
_BITS = ("({} & {})", "({} | {})", "({} ^ {})", "({} << {})", "({} >> {})")
_MATHS = tuple(f"te.{name}({{}})" for name in ("abs", "floor", "ceil", "trunc", "sqrt", "exp", "log", "tanh"))
_COMPARISONS = ("({} < {})", "({} <= {})", "({} > {})", "({} >= {})", "{}.equal({})", "tir.Not({}.equal({}))")
_LOGIC = ("te.all({}, {})", "te.any({}, {})", "tir.Not({})", "({} ^ {})")


def const(number: float | str, dtype: str) -> Term:
    return Term(f'tir.const({number}, "{dtype}")', dtype)


def cast(term: Term, dtype: str) -> Term:
    return term if term.dtype == dtype else Term(f'{{}}.astype("{dtype}")', dtype, (term,))


def draw_constant(rng: Random, dtype: str, nonzero: bool = False) -> Term:
    if dtype == "bool":
        return const(rng.random() < 0.5, dtype)
    numbers: list[float | str] = [1, 2, 2, 3, 4, 5, 7, 8, *[0] * (not nonzero)]
    if dtype[0] != "u":
        numbers += [-1, -2, -3, -4]
    if dtype in FLOATS:
        numbers += [0.5, -1.5, 0.1, f'float("{rng.choice(["inf", "-inf", "nan", "100"])}")']
    else:
        bits = int(dtype.lstrip("uint")) - (dtype[0] != "u")
        numbers.append(rng.choice([2**bits - 1, 2 ** (bits - 1), 100]))
    return const(rng.choice(numbers), dtype)


def draw_term(rng: Random, dtype: str, leaf: Callable[[str], Term], depth: int) -> Term:
    """`leaf` gives a term of any type, and is told which is wanted."""
    if depth <= 0:
        return cast(leaf(dtype), dtype)

    def part(of: str = dtype) -> Term:
        return draw_term(rng, of, leaf, depth - rng.choice([1, 1, 2]))

    def filled(text: str, of: str = dtype) -> Term:
        first = part(of)
        if text.count("{}") == 1:
            return Term(text, dtype, (first,))
        choice, divides = rng.random(), text in _DIVISIONS or "/" in text
        second = first if choice < 0.06 else part(of) if choice < 0.6 else draw_constant(rng, of, divides)
        if text in _BITS[3:] and second.text.startswith("tir.const"):
            second = const(rng.randrange(8), of)
        swapped = rng.random() < 0.3 and not divides and text not in _BITS[3:]
        return Term(text, dtype, (second, first) if swapped else (first, second))

    choice = rng.random()
    if choice < 0.1:
        return cast(part(rng.choice(DTYPES)), dtype)
    if choice < 0.2:
        other = part() if rng.random() < 0.5 else draw_constant(rng, dtype)
        text = rng.choice(["te.if_then_else({}, {}, {})", "tir.Select({}, {}, {})"])
        return Term(text, dtype, (draw_term(rng, "bool", leaf, 1), part(), other))
    if dtype == "bool":
        return filled(rng.choice(_LOGIC)) if choice < 0.4 else filled(rng.choice(_COMPARISONS), rng.choice(DTYPES))
    if choice < 0.7:
        return filled(rng.choice(_ARITHMETIC))
    if dtype in FLOATS:
        return filled(rng.choice([*_MATHS, "(-{})", "({} / {})", "({} / {})"]))
    return filled(rng.choice([*_DIVISIONS, *_DIVISIONS, *_BITS, "(~{})", "te.abs({})"]))
