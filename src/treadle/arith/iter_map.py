"""Recognises indices that are splits and fusions of loops, and so take each value of a range exactly once.

A `Whole` is a loop, or a dense sum of pieces. A `Piece` is one digit of a whole: `whole // lower % extent`.
Expressions are read as they are written, not simplified first, so that their normal form keeps the shape
of the splits and fusions that made them.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from treadle import ir
from treadle.arith.algebra import exact_quotient, multiplied_out
from treadle.arith.linear import Linear, constant
from treadle.arith.simplify import Simplifier
from treadle.ir.dtype import INDEX_TYPES
from treadle.ir.op import conjunction, conjuncts
from treadle.ir.traverse import contains, find, is_pure, variables

ONE = constant(1)


class _NotAffine(Exception):
    pass


@dataclass(eq=False)
class Whole:
    #: A loop's variable less its first value, or pieces with their strides, the largest first.
    source: ir.Expr | list[tuple[Piece, Linear]]
    extent: Linear

    @property
    def is_wide(self) -> bool:
        """Whether it, or what it is made of, counts past 32 bits."""
        if isinstance(self.source, list):
            return self.extent.is_wide or any(piece.whole.is_wide for piece, _ in self.source)
        return self.extent.is_wide or self.source.dtype == "int64"


class Piece(NamedTuple):
    whole: Whole
    lower: Linear
    extent: Linear

    @property
    def key(self) -> Hashable:
        return self.whole, self.lower.key, self.extent.key

    def to_expr(self, dtype: str) -> ir.Expr:
        source = self.whole.source
        value = spell_sum(source, dtype) if isinstance(source, list) else source.astype(dtype)
        value = value // self.lower.to_expr(dtype)
        is_topmost = (self.lower * self.extent).key == self.whole.extent.key
        return value if is_topmost else value % self.extent.to_expr(dtype)


#: Pieces by their keys, each with its stride.
_Terms = dict[Hashable, tuple[Piece, Linear]]


def spell_sum(parts: Sequence[tuple[Piece, Linear]], dtype: str) -> ir.Expr:
    return sum((piece.to_expr(dtype) * stride.to_expr(dtype) for piece, stride in parts), ir.const(0, dtype))


class Affine(NamedTuple):
    """An index that runs over `offset` to `offset + piece.extent`, or is just `offset`."""

    piece: Piece | None
    offset: Linear

    @property
    def extent(self) -> Linear:
        return ONE if self.piece is None else self.piece.extent

    def to_expr(self, dtype: str) -> ir.Expr:
        working = "int64" if self.piece and self.piece.whole.is_wide else dtype
        total = spell_sum([(self.piece, ONE)] if self.piece else [], working) + self.offset.to_expr(working)
        return total.astype(dtype)


def _quotient(a: Linear, b: Linear) -> Linear:
    if (found := exact_quotient(a, b)) is None:
        raise _NotAffine
    return found


class _Detector:
    def __init__(self, context: Simplifier, loops: Mapping[ir.Var, ir.Range]) -> None:
        self.context, self.loops = context, loops
        self.wholes: dict[Hashable, Whole] = {}
        #: Sums that the predicate bounds, the longest first, each with the whole that stands for it.
        self.bounded: list[tuple[_Terms, Whole]] = []
        #: For each of those, the parts of loops of one step. They are 0, and an index may leave them out.
        self.zeros: dict[Whole, set[Hashable]] = {}

    def _invariant(self, x: ir.Expr) -> Linear:
        if type(x) is ir.IntImm:
            return constant(x.value)
        if not variables(x).isdisjoint(self.loops) or not is_pure(x):
            raise _NotAffine
        if x.dtype in INDEX_TYPES and contains(x, ir.Mul):  # a split's extent must spell a product as its bound does
            if type(x) is ir.FloorDiv and isinstance(x.b, ir.IntImm) and x.b.value > 0:
                return self.context.floordiv(self._invariant(x.a), x.b.value)
            if type(x) is ir.Add and isinstance(x.b, ir.IntImm):
                return self._invariant(x.a) + x.b.value
        return multiplied_out(self.context.linear(x))

    def read(self, x: Any) -> tuple[_Terms, Linear]:
        if isinstance(x, ir.Var) and x in self.loops:
            begin, extent = map(self._invariant, self.loops[x].children())
            piece = Piece(self.wholes.setdefault(id(x), Whole(x - self.loops[x].min, extent)), ONE, extent)
            return {} if extent.value == 1 else {piece.key: (piece, ONE)}, begin
        if type(x) is ir.Cast and x.dtype in INDEX_TYPES and not variables(x).isdisjoint(self.loops):
            return self.read(x.value)
        if not isinstance(x, ir.Add | ir.Sub | ir.Mul | ir.FloorDiv | ir.FloorMod):
            return {}, self._invariant(x)
        (left, a), (right, b) = self.read(x.a), self.read(x.b)
        if isinstance(x, ir.Add | ir.Sub):
            sign, terms = 1 if type(x) is ir.Add else -1, dict(left)
            for key, (piece, stride) in right.items():
                terms[key] = piece, stride * sign + (terms[key][1] if key in terms else 0)
            return {key: term for key, term in terms.items() if term[1].value != 0}, a + b * sign
        if type(x) is ir.Mul and not (left and right):
            factor = b if left else a
            return {key: (piece, stride * factor) for key, (piece, stride) in (left or right).items()}, a * b
        if right or type(x) is ir.Mul:
            raise _NotAffine
        return self._divided(left, a, b, wants_quotient=type(x) is ir.FloorDiv)

    def _divided(self, terms: _Terms, offset: Linear, divisor: Linear, wants_quotient: bool) -> tuple[_Terms, Linear]:
        if not terms:
            return {}, (self.context.floordiv if wants_quotient else self.context.floormod)(offset, divisor)
        whole, lower, extent = self.fused(terms)
        if self.bounded and exact_quotient(extent, divisor) is None:  # the bound may be on the result instead
            whole, lower, extent = self.fused(terms, is_bounded=False)
        carried, count = _quotient(offset, divisor), _quotient(extent, divisor)
        if (divisor if wants_quotient else count).value == 1:  # nothing is cut off, and a bound may name the terms
            return terms, carried if wants_quotient else constant(0)
        piece = Piece(whole, lower * divisor, count) if wants_quotient else Piece(whole, lower, divisor)
        return {} if piece.extent.value == 1 else {piece.key: (piece, ONE)}, carried if wants_quotient else constant(0)

    def fused(self, terms: _Terms, is_bounded: bool = True) -> Piece:
        """The one piece that a dense sum amounts to."""
        left, parts, stride = dict(terms), list[tuple[Piece, Linear]](), ONE
        while left:
            groups = [(group, Piece(whole, ONE, whole.extent)) for group, whole in self.bounded if is_bounded]
            groups += [({key: (piece, ONE)}, piece) for key, (piece, _) in left.items()]
            for group, piece in groups:
                needed = [key for key in group if key in left or key not in self.zeros.get(piece.whole, ())]
                if needed and all(key in left and left[key][1].key == (group[key][1] * stride).key for key in needed):
                    left = {key: term for key, term in left.items() if key not in group}
                    parts.insert(0, (piece, stride))
                    stride = stride * piece.extent
                    break
            else:  # a sum that is held at 0 fits at any stride
                units = (entry for entry in self.bounded if is_bounded and entry[1].extent.value == 1)
                if (unit := next((entry for entry in units if entry[0].keys() & left.keys()), None)) is None:
                    raise _NotAffine
                left = {key: term for key, term in left.items() if key not in unit[0]}
                parts.insert(0, (Piece(unit[1], ONE, ONE), stride))
        if len(parts) == 1:
            return parts[0][0]
        whole = self.wholes.setdefault(tuple(piece.key for piece, _ in parts), Whole(parts, stride))
        return Piece(whole, ONE, stride)

    def _takes_digits(self, x: ir.Expr) -> bool:
        return not variables(*find(x, (ir.FloorDiv, ir.FloorMod))).isdisjoint(self.loops)

    def bound(self, conditions: Sequence[ir.Expr]) -> None:
        late = list(filter(self._takes_digits, conditions))
        if 0 < len(late) < len(conditions):  # the digits of a sum can be read only once its own bound is known
            self.bound([condition for condition in conditions if not any(condition is other for other in late)])
            conditions = late
        if not all(isinstance(condition, ir.LT) for condition in conditions):
            raise _NotAffine
        # A condition that fails may divide a sum that another has yet to bound, so it waits for the next round.
        limits, waiting = [], []
        for condition in conditions:
            try:
                (terms, offset), limit = self.read(condition.children()[0]), self._invariant(condition.children()[1])
                limits.append((terms, limit - offset, condition))
            except _NotAffine:
                waiting.append(condition)
        for terms, limit, condition in sorted(limits, key=lambda entry: len(entry[0])):
            try:
                self._bound_sum(terms, limit)
            except _NotAffine:
                waiting.append(condition)
        if waiting:
            if len(waiting) == len(conditions):
                raise _NotAffine
            self.bound(waiting)

    def _bound_sum(self, terms: _Terms, limit: Linear) -> None:
        if terms:
            piece = self.fused(terms)
            # A limit that we cannot compare is still the extent: a tail is what splits leave.
            is_loose = self.context.proves(limit - piece.extent)
            whole = Whole([(piece, ONE)], piece.extent if is_loose else limit)
            units = [group for group, other in self.bounded if other.extent.value == 1 and len(group) < len(terms)]
            self.zeros[whole] = set().union(*units)
            self.bounded.insert(0, (terms, whole))
        elif not self.context.proves(limit - 1):
            raise _NotAffine

    def require_independent(self, pieces: Sequence[Piece], exact: bool) -> dict[Whole, list[Piece]]:
        """The digits used of each whole. None may overlap, and if `exact`, a bounded sum may only be used as one."""
        digits: dict[Whole, list[Piece]] = {}
        todo = list(pieces)
        unseen = [whole for _, whole in reversed(self.bounded) if exact]
        while todo or unseen:
            if not todo and (whole := unseen.pop()) not in digits:
                todo.append(Piece(whole, ONE, whole.extent))
            for piece in todo[:]:
                todo.remove(piece)
                if piece.whole not in digits and isinstance(piece.whole.source, list):
                    todo += [part for part, _ in piece.whole.source]
                for other in digits.setdefault(piece.whole, []):
                    if all(
                        exact_quotient(a.lower, b.lower * b.extent) is None for a, b in ((piece, other), (other, piece))
                    ):
                        raise _NotAffine
                digits[piece.whole].append(piece)
        return digits

    def require_all_used(self, pieces: Sequence[Piece]) -> None:
        digits = self.require_independent(pieces, exact=False)
        loops = [piece.whole for var in self.loops for piece, _ in self.read(var)[0].values()]
        for whole in (*loops, *digits):
            if math.prod((piece.extent for piece in digits.get(whole, ())), start=ONE).key != whole.extent.key:
                raise _NotAffine

    def strided(self, x: ir.Expr) -> tuple[Affine, Linear]:
        """An index whose piece may be multiplied by a stride, and that stride."""
        terms, offset = self.read(x)
        for _, scale in terms.values():
            with contextlib.suppress(_NotAffine):
                sign = -1 if scale.value is not None and scale.value < 0 else 1
                dense = {key: (piece, _quotient(own * sign, scale * sign)) for key, (piece, own) in terms.items()}
                return Affine(self.fused(dense), offset), scale
        if terms:
            raise _NotAffine
        return Affine(None, offset), ONE


def _is_fixed(condition: ir.Expr, loops: Mapping[ir.Var, ir.Range]) -> bool:
    return isinstance(condition, ir.LT) and is_pure(condition) and variables(condition).isdisjoint(loops)


def detect_affine(
    context: Simplifier,
    indices: Sequence[ir.Expr],
    loops: Mapping[ir.Var, ir.Range],
    predicate: ir.Expr = ir.TRUE,
    exact: bool = False,
) -> list[Affine] | None:
    """Each index as a piece of the loops, if they are independent ones. The predicate may bound sums by `<`.

    Unless `exact`, a bound on no loop, or on a sum whose parts feed different indices, is allowed and not reflected.
    """
    detector = _Detector(context, loops)
    try:
        detector.bound([term for term in conjuncts(predicate) if exact or not _is_fixed(term, loops)])
        found = [
            Affine(detector.fused(terms) if terms else None, offset) for terms, offset in map(detector.read, indices)
        ]
        detector.require_independent([index.piece for index in found if index.piece is not None], exact)
    except (_NotAffine, RecursionError):
        return None
    return found


def detect_strided(
    context: Simplifier,
    indices: Sequence[ir.Expr],
    loops: Mapping[ir.Var, ir.Range],
    predicate: ir.Expr,
    bijective: bool = False,
) -> list[tuple[Affine, Linear]] | None:
    """As an exact `detect_affine`, but each piece comes with a stride. If `bijective`, no digit may go unused."""
    detector = _Detector(context, loops)
    try:
        detector.bound(conjuncts(predicate))
        found = list(map(detector.strided, indices))
        pieces = [index.piece for index, _ in found if index.piece is not None]
        detector.require_independent(pieces, exact=True)
        if bijective:
            detector.require_all_used(pieces)
    except (_NotAffine, RecursionError):
        return None
    return found


def partly_used(
    context: Simplifier, indices: Sequence[ir.Expr], loops: Mapping[ir.Var, ir.Range], predicate: ir.Expr
) -> set[ir.Var]:
    """The loops of which affine indices use some digits and leave out others, so that their values come again."""
    # Digits that the predicate holds at 0 take one value, so they count as used.
    terms = conjuncts(predicate)
    held = [term for term in terms if isinstance(term, ir.LT) and ir.is_const(term.b, 1)]
    rest = conjunction(term for term in terms if not any(term is other for other in held))
    found = detect_affine(context, [*indices, *(term.a for term in held)], loops, rest) if held else None
    if found is None or any(index.offset.value != 0 for index in found[len(indices) :]):
        found = detect_affine(context, indices, loops, predicate) or []
    pieces = [index.piece for index in found if index.piece is not None]
    wholes = [
        whole
        for whole, digits in _Detector(context, loops).require_independent(pieces, exact=False).items()
        if whole.extent.value != 0 and math.prod((x.extent for x in digits), start=ONE).key != whole.extent.key
    ]
    return variables(*(Piece(whole, ONE, whole.extent).to_expr("int64") for whole in wholes)) & loops.keys()


def reached(index: Affine, context: Simplifier) -> Linear:
    """How many values an index surely takes. A bound may exceed the loops that it bounds."""
    piece, count = index.piece, index.extent

    def filled(whole: Whole) -> Linear | None:
        """How much of a whole's extent its source covers, from 0 and with no gaps."""
        if not isinstance(whole.source, list):
            return whole.extent
        (top, stride), *lower = whole.source
        if not all(is_full(part) for part, _ in lower):
            return None
        available = (
            filled(top.whole) if top.extent.key == top.whole.extent.key else top.extent if is_full(top) else None
        )
        return available and context.minimum(available * stride, whole.extent)

    def is_full(part: Piece) -> bool:
        available = filled(part.whole)
        return available is not None and available.key == part.whole.extent.key

    if piece is None or is_full(piece):
        return count
    return (filled(piece.whole) if count.key == piece.whole.extent.key else None) or constant(0)
