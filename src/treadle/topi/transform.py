"""Operators that move elements without changing them."""

from __future__ import annotations

import itertools
import math
import numbers
import re
from collections.abc import Sequence
from typing import Any

from treadle import ir, te
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.te.broadcast import broadcast_read, broadcast_shape, from_axes
from treadle.te.promotion import result_type
from treadle.topi.reduction import axis_number


def _count(shape: Sequence[Any]) -> ir.Expr:
    return Simplifier().simplify(math.prod((op.cast("int64", extent) for extent in shape), start=ir.const(1, "int64")))


def reshape(a: te.Tensor, newshape: Any) -> te.Tensor:
    """One extent may be -1, which takes what the others leave."""
    given, context = list(newshape) if isinstance(newshape, Sequence) else [newshape], Simplifier()
    given = [context.linear(x).to_expr("int64") if type(x) is ir.Mul else x for x in given]  # which may not fit 32 bits
    fixed = [int(extent) if isinstance(extent, numbers.Integral | ir.IntImm) else 0 for extent in given]
    is_open = [extent == -1 for extent in fixed]
    known = _count([extent for extent, unknown in zip(given, is_open) if not unknown])
    if is_open.count(True) == 1:  # beside an extent of 0, any other will do
        rest = ir.ONE if ir.is_const(known, 0) else context.simplify(_count(a.shape) // known)
        given[is_open.index(True)] = int(rest) if isinstance(rest, ir.IntImm) else rest
    is_malformed = is_open.count(True) > 1 or min(fixed, default=0) < -1
    if is_malformed or ir.is_const(context.simplify(_count(given).equal(_count(a.shape))), 0):
        raise ArgumentError(f"cannot reshape {a!r} to {newshape!r}")

    def element(indices: Sequence[ir.Var]) -> ir.Expr:
        flat: ir.Expr = ir.const(0, "int64")
        for index, extent in zip(indices, given):
            context.enter_loop(index, ir.ZERO, ir.as_expr(extent))
            flat = flat * extent + index
        digits = (flat // _count(a.shape[at + 1 :]) for at in range(a.ndim))
        return a(
            *(context.simplify(digit % own if at else digit) for at, (digit, own) in enumerate(zip(digits, a.shape)))
        )

    is_empty = ir.is_const(_count(a.shape), 0)
    return from_axes("T_reshape", "injective", given, (lambda _: op.cast(a.dtype, 0)) if is_empty else element)


def transpose(a: te.Tensor, axes: Sequence[int] | None = None) -> te.Tensor:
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


def squeeze(a: te.Tensor, axis: int | Sequence[int] | None = None) -> te.Tensor:
    units = {at for at, extent in enumerate(a.shape) if ir.is_const(extent, 1)}
    gone = units if axis is None else {axis_number(a, n) for n in (axis if isinstance(axis, Sequence) else [axis])}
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
    if len(joint) != wanted.ndim or not all(map(Simplifier().equal, joint, wanted.shape)):
        raise ArgumentError(f"cannot broadcast {data!r} to {shape!r}")
    return from_axes("T_broadcast_to", "broadcast", wanted.shape, lambda i: broadcast_read(data, i))


def concatenate(a_tuple: Sequence[te.Tensor], axis: int = 0) -> te.Tensor:
    if not a_tuple:
        raise ArgumentError("concatenate needs at least one tensor")
    first, context = a_tuple[0], Simplifier()
    at = axis_number(first, axis)
    for other in a_tuple:
        if other.ndim != first.ndim or not all(
            n == at or context.equal(*pair) for n, pair in enumerate(zip(first.shape, other.shape))
        ):
            raise ArgumentError(f"cannot concatenate {first!r} and {other!r} along axis {axis}")
    edges = list(itertools.accumulate((part.shape[at] for part in a_tuple), initial=ir.ZERO))

    def element(i: Sequence[Any]) -> ir.Expr:
        reads: list[ir.Expr] = [part(*i[:at], i[at] - start, *i[at + 1 :]) for part, start in zip(a_tuple, edges)]
        dtype = result_type(reads)
        reads = [read.astype(dtype) for read in reads]
        picked = reads.pop()
        for read, end in reversed(list(zip(reads, edges[1:]))):
            picked = te.if_then_else(i[at] < end, read, picked)
        return picked

    return from_axes(
        "T_concat", "injective", [*first.shape[:at], context.simplify(edges[-1]), *first.shape[at + 1 :]], element
    )


def split(ary: te.Tensor, indices_or_sections: Any, axis: int = 0) -> list[te.Tensor]:
    """Equal sections if given their number, or else the parts between the given positions."""
    at, context = axis_number(ary, axis), Simplifier()
    extent, cuts = ary.shape[at], indices_or_sections
    if not isinstance(cuts, Sequence):
        if cuts < 1 or not context.can_prove((extent % cuts).equal(0)):
            raise ArgumentError(f"cannot split an extent of {extent!r} into {cuts} equal sections")
        cuts = [extent // cuts * n for n in range(1, int(cuts))]
    edges = [ir.ZERO, *map(ir.as_expr, cuts), extent]
    if any(context.can_prove(begin > end) for begin, end in itertools.pairwise(edges)):
        raise ArgumentError(f"the positions to split at must rise from 0 to {extent!r}, got {cuts!r}")

    def part(begin: ir.Expr, end: ir.Expr) -> te.Tensor:
        shape = [*ary.shape[:at], context.simplify(end - begin), *ary.shape[at + 1 :]]
        return from_axes("T_split", "injective", shape, lambda i: ary(*i[:at], i[at] + begin, *i[at + 1 :]))

    return list(itertools.starmap(part, itertools.pairwise(edges)))


def take(
    a: te.Tensor, indices: te.Tensor, axis: int | None = None, batch_dims: int = 0, mode: str = "clip"
) -> te.Tensor:
    """`mode` says what an index out of range does: "clip", "wrap", or with "fast" raise in `compile`."""
    if mode not in ("clip", "wrap", "fast"):
        raise ArgumentError(f'the mode of take is "clip", "wrap" or "fast", got {mode!r}')
    source = reshape(a, [-1]) if axis is None else a
    at = axis_number(source, axis or 0)
    if not 0 <= batch_dims <= min(at, indices.ndim):
        raise ArgumentError(f"batch_dims must lie between 0 and {min(at, indices.ndim)}, got {batch_dims}")
    extent, end = source.shape[at], at + indices.ndim - batch_dims

    def element(i: Sequence[Any]) -> ir.Expr:
        picked = indices(*i[:batch_dims], *i[at:end]).astype("int64")
        if mode != "fast":
            picked = picked % extent if mode == "wrap" else te.min(te.max(picked, 0), extent - 1)
        return source(*i[:at], picked, *i[end:])

    return from_axes(
        "T_take", "injective", [*source.shape[:at], *indices.shape[batch_dims:], *source.shape[at + 1 :]], element
    )


def parse_layout(layout: str, rank: int | None = None) -> list[tuple[str, int]]:
    """The axes of a layout such as "NCHW8c": each one's letter, and its block size or 0."""
    axes = [(letter, int(size or 0)) for size, letter in re.findall(r"([1-9]\d*(?=[a-z])|(?=[A-Z]))([A-Za-z])", layout)]
    letters = [letter for letter, _ in axes]
    is_sound = "".join(f"{size or ''}{letter}" for letter, size in axes) == layout and len(set(letters)) == len(letters)
    if not is_sound or any(letter.upper() not in letters for letter in letters) or rank not in (None, len(axes)):
        raise ArgumentError(
            f'expected a layout like "NCHW" or "NCHW8c"{f" with {rank} axes" * bool(rank)}, got {layout!r}'
        )
    return axes


def layout_transform(array: te.Tensor, src_layout: str, dst_layout: str) -> te.Tensor:
    """Reorder, block or unblock axes, as from "NCHW" to "NCHW8c". A last partial block is filled with zeros."""
    source, target = dict(parse_layout(src_layout, array.ndim)), dict(parse_layout(dst_layout))
    if set(src_layout.upper()) - set("0123456789") != set(dst_layout.upper()) - set("0123456789"):
        raise ArgumentError(f"the layouts {src_layout} and {dst_layout} do not have the same axes")
    whole = {a: extent * source.get(a.lower(), 1) for a, extent in zip(source, array.shape) if a.isupper()}

    def element(indices: Sequence[Any]) -> ir.Expr:
        own = dict(zip(target, indices))
        point = {a: own[a] * target.get(a.lower(), 1) + own.get(a.lower(), 0) for a in whole}
        read = array(
            *(point[a.upper()] % size if size else point[a] // source.get(a.lower(), 1) for a, size in source.items())
        )
        ragged = [a for a in whole if not ir.is_const(whole[a] % target.get(a.lower(), 1), 0)]
        return te.if_then_else(op.conjunction(point[a] < whole[a] for a in ragged), read, op.cast(array.dtype, 0))

    shape = [size or op.ceildiv(whole[a], target.get(a.lower(), 1)) for a, size in target.items()]
    return from_axes("T_layout_trans", "injective", shape, element)
