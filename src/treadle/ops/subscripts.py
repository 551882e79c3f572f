"""Einsum subscripts, by NumPy's rules."""

from __future__ import annotations

import numbers
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from treadle.errors import ArgumentError, ArgumentTypeError

ELLIPSIS = "..."
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
#: An axis's label: a letter, or for the axes under an ellipsis "_1", "_2"... counted from the right.
Labels = tuple[str, ...]


class Contraction(NamedTuple):
    inputs: tuple[Labels, ...]
    output: Labels
    sizes: dict[str, int]


def _term(text: str, subscripts: str) -> list[str]:
    before, dots, after = text.partition(ELLIPSIS)
    for character in before + after:
        if character not in string.ascii_letters:
            hint = "; an ellipsis is three dots, at most once in a term" if character == "." else ""
            raise ArgumentError(f"einsum {subscripts!r}: a subscript must be a letter, got {character!r}{hint}")
    return [*before, *filter(None, [dots]), *after]


def split_terms(subscripts: str) -> tuple[list[list[str]], list[str] | None]:
    """The terms of the operands, and that of the result if it is given."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    return [_term(text, subscripts) for text in left.split(",")], _term(right, subscripts) if arrow else None


def from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and the operands of the form `operand, [0, 1], operand, [1, 2], [0, 2]`."""

    def letter(item: Any) -> str:
        if item is Ellipsis:
            return ELLIPSIS
        if not isinstance(item, numbers.Integral) or not 0 <= int(item) < len(_LETTERS):
            raise ArgumentError(f"einsum: a sublist holds ... and whole numbers below {len(_LETTERS)}, got {item!r}")
        return _LETTERS[int(item)]

    count = len(arguments) // 2
    sublists = [*arguments[1::2], *arguments[2 * count :]]
    if not count or not all(isinstance(sublist, Iterable) for sublist in sublists):
        raise ArgumentTypeError("einsum takes subscripts like 'ik,kj->ij' and the arrays, or each array and a sublist")
    terms = ["".join(map(letter, sublist)) for sublist in sublists]
    return "->".join([",".join(terms[:count]), *terms[count:]]), arguments[: 2 * count : 2]


def _spread(term: Sequence[str], count: int) -> Labels:
    hidden = [f"_{at}" for at in range(count, 0, -1)]
    return tuple(label for item in term for label in (hidden if item == ELLIPSIS else [item]))


def parse(subscripts: str, shapes: Sequence[Sequence[int]]) -> Contraction:
    """Label every axis, and find each label's size. An extent of 1 stretches to any other."""
    terms, result = split_terms(subscripts)

    def mistake(problem: str) -> ArgumentError:
        return ArgumentError(f"einsum {subscripts!r}: {problem}")

    if len(terms) != len(shapes):
        raise mistake(f"the subscripts name {len(terms)} operands, got {len(shapes)}")
    inputs, sizes, seen_in, hidden = [], dict[str, int](), dict[str, int](), 0
    for number, (term, shape) in enumerate(zip(terms, shapes)):
        spare = len(shape) - len(term) + (ELLIPSIS in term)
        if spare < 0 or (spare and ELLIPSIS not in term):
            raise mistake(f"operand {number} has the subscripts {''.join(term)!r}, but its shape is {tuple(shape)}")
        inputs.append(_spread(term, spare))
        hidden, own = max(hidden, spare), dict[str, int]()
        for label, extent in zip(inputs[-1], shape):
            name = f"axis {label!r}" if len(label) == 1 else f"axis -{label[1:]} under the ellipsis"
            if own.setdefault(label, extent) != extent:
                raise mistake(f"{name} is repeated in operand {number} with the extents {own[label]} and {extent}")
            if sizes.get(label, 1) == 1:
                sizes[label], seen_in[label] = extent, number
            elif extent not in (1, sizes[label]):
                raise mistake(
                    f"{name} has extent {sizes[label]} in operand {seen_in[label]} but {extent} in operand {number}"
                )
    if result is None:
        counts = Counter(label for term in terms for label in term if label != ELLIPSIS)
        result = [ELLIPSIS, *sorted(label for label, count in counts.items() if count == 1)]
    if hidden and ELLIPSIS not in result:
        raise mistake(f"the operands have {hidden} axes under an ellipsis, so the result needs one too")
    output = _spread(result, hidden)
    for label in output:
        if label not in sizes or output.count(label) > 1:
            raise mistake(f"axis {label!r} of the result " + ("is repeated" if label in sizes else "is in no operand"))
    return Contraction(tuple(inputs), output, sizes)
