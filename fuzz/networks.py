"""Draws chains of the layers that the auto-scheduler has rules for: products, windows, normalisations, epilogues."""

from __future__ import annotations

import functools
import math
from random import Random

from fuzz.program import Axis, Definition, Extent, Program, Term
from fuzz.terms import cast, const
from fuzz.values import FLOATS

EXTENTS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 13, 16, 16, 17, 24, 31, 32, 32, 33, 48, 64, 64, 67, 96, 128, 130, 257, 1030)
DTYPES = (*["float32"] * 8, "float16", "float16", "float64", "int8", "uint8", "int16", "int32")
#: What a product of each narrow type is summed in.
WIDER = {"float16": "float32", "int8": "int32", "uint8": "int32", "int16": "int32"}


def _read(source: Definition, indices: list[str]) -> Term:
    return Term(f"{source.names[0]}[{', '.join(indices) or '()'}]", source.dtypes[0])


def _names(axes: list[Axis]) -> list[str]:
    return [axis.name for axis in axes]


def _axes(x: Definition) -> list[Axis]:
    return [Axis(f"i{at}", axis.extent) for at, axis in enumerate(x.axes)]


def _term(text: str, *parts: Term) -> Term:
    return Term(text, parts[0].dtype, parts)


class _Network:
    def __init__(self, rng: Random, budget: int) -> None:
        self.rng, self.budget = rng, budget
        self.sizes = {name: self.extent(limit=40) for name in "nm"} if rng.random() < 0.2 else {}
        self.inputs: list[Definition] = []
        self.stages: list[Definition] = []

    def extent(self, limit: float) -> int:
        return self.rng.choice([n for n in EXTENTS if n <= max(limit, 2)])

    def size(self, limit: float) -> Extent:
        names = [name for name, value in self.sizes.items() if value <= limit]
        return self.rng.choice(names) if names and self.rng.random() < 0.5 else self.extent(limit)

    def points(self, axes: list[Axis]) -> int:
        return math.prod(self.sizes[a.extent] if isinstance(a.extent, str) else a.extent for a in axes)

    def given(self, axes: list[Axis], dtype: str) -> Term:
        self.inputs.append(Definition((f"X{len(self.inputs)}",), (dtype,), tuple(axes)))
        return _read(self.inputs[-1], _names(axes))

    def stage(self, axes: list[Axis], body: Term, reducer: str = "", over: tuple[Axis, ...] = ()) -> Definition:
        self.stages.append(Definition((f"T{len(self.stages)}",), (body.dtype,), tuple(axes), (body,), reducer, over))
        return self.stages[-1]

    def reducing(self, extent: Extent, letter: str = "k") -> Axis:
        return Axis(f"{letter}_{len(self.stages)}", extent)

    def weighted(self, data: Term, axes: list[Axis]) -> Term:
        weight = self.given(axes, "int8" if data.dtype == "uint8" else data.dtype)
        dtype = WIDER.get(data.dtype, data.dtype) if self.rng.random() < 0.85 else data.dtype
        return _term("({} * {})", cast(data, dtype), cast(weight, dtype))

    def product(self, x: Definition, axes: list[Axis]) -> Definition:
        rng = self.rng
        at = len(axes) - 1 if rng.random() < 0.75 else rng.randrange(len(axes))
        k, rest = self.reducing(axes[at].extent), axes[:at] + axes[at + 1 :]
        columns = [Axis("j", self.size(self.budget / self.points(axes)))] * (rng.random() < 0.9)
        others = [*rest[:-1] * (rng.random() < 0.4), *rng.sample([k, *columns], 1 + len(columns))]
        body = self.weighted(_read(x, _names([*axes[:at], k, *axes[at + 1 :]])), others)
        return self.stage([*rest, *columns], body, "te.sum", (k,))

    def window(self, x: Definition, axes: list[Axis], first: int = 0, dense: int = 0) -> Definition:
        """A convolution, dense or by channel, or a pool: over the last two axes, or the two before the last.

        `dense` asks for a convolution with about so many filters.
        """
        rng, first = self.rng, first or max(len(axes) - self.rng.choice([2, 3]), 0)
        width, stride, gap = rng.choice([(3, 1, 1)] * 4 + [(1, 1, 1), (2, 2, 1), (3, 2, 1), (5, 1, 1), (3, 1, 2)])
        span, way = (width - 1) * gap + 1, rng.choice(["dense", "dense", "dense", "channel", "te.max", "te.sum"])
        way = "dense" if dense else way
        sliding = {at: a.extent for at, a in enumerate(axes) if first <= at < first + 2 and isinstance(a.extent, int)}
        if not sliding:
            return x
        if (pad := span // 2 * (min(sliding.values()) < span or rng.random() < 0.6)) > 0:
            inside = ", ".join(f"i{at} >= {pad}, i{at} < {n + pad}" for at, n in sliding.items())
            read = _read(x, [f"i{at} - {pad}" if at in sliding else f"i{at}" for at in range(len(axes))])
            sliding = {at: n + 2 * pad for at, n in sliding.items()}
            axes = [axis._replace(extent=sliding.get(at, axis.extent)) for at, axis in enumerate(axes)]
            x = self.stage(axes, _term(f"te.if_then_else(te.all({inside}), {{}}, {{}})", read, const(0, read.dtype)))
        indices, steps = _names(axes), [self.reducing(width, letter) for letter, _ in zip("rs", sliding)]
        for (at, n), step in zip(sliding.items(), steps):
            indices[at] = f"i{at} * {stride} + {step.name} * {gap}".replace(" * 1", "")
            axes[at] = Axis(f"i{at}", (n - span) // stride + 1)
        channel = len(axes) - 1 if first + 2 < len(axes) else first - 1
        if way.startswith("te."):
            return self.stage(axes, _read(x, indices), way, tuple(steps))
        if way == "dense" and channel >= 0:
            filters = dense + rng.randint(-3, 3) if dense else self.size(self.budget / self.points(axes + steps))
            steps.insert(rng.choice([0, len(steps)]), k := self.reducing(axes[channel].extent))
            indices[channel], axes[channel] = k.name, Axis(f"i{channel}", filters)
        weights = [*steps, *[axes[channel]] * (channel >= 0)]
        weights = weights if channel > first else [weights[-1], *weights[:-1]]
        return self.stage(axes, self.weighted(_read(x, indices), weights), "te.sum", tuple(steps))

    def _along(self, x: Definition, axes: list[Axis], at: int, reducer: str, form: str = "{}") -> Term:
        k, rest = self.reducing(axes[at].extent), axes[:at] + axes[at + 1 :]
        read = _read(x, _names([*axes[:at], k, *axes[at + 1 :]]))
        return _read(self.stage(rest, _term(form, *[read] * form.count("{}")), reducer, (k,)), _names(rest))

    def normalisation(self, x: Definition, axes: list[Axis]) -> Definition:
        """Softmax, or division by the length about a centre."""
        at, rng = len(axes) - 1 if self.rng.random() < 0.75 else self.rng.randrange(len(axes)), self.rng
        is_softmax = x.dtypes[0] in FLOATS and rng.random() < 0.6
        centre = self._along(x, axes, at, "te.max" if is_softmax else rng.choice(["te.sum", "te.min"]))
        x = self.stage(axes, _term("te.exp({} - {})" if is_softmax else "({} - {})", _read(x, _names(axes)), centre))
        total = self._along(x, axes, at, "te.sum", "{}" if is_softmax else "({} * {})")
        form = "({} / {})" if is_softmax else "({} / te.sqrt({} + 1))" if x.dtypes[0] in FLOATS else "({} + {})"
        return self.stage(axes, _term(form, _read(x, _names(axes)), total))

    def reduction(self, x: Definition, axes: list[Axis]) -> Definition:
        summed = self.rng.sample(axes, self.rng.randint(1, min(len(axes), 3)))
        over = {axis: self.reducing(axis.extent, f"k{axis.name}") for axis in axes if axis in summed}
        read, reducer = _read(x, [over.get(a, a).name for a in axes]), self.rng.choice(["te.sum", "te.sum", "te.max"])
        return self.stage([axis for axis in axes if axis not in over], read, reducer, tuple(over.values()))

    def epilogue(self, x: Definition, axes: list[Axis]) -> Definition:
        rng, read = self.rng, _read(x, _names(axes))
        shape = [axis.extent for axis in axes]
        alike = [each for each in (*self.inputs, *self.stages) if [axis.extent for axis in each.axes] == shape]
        bias = self.given([axis for axis in axes if rng.random() < 0.4], read.dtype)
        other = cast(_read(rng.choice(alike), _names(axes)), read.dtype) if rng.random() < 0.3 else bias
        body = _term(rng.choice(["({} + {})", "({} * {})", "te.max({} + {}, 0)"]), read, other)
        body = cast(body, self.inputs[0].dtypes[0]) if rng.random() < 0.3 else body
        return self.stage(rng.sample(axes, len(axes)) if rng.random() < 0.25 else axes, body)


def _familiar(network: _Network) -> Definition:
    """Attention, or a convolution with channels enough for Winograd's method: chance seldom makes them."""
    rng, side = network.rng, network.budget**0.25
    if rng.random() < 0.5:
        channels, pixels = network.extent(side) + 8, [rng.randint(3, max(3, int(side / 2))) for _ in "yx"]
        shape: list[Extent] = rng.choice([[1, channels, *pixels], [1, *pixels, channels]])
        at = 2 if shape[1:3] != pixels else 1
        layers = [functools.partial(network.window, first=at, dense=channels), network.epilogue][: rng.randint(1, 2)]
    else:
        shape = [*[2] * rng.randrange(2), network.size(2 * side), network.size(side)]
        layers = [network.product, network.normalisation, network.product]
    network.given([Axis("", extent) for extent in shape], rng.choice(["float32", "float32", "float16"]))
    return functools.reduce(lambda x, layer: layer(x, _axes(x)), layers, network.inputs[0])


def draw_network(rng: Random, budget: int) -> Program:
    """A few layers, whose products have about `budget` terms at most."""
    network, axes = _Network(rng, budget), list[Axis]()
    if rng.random() < 0.25:
        last = _familiar(network)
        return Program(tuple(network.inputs), tuple(network.stages), last.names, network.sizes).pruned()
    for left in range(rng.choice([1, 2, 2, 2, 3, 3, 4]), 0, -1):
        axes.append(Axis("", network.size((budget**0.7 / network.points(axes)) ** (1.3 / left if left > 1 else 1))))
    network.given(rng.sample(axes, len(axes)), rng.choice(DTYPES))
    x, count = network.inputs[0], rng.choice([1, 2, 2, 3, 3, 4])
    layers = [*[network.product] * 3, *[network.window, network.epilogue] * 2, network.normalisation, network.reduction]
    while x.axes and (count > 0 or not network.stages):
        if network.stages and network.points(list(x.axes)) > budget**0.85:
            break
        x, count = rng.choice(layers)(x, _axes(x)), count - 1
    outputs = tuple(stage.names[0] for stage in network.stages if stage is x or rng.random() < 0.07)
    return Program(tuple(network.inputs), tuple(network.stages), outputs, network.sizes).pruned()
