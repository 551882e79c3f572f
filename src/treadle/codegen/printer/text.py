"""Pieces of C: types, literals, and expressions that know when they need parentheses."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from treadle.ir.dtype import info, integer_limits, round_float, with_lanes

CHOICE, OR, AND, BITS, COMPARISON, SUM, PRODUCT, UNARY, ATOM = range(9)
_PRECEDENCE = {
    **{"||": OR, "&&": AND, "+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT, "%": PRODUCT},
    **dict.fromkeys(("&", "|", "^", "<<", ">>"), BITS),
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), COMPARISON),
}


class Text(NamedTuple):
    code: str
    precedence: int = ATOM

    def __str__(self) -> str:
        return self.code

    def within(self, precedence: int) -> str:
        """The code, as an operand that must bind at least this tightly."""
        return self.code if self.precedence >= precedence else f"({self.code})"


def binary(sign: str, a: Text, b: Text) -> Text:
    """Parentheses stand where C needs them, and where compilers warn without them."""
    own = _PRECEDENCE[sign]
    left = {BITS: UNARY, OR: COMPARISON, AND: COMPARISON, COMPARISON: SUM}.get(own, own)
    first = a.code if own in (OR, AND) and a.precedence == own else a.within(left)
    if own in (BITS, COMPARISON) and first.startswith("!"):
        first = f"({first})"
    return Text(f"{first} {sign} {b.within(max(left, own + 1))}", own)


def unary(sign: str, a: Text) -> Text:
    return Text(sign + a.within(ATOM if sign == "-" else UNARY), UNARY)


def converted(kind: str, a: Text) -> Text:
    return unary(f"({kind})", a)


def call(function: str, *args: object) -> Text:
    return Text(f"{function}({', '.join(map(str, args))})")


def choice(test: Text, a: Text, b: Text) -> Text:
    return Text(f"{test.within(OR if test.precedence != BITS else UNARY)} ? {a.within(OR)} : {b.within(OR)}", CHOICE)


def held_as(dtype: str) -> str:
    """The type whose bits stand for `dtype`. A vector of bools has all 32 bits of a lane set or clear."""
    kind = info(dtype)
    if kind.is_float and kind.bits == 16:
        return with_lanes("uint16", kind.lanes)
    return with_lanes("int32", kind.lanes) if kind.kind == "bool" and kind.lanes > 1 else dtype


def padded_lanes(dtype: str) -> int:
    """Compilers have only vectors whose length is a power of two."""
    return 1 << (info(dtype).lanes - 1).bit_length()


def suffix(dtype: str) -> str:
    """A type as it ends the name of a helper, such as f32x8."""
    kind = info(held_as(dtype))
    return f"{'u8' if kind.kind == 'bool' else kind.kind[0] + str(kind.bits)}" + f"x{kind.lanes}" * (kind.lanes > 1)


def scalar_type(dtype: str) -> str:
    scalar = info(held_as(dtype)).scalar
    return {"float32": "float", "float64": "double", "bool": "bool", "handle": "void *"}.get(scalar, f"{scalar}_t")


def element_type(dtype: str) -> str:
    """What an array of `dtype` is an array of."""
    return "int8_t" if info(dtype).kind == "bool" else scalar_type(info(dtype).scalar)


def literal(value: float, dtype: str) -> Text:
    """The exact value. A float has the fewest digits that give it back."""
    kind = info(dtype)
    if kind.kind == "bool":
        return Text("true" if value else "false")
    if not kind.is_float:
        is_least = kind.kind == "int" and kind.bits >= 32 and value == integer_limits(dtype)[0]
        code = f"INT{kind.bits}_MIN" if is_least else f"{value}" + "u" * (kind.kind == "uint" and kind.bits >= 32)
    elif kind.bits == 16:
        code = f"0x{np.array(round_float(value, dtype), dtype).view('uint16').item():04x}"
    elif math.isfinite(value := round_float(value, dtype)):
        number = np.dtype(dtype).type
        digits = str(number(value))  # too few of them, under NumPy's legacy print options
        code = (digits if float(number(digits)) == value else repr(value)) + "f" * (kind.bits == 32)
    else:
        code = "(double)" * (kind.bits == 64) + ("NAN" if math.isnan(value) else "-" * (value < 0) + "INFINITY")
    return Text(code, UNARY if code[0] in "-(" else ATOM)


def indented(lines: Iterable[str]) -> list[str]:
    return [line if line.startswith("#") or not line else f"  {line}" for line in lines]


def block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *indented(lines), "}"]


def signature(start: str, parameters: Iterable[str]) -> str:
    """A function's head, on one line if that is short enough."""
    listed = list(parameters) or ["void"]
    line = f"{start}({', '.join(listed)})"
    return line if len(line) <= 116 else f"{start}(\n    " + ",\n    ".join(listed) + ")"
