"""Draws computations. A stage reads an earlier tensor through a random map of each dimension, and others beside it."""

from __future__ import annotations

import math
from random import Random

from fuzz.program import Axis, Definition, Extent, Program, Term
from fuzz.terms import DTYPES, INTEGERS, cast, draw_constant, draw_term
from fuzz.values import FLOATS

EXTENTS = (1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 11, 12, 13, 16, 17, 24, 31, 32, 37, 64, 67)
NARROW = ("int8", "uint8", "int16")
#: The forms that Treadle has rewrites for, each with how it maps some of the dimensions that it reads.
MOTIFS = {"product": ["reduce"], "pool": ["window", "window"], "convolution": ["reduce", "taps", "taps"]}


def _reducer(combine: str, identity: str) -> str:
    return f"te.comm_reducer(lambda x, y: {combine}, lambda {identity})"


_ZERO, _ZEROS = "t: tir.const(0, t)", "t, u: (tir.const(0, t), tir.const(0, u))"
INTEGER_REDUCERS = (
    _reducer("x * y", "t: tir.const(1, t)"),
    _reducer("x ^ y", _ZERO),
    _reducer("x + y", "t: tir.const(5, t)"),
    _reducer("x + x + x + y", _ZERO),
    _reducer("y - x", "t: tir.const(1, t)"),
)
BOOL_REDUCERS = (_reducer("te.any(x, y)", _ZERO), _reducer("te.all(x, y)", "t: tir.const(1, t)"))
#: The first of each pair is an integer.
PAIR_REDUCERS = (
    _reducer("(tir.Select(x[1] >= y[1], x[0], y[0]), tir.Select(x[1] >= y[1], x[1], y[1]))", _ZEROS),
    _reducer("(x[0] + y[0], te.max(x[1], y[1]))", _ZEROS),
    _reducer("(x[0] + y[0] + (x[1] < y[1]).astype(x[0].dtype), y[1])", _ZEROS),
)


def _extent(text: str) -> Extent:
    """A number, if the text has no size variable."""
    return f"({text})" if any(map(str.isalpha, text)) else eval(text)


def _read(name: str, dtype: str, indices: list[str]) -> Term:
    return Term(f"{name}[{', '.join(indices) or '()'}]", dtype)


class _Drawer:
    def __init__(self, rng: Random, budget: int, symbolic: bool, empty: bool) -> None:
        self.rng, self.budget, self.empty = rng, budget, empty and rng.random() < 0.08
        names = "nm" if symbolic and rng.random() < 0.25 else ""
        self.sizes = {name: rng.choice([1, 2, 3, 4, 5, 7, 8, 9, 13, *[0] * 2 * empty]) for name in names}
        #: Whether stages are like those of a network: products, pools and elementwise work, with plain indices.
        self.is_regular = rng.random() < 0.35
        #: For a regular stage that reduces: one of `MOTIFS`, or none.
        self.motif = ""
        self.inputs: list[Definition] = []
        self.stages: list[Definition] = []
        self.axes: list[Axis] = []
        self.reduce_axes: list[Axis] = []

    def value(self, extent: Extent) -> int:
        return extent if isinstance(extent, int) else eval(extent, {}, self.sizes)

    def points(self, axes: list[Axis]) -> int:
        return math.prod(max(self.value(axis.extent), 1) for axis in axes)

    def extent(self) -> Extent:
        if self.sizes and self.rng.random() < 0.4:
            return self.rng.choice(list(self.sizes))
        return 0 if self.empty and self.rng.random() < 0.3 else self.rng.choice(EXTENTS)

    def placeholder(self, axes: list[Axis], dtype: str) -> Definition:
        self.inputs.append(Definition((f"X{len(self.inputs)}",), (dtype,), tuple(axes)))
        return self.inputs[-1]

    def spatial(self, extent: Extent) -> str:
        self.axes.append(Axis(f"i{len(self.axes)}", extent))
        return self.axes[-1].name

    def reducing(self, extent: Extent) -> str:
        """An index from 0, though its axis may start elsewhere."""
        name, start = (
            f"k{len(self.stages)}{len(self.reduce_axes)}",
            self.rng.choice([0] * 8 + [2, -1] * (not self.motif)),
        )
        self.reduce_axes.append(Axis(name, extent, start))
        return self.index(self.reduce_axes[-1])

    @staticmethod
    def index(axis: Axis) -> str:
        return f"({axis.name} - {axis.start})" if axis.start else axis.name

    def mapped(self, size: Extent, reduces: bool, guards: list[str], given: str = "") -> str:
        """An index into a dimension, over new axes. Where it may be out of range, `guards` gains conditions."""
        rng, step, shift = self.rng, self.rng.choice([2, 2, 3, 4]), self.rng.randint(1, 3)
        way = rng.choice(["same"] * 9 + ["flip", "pad", "pad", "stride", "repeat", "roll", "tile", "shift", "edge"])
        if self.is_regular:
            way = rng.choice(
                ["same"] * 3 + ["reduce", "reduce", "window", "window"] * reduces + ["same", "same", "pad"]
            )
        elif reduces and rng.random() < 0.5:
            way = rng.choice(["reduce", "reduce", "reduce", "window", "padded window"])
        filled = isinstance(size, int) and size > 0
        match given or way:
            case "taps" if filled and self.value(size) >= 3:
                return f"{self.spatial(self.value(size) - 2)} + {self.reducing(3)}"
            case "reduce":
                return self.reducing(size)
            case "flip":
                return f"{size} - 1 - {self.spatial(size)}"
            case "stride":
                return f"{self.spatial(_extent(f'({size} + {step - 1}) // {step}'))} * {step}"
            case "repeat":
                return f"{self.spatial(_extent(f'{size} * {step}'))} // {step}"
            case "roll":
                return f"({self.spatial(size)} * {rng.choice([1, 1, -1, 3])} - {shift}) % {size or 1}"
            case "edge" if filled:
                return f"te.max(te.min({self.spatial(_extent(f'{size} + {step}'))} - {shift}, {size} - 1), 0)"
            case "shift" if filled and self.value(size) > shift:
                return f"{self.spatial(self.value(size) - shift)} + {rng.randint(0, shift)}"
            case "window" if filled and self.value(size) >= step:
                stride, width = rng.choice([1, 1, 2]), rng.randint(2, step)
                return f"{self.spatial((self.value(size) - width) // stride + 1)} * {stride} + {self.reducing(width)}"
            case "padded window":
                index = f"{self.spatial(size)} + {self.reducing(step)} * {rng.choice([1, 1, 2])} - {shift}"
            case "pad":
                index = f"{self.spatial(_extent(f'{size} + {shift + rng.randint(0, 2)}'))} - {shift}"
            case "tile":
                index = f"{self.spatial(_extent(f'({size} + {step - 1}) // {step}'))} * {step} + {self.spatial(step)}"
            case _:
                return self.spatial(size)
        guards += [f"{index} >= 0", f"{index} < {size}"]
        return index

    def guarded(self, read: Term, guards: list[str]) -> Term:
        if not guards:
            return read
        other = draw_constant(self.rng, read.dtype)
        if self.rng.random() < 0.2:
            return Term(f"te.if_then_else(tir.Not(te.all({', '.join(guards)})), {{}}, {{}})", read.dtype, (other, read))
        return Term(f"te.if_then_else(te.all({', '.join(guards)}), {{}}, {{}})", read.dtype, (read, other))

    def main_read(self, source: Definition, reduces: bool) -> Term:
        """Makes the stage's axes."""
        self.axes, self.reduce_axes = [], []
        sizes, indices = [axis.extent for axis in source.axes], list[str]()
        guards: list[str] = []
        fitting = [name for name, ways in MOTIFS.items() if len(ways) <= len(sizes)]
        self.motif = self.rng.choice([*fitting, *fitting, ""]) if reduces and self.is_regular else ""
        ways = [*MOTIFS[self.motif], *["same"] * 5][: len(sizes)] if self.motif else [""] * len(sizes)
        self.rng.shuffle(ways)
        while sizes:
            if len(sizes) > 1 and sizes[1] != 0 and self.rng.random() < 0.08 and not self.is_regular:
                flat = self.spatial(_extent(f"{sizes[0]} * {sizes[1]}"))
                indices += [f"{flat} // {sizes[1]}", f"{flat} % {sizes[1]}"]
                del sizes[:2]
            else:
                indices.append(self.mapped(sizes.pop(0), reduces, guards, ways.pop()))
        if self.motif != "pool" and self.rng.random() < (0.9 if self.motif else 0.4 if reduces else 0.1):
            self.spatial(self.extent())
        if reduces and not self.reduce_axes:
            self.reducing(self.extent())
        if self.rng.random() < 0.25:
            self.rng.shuffle(self.axes)
        return self.guarded(_read(*self.rng.choice(list(zip(source.names, source.dtypes))), indices), guards)

    def fresh_read(self, dtype: str) -> Term:
        axes = [axis for axis in (*self.reduce_axes, *self.axes) if self.rng.random() < 0.7][:5]
        if self.is_regular and self.reduce_axes:
            axes = [*self.reduce_axes, *self.axes[-1:]][:5]
        if self.rng.random() < 0.3:
            self.rng.shuffle(axes)
        return _read(self.placeholder(axes, dtype).names[0], dtype, list(map(self.index, axes)))

    def position(self) -> str:
        """An int32 that depends on the axes, and may be negative."""
        rng, axes = self.rng, [*self.axes, *self.reduce_axes]
        text = " + ".join(
            f"{axis.name} * {rng.choice([1, 1, 2, 3, -1, -2])}" for axis in rng.sample(axes, min(len(axes), 2))
        )
        text = f"({text or 'tir.const(1, ' + repr('int32') + ')'} + {rng.randint(-5, 3)})"
        while rng.random() < 0.3:
            form = rng.choice(["({} // {})", "({} % {})", "te.truncdiv({}, {})", "te.truncmod({}, {})"])
            text = form.format(text, rng.choice([2, 3, 4, 8, -2, -3]))
        return text

    def other_read(self, source: Definition) -> Term:
        """A read over the axes that the stage has already: aligned with them, wrapped, guarded or gathered."""
        rng, indices, guards = self.rng, [], []
        for size in (axis.extent for axis in source.axes):
            alike = [axis for axis in (*self.axes, *self.reduce_axes) if axis.extent == size]
            if alike and rng.random() < 0.75:
                indices.append(self.index(rng.choice(alike)))
                continue
            gathers = rng.random() < 0.25
            index = str(cast(self.fresh_read(rng.choice(INTEGERS)), "int32")) if gathers else self.position()
            if isinstance(size, int) and size > 0 and rng.random() < 0.6:
                index = rng.choice([f"{index} % {size}", f"te.min(te.max({index}, 0), {size - 1})"])
            else:
                guards += [f"{index} >= 0", f"{index} < {size}"]
            indices.append(index)
        return self.guarded(_read(*rng.choice(list(zip(source.names, source.dtypes))), indices), guards)

    def body(self, main: Term, source: Definition, dtype: str) -> Term:
        rng, waiting = self.rng, [main]

        def leaf(wanted: str) -> Term:
            choice = rng.random()
            if waiting or choice < 0.1:
                return waiting.pop() if waiting else main
            if choice < 0.55:
                return self.other_read(rng.choice([source, *self.stages, *self.stages, self.inputs[0]]))
            return self.fresh_read(wanted) if choice < 0.85 else Term(self.position(), "int32")

        if self.motif == "pool" and main.dtype == dtype:
            return main
        if self.reduce_axes and dtype != "bool" and (self.motif or rng.random() < 0.25):
            other = self.fresh_read(rng.choice(["int8", "uint8"]) if main.dtype.endswith("int8") else main.dtype)
            return Term("({} * {})", dtype, (cast(main, dtype), cast(other, dtype)))
        if self.is_regular:
            return draw_term(rng, dtype, leaf, 0 if self.reduce_axes else 1)
        return draw_term(rng, dtype, leaf, rng.choice([0, 1, 1, 1, 2, 2, 3]))

    def scan(self) -> None:
        """A recurrence over the latest tensor, if its first extent is a number over 2."""
        rng, source, name = self.rng, [self.inputs[0], *self.stages][-1], f"T{len(self.stages)}"
        if not source.axes or not isinstance(source.axes[0].extent, int) or source.axes[0].extent < 3:
            return
        self.motif = ""
        self.axes, self.reduce_axes, dtype, lag = [], [], source.dtypes[0], rng.choice([1, 1, 2])
        main = _read(source.names[0], dtype, [self.spatial(axis.extent) for axis in source.axes])
        across = [rng.choice([i, i, f"{size} - 1 - {i}", f"({i} + 1) % {size or 1}"]) for i, size, _ in self.axes[1:]]
        earlier = _read(f"{name}_state", dtype, [f"i0 - {rng.randint(1, lag)}", *across])
        body = Term(rng.choice(["te.max({}, {})", "({} ^ {})" if dtype == "bool" else "({} - {})"]), dtype)
        body = body._replace(parts=(self.body(main, source, dtype), earlier))
        self.stages.append(Definition((name,), (dtype,), tuple(self.axes), (body,), start=main, lag=lag))

    def stage(self) -> None:
        rng = self.rng
        source = self.stages[-1] if self.stages and rng.random() < 0.8 else rng.choice([self.inputs[0], *self.stages])
        for _ in range(20):
            main = self.main_read(source, reduces=rng.random() < 0.45)
            if len(self.axes) <= 5 and self.points(self.axes + self.reduce_axes) <= self.budget:
                break
        else:
            return
        dtypes, reducer, where = [main.dtype if rng.random() < 0.75 else rng.choice(DTYPES)], "", None
        if self.is_regular:
            dtypes = ["int32" if main.dtype in NARROW and self.reduce_axes and self.motif != "pool" else main.dtype]
        elif rng.random() < 0.16:
            dtypes = [rng.choice(INTEGERS), "int32" if dtypes == ["bool"] else dtypes[0]]
        if self.reduce_axes:
            usual = ("te.sum",) * 5 + ("te.min", "te.max") + INTEGER_REDUCERS * (dtypes[0] not in FLOATS)
            usual = usual[:7] if self.is_regular else usual
            reducer = rng.choice(PAIR_REDUCERS if dtypes[1:] else BOOL_REDUCERS if dtypes == ["bool"] else usual)
            if rng.random() < 0.15 and not self.is_regular:
                where = Term(f"({self.position()} < {rng.randint(0, 4)})", "bool")
        names = tuple(f"T{len(self.stages)}{suffix}" for suffix in ("", "b")[: len(dtypes)])
        body = tuple(self.body(main, source, dtype) for dtype in dtypes)
        axes, reduce_axes = tuple(self.axes), tuple(self.reduce_axes)
        self.stages.append(Definition(names, tuple(dtypes), axes, body, reducer, reduce_axes, where))


def draw_program(rng: Random, budget: int, symbolic: bool = True, empty: bool = True, scans: bool = False) -> Program:
    """A computation in which no stage has more than `budget` points."""
    drawer = _Drawer(rng, budget, symbolic, empty)
    while not drawer.stages:
        axes = [Axis("", drawer.extent()) for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 5]))]
        if drawer.is_regular:
            axes += [Axis("", drawer.extent()) for _ in range(rng.choice([2, 2, 3]) - len(axes))]
        while drawer.points(axes) > budget // (3 if drawer.is_regular else 1):
            axes[rng.randrange(len(axes))] = Axis("", rng.choice([1, 2, 2, 3, 4, 5]))
        drawer.inputs.clear()
        drawer.placeholder(axes, rng.choice([*NARROW, *["float32"] * 4, "float16"] if drawer.is_regular else DTYPES))
        for _ in range(rng.choice([1, 2, 2, 2, 3, 3, 4])):
            drawer.scan() if scans and rng.random() < 0.07 else drawer.stage()
    shown = [stage for stage in drawer.stages if stage is drawer.stages[-1] or rng.random() < 0.15]
    outputs = tuple(name for stage in shown for name in stage.names)
    return Program(tuple(drawer.inputs), tuple(drawer.stages), outputs, drawer.sizes).pruned()
