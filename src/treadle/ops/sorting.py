"""Sorts, and selections by rank. They are stable, and NaN is the greatest value."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from treadle import ir, te
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.ops import reductions
from treadle.ops.elementwise import as_type, full, widened
from treadle.ops.indexing import take
from treadle.ops.scatters import Measure, Update, index_add, nonzero, scatter, true_places
from treadle.ops.shapes import permute_dims, reshape
from treadle.te import Tensor, sizes
from treadle.te.arrays.axes import axis_number
from treadle.te.broadcast import elementwise, from_axes
from treadle.te.declare import spatial_axis
from treadle.te.promotion import joint_type, working_type
from treadle.te.serial import GreedyOp, OrderOp, SortOp, sort_key
from treadle.te.sizes import Size

__all__ = ["argsort", "searchsorted", "sort", "topk"]

#: A search of a symbolic length takes this many steps.
MAX_SEARCH_BITS = 31


def _ranked(x: Tensor, count: Size, descending: bool, takes_part: Callable[..., Any] = lambda *_: True) -> Tensor:
    """The places of the first `count` along the last axis."""
    keys = elementwise("T_key", lambda value: sort_key(value, descending), widened(x))
    axes = [spatial_axis(ir.as_expr(n), f"ax{at}") for at, n in enumerate([*x.shape[:-1], count, x.shape[-1]])]
    point = [axis.var for axis in (*axes[:-2], axes[-1])]
    return SortOp("T_sort", "", {}, axes, [keys(*point), ir.as_expr(takes_part(*point))], x.ndim).output(0)


class Ranked(NamedTuple):
    values: Tensor
    indices: Tensor


def topk(x: Tensor, k: Size, axis: int = -1, largest: bool = True) -> Ranked:
    """The `k` largest or smallest along an axis, in order."""
    at = axis_number(x, axis)
    sizes.require(op.all_of(k >= 0, x.shape[at] >= k), "k must lie between 0 and the extent of the axis")
    found = _ranked(permute_dims(x, [*range(at), *range(at + 1, x.ndim), at]), k, largest)
    places = permute_dims(found, [*range(at), x.ndim - 1, *range(at, x.ndim - 1)])
    return Ranked(from_axes("T_sorted", "", places.shape, lambda i: x(*i[:at], places(*i), *i[at + 1 :])), places)


def sort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    at = axis_number(x, axis)
    rows = widened(permute_dims(x, [*range(at), *range(at + 1, x.ndim), at]))
    axes = [spatial_axis(extent, f"ax{n}") for n, extent in enumerate(rows.shape)]
    found = OrderOp("T_sort", "", {}, axes, [rows(*axes)], x.ndim, bool(descending)).output(0)
    return as_type(permute_dims(found, [*range(at), x.ndim - 1, *range(at, x.ndim - 1)]), x.dtype)


def argsort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    return topk(x, x.shape[axis_number(x, axis)], axis, descending).indices


def searchsorted(x1: Tensor, x2: Tensor, side: str = "left") -> Tensor:
    """Where each of `x2` would go in the rising `x1`. If that has several rows, each goes with a row of `x2`."""
    if side not in ("left", "right") or not x1.ndim or not sizes.same_shapes(x1.shape[:-1], x2.shape[: x1.ndim - 1]):
        raise ArgumentError(f'cannot search {x1!r} for {x2!r} on the side {side!r}; it is "left" or "right"')
    dtype, length = working_type(joint_type(x1.dtype, x2.dtype)), op.cast("int64", sizes.simple(x1.shape[-1]))
    keys, wanted = (elementwise("T_key", lambda value: sort_key(value.astype(dtype), False), own) for own in (x1, x2))

    def halved(places: Tensor, step: int) -> Tensor:
        def element(i: Sequence[Any]) -> ir.Expr:
            key = keys(*i[: x1.ndim - 1], (further := places(*i) + step) - 1)
            is_before = op.if_then_else(
                further <= length, key < wanted(*i) if side == "left" else key <= wanted(*i), False
            )
            return ir.Select(is_before, further, places(*i))

        return from_axes("T_search", "", x2.shape, element)

    bits = length.value.bit_length() if isinstance(length, ir.IntImm) else MAX_SEARCH_BITS
    sizes.require(length < 1 << bits, f"a search takes fewer than {1 << bits} elements")
    return functools.reduce(halved, (1 << n for n in reversed(range(bits))), full(x2.shape, 0, "int64"))


class Unique(NamedTuple):
    values: Tensor
    #: Where each first stands, which of them each element is, and how often each occurs.
    indices: Tensor
    inverse: Tensor
    counts: Tensor


def unique(x: Tensor, axis: int, is_sorted: bool, measure: Measure) -> Unique:
    """The distinct slices along an axis, in rising order or in that of their first appearance."""
    at = axis_number(x, axis)
    length, rest = x.shape[at], [n for n in range(x.ndim) if n != at]
    width = sizes.pinned(sizes.count(x.shape[n] for n in rest))
    rows = reshape(permute_dims(x, [at, *rest]), [length, width])
    order = te.compute((length,), lambda i: i.astype("int64"), "T_order")
    for column in reversed(range(width)):
        order = take(order, argsort(te.compute((length,), lambda i: rows(order(i), column))), 0, mode="fast")  # noqa: B023
    ordered = take(rows, order, 0, mode="fast")
    changes = from_axes(
        "T_changes", "", rows.shape, lambda i: op.not_equal(ordered(*i), ordered(te.max(i[0] - 1, 0), i[1]))
    )
    differs = reductions.any(changes, 1)
    starts = te.compute((length,), lambda i: te.any(i < 1, differs(i)), "T_starts")
    firsts = take(order, true_places(starts, measure), 0, mode="fast")
    groups = reductions.cumulative_sum(as_type(starts, "int64"), 0) - 1
    if not is_sorted:
        firsts, by_place = topk(firsts, firsts.shape[0], largest=False)
        groups = take(argsort(by_place), groups, 0, mode="fast")
    inverse = scatter(full([length], 0, "int64"), [length], lambda i: Update([order(*i)], groups(*i)))
    return Unique(
        take(x, firsts, at, mode="fast"), firsts, inverse, index_add(full(firsts.shape, 0, "int64"), groups, 1)
    )


def _overlap(a: Sequence[ir.Expr], b: Sequence[ir.Expr]) -> ir.Expr:
    """Intersection over union, of boxes given as low, low, high, high."""
    height, width = (te.max(te.min(a[n + 2], b[n + 2]) - te.max(a[n], b[n]), 0) for n in (0, 1))
    first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return ir.Select(height * width > 0, height * width / (first + second - height * width), op.cast(a[0].dtype, 0))


def non_max_suppression(
    boxes: Tensor, scores: Tensor, is_centred: bool, limit: Any, most_overlap: Any, least_score: Any, measure: Measure
) -> Tensor:
    """Rows of (image, class, box), for `boxes` [image, box, 4] and `scores` [image, class, box].

    A box is two corners, or its centre and size. `least_score` may be None.
    """
    if scores.ndim != 3 or not sizes.same_shapes(boxes.shape, [scores.shape[0], scores.shape[2], 4]):
        raise ArgumentError(f"the boxes {boxes!r} do not fit the scores {scores!r}")

    def edge(n: Any, b: Any, side: Any) -> ir.Expr:
        one, other = boxes(n, b, side % 2), boxes(n, b, side % 2 + 2)
        ends = (one - other / 2, one + other / 2) if is_centred else (te.min(one, other), te.max(one, other))
        return ir.Select(side < 2, *ends)

    edges = te.compute(boxes.shape, edge, "T_edges")
    order = _ranked(scores, scores.shape[2], True, lambda *i: least_score is None or scores(*i) > least_score)
    axes = [spatial_axis(extent, f"ax{at}") for at, extent in enumerate([*scores.shape, scores.shape[2]])]
    n, c, *pair = (axis.var for axis in axes)
    own, earlier = ([edges(n, te.max(order(n, c, at), 0), side) for side in range(4)] for at in pair)
    body = [order(n, c, pair[0]) >= 0, _overlap(own, earlier) > most_overlap, op.cast("int64", limit)]
    kept = nonzero(GreedyOp("T_suppress", "", {}, axes, body, 3).output(0), measure)

    def element(row: Any, column: Any) -> ir.Expr:
        return op.if_then_else(column < 2, kept(column, row), order(*(kept(at, row) for at in range(3))))

    return te.compute((kept.shape[1], 3), element, "T_selected")
