"""Operators that move elements without changing them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from treadle import ir, te
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.te import sizes
from treadle.te.arrays.axes import axis_number
from treadle.te.arrays.views import expand_dims, permute_dims, reshape, squeeze
from treadle.te.broadcast import broadcast_read, broadcast_shape, from_axes
from treadle.te.promotion import result_type
from treadle.te.sizes import Size

__all__ = [
    "broadcast_to", "concat", "depth_to_space", "expand_dims", "permute_dims", "reshape", "space_to_depth", "split",
    "squeeze", "tile",
]  # fmt: skip


def inferred_shape(x: te.Tensor, given: Sequence[Size], copies_zeros: bool) -> list[Size]:
    """A shape for `reshape` from sizes that may turn out to be -1, or to be 0 for the extent that `x` has there."""
    shape = list(given)
    doubted = [at for at, n in enumerate(given) if not isinstance(n, int) and not sizes.holds(n >= 0)]
    for at, n in enumerate(given[: x.ndim] if copies_zeros else ()):
        if at in doubted or sizes.is_fixed(n, 0):
            shape[at] = sizes.simple(op.if_then_else(op.equal(n, 0), op.cast("int64", x.shape[at]), n))
    if any(sizes.is_fixed(n, -1) for n in shape):
        for at in doubted:
            sizes.require(shape[at] >= 0, "only one extent of a new shape may be -1")
    elif doubted:
        rest = sizes.count(x.shape) // sizes.count(te.max(n, -n) if at in doubted else n for at, n in enumerate(shape))
        shape = [
            sizes.simple(ir.Select(n.equal(-1), op.cast("int64", rest), n)) if at in doubted else n
            for at, n in enumerate(shape)
        ]
    return shape


def broadcast_to(data: te.Tensor, shape: Sequence[Any]) -> te.Tensor:
    wanted = te.placeholder(shape, name="the new shape")
    joint = broadcast_shape([wanted, data])
    if not sizes.same_shapes(joint, wanted.shape):
        raise ArgumentError(f"cannot broadcast {data!r} to {shape!r}")
    return from_axes("T_broadcast_to", "broadcast", wanted.shape, lambda i: broadcast_read(data, i))


def concat(arrays: Sequence[te.Tensor], axis: int = 0) -> te.Tensor:
    if not arrays:
        raise ArgumentError("concatenate needs at least one tensor")
    at = axis_number(first := arrays[0], axis)
    for other in arrays:
        if other.ndim != first.ndim or not all(
            n == at or sizes.same(*pair) for n, pair in enumerate(zip(first.shape, other.shape))
        ):
            raise ArgumentError(f"cannot concatenate {first!r} and {other!r} along axis {axis}")
    edges = list(itertools.accumulate((part.shape[at] for part in arrays), initial=ir.ZERO))

    def element(i: Sequence[Any]) -> ir.Expr:
        reads: list[ir.Expr] = [part(*i[:at], i[at] - start, *i[at + 1 :]) for part, start in zip(arrays, edges)]
        dtype = result_type(reads)
        reads = [read.astype(dtype) for read in reads]
        picked = reads.pop()
        for read, end in reversed(list(zip(reads, edges[1:]))):
            picked = te.if_then_else(i[at] < end, read, picked)
        return picked

    return from_axes(
        "T_concat", "injective", [*first.shape[:at], sizes.simple(edges[-1]), *first.shape[at + 1 :]], element
    )


def split(ary: te.Tensor, indices_or_sections: Any, axis: int = 0) -> list[te.Tensor]:
    """Equal sections if given their number, or else the parts between the given positions."""
    at = axis_number(ary, axis)
    extent, cuts = ary.shape[at], indices_or_sections
    if not isinstance(cuts, Sequence):
        if cuts < 1 or not sizes.same(extent % cuts, 0):
            raise ArgumentError(f"cannot split an extent of {extent!r} into {cuts} equal sections")
        cuts = [extent // cuts * n for n in range(1, int(cuts))]
    edges = [ir.ZERO, *map(ir.as_expr, cuts), extent]
    if any(sizes.holds(begin > end) for begin, end in itertools.pairwise(edges)):
        raise ArgumentError(f"the positions to split at must rise from 0 to {extent!r}, got {cuts!r}")

    def part(begin: ir.Expr, end: ir.Expr) -> te.Tensor:
        shape = [*ary.shape[:at], sizes.simple(end - begin), *ary.shape[at + 1 :]]
        return from_axes("T_split", "injective", shape, lambda i: ary(*i[:at], i[at] + begin, *i[at + 1 :]))

    return list(itertools.starmap(part, itertools.pairwise(edges)))


def tile(x: te.Tensor, repetitions: Sequence[Size]) -> te.Tensor:
    own = sizes.shape_of(x)
    shape = [sizes.simple(n * times) for n, times in zip(own, repetitions, strict=True)]
    periods = [None if sizes.is_fixed(times, 1) else te.max(n, 1) for n, times in zip(own, repetitions)]
    return from_axes(
        "T_tile", "injective", shape, lambda i: x(*(at if n is None else at % n for at, n in zip(i, periods)))
    )


def depth_to_space(x: te.Tensor, block: int, channels_first: bool) -> te.Tensor:
    """Of NCHW data. With `channels_first`, each block's elements are neighbouring channels."""
    (n, _, h, w), rest = sizes.shape_of(x), x.shape[1] // block**2
    if channels_first:
        moved = permute_dims(reshape(x, [n, rest, block, block, h, w]), [0, 1, 4, 2, 5, 3])
    else:
        moved = permute_dims(reshape(x, [n, block, block, rest, h, w]), [0, 3, 4, 1, 5, 2])
    return reshape(moved, [n, rest, h * block, w * block])


def space_to_depth(x: te.Tensor, block: int, channels_first: bool) -> te.Tensor:
    (n, c, h, w), order = sizes.shape_of(x), [0, 1, 3, 5, 2, 4] if channels_first else [0, 3, 5, 1, 2, 4]
    moved = permute_dims(reshape(x, [n, c, h // block, block, w // block, block]), order)
    return reshape(moved, [n, c * block**2, h // block, w // block])
