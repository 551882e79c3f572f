"""Operators that pick elements by their place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ir, te
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.ops.shapes import expand_dims, reshape
from treadle.te import Tensor, sizes
from treadle.te.arrays.axes import Axes, axis_number, axis_numbers
from treadle.te.arrays.views import strided_slice
from treadle.te.broadcast import elementwise, from_axes
from treadle.te.sizes import Size

__all__ = ["flip", "gather_nd", "one_hot", "strided_slice", "take", "take_along_axis", "tril", "triu"]


def from_start(index: ir.Expr, extent: Size) -> ir.Expr:
    """A negative index counts from the end. One that is out of range stays as it is, for the error to show."""
    if not info(index.dtype).is_integer:
        raise ArgumentError(f"indices are integers, not {index.dtype}")
    wide = index.astype("int64")
    return ir.Select(te.all(wide < 0, wide >= -extent), wide + extent, wide)


def take(x: Tensor, indices: Tensor, axis: int | None = None, batch_dims: int = 0, mode: str = "raise") -> Tensor:
    """`mode` says what an index out of range does: "clip", "wrap", or raise. "fast" raises for a negative one too."""
    if mode not in ("raise", "clip", "wrap", "fast"):
        raise ArgumentError(f'the mode of take is "raise", "clip", "wrap" or "fast", got {mode!r}')
    source = reshape(x, [-1]) if axis is None else x
    at = axis_number(source, axis or 0)
    if not 0 <= batch_dims <= min(at, indices.ndim):
        raise ArgumentError(f"batch_dims must lie between 0 and {min(at, indices.ndim)}, got {batch_dims}")
    extent, end = sizes.simple(source.shape[at]), at + indices.ndim - batch_dims
    if mode == "raise":
        indices = elementwise("T_index", lambda index: from_start(index, extent), indices)

    def element(i: Sequence[Any]) -> ir.Expr:
        picked = indices(*i[:batch_dims], *i[at:end]).astype("int64")
        if mode in ("wrap", "clip"):
            picked = picked % extent if mode == "wrap" else te.min(te.max(picked, 0), extent - 1)
        return source(*i[:at], picked, *i[end:])

    shape = [*source.shape[:at], *indices.shape[batch_dims:], *source.shape[at + 1 :]]
    return from_axes("T_take", "injective", shape, element)


def require_within(indices: Tensor, x: Tensor, axis: int) -> None:
    if indices.ndim != x.ndim:
        raise ArgumentError(f"the indices have {indices.ndim} dimensions, and {x.name} has {x.ndim}")
    for at in set(range(x.ndim)) - {axis}:
        sizes.require(indices.shape[at] <= x.shape[at], "the indices are larger than the data along another axis")


def take_along_axis(x: Tensor, indices: Tensor, axis: int = -1) -> Tensor:
    """The result has the shape of `indices`."""
    require_within(indices, x, at := axis_number(x, axis))
    return from_axes(
        "T_gather", "injective", indices.shape, lambda i: x(*i[:at], from_start(indices(*i), x.shape[at]), *i[at + 1 :])
    )


def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """The last axis of `indices` holds places along the first axes of `x` after the batch."""
    *outer, depth = sizes.shape_of(indices)
    fits = sizes.is_fixed(depth) and 0 <= batch_dims <= x.ndim - depth
    if not fits or not sizes.same_shapes(outer[:batch_dims], x.shape[:batch_dims]):
        raise ArgumentError(f"the indices do not fit the data, with {batch_dims} batch dimensions")

    def element(i: Sequence[Any]) -> ir.Expr:
        picked = (from_start(indices(*i[: len(outer)], n), x.shape[batch_dims + n]) for n in range(depth))
        return x(*i[:batch_dims], *picked, *i[len(outer) :])

    return from_axes("T_gather_nd", "injective", [*outer, *x.shape[batch_dims + depth :]], element)


def flip(x: Tensor, axis: Axes = None) -> Tensor:
    axes = axis_numbers(x, axis)
    return strided_slice(x, [slice(None, None, -1 if at in axes else 1) for at in range(x.ndim)])


def tril(x: Tensor, k: Size = 0) -> Tensor:
    return from_axes(
        "T_tril", "injective", x.shape, lambda i: ir.Select(i[-1] - i[-2] <= k, x(*i), op.cast(x.dtype, 0))
    )


def triu(x: Tensor, k: Size = 0) -> Tensor:
    return from_axes(
        "T_triu", "injective", x.shape, lambda i: ir.Select(i[-1] - i[-2] >= k, x(*i), op.cast(x.dtype, 0))
    )


def one_hot(indices: Tensor, depth: Size, on: ir.Expr, off: ir.Expr, axis: int = -1) -> Tensor:
    at = axis_number(expand_dims(indices, 0), axis)

    def element(i: Sequence[Any]) -> ir.Expr:
        return ir.Select(from_start(indices(*i[:at], *i[at + 1 :]).astype("int64"), depth).equal(i[at]), on, off)

    return from_axes("T_one_hot", "injective", [*indices.shape[:at], depth, *indices.shape[at:]], element)


def reverse_prefixes(x: Tensor, lengths: Tensor, axis: int, batch_axis: int) -> Tensor:
    """Turns round the first elements along an axis, as many as `lengths` gives for each entry of the batch."""

    def element(i: Sequence[Any]) -> ir.Expr:
        length, at = lengths(i[batch_axis]).astype("int64"), i[axis].astype("int64")
        return x(*i[:axis], ir.Select(at < length, length - 1 - at, at), *i[axis + 1 :])

    return from_axes("T_reverse", "injective", x.shape, element)
