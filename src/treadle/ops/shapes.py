"""Operators that move elements without changing them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from treadle import ir, te
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.ops.axes import Axes, axis_number, axis_numbers
from treadle.te import sizes
from treadle.te.broadcast import broadcast_read, broadcast_shape, from_axes
from treadle.te.promotion import result_type
from treadle.te.sizes import Size

__all__ = [
    "broadcast_to", "concat", "depth_to_space", "expand_dims", "permute_dims", "reshape", "space_to_depth", "split",
    "squeeze", "tile",
]  # fmt: skip


def _runs(old: Sequence[Size], new: Sequence[Size]) -> Iterator[tuple[range, range]]:
    """Axes before and after a reshape, in the shortest runs that are known to have as many elements."""
    ends = [[sizes.count(shape[:at]) for at in range(len(shape))] for shape in (old, new)]
    first = second = 0
    for a, b in itertools.product(range(1, len(old)), range(1, len(new))):
        if a > first and b > second and sizes.is_fixed(ends[0][a] - ends[1][b], 0):
            yield range(first, a), range(second, b)
            first, second = a, b
    yield range(first, len(old)), range(second, len(new))


def _new_shape(x: te.Tensor, shape: Any) -> list[Size]:
    given = list(shape) if isinstance(shape, Sequence) else [shape]
    # A product may not fit 32 bits.
    given = [sizes.simple(Simplifier().linear(n).to_expr("int64") if type(n) is ir.Mul else n) for n in given]
    open_at, total = [at for at, n in enumerate(given) if sizes.is_fixed(n, -1)], sizes.count(x.shape)
    if len(open_at) == 1:  # beside an extent of 0, any other will do
        known = sizes.count(n for at, n in enumerate(given) if at not in open_at)
        given[open_at[0]] = 1 if sizes.is_fixed(known, 0) else sizes.quotient(total, known)
    is_malformed = any(isinstance(n, int) and n < 0 for n in given)
    if is_malformed or (
        not sizes.same(sizes.count(given), total) and sizes.holds(op.not_equal(sizes.count(given), total))
    ):
        raise ArgumentError(f"cannot reshape {x!r} to {shape!r}")
    return given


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


def reshape(x: te.Tensor, shape: Any) -> te.Tensor:
    """One extent may be -1, which takes what the others leave."""
    old, new = sizes.shape_of(x), _new_shape(x, shape)

    def element(indices: Sequence[ir.Var]) -> ir.Expr:
        if sizes.is_fixed(sizes.count(old), 0):
            return op.cast(x.dtype, 0)
        context, places = Simplifier(), []
        for before, after in _runs(old, new):
            flat: ir.Expr = ir.const(0, "int64")
            for at in after:
                context.enter_loop(indices[at], ir.ZERO, ir.as_expr(new[at]))
                flat = flat * new[at] + indices[at]
            for at in before:
                digit = flat // sizes.count(old[at + 1 : before.stop])
                places.append(context.simplify(digit % old[at] if at > before.start else digit))
        return x(*places)

    return from_axes("T_reshape", "injective", new, element)


def permute_dims(a: te.Tensor, axes: Sequence[int] | None = None) -> te.Tensor:
    order = list(reversed(range(a.ndim))) if axes is None else [axis_number(a, axis) for axis in axes]
    if sorted(order) != list(range(a.ndim)):
        raise ArgumentError(f"transpose must list each of the {a.ndim} axes of {a.name} once, got {axes!r}")
    shape = [a.shape[axis] for axis in order]
    return from_axes("T_transpose", "injective", shape, lambda i: a(*(i[order.index(n)] for n in range(a.ndim))))


def expand_dims(a: te.Tensor, axis: int, num_newaxis: int = 1) -> te.Tensor:
    if not -a.ndim - 1 <= axis <= a.ndim or num_newaxis < 0:
        raise ArgumentError(f"cannot add {num_newaxis} axes at {axis} to {a.name}, which has {a.ndim}")
    at = axis % (a.ndim + 1)
    shape = [*a.shape[:at], *[1] * num_newaxis, *a.shape[at:]]
    return from_axes("T_expand_dims", "broadcast", shape, lambda i: a(*i[:at], *i[at + num_newaxis :]))


def squeeze(a: te.Tensor, axis: Axes = None) -> te.Tensor:
    gone = (
        {at for at, n in enumerate(a.shape) if sizes.decide(n.equal(1))} if axis is None else set(axis_numbers(a, axis))
    )
    units = {at for at in gone if sizes.same(a.shape[at], 1)}
    if gone - units:
        raise ArgumentError(f"cannot squeeze axis {min(gone - units)} of {a!r}: its extent is not 1")
    kept = [at for at in range(a.ndim) if at not in gone]
    shape = [a.shape[at] for at in kept]
    return from_axes(
        "T_squeeze", "injective", shape, lambda i: a(*(dict(zip(kept, i)).get(n, 0) for n in range(a.ndim)))
    )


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
