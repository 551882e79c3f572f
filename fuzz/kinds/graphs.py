"""Whole graphs through the ONNX reader, compared with float64 NumPy and with ONNX Runtime."""

from __future__ import annotations

import math
from random import Random
from typing import Any

from fuzz.session import Session
from fuzz.values import FLOATS

WEIGHT = 2
BACKENDS = {"onnx": 1}
DTYPES = (*["float32"] * 10, "float16", "float16", "float16", "bfloat16", "float64", "int32", "int64")
EXTENTS = (1, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 24, 33, 64, 100, 300)
#: ONNX's numbers for the types to cast to.
CASTS = (1, 1, 10, 16, 11, 6, 7, 2)
MAX_ELEMENTS = 20_000


class _Drawer:
    def __init__(self, rng: Random, session: Session) -> None:
        self.rng, self.session, self.made = rng, session, list[str]()
        #: Whether the next weights are dequantised codes.
        self.is_coded = False

    def new(self, call: str) -> str:
        name = self.session.fresh("v")
        self.session.do(f"{name} = g.{call.replace('NAME', repr(name))}", legal=True)
        return name

    def add(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input that is a list is a constant of integers."""
        texts = [f"g.fixed({x})" if isinstance(x, list | int) else str(x) for x in inputs]
        options = [f"{key}={value!r}" for key, value in attributes.items()]
        self.made.append(self.new(f"add({', '.join([repr(kind), *texts, *options])})"))
        return self.made[-1]

    def of(self, name: str) -> Any:
        return self.session.names[name]

    def weights(self, x: str, *shape: int, style: str = "") -> str:
        dtype = self.of(x).dtype
        if self.is_coded:
            self.is_coded = False
            return self.coded_weights(shape)
        if not style and self.rng.random() < 0.25:
            return self.new(f"input(NAME, {shape}, {dtype!r})")
        style = style or self.rng.choice(["any", "trained", "trained"] if dtype in FLOATS else ["any"])
        return self.new(f"weights(NAME, {shape}, {dtype!r}, {style!r})")

    def coded_weights(self, shape: tuple[int, ...]) -> str:
        """With one scale, or one for each step or block of an axis."""
        rng, axis = self.rng, self.rng.randrange(len(shape))
        span, block = rng.choice([(-128, 127), (0, 255), (-8, 7), (0, 15)]), rng.choice([3, 8, 16, 32])
        blocks = (*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :])
        grid, options = rng.choice([((), {}), ((shape[axis],), {}), (blocks, {"block_size": block})])
        zero = f"g.codes({grid}, {span[0]}, {rng.choice([span[0] + 1, span[1]])})"
        scale = self.new(f"weights(NAME, {grid}, 'float32', 'positive')")
        return self.add("DequantizeLinear", f"g.codes({shape}, *{span})", scale, zero, axis=axis, **options)

    def quantised(self, x: str) -> str:
        rng = self.rng
        if self.of(x).dtype != "float32":
            return x
        if rng.random() < 0.7:
            scale = f"g.fixed({rng.choice([0.003, 0.05, 0.25, 3])}, 'float32')"
            zero = "g.fixed({}, {!r})".format(*rng.choice([(0, "uint8"), (131, "uint8"), (0, "int8"), (-128, "int8")]))
            x = self.add("DequantizeLinear", self.add("QuantizeLinear", x, scale, zero), scale, zero)
        self.is_coded = True
        x = (self.window if len(self.of(x).shape) == 4 and rng.random() < 0.7 else self.product)(x)
        self.is_coded = False
        return x

    def partner(self, x: str) -> str:
        """Something that broadcasts to it: an earlier result, one number, or new data."""
        rng, own = self.rng, self.of(x)
        alike = [name for name in self.made if (self.of(name).shape, self.of(name).dtype) == (own.shape, own.dtype)]
        if alike and rng.random() < 0.35:
            return rng.choice(alike)
        if rng.random() < 0.3:
            number = rng.choice([3, 7, 41, -2, 9, *([0.003, 1e4, 0.5] if own.dtype in FLOATS else [])])
            return f"g.fixed({number if own.dtype[0] != 'u' else abs(number)}, {own.dtype!r})"
        return self.weights(x, *(rng.choice([1, n]) for n in own.shape[rng.randrange(len(own.shape) + 1) :]))

    def elementwise(self, x: str) -> str:
        rng, is_float = self.rng, self.of(x).dtype in FLOATS
        unary = ["Abs", *("Elu Exp Floor Neg Relu Relu Sigmoid Sqrt Tanh".split() if is_float else ())]
        binary = [*"Add Add Sub Mul Mul Div Div Max Min".split(), *(["Mean"] if is_float else ())]
        match rng.randrange(10):
            case 0:
                return self.add("Where", self.add("Greater", x, self.partner(x)), x, self.partner(x))
            case 1:
                return self.add("Cast", x, to=rng.choice(CASTS))
            case 2 if self.of(x).dtype != "uint8":
                return self.add("Pow", x, rng.choice([2, 3, 5, 7] if is_float else [2, 7, 65]))
            case 3 | 4 | 5:
                return self.add(rng.choice(unary), x)
        return self.add(rng.choice(binary), *rng.sample([x, self.partner(x)], 2))

    def product(self, x: str) -> str:
        rng, shape = self.rng, self.of(x).shape
        if len(shape) < 2 or self.of(x).dtype == "uint8":
            return x
        columns = rng.choice([n for n in EXTENTS if n <= 33])
        if len(shape) > 2 or rng.random() < 0.5:
            return self.add("MatMul", x, self.weights(x, shape[-1], columns))
        flips, factors = rng.randrange(2), [1.0, 2.0, -3.0, *([0.5] if self.of(x).dtype in FLOATS else ())]
        weights, bias = self.weights(x, *(shape[1], columns)[:: -1 if flips else 1]), self.weights(x, columns)
        return self.add("Gemm", x, weights, bias, alpha=rng.choice(factors), beta=rng.choice(factors), transB=flips)

    def window(self, x: str) -> str:
        rng, shape = self.rng, self.of(x).shape
        if len(shape) != 4 or self.of(x).dtype not in FLOATS or shape[1] > 64:
            return x
        size, stride = rng.choice([(3, 1)] * 5 + [(1, 1), (2, 2), (3, 2), (5, 1)])
        pad = size // 2 if min(shape[2:]) < size or rng.random() < 0.7 else 0
        geometry = {"strides": [stride] * 2, "pads": [pad] * 4}
        if rng.random() < 0.15:
            return self.add("MaxPool", x, kernel_shape=[size] * 2, **geometry)
        if rng.random() < 0.15:
            return self.add("AveragePool", x, kernel_shape=[size] * 2, count_include_pad=1, **geometry)
        if rng.random() < 0.1 and shape[1] <= 8:
            weights = self.weights(x, shape[1], rng.choice([1, 3, 8]), size, size)
            return self.add(
                "ConvTranspose", x, weights, strides=[rng.randint(1, 3)] * 2, pads=[rng.randint(0, (size - 1) // 2)] * 4
            )
        group = rng.choice([1, 1, 1, 1, shape[1], math.gcd(shape[1], 2)])
        filters = group * rng.choice([1, 2] if group > 2 else [3, 8, 16, 19])
        bias = [self.weights(x, filters)] if rng.random() < 0.5 else []
        x = self.add("Conv", x, self.weights(x, filters, shape[1] // group, size, size), *bias, group=group, **geometry)
        if rng.random() < 0.4:
            styles = ("trained", "any", "any", "positive")
            x = self.add("BatchNormalization", x, *(self.weights(x, filters, style=style) for style in styles))
        return x

    def reduction(self, x: str) -> str:
        rng, shape = self.rng, self.of(x).shape
        axis, keeps = rng.randrange(len(shape)), rng.randrange(2)
        match rng.randrange(8 if self.of(x).dtype in FLOATS else 5):
            case 0:
                return self.add("ArgMax", x, axis=axis, keepdims=keeps)
            case 1 if shape[axis] < 40:
                return self.add("CumSum", x, axis)
            case 5 | 6:
                return self.add("Softmax", x, axis=rng.choice([-1, axis]))
            case 7:
                return self.add("LayerNormalization", x, self.weights(x, shape[-1]), self.weights(x, shape[-1]))
        axes = sorted(rng.sample(range(len(shape)), rng.randint(1, len(shape))))
        y = self.add(rng.choice(["ReduceSum", "ReduceMean", "ReduceMean", "ReduceMax"]), x, axes, keepdims=keeps)
        return self.add(rng.choice(["Sub", "Div"]), x, y) if keeps and rng.random() < 0.6 else y

    def by_data(self, x: str) -> str:
        """Operators whose places or sizes come from other tensors."""
        rng, shape = self.rng, self.of(x).shape
        extent = shape[axis := rng.randrange(len(shape))]
        match rng.randrange(4):
            case 0:
                keep = [rng.random() < 0.6 for _ in range(extent)] if extent < 400 else [True, False, True]
                return self.add("Compress", x, f"g.fed({keep}, 'bool')", axis=axis)
            case 1 if self.of(x).dtype != "bfloat16":
                count = rng.choice([[rng.randint(1, extent)], f"g.fed([{rng.randint(1, extent)}], 'int64')"])
                return self.add("TopK", x, count, axis=axis, largest=rng.randrange(2))
            case 2 if self.of(x).dtype not in FLOATS[:2]:
                updates = self.weights(x, *shape[:axis], rng.randint(1, 6), *shape[axis + 1 :])
                indices = f"g.places({self.of(updates).shape}, {extent})"
                return self.add("ScatterElements", x, indices, updates, axis=axis, reduction="add")
        order = self.add("Gather", self.add("Shape", x), rng.sample(range(len(shape)), len(shape)), axis=0)
        return self.add("Reshape", x, order)

    def view(self, x: str) -> str:
        rng, shape = self.rng, self.of(x).shape
        extent = shape[axis := rng.randrange(len(shape))]
        match rng.randrange(7):
            case 0:
                return self.add("Transpose", x, perm=rng.sample(range(len(shape)), len(shape)))
            case 1:
                return self.add("Reshape", x, [*rng.sample(shape, rng.randrange(len(shape))), -1])
            case 2:
                other = self.weights(x, *shape[:axis], rng.randint(1, 5), *shape[axis + 1 :])
                return self.add("Concat", *rng.sample([x, x, other], 2), axis=axis)
            case 3:
                start, step = rng.randrange(extent), rng.choice([1, 2, -1, 3])
                return self.add("Slice", x, [start], [extent if step > 0 else -extent - 1], [axis], [step])
            case 4:
                return self.add("Gather", x, [rng.randrange(-extent, extent) for _ in range(4)], axis=axis)
            case 5:
                pads = [rng.randrange(min(n, 3)) for n in shape * 2]
                return self.add("Pad", x, pads, mode=rng.choice(["constant", "edge", "reflect"]))
        mapping, rounding = rng.choice([("asymmetric", "floor"), ("half_pixel", "round_prefer_floor")])
        sizes = [*shape[:axis], rng.randint(1, 2 * extent + 3), *shape[axis + 1 :]]
        return self.add("Resize", x, None, None, sizes, coordinate_transformation_mode=mapping, nearest_mode=rounding)


def _first_shape(rng: Random) -> tuple[int, ...]:
    if rng.random() < 0.3:
        return rng.choice([1, 1, 2]), rng.choice([3, 8, 16, 32, 40]), rng.randint(3, 12), rng.randint(3, 14)
    if rng.random() < 0.1:
        return rng.choice([(rng.randint(1, 3), 5000), (5000, rng.randint(1, 3)), (rng.randrange(3000, 20_000),)])
    while math.prod(shape := tuple(rng.choices(EXTENTS, k=rng.randint(1, 4)))) > MAX_ELEMENTS / 4:
        pass
    return shape


def draw(rng: Random, session: Session) -> None:
    drawer, shape = _Drawer(rng, session), _first_shape(rng)
    session.do(f"from fuzz.graphs import Graph; g = Graph({rng.randrange(10**9)}, tame={rng.random() < 0.5})")
    x = drawer.new(f"input(NAME, {shape}, {rng.choice(DTYPES)!r})")
    layers = [*[drawer.elementwise] * 4, drawer.product, *[drawer.window] * 3, *[drawer.reduction, drawer.view] * 2]
    layers += drawer.by_data, drawer.quantised, drawer.quantised
    count = rng.randint(1, 6)
    while len(drawer.made) < count and 0 < math.prod(drawer.of(x).shape) <= MAX_ELEMENTS:
        x = (rng.choice(layers) if drawer.of(x).shape else drawer.elementwise)(x)
    outputs = [name for name in drawer.made if name == x or rng.random() < 0.15]
    options = f"strict={rng.random() < 0.15}, opened={rng.choice([0, 0.5, 1])}"
    session.do(f"counts = g.check([{', '.join(outputs)}], {options})", legal=True)
