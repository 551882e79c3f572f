"""Convolution. A layout names the axes: N batch, C channel, O and I a filter's out and in, D, H, W space."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir, te
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.ops.elementwise import widened
from treadle.ops.padding import Window, dilate
from treadle.ops.shapes import expand_dims, reshape
from treadle.te import sizes
from treadle.te.broadcast import from_axes, stored_as
from treadle.te.declare import effective_tag, spatial_axis
from treadle.te.promotion import product_type, working_type

AXIS_NAMES = {"N": "nn", "C": "ff", "D": "zz", "H": "yy", "W": "xx", "G": "gg", "c": "fb"}
STEP_NAMES = {"I": "rc", "D": "rz", "H": "ry", "W": "rx", "i": "rb"}
#: The most shares that a result of a transposed convolution adds up.
MAX_SHARES = 4

Element = Callable[[Sequence[Any]], ir.Expr]


def convolve_in(
    data: te.Tensor,
    weight: te.Tensor,
    weight_layout: str,
    window: Window,
    groups: int = 1,
    out_dtype: str | None = None,
) -> te.Tensor:
    """The layouts may have the blocks c, i and o."""
    layout = window.layout
    kind = f"conv{sum(a in 'DHW' for a in layout)}d_{layout.lower()}"
    dtype = out_dtype or product_type(data.dtype, weight.dtype)
    own, taps = dict(zip(layout, data.shape)), dict(zip(weight_layout, weight.shape))
    if (data.ndim, weight.ndim) != (len(layout), len(weight_layout)) or groups < 1:
        raise ArgumentError(f"{kind} needs {layout} data and a {weight_layout} filter, got {data!r} and {weight!r}")
    needed = [
        (own["C"], taps["I"] * groups),
        (taps["O"] % groups, ir.ZERO),
        (own.get("c", ir.ONE), taps.get("i", ir.ONE)),
    ]
    if not all(sizes.same(*pair) for pair in needed):
        raise ArgumentError(f"in {kind}, the channels of {data!r} and {weight!r} do not agree for {groups} group(s)")
    source, working = window.padded(data, 0.0, "pad_temp"), working_type(dtype)
    steps = {a: te.reduce_axis((0, taps[a]), name) for a, name in STEP_NAMES.items() if a in taps}
    # Groups get an axis of their own, along which each operand moves evenly. A last stage joins it to C.
    extents = {**dict(zip(layout, window.result_shape(source))), "C": taps["O"] // groups, "G": ir.const(groups)}
    extents["c"] = taps.get("o", ir.ONE)
    axes = {
        a: spatial_axis(ir.as_expr(extents[a]), AXIS_NAMES[a]) for a in layout.replace("C", "GC" if groups > 1 else "C")
    }
    group = axes.get("G", 0)
    read = {**axes, **window.positions(axes, steps), "C": group * taps["I"] + steps["I"], "c": steps.get("i")}
    picked = {**steps, "O": group * extents["C"] + axes["C"], "o": axes.get("c")}
    product = source(*(read[a] for a in layout)).astype(working) * weight(*(picked[a] for a in weight_layout)).astype(
        working
    )
    total = te.ComputeOp(
        "compute", effective_tag(kind), {}, list(axes.values()), [te.sum(product, list(steps.values()))]
    ).output(0)
    if groups == 1:
        return stored_as(total, dtype)
    at, each = layout.index("C"), extents["C"]
    shape = [taps["O"] if a == "C" else extents[a] for a in layout]
    joined = from_axes(
        "T_groups", "injective", shape, lambda i: total(*i[:at], i[at] // each, i[at] % each, *i[at + 1 :])
    )
    return stored_as(joined, dtype)


def convolve(x: te.Tensor, weight: te.Tensor, bias: te.Tensor | None, window: Window, groups: int) -> te.Tensor:
    """The channels come second, and the filter starts with its outputs and its inputs."""
    result = convolve_in(x, weight, "OI" + window.layout[2:], window, groups)
    return result if bias is None else result + expand_dims(bias, 1, x.ndim - 2)


def _phase_sums(x: te.Tensor, weight: te.Tensor, window: Window, groups: int, phases: Sequence[range]) -> te.Tensor:
    """The results at some phases of the strides, which have as many taps: [batch, (group, phase, output), step]."""
    channels, each, *kernel = sizes.shape_of(weight)
    inputs, taps = (
        channels // groups,
        [len(range(own.start, n, s)) for own, n, s in zip(phases, kernel, window.strides)],
    )

    def turned(i: Sequence[Any]) -> ir.Expr:
        (g, *phase, o, c), steps = i[: -len(taps)], i[-len(taps) :]
        parts = zip(phases, phase, taps, steps, window.strides)
        return weight(g * inputs + c, o, *(own.start + at + (n - 1 - step) * s for own, at, n, step, s in parts))

    filters = from_axes("T_turned", "", [groups, *map(len, phases), each, inputs, *taps], turned)
    margins = [[(n - 1) * gap for n, gap in zip(taps, window.dilations)]] * 2
    plain = Window(window.layout, taps, [1] * len(taps), window.dilations, *margins)
    return convolve(x, reshape(filters, [-1, inputs, *taps]), None, plain, groups)


def _by_phases(x: te.Tensor, weight: te.Tensor, window: Window, groups: int) -> Element:
    """Each phase of the strides is a plain convolution with its own share of the taps."""
    each, *kernel = map(sizes.pinned, weight.shape[1:])
    choices = ([own for own in (range(n % s), range(n % s, min(s, n))) if own] for n, s in zip(kernel, window.strides))
    sums = {phases: widened(_phase_sums(x, weight, window, groups, phases)) for phases in itertools.product(*choices)}

    def element(i: Sequence[Any]) -> ir.Expr:
        places = [at + cut for at, cut in zip(i[2:], window.before)]
        found = ir.const(0, working_type(product_type(x.dtype, weight.dtype)))
        for phases, own in sums.items():
            channel, inside = i[1] // each, list[ir.Expr]()
            for place, phase, stride, extent in zip(places, phases, window.strides, own.shape[2:]):
                channel = channel * len(phase) + (place % stride - phase.start)
                inside += [
                    place % stride >= phase.start,
                    place % stride < phase.stop,
                    place >= 0,
                    place < extent * stride,
                ]
            read = own(i[0], channel * each + i[1] % each, *map(op.floordiv, places, window.strides))
            found = op.if_then_else(op.conjunction(inside), read, found)
        return found

    return element


def _by_shares(x: te.Tensor, weight: te.Tensor, window: Window, groups: int) -> Element:
    """One matrix product gives each element's share of every tap, and each result adds up those that land on it."""
    (each, *kernel), inputs = map(sizes.pinned, weight.shape[1:]), weight.shape[0] // groups
    working, c = working_type(product_type(x.dtype, weight.dtype)), te.reduce_axis((0, inputs), "rc")

    def share(i: Sequence[Any]) -> ir.Expr:
        (n, g, *taps, o), place = i[: -len(kernel)], i[-len(kernel) :]
        factors = x(n, g * inputs + c, *place), weight(g * inputs + c, o, *taps)
        return te.sum(factors[0].astype(working) * factors[1].astype(working), c)

    shares = from_axes("T_shares", "", [x.shape[0], groups, *kernel, each, *x.shape[2:]], share)

    def term(i: Sequence[Any], back: Sequence[int]) -> ir.Expr:
        taps, source, inside = list[ir.Expr](), list[ir.Expr](), list[ir.Expr]()
        for at, cut, steps, size, stride, n in zip(i[2:], window.before, back, kernel, window.strides, x.shape[2:]):
            place = at + cut - steps * stride
            taps.append((at + cut) % stride + steps * stride)
            source.append(place // stride)
            inside += [taps[-1] < size, place >= 0, place < n * stride]
        read = shares(i[0], i[1] // each, *taps, i[1] % each, *source)
        return op.if_then_else(op.conjunction(inside), read, ir.const(0, working))

    backs = list(itertools.product(*(range(-(-size // stride)) for size, stride in zip(kernel, window.strides))))
    return lambda i: functools.reduce(op.add, (term(i, back) for back in backs))


def convolve_transposed(
    x: te.Tensor, weight: te.Tensor, bias: te.Tensor | None, window: Window, groups: int
) -> te.Tensor:
    """The filter starts with its inputs. The window's padding is cut off the result, or if negative added to it.

    Nothing sums over zeros. Phases that differ in their taps would be several small convolutions, so they go by shares.
    """
    if (
        x.ndim != weight.ndim
        or groups < 1
        or not (sizes.same(x.shape[1], weight.shape[0]) and sizes.same(x.shape[1] % groups, 0))
    ):
        raise ArgumentError(f"the channels of {x!r} and {weight!r} do not agree for {groups} group(s)")
    steps = zip(x.shape[2:], window.strides, window.reaches, window.before, window.after)
    shape = [sizes.simple((n - 1) * stride + reach - a - b) for n, stride, reach, a, b in steps]
    spread = [stride if gap > 1 else 1 for stride, gap in zip(window.strides, window.dilations)]
    if max(spread) > 1:
        x, window = (
            dilate(x, [1, 1, *spread]),
            window._replace(strides=[s // n for s, n in zip(window.strides, spread)]),
        )
    each, *kernel = map(sizes.pinned, weight.shape[1:])
    pairs = list(zip(kernel, window.strides))
    is_uneven = any(n > s and n % s for n, s in pairs) and max(window.dilations) == 1
    is_shared = (
        is_uneven
        and math.prod(-(-n // s) for n, s in pairs) <= MAX_SHARES
        and not sizes.is_fixed(weight.shape[0], groups)
    )
    element = (_by_shares if is_shared else _by_phases)(x, weight, window, groups)
    result = from_axes("T_phases", "injective", [x.shape[0], each * groups, *shape], element)
    result = stored_as(result, product_type(x.dtype, weight.dtype))
    return result if bias is None else result + expand_dims(bias, 1, x.ndim - 2)
