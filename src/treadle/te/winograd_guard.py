"""Finds where Winograd's method would be less exact than the sum that it replaces.

The method's error at a result grows with all the data of its tile and all the weights of its filter, where the sum's
grows only with its own terms. So a row of tiles passes only if each result's own terms are sure to be a fair share:

- its window holds a fair share of the tile's data, which rules out edges of masks, outliers, NaN and infinities;
- few weights of any filter are weak, which rules out sparse filters and those that a few taps dominate;
- the window's data is spread over more terms than any filter has weak weights, so it cannot all meet those.

The last follows from Σ a·b ≥ α (‖b‖₁ − ‖max(0, 1 − a / α)‖₂ ‖b‖₂) for magnitudes a and b and any level α. Each
channel's scale is first moved from its weights to its data. Weights that are whole numbers count as weak, since their
direct sums are often exact.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from treadle import ir
from treadle.ir import intrinsics, op
from treadle.te import reducer
from treadle.te.declare import reduce_axis

#: A window's root mean square is at least this share of that of the largest pixel in its tile.
FAIR_SHARE = 1 / 6
#: The levels α, as shares of a filter's root mean square: one for the data's spread, and one for the filter alone.
FAINT, WEAK = 0.005, 0.1
#: The most that max(0, 1 - a / α)² may be in the mean at the level `WEAK`. Trained filters have about 0.04.
MAX_WEAKNESS = 0.16
#: By how much ‖b‖₁² must exceed what the faint weights could take of it.
MARGIN = 1.5
#: More than the transforms make a value grow. A value that they would overflow overflows here first.
HEADROOM = 256
#: Squares below this have lost digits, and weights above the other would make such data count.
TINY, HUGE = 1e-30, 1e9

Read = Callable[..., ir.Expr]


class Declare(Protocol):
    def __call__(self, name: str, letters: str, element: Read) -> Read: ...


def _over(fold: Callable[..., Any], extents: Sequence[Any], term: Read) -> ir.Expr:
    axes = [reduce_axis((0, extent), f"i{at}") for at, extent in enumerate(extents)]
    return fold(term(*axes), axis=axes)


def _weight_stages(tensor: Declare, taps: Read, extents: dict[str, Any], dtype: str) -> tuple[Read, Read]:
    """Each channel's scale, and over how many terms a window's data must be spread."""
    size, channels, filters, zero = extents["r"], extents["c"], extents["k"], ir.const(0, dtype)
    count = op.cast(dtype, channels * size**2)
    scale = tensor(
        "scale",
        "c",
        lambda c: _over(reducer.sum, (size, size, filters), lambda r, s, k: intrinsics.abs(taps(r, s, c, k))),
    )

    def magnitude(r: Any, s: Any, c: Any, k: Any) -> ir.Expr:
        return intrinsics.abs(taps(r, s, c, k)) / op.maximum(scale(c), ir.const(TINY, dtype))

    def over_filter(term: Read) -> ir.Expr:
        return _over(reducer.sum, (size, size, channels), term)

    power = tensor("power", "k", lambda k: over_filter(lambda r, s, c: (a := magnitude(r, s, c, k)) * a))
    typical = tensor("typical", "k", lambda k: intrinsics.sqrt(power(k) / count))

    def weakness(level: float, k: Any, r: Any, s: Any, c: Any) -> ir.Expr:
        weight, lack = taps(r, s, c, k), op.maximum(1 - magnitude(r, s, c, k) / (typical(k) * level), zero)
        is_odd = op.any_of(intrinsics.floor(weight).equal(weight), intrinsics.abs(weight) > HUGE)
        is_unused = op.any_of(scale(c).equal(zero), typical(k).equal(zero))
        return ir.Select(is_unused, zero, ir.Select(is_odd, zero + 1, lack * lack))

    faint = tensor("faint", "k", lambda k: over_filter(lambda *at: weakness(FAINT, k, *at)))
    weak = tensor("weak", "k", lambda k: over_filter(lambda *at: weakness(WEAK, k, *at)))

    def needed(k: Any) -> ir.Expr:
        return ir.Select(weak(k) <= count * MAX_WEAKNESS, faint(k) * MARGIN, ir.const(math.inf, dtype))

    return scale, tensor("spread", "", lambda: _over(reducer.max, [filters], needed))


def doubted_rows(
    tensor: Declare, image: Read, taps: Read, extents: dict[str, Any], pixels: Sequence[ir.Expr], dtype: str
) -> Read:
    """A stage that is over 0 for each row of tiles that fails. `pixels` is the result's height and width."""
    size, tile, span, zero = extents["r"], extents["u"], extents["a"], ir.const(0, dtype)
    scale, spread = _weight_stages(tensor, taps, extents, dtype)

    def moments(n: Any, y: Any, x: Any) -> Any:
        c = reduce_axis((0, extents["c"]), "i")
        b = intrinsics.abs(image(n, y, x, c) * HEADROOM) * scale(c)
        return reducer.comm_reducer(lambda x, y: (x[0] + y[0], x[1] + y[1]), lambda *_: (0, 0))((b, b * b), axis=c)

    both: Any = tensor("moments", "nyx", moments)

    def largest(n: Any, y: Any, x: Any) -> ir.Expr:
        total, square = both(n, y, x)
        return op.maximum(square, op.minimum(total, ir.const(TINY, dtype)))

    peak = tensor(
        "peak",
        "npq",
        lambda n, p, q: _over(reducer.max, (span, span), lambda a, b: largest(n, p * tile + a, q * tile + b)),
    )

    def fails(n: Any, p: Any, u: Any, q: Any, v: Any) -> ir.Expr:
        y, x = p * tile + u, q * tile + v
        window = [both(n, y + r, x + s) for r in range(size) for s in range(size)]
        total, square = (sum(parts) for parts in zip(*window))
        is_fair = square - peak(n, p, q) * (size * FAIR_SHARE) ** 2 >= 0
        is_spread = total * total >= spread() * square
        is_wanted = op.all_of(y < pixels[0], x < pixels[1])
        return ir.Select(op.all_of(is_wanted, ir.Not(op.all_of(is_fair, is_spread))), zero + 1, zero)

    return tensor(
        "doubted",
        "np",
        lambda n, p: _over(reducer.max, (tile, extents["q"], tile), lambda u, q, v: fails(n, p, u, q, v)),
    )
