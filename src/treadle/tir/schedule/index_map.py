"""Maps from the indices of a buffer to those of another layout of it."""

from __future__ import annotations

import ast
import inspect
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from treadle import ir
from treadle.analysis.region import interval_of, sweep
from treadle.arith.iter_map import Affine, Piece, Whole, detect_affine
from treadle.arith.linear import constant
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir import op
from treadle.ir.expr import as_exprs, as_shape
from treadle.ir.printer import brief
from treadle.ir.traverse import find, post_order
from treadle.tir.schedule.trace import arithmetic

__all__ = ["IndexMap"]

#: A map that is not made of splits and fusions is tried on every element, up to this many.
MAX_TRIED = 2**22

_OPERATORS: dict[type, tuple[str, Callable[[Any, Any], Any]]] = {
    ir.Add: ("+", operator.add),
    ir.Sub: ("-", operator.sub),
    ir.Mul: ("*", operator.mul),
    ir.FloorDiv: ("//", operator.floordiv),
    ir.FloorMod: ("%", operator.mod),
}


def _evaluated(x: Any, values: Mapping[ir.Var, Any]) -> Any:
    """`x` by Python's operators, so on numbers, arrays and expressions alike."""
    if type(x) in _OPERATORS:
        return _OPERATORS[type(x)][1](_evaluated(x.a, values), _evaluated(x.b, values))
    return x.value if type(x) is ir.IntImm else values[x]


def _height(whole: Whole) -> int:
    return 1 + max(_height(part.whole) for part, _ in whole.source) if isinstance(whole.source, list) else 0


def _sized(shape: Sequence[ir.Expr]) -> Simplifier:
    context = Simplifier(expand=False)
    context.assume_sizes(shape)
    return context


class IndexMap:
    """`final_indices` in terms of `initial_indices`, by `+`, `-`, `*`, and `//` and `%` of positive constants."""

    def __init__(self, initial_indices: Sequence[ir.Var], final_indices: Sequence[Any]) -> None:
        self.initial_indices, self.final_indices = tuple(initial_indices), as_exprs(final_indices)
        own = set(self.initial_indices)
        if len(own) < len(self.initial_indices) or not all(isinstance(var, ir.Var) for var in own):
            raise ArgumentError(f"an index map starts from distinct variables, got {list(initial_indices)}")
        for part in (part for index in self.final_indices for part in post_order(index)):
            is_known = type(part) in _OPERATORS or type(part) is ir.IntImm or (isinstance(part, ir.Var) and part in own)
            divides = type(part) in (ir.FloorDiv, ir.FloorMod)
            if not is_known or (divides and not (type(part.b) is ir.IntImm and part.b.value > 0)):
                raise ArgumentError(
                    f"an index map is made of its indices, integers, +, -, *, and // and % by positive constants; "
                    f"it cannot use {brief(part)}"
                )

    @staticmethod
    def from_func(mapping_function: Callable[..., Any], ndim: int | None = None) -> IndexMap:
        """The map that a function of indices computes. One that takes `*indices` needs `ndim`."""
        if not callable(mapping_function):
            raise ArgumentTypeError(f"an index map is a function or an IndexMap, got {mapping_function!r}")
        parameters = inspect.signature(mapping_function).parameters.values()
        named = [p for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        keywords = {p.name: ir.Var(p.name, "int32") for p in named if p.kind is p.KEYWORD_ONLY}
        given = [ir.Var(p.name, "int32") for p in named if p.name not in keywords]
        if any(p.kind is p.VAR_POSITIONAL for p in parameters):
            if ndim is None:
                raise ArgumentError("an index map that takes *indices needs ndim")
            given += [ir.Var(f"i{at}", "int32") for at in range(len(given), ndim - len(keywords))]
        result = mapping_function(*given, **keywords)
        return IndexMap([*given, *keywords.values()], result if isinstance(result, list | tuple) else [result])

    @staticmethod
    def parse(text: str) -> IndexMap:
        """Read what `as_lambda` wrote. The text is interpreted, never evaluated."""
        try:
            tree: Any = ast.parse(text, mode="eval").body
            names = {arg.arg: ir.Var(arg.arg, "int32") for arg in tree.args.args}
            return IndexMap(list(names.values()), [arithmetic(item, names) for item in tree.body.elts])
        except (SyntaxError, AttributeError, ValueError) as error:
            raise ArgumentError(f"{text!r} is not an index map such as 'lambda i, j: [j, i]': {error}") from None

    def as_lambda(self) -> str:
        names = {var: f"i{at}" for at, var in enumerate(self.initial_indices)}

        def text(x: Any, is_operand: bool = False) -> str:
            if type(x) not in _OPERATORS:
                return str(x.value) if type(x) is ir.IntImm else names[x]
            spelled = f"{text(x.a, True)} {_OPERATORS[type(x)][0]} {text(x.b, True)}"
            return f"({spelled})" if is_operand else spelled

        return f"lambda {', '.join(names.values())}: [{', '.join(map(text, self.final_indices))}]"

    def __repr__(self) -> str:
        return f"IndexMap.from_func({self.as_lambda()})"

    def _paired(self, values: Sequence[Any]) -> dict[ir.Var, Any]:
        if len(values) != len(self.initial_indices):
            raise ArgumentError(f"the index map takes {len(self.initial_indices)} indices, but there are {len(values)}")
        return dict(zip(self.initial_indices, values))

    def map_indices(self, indices: Sequence[Any]) -> list[ir.Expr]:
        values = self._paired(as_exprs(indices))
        return [ir.as_expr(_evaluated(index, values)) for index in self.final_indices]

    def map_shape(self, shape: Sequence[Any]) -> list[ir.Expr]:
        """A shape that holds every mapped index. An index `x % c` gets all `c` places."""
        extents = as_shape(shape)
        context, found = _sized(extents), []
        ranges = {var: interval_of(context, ir.Range(extent)) for var, extent in self._paired(extents).items()}
        for index in self.final_indices:
            low, high = sweep(context, context.linear(index), ranges)
            if type(index) is ir.FloorMod:
                low, high = constant(0), context.linear(index.b) - 1
            if low is None or high is None or not context.proves(low):
                raise ArgumentError(f"the index {brief(index)} is not known to be bounded and never negative")
            is_wide = (high.value or 0) >= 2**31 - 1 or any(extent.dtype == "int64" for extent in extents)
            found.append((high + 1).to_expr("int64" if is_wide else "int32"))
        return found

    def is_equivalent_to(self, other_map: IndexMap) -> bool:
        """Whether the two maps are known to give the same indices."""
        if len(self.initial_indices) != len(other_map.initial_indices):
            return False
        theirs = other_map.map_indices(self.initial_indices)
        return len(theirs) == len(self.final_indices) and all(map(Simplifier().equal, self.final_indices, theirs))

    def _as_digits(self, shape: Sequence[ir.Expr]) -> list[Affine] | None:
        """The map as a regrouping of all the digits of `shape`, or of that shape rounded up."""
        context = _sized(shape)
        unit = math.prod(x.b.value for index in self.final_indices for x in find(index, (ir.FloorDiv, ir.FloorMod)))
        choices = [
            (extent, context.simplify(op.ceildiv(extent, unit)) * unit)[: 1 + (1 < unit < 2**30)] for extent in shape
        ]
        for extents in itertools.product(*choices):
            found = detect_affine(context, self.final_indices, self._paired(list(map(ir.Range, extents))))
            if found is not None:
                old = math.prod(map(context.linear, extents), start=constant(1))
                if math.prod((index.extent for index in found), start=constant(1)).key == old.key:
                    return found
        return None

    def is_injective(self, shape: Sequence[Any]) -> bool:
        """Whether it is proved that no two elements of `shape` go to one place."""
        extents: Any = as_shape(shape)
        if self._as_digits(extents) is not None:
            return True
        if (
            not all(type(x) is ir.IntImm for x in extents)
            or not 0 < (count := math.prod(map(int, extents))) <= MAX_TRIED
        ):
            return False
        values = self._paired(list(np.indices(list(map(int, extents))).reshape(len(extents), count)))
        rows = np.array([np.broadcast_to(_evaluated(index, values), count) for index in (ir.ZERO, *self.final_indices)])
        rows = rows[:, np.lexsort(rows)]
        return bool((rows[:, 1:] != rows[:, :-1]).any(axis=0).all())

    def non_surjective_inverse(self, shape: Sequence[Any]) -> tuple[IndexMap, ir.Expr]:
        """The way back, and the condition on its indices under which a place is padding."""
        extents = as_shape(shape)
        if (found := self._as_digits(extents)) is None:
            raise ArgumentError(
                f"{self.as_lambda()} is not made of splits, fusions and shifts, so has no known inverse"
            )
        places = [ir.Var(f"axis{at}", "int32") for at in range(len(found))]
        sums: dict[Whole, ir.Expr] = {}
        inside, back = [], dict.fromkeys(self.initial_indices, ir.ZERO)

        def learn(piece: Piece, value: ir.Expr) -> None:
            sums[piece.whole] = sums.get(piece.whole, ir.ZERO) + value * piece.lower.to_expr()

        for place, index in zip(places, found):
            digit = place - index.offset.to_expr()
            inside += [digit >= 0, digit < index.extent.to_expr()]
            if index.piece is not None:
                learn(index.piece, digit)
        while sums:
            value = sums.pop(whole := max(sums, key=_height))
            if not isinstance(whole.source, list):
                back[find(whole.source, ir.Var)[0]] = value
                continue
            for at, (piece, stride) in enumerate(whole.source):
                quotient = value // stride.to_expr()
                learn(piece, quotient % piece.extent.to_expr() if at else quotient)
        inside += [value < extent for value, extent in zip(back.values(), extents)]
        context = _sized(extents)
        for place, extent in zip(places, self.map_shape(extents)):
            context.enter_loop(place, ir.ZERO, extent)
        return IndexMap(places, list(back.values())), context.simplify(op.logical_not(op.conjunction(inside)))

    def inverse(self, shape: Sequence[Any]) -> IndexMap:
        """The way back, for a map that leaves no padding."""
        back, is_padding = self.non_surjective_inverse(shape)
        if not ir.is_const(is_padding, 0):
            raise ArgumentError(f"{self.as_lambda()} pads the shape {list(shape)}; use non_surjective_inverse")
        return back
