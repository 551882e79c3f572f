"""Resizing: along each axis, a result is the nearest element or a weighted sum of a few.

Where a result lies in the source is a ratio of whole numbers, since the least error at the boundary of a pixel
picks its neighbour.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from treadle import ir, te
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.ops import reductions
from treadle.ops.elementwise import as_type, round
from treadle.te import Tensor, sizes
from treadle.te.broadcast import from_axes, stored_as
from treadle.te.promotion import working_type
from treadle.te.sizes import Size

#: Up to this many terms are written out.
WRITTEN_TAPS = 4


class Stretch(NamedTuple):
    """What happens to one axis. Its scale is `up / down`, which need not be the new extent over the old."""

    axis: int
    extent: Size
    up: Size
    down: Size
    #: For the mapping "tf_crop_and_resize", the shares of the axis at which the result starts and ends.
    crop: tuple[Fraction, Fraction] = (Fraction(0), Fraction(1))


def _cropped(s: Stretch, old: Size) -> tuple[Size, Size, Size]:
    unit = s.crop[0].denominator * s.crop[1].denominator
    (start, end), steps = ((old - 1) * int(side * unit) for side in s.crop), te.max(s.extent - 1, 1)
    return 2 * (end - start), 2 * start * steps + (end - start) * te.max(2 - s.extent, 0), 2 * unit * steps


#: Result i lies at (a * i + b) / c. These give a, b and c from the stretch and the old extent.
MAPPINGS: dict[str, Callable[[Stretch, Size], tuple[Size, Size, Size]]] = {
    "half_pixel": lambda s, old: (2 * s.down, s.down - s.up, 2 * s.up),
    "half_pixel_symmetric": lambda s, old: (2 * s.down, (old - 1) * s.up - (s.extent - 1) * s.down, 2 * s.up),
    "pytorch_half_pixel": lambda s, old: (2 * s.down, (s.down - s.up) * te.min(s.extent - 1, 1), 2 * s.up),
    "align_corners": lambda s, old: (old - 1, 0, te.max(s.extent - 1, 1)),
    "asymmetric": lambda s, old: (s.down, 0, s.up),
    "tf_half_pixel_for_nn": lambda s, old: (2 * s.down, s.down, 2 * s.up),
    "tf_crop_and_resize": _cropped,
}
#: From a place's numerator and denominator to an index.
ROUNDINGS: dict[str, Callable[[ir.Expr, Size], ir.Expr]] = {
    "round_prefer_floor": lambda n, c: (2 * n + c - 1) // (2 * c),
    "round_prefer_ceil": lambda n, c: (2 * n + c) // (2 * c),
    "floor": lambda n, c: n // c,
    "ceil": lambda n, c: (n + c - 1) // c,
}


@dataclass(frozen=True)
class Method:
    #: "nearest", "linear" or "cubic".
    mode: str = "nearest"
    mapping: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    cubic_coefficient: float = -0.75
    #: Whether shrinking widens the filter, and whether its taps past the edges count for nothing.
    antialias: bool = False
    excludes_outside: bool = False
    #: What a crop gives outside the source.
    fill: float = 0.0

    def weight(self, d: ir.Expr) -> ir.Expr:
        """Of an element at this distance."""
        if self.mode == "linear":
            return te.max(1 - d, ir.const(0, d.dtype))
        a = self.cubic_coefficient
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) * (d - 2)
        return ir.Select(d <= 1, near, ir.Select(d < 2, far, ir.const(0, d.dtype)))


def _with_margins(x: Tensor, margin: int) -> Callable[[Sequence[Any], ir.Expr], ir.Expr]:
    """A reader of rows that repeat their ends. With no clamp in its index, a whole vector is read at once."""
    old = x.shape[-1]

    def element(i: Sequence[Any]) -> ir.Expr:
        inside = op.if_then_else(i[-1] < old + margin, x(*i[:-1], i[-1] - margin), x(*i[:-1], old - 1))
        return op.if_then_else(i[-1] < margin, x(*i[:-1], 0), inside)

    wider = from_axes("T_margins", "", [*x.shape[:-1], old + 2 * margin], element)
    return lambda i, place: wider(*i[:-1], place + margin)


def _resampled(x: Tensor, s: Stretch, method: Method) -> Tensor:
    old, at, wide = x.shape[s.axis], s.axis, functools.partial(op.cast, "int64")
    s = s._replace(extent=wide(s.extent), up=wide(s.up), down=wide(s.down))
    a, b, c = map(sizes.simple, MAPPINGS[method.mapping](s, wide(old)))
    if sizes.is_same(s.extent, old) and sizes.is_same(a, c) and sizes.is_fixed(b, 0):
        return x
    c, new = sizes.simple(te.max(wide(c), 1)), sizes.simple(s.extent)

    def tabled(index: Callable[[ir.Expr], ir.Expr]) -> Callable[[ir.Var], ir.Expr]:
        """A division by a size that is not a constant is slow, so it is done once for each place."""
        own = lambda i: index(wide(i) * a + b)  # noqa: E731
        return own if sizes.is_fixed(c) else te.compute((new,), own, "T_places")

    def clamped(i: Sequence[Any], place: ir.Expr) -> ir.Expr:
        return x(*i[:at], te.min(te.max(place, 0), old - 1), *i[at + 1 :])

    read: Callable[[Sequence[Any], ir.Expr], ir.Expr] = clamped
    shape = [*x.shape[:at], new, *x.shape[at + 1 :]]
    if method.mode == "nearest":
        nearest = tabled(lambda place: ROUNDINGS[method.rounding](place, c))
        return from_axes("T_resize", "injective", shape, lambda i: read(i, nearest(i[at])))
    down, up = (te.max(s.down, s.up), te.max(s.up, 1)) if method.antialias else (wide(1), wide(1))
    reach = sizes.simple(op.ceildiv(down * (1 if method.mode == "linear" else 2), up))
    first = tabled(lambda place: place // c + 1 - reach)

    def weight(i: ir.Var, k: ir.Var) -> ir.Expr:
        tap = first(i) + k
        distance = te.abs(tap * c - (wide(i) * a + b)).astype("float64") / op.cast("float64", c)
        found = method.weight(distance * up.astype("float64") / down.astype("float64"))
        return found * te.all(tap >= 0, tap < old).astype("float64") if method.excludes_outside else found

    weights = te.compute((new, 2 * reach), weight, "T_weights")
    if method.antialias or method.excludes_outside:
        weights = weights / reductions.sum(weights, 1, keepdims=True)
    weights = as_type(weights, x.dtype)
    if (
        at == x.ndim - 1
        and all(isinstance(n, int) for n in (a, b, c, reach))
        and 0 < a < c
        and c % a == 0
        and abs(b) < c
    ):
        read = _with_margins(x, reach + 1) if sizes.holds(op.less_equal(new * a, old * c)) else read

    def term(i: Sequence[Any], k: Any) -> ir.Expr:
        """A neighbour of no weight is no term, even if it is not finite."""
        factor = weights(i[at], k)
        return ir.Select(factor.equal(0), factor, read(i, first(i[at]) + k) * factor)

    if sizes.holds(2 * reach <= WRITTEN_TAPS) and sizes.is_fixed(reach):
        return from_axes(
            "T_resize", "", shape, lambda i: functools.reduce(op.add, (term(i, k) for k in range(2 * reach)))
        )
    k = te.reduce_axis((0, 2 * reach), "k")
    return from_axes("T_resize", "", shape, lambda i: te.sum(term(i, k), axis=k))


def resize(x: Tensor, stretches: Sequence[Stretch], method: Method) -> Tensor:
    is_real, is_nearest = info(x.dtype).is_float, method.mode == "nearest"
    working = working_type(x.dtype) if is_real else "float32" if info(x.dtype).bits <= 8 else "float64"
    result = x if is_nearest else as_type(x, working)
    grows = not any(sizes.holds(op.less(s.extent, x.shape[s.axis])) for s in stretches)
    for stretch in stretches[:: -1 if grows else 1]:  # the last axis is the dearest, so it is done on the least data
        result = _resampled(result, stretch, method)

    def cropped(i: Sequence[Any]) -> ir.Expr:
        inside = []
        for s in stretches:
            a, b, c = _cropped(s, old := op.cast("int64", x.shape[s.axis]))
            inside += [a * i[s.axis] + b >= 0, a * i[s.axis] + b <= (old - 1) * c]
        return ir.Select(op.conjunction(inside), result(*i), ir.const(method.fill).astype(result.dtype))

    if method.mapping == "tf_crop_and_resize":
        result = from_axes("T_crop", "injective", result.shape, cropped)
    return stored_as(result if is_real or is_nearest else round(result), x.dtype)
