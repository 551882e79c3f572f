"""The classic face of `iter_map`: indices as sums of splits, and the regions that they fill."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from treadle import ir
from treadle.arith.int_set import IntervalSet
from treadle.arith.interval import Interval
from treadle.arith.iter_map import Piece, detect_strided, reached
from treadle.arith.linear import Linear
from treadle.arith.simplify import Simplifier
from treadle.ir.traverse import variables


@dataclass(eq=False)
class IterMark:
    """An iterator, or a fusion of several, that runs from 0 up to `extent`."""

    source: ir.Expr | IterSumExpr
    extent: ir.Expr


@dataclass(eq=False)
class IterSplitExpr:
    """`source // lower_factor % extent * scale`."""

    source: IterMark
    lower_factor: ir.Expr
    extent: ir.Expr
    scale: ir.Expr


@dataclass(eq=False)
class IterSumExpr:
    """The sum of `args` and `base`."""

    args: list[IterSplitExpr]
    base: ir.Expr


def _split(piece: Piece, scale: Linear, dtype: str) -> IterSplitExpr:
    given = piece.whole.source
    source = (
        IterSumExpr([_split(*part, dtype) for part in given], ir.const(0, dtype)) if isinstance(given, list) else given
    )
    mark = IterMark(source, piece.whole.extent.to_expr(dtype))
    return IterSplitExpr(mark, piece.lower.to_expr(dtype), piece.extent.to_expr(dtype), scale.to_expr(dtype))


def detect_iter_map(
    indices: Sequence[Any],
    input_iters: Mapping[ir.Var, ir.Range],
    predicate: Any = True,
    require_bijective: bool = False,
) -> list[IterSumExpr]:
    """Each index as at most one split of the iterators; empty unless they are independent splits and fusions.

    `predicate` may bound sums with `<`. With `require_bijective`, every digit of every iterator must be used.
    """
    given = list(map(ir.as_expr, indices))
    found = detect_strided(Simplifier(), given, input_iters, ir.as_expr(predicate), require_bijective) or []
    return [
        IterSumExpr([_split(index.piece, scale, x.dtype)] if index.piece else [], index.offset.to_expr(x.dtype))
        for x, (index, scale) in zip(given, found)
    ]


def estimate_region_lower_bound(
    region: Sequence[ir.Range], var_dom: Mapping[ir.Var, ir.Range], predicate: Any
) -> list[IntervalSet] | None:
    """A box that `region` surely fills while the variables run where `predicate` holds; None if none is found."""
    context = Simplifier()
    found = detect_strided(context, [dom.min for dom in region], var_dom, ir.as_expr(predicate))
    if found is None or not variables(*(dom.extent for dom in region)).isdisjoint(var_dom):
        return None
    if any(context.can_prove(dom.extent <= 0) for dom in var_dom.values()):
        return None
    box = []
    for dom, (index, scale) in zip(region, found):
        width, count = context.linear(dom.extent), reached(index, context)
        is_dense = index.piece is None or scale.key == width.key or all(map(context.proves, (scale, width - scale)))
        if not is_dense or count.value == 0:
            return None
        box.append(
            IntervalSet.of(Interval(index.offset, index.offset + (count - 1) * scale + width - 1), dom.min.dtype)
        )
    return box
