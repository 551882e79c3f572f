"""Fourier transforms, in n log n. A tensor is [row, position, part]: a real part, and perhaps an imaginary one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir, te
from treadle.ir import op
from treadle.ops.shapes import reshape
from treadle.te import Tensor, sizes
from treadle.te.broadcast import from_axes
from treadle.te.sizes import Size

#: Takes a count, a tensor, a step and other tensors, and gives that tensor after so many steps. A step is a function of
#: the tensor, its own number and those others. A graph can do that.
Repeat = Callable[..., Tensor]
Pair = Sequence[ir.Expr]

#: Up to this length, a transform is one product with a matrix.
DIRECT = 32


def _wide(value: Any) -> ir.Expr:
    return op.cast("int64", value)


def _root(steps: Any, period: Any, dtype: str) -> Pair:
    """exp(-2πi steps / period)"""
    angle = (_wide(steps) % te.max(_wide(period), 1)).astype("float64") / op.cast("float64", period) * -math.tau
    return te.cos(angle).astype(dtype), te.sin(angle).astype(dtype)


def _times(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _read(x: Tensor, *at: Any) -> Pair:
    return x(*at, 0), ir.const(0, x.dtype) if sizes.is_fixed(x.shape[-1], 1) else x(*at, 1)


def _complex(shape: Sequence[Size], element: Callable[..., Pair]) -> Tensor:
    return from_axes("T_complex", "", [*shape, 2], lambda i: ir.Select(i[-1] < 1, *element(*i[:-1])))


def _by_factors(x: Tensor, length: int) -> Tensor:
    """Cooley and Tukey's method: short transforms across the row, and then long ones along it."""
    short = max(n for n in range(1, DIRECT + 1) if length % n == 0)
    rows, long, j, q = (
        x.shape[0],
        length // short,
        te.reduce_axis((0, short), "j"),
        te.reduce_axis((0, x.shape[2]), "q"),
    )

    def entry(a: Any, side: Any, b: Any) -> Pair:
        real, imaginary = _root(a * b, short, x.dtype)
        return ir.Select(side < 1, real, -imaginary), ir.Select(side < 1, imaginary, real)

    matrix = _complex([short, x.shape[2], short], entry)
    across = te.compute(
        [rows, short, long, 2], lambda r, k, n, p: te.sum(x(r, j * long + n, q) * matrix(j, q, k, p), [j, q])
    )
    if long == 1:
        return reshape(across, [rows, length, 2])
    roots = _complex([short, long], lambda k, n: _root(k * n, length, x.dtype))
    turned = _complex([rows, short, long], lambda r, k, n: _times(_read(across, r, k, n), _read(roots, k, n)))
    along = _by_factors(reshape(turned, [rows * short, long, 2]), long)
    return te.compute([rows, length, 2], lambda r, k, p: along(r * short + k % short, k // short, p), "T_spectrum")


def _by_halves(x: Tensor, levels: Size, repeat: Repeat) -> Tensor:
    """Stockham's method, for a length of 2 to the power of `levels`."""
    length = x.shape[1]

    def level(old: Tensor, number: ir.Expr, roots: Tensor) -> Tensor:
        def element(r: Any, i: Any) -> Pair:
            span = _wide(1) << number
            first = (i >> (number + 1)) * span + (i & (span - 1))
            root = _read(roots, (i & (2 * span - 1)) << (levels - 1 - number))
            return [a + b for a, b in zip(_read(old, r, first), _times(_read(old, r, first + length // 2), root))]

        return _complex(old.shape[:2], element)

    return repeat(levels, x, level, _complex([length], lambda k: _root(k, length, x.dtype)))


def _is_smooth(length: int) -> bool:
    while length > 1 and (common := math.gcd(length, math.factorial(DIRECT))) > 1:
        length //= common
    return length == 1


def _by_chirps(x: Tensor, length: Size, repeat: Repeat) -> Tensor:
    """Bluestein's method: a convolution, by transforms whose length is a power of two. It needs float64's digits."""
    levels, room = _wide(0), _wide(1)
    for power in range(1, 41):
        is_short = _wide(2 * length - 1) > 1 << (power - 1)
        levels, room = (ir.Select(is_short, _wide(new), old) for new, old in ((power, levels), (1 << power, room)))
    levels, room, zero = sizes.simple(levels), sizes.simple(room), ir.const(0, x.dtype)

    def spectrum(rows: Size, element: Callable[..., Pair]) -> Tensor:
        own = _complex([rows, room], element)
        return _by_factors(own, room) if isinstance(room, int) else _by_halves(own, levels, repeat)

    def inside(at: ir.Expr, value: Callable[[], Pair]) -> Pair:
        return [op.if_then_else(at < length, part, zero) for part in value()]

    def conjugate(pair: Pair) -> Pair:
        return pair[0], -pair[1]

    chirp, rows = _complex([length], lambda k: _root(_wide(k) * k, 2 * length, x.dtype)), x.shape[0]
    data = spectrum(rows, lambda r, k: inside(k, lambda: _times(_read(x, r, k), _read(chirp, k))))
    taps = spectrum(1, lambda _, k: inside(near := te.min(k, room - k), lambda: conjugate(_read(chirp, near))))
    back = spectrum(rows, lambda r, k: conjugate(_times(_read(data, r, k), _read(taps, 0, k))))
    return _complex([rows, length], lambda r, k: _times(conjugate(_read(back, r, k)), _read(chirp, k))) / op.cast(
        x.dtype, room
    )


def fft(x: Tensor, length: Size, is_inverse: bool, repeat: Repeat) -> Tensor:
    """Of each row, cut or padded with zeros to `length`."""
    length, zero = sizes.simple(length), ir.const(0, x.dtype)

    def signed(value: ir.Expr, part: ir.Expr) -> ir.Expr:
        return ir.Select(part < 1, value, -value) if is_inverse else value

    fitted = te.compute(
        [x.shape[0], length, x.shape[2]], lambda r, k, p: op.if_then_else(k < x.shape[1], signed(x(r, k, p), p), zero)
    )
    found = (
        _by_factors(fitted, length)
        if isinstance(length, int) and _is_smooth(length)
        else _by_chirps(fitted.astype("float64"), length, repeat).astype(x.dtype)
    )
    return (
        te.compute(found.shape, lambda r, k, p: signed(found(r, k, p), p) / op.cast(x.dtype, length))
        if is_inverse
        else found
    )


def above_the_cut(spectrum: Tensor, length: Size) -> Tensor:
    """Of real rows. A bin that must be real and is negative lies far less than a rounding above the axis.

    Its angle is then π, as in NumPy and PyTorch, also by an exported `atan2`, which gives -π on the axis itself.
    """

    def element(*i: Any) -> Pair:
        real, imaginary = _read(spectrum, *i)
        return real, ir.Select(te.any(i[-1] < 1, (2 * i[-1]).equal(length)), te.max(-real, 0) * 2.0**-40, imaginary)

    return _complex(spectrum.shape[:-1], element)


def mirrored(x: Tensor, length: Size) -> Tensor:
    """The whole spectrum of real rows of `length`, from its first half."""

    def element(r: Any, k: Any) -> Pair:
        real, imaginary = _read(x, r, near := te.min(k, length - k))
        signed = ir.Select(2 * k > length, -imaginary, imaginary)
        return [op.if_then_else(near < x.shape[1], part, ir.const(0, x.dtype)) for part in (real, signed)]

    return _complex([x.shape[0], length], element)


def mel_filters(bands: Size, length: Size, rate: ir.Expr, lowest: ir.Expr, highest: ir.Expr) -> Tensor:
    """Triangles over the bins of a one-sided spectrum, at even steps of the mel scale."""
    low, high = (te.log10(hertz.astype("float64") / 700 + 1) for hertz in (lowest, highest))

    def corner(at: ir.Expr) -> ir.Expr:
        hertz = (
            te.power(ir.const(10, "float64"), low + (high - low) / op.cast("float64", bands + 2) * at.astype("float64"))
            - 1
        ) * 700
        return te.floor(hertz * op.cast("float64", length + 1) / rate.astype("float64"))

    corners = te.compute([bands + 2], corner, "T_corners")

    def weight(k: ir.Expr, band: ir.Expr) -> ir.Expr:
        at, (left, centre, right) = k.astype("float64"), (corners(band + n) for n in range(3))
        slope = ir.Select(at < centre, (at - left) / (centre - left), (right - at) / (right - centre))
        return ir.Select(at.equal(centre), ir.const(1, "float64"), te.max(slope, 0))

    return te.compute([length // 2 + 1, bands], weight, "T_mel")
