"""Operators that pick elements, or add some around the edges."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir, te, topi
from treadle.errors import BoundsError
from treadle.graph.network import shape_of
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.onnx.node import Node, one_of
from treadle.te import Tensor
from treadle.te.broadcast import elementwise, from_axes
from treadle.topi.reduction import axis_number


def _from_start(index: ir.Expr, extent: int) -> ir.Expr:
    """A negative index counts from the end. One that is out of range stays as it is, for the error to show."""
    wide = index.astype("int64")
    return ir.Select(te.all(wide < 0, wide >= -extent), wide + extent, wide)


def _require_indices(node: Node, indices: Tensor, extents: Sequence[int]) -> None:
    """Known indices are checked now, and others by the kernel. Several `extents` go along the last axis."""
    if not info(indices.dtype).is_integer:
        raise ValueError(f"indices are integers, not {indices.dtype}")
    if node.is_known(indices):
        for column, extent in zip(node.array(indices).reshape(-1, len(extents)).T, extents):
            if len(wrong := column[(column < -extent) | (column >= extent)]):
                raise BoundsError(f"the index {wrong[0]} is out of range for the extent {extent}")


def gather(node: Node, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    _require_indices(node, indices, [extent := shape_of(x)[axis_number(x, axis)]])
    return topi.take(x, elementwise("T", lambda index: _from_start(index, extent), indices), axis, mode="fast")


def gather_elements(node: Node, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    at = axis_number(x, axis)
    _require_indices(node, indices, [extent := shape_of(x)[at]])
    if any(n > own for other, (n, own) in enumerate(zip(shape_of(indices), shape_of(x), strict=True)) if other != at):
        raise ValueError("the indices are larger than the data along another axis")
    return from_axes("T", "", indices.shape, lambda i: x(*i[:at], _from_start(indices(*i), extent), *i[at + 1 :]))


def gather_nd(node: Node, x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    *outer, depth = shape_of(indices)
    if not 0 <= batch_dims <= x.ndim - depth or tuple(outer[:batch_dims]) != shape_of(x)[:batch_dims]:
        raise ValueError(f"the indices do not fit the data, with {batch_dims} batch dimensions")
    _require_indices(node, indices, extents := shape_of(x)[batch_dims : batch_dims + depth])

    def element(i: Sequence[Any]) -> ir.Expr:
        picked = (_from_start(indices(*i[: len(outer)], n), extent) for n, extent in enumerate(extents))
        return x(*i[:batch_dims], *picked, *i[len(outer) :])

    return from_axes("T", "", [*outer, *x.shape[batch_dims + depth :]], element)


def _strided(x: Tensor, ranges: Sequence[range]) -> Tensor:
    def element(i: Sequence[Any]) -> ir.Expr:
        return x(*(at * own.step + own.start if len(own) > 1 else own.start for at, own in zip(i, ranges)))

    shape = list(map(len, ranges))
    return from_axes("T", "", shape, element) if all(shape) else topi.full(shape, x.dtype, 0)


def strided_slice(node: Node, x: Tensor, starts: Tensor, ends: Tensor, axes: Any = None, steps: Any = None) -> Tensor:
    ranges, count = list(map(range, shape_of(x))), len(node.ints(starts))
    lists = node.ints(starts), node.ints(ends), [1] * count if steps is None else node.ints(steps)
    for axis, start, end, step in zip(node.axes(x, range(count) if axes is None else axes), *lists, strict=True):
        ranges[axis] = ranges[axis][max(start, -len(ranges[axis])) : end : step]
    return _strided(x, ranges)


def _mirrored(index: ir.Expr, extent: int) -> ir.Expr:
    return extent - 1 - te.abs(index % max(2 * extent - 2, 1) - (extent - 1))


_BEYOND_EDGE: dict[str, Callable[[ir.Expr, int], ir.Expr]] = {
    "edge": lambda index, extent: te.min(te.max(index, 0), extent - 1),
    "reflect": _mirrored,
    "wrap": lambda index, extent: index % extent,
}


def pad(node: Node, x: Tensor, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant") -> Tensor:
    amounts, chosen = node.ints(pads), node.axes(x, axes)
    halves = amounts[: len(chosen)], amounts[len(chosen) :]
    before, after = ([dict(zip(chosen, half, strict=True)).get(at, 0) for at in range(x.ndim)] for half in halves)
    if one_of(mode, ("constant", *_BEYOND_EDGE), "the mode") == "constant":
        return topi.nn.pad(x, before, after, 0 if value is None else topi.reshape(value, [])())
    x = _strided(x, [range(max(-a, 0), n + min(b, 0)) for n, a, b in zip(shape_of(x), before, after)])
    before, after = ([max(amount, 0) for amount in side] for side in (before, after))
    sides = list(zip(shape_of(x), before, after))
    if any(not n and (a or b) for n, a, b in sides):
        raise ValueError("an empty axis has no edge to repeat")

    def element(i: Sequence[Any]) -> ir.Expr:
        return x(*(_BEYOND_EDGE[mode](at - a, n) if a or b else at for at, (n, a, b) in zip(i, sides)))

    return from_axes("T", "", list(map(sum, sides)), element)


def triangle(node: Node, x: Tensor, k: Tensor | None = None, upper: int = 1) -> Tensor:
    offset, keeps = 0 if k is None else topi.reshape(k, [])(), op.greater_equal if upper else op.less_equal
    return from_axes("T", "", x.shape, lambda i: ir.Select(keeps(i[-1] - i[-2], offset), x(*i), op.cast(x.dtype, 0)))


def one_hot(node: Node, indices: Tensor, depth: Tensor, values: Tensor, axis: int = -1) -> Tensor:
    (count,), at = node.ints(depth), axis_number(topi.expand_dims(indices, 0), axis)
    if shape_of(values) != (2,):
        raise ValueError("the values are one for off and one for on")

    def element(i: Sequence[Any]) -> ir.Expr:
        return ir.Select(_from_start(indices(*i[:at], *i[at + 1 :]), count).equal(i[at]), values(1), values(0))

    return from_axes("T", "", [*indices.shape[:at], count, *indices.shape[at:]], element)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Gather": gather,
    "GatherElements": gather_elements,
    "GatherND": gather_nd,
    "OneHot": one_hot,
    "Pad": pad,
    "Slice": strided_slice,
    "Trilu": triangle,
}
