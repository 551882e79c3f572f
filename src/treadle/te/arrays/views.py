"""Reshapes, transposes and slices."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from treadle import ir, te
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.te import Tensor, sizes
from treadle.te.arrays.axes import Axes, axis_number, axis_numbers
from treadle.te.broadcast import from_axes
from treadle.te.sizes import Size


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


def _clamped(place: Size, extent: Size, low: int, high: Size) -> Size:
    """An end of a slice. No extent reaches 2³¹ unless it is a constant, so larger ends are as good as none."""
    place = sizes.simple(place)
    if isinstance(place, int) and abs(place) >= 2**31 - 1 and not sizes.is_fixed(extent):
        return low if place < 0 else high
    if sizes.holds(place < 0):
        return sizes.simple(te.min(te.max(op.cast("int64", place) + extent, low), high))
    counted = place if sizes.holds(place >= 0) else te.max(ir.Select(place < 0, place + extent, place), low)
    return sizes.simple(te.min(op.cast("int64", counted), high))


def _steps(part: slice, extent: Size) -> tuple[Size, Size, Size]:
    """The start, the length and the step."""
    step = 1 if part.step is None else sizes.simple(part.step)
    sizes.require(op.not_equal(step, 0), "the step of a slice cannot be 0")
    if not isinstance(step, int):
        (first, up, _), (last, down, _) = (_steps(slice(part.start, part.stop, sign), extent) for sign in (1, -1))
        begin, count = (op.if_then_else(step > 0, op.cast("int64", a), b) for a, b in ((first, last), (up, down)))
        return sizes.simple(begin), sizes.simple(op.ceildiv(count, te.min(te.max(step, -step), 2**40))), step
    ends = (0, extent) if step > 0 else (-1, extent - 1)
    start = ends[step < 0] if part.start is None else _clamped(part.start, extent, *ends)
    stop = ends[step > 0] if part.stop is None else _clamped(part.stop, extent, *ends)
    span = te.max(op.cast("int64", stop - start if step > 0 else start - stop), 0)
    return start, sizes.simple(op.ceildiv(span, min(abs(step), 2**40))), step


def strided_slice(x: Tensor, parts: Sequence[slice]) -> Tensor:
    """As `x[parts]`, with one slice for each axis."""
    steps = [_steps(part, extent) for part, extent in zip(parts, sizes.shape_of(x), strict=True)]
    shape = [length for _, length, _ in steps]
    if any(sizes.is_fixed(length, 0) for length in shape):
        return from_axes("T_full", "elemwise", shape, lambda _: op.cast(x.dtype, 0))

    def element(i: Sequence[Any]) -> ir.Expr:
        return x(*(start if sizes.is_fixed(n, 1) else at * step + start for at, (start, n, step) in zip(i, steps)))

    return from_axes("T_strided_slice", "injective", shape, element)


def indexed(x: te.Tensor, items: Sequence[Any]) -> te.Tensor:
    """As NumPy's basic indexing, by integers, slices, None and one `...`."""
    given = sum(item is not None and item is not ... for item in items)
    if given > x.ndim or sum(item is ... for item in items) > 1:
        raise ArgumentError(f"{x!r} takes up to {x.ndim} indices and one `...`, got {tuple(items)}")
    at = next((at for at, item in enumerate(items) if item is ...), len(items))
    items, extents = [*items[:at], *[slice(None)] * (x.ndim - given), *items[at + 1 :]], iter(sizes.shape_of(x))
    steps: list[tuple[Size, Size | None, Size]] = []
    for item in items:
        if item is None or isinstance(item, slice):
            steps.append((0, 1, 0) if item is None else _steps(item, next(extents)))
            continue
        if not info((index := ir.as_expr(item)).dtype).is_integer:
            raise ArgumentError(f"an index of {x.name} is an integer, a slice, None or `...`, got {item!r}")
        extent = next(extents)
        sizes.require(
            te.all(index < extent, index >= -extent), f"the index {item} is out of range for the extent {extent}"
        )
        steps.append((index + extent if sizes.holds(index < 0) else index, None, 0))
    shape = [length for _, length, _ in steps if length is not None]

    def element(i: Sequence[Any]) -> ir.Expr:
        if any(sizes.is_fixed(length, 0) for length in shape):
            return op.cast(x.dtype, 0)
        counters = iter(i)
        places = [start if n is None else next(counters) * step + start for start, n, step in steps]
        return x(*(place for place, item in zip(places, items) if item is not None))

    return from_axes("T_slice", "injective", shape, element)
