"""Cases that nobody chose: each seed gives one operator or fused group, at a shape that a real program could have."""

import dataclasses
import math
import random

import numpy as np
from case import Case
from matmuls import matmul, matmul_case
from operator_cases import attention, convolution, layer_norm, one_input, pool, softmax, transpose
from peers import in_onnxruntime, in_torch, installed

from treadle import ops, te, topi

GROUP = "drawn"
#: No case has more multiplications or elements than these.
MOST_WORK, MOST_ELEMENTS = 1e9, 4e6
CHANNELS, IMAGES = (16, 24, 32, 48, 64, 96, 128, 160, 256, 384, 512), (7, 10, 14, 20, 28, 38, 56, 64, 80, 112)


def extent(rng, low, high):
    """Evenly drawn in its logarithm, and more often than not a round number."""
    n = round(math.exp(rng.uniform(math.log(low), math.log(high))))
    step = 1 << max(n.bit_length() - 3, 0)
    return n // step * step if rng.random() < 0.6 else n


def within(most, draw):
    """Numbers whose product lies between a fortieth of `most` and all of it."""
    return next(own for own in iter(draw, None) if most / 40 <= math.prod(own) <= most)


def shape_of(rng, rank):
    return within(MOST_ELEMENTS, lambda: tuple(extent(rng, 3, 10 ** (1 + 6 / rank)) for _ in range(rank)))


def text(shape):
    return "×".join(map(str, shape))


def product(rng):
    batch = (extent(rng, 2, 32),) * (rng.random() < 0.25)
    *_, m, k, n = within(MOST_WORK / 2, lambda: (*batch, *(extent(rng, 8, 3000) for _ in range(3))))
    return matmul_case(GROUP, m, k, n, batch, rng.choice(["", "", "B", "A"]))


def dense(rng):
    m, k, n = within(MOST_WORK / 4, lambda: (extent(rng, 1, 400), extent(rng, 128, 4096), extent(rng, 128, 4096)))

    def define():
        (x, w, y), bias = matmul(m, k, n, (), "B"), te.placeholder((n,))
        return [x, w, bias, topi.nn.gelu(y + bias)]

    peers = installed(
        torch=in_torch(lambda t, x, w, b, out: lambda: t.nn.functional.gelu(t.nn.functional.linear(x, w, b))),
        onnxruntime=in_onnxruntime(("Gemm", "abc", {"transB": 1}), ("Gelu", "_", {}), constants="bc"),
    )
    return Case(f"dense + gelu {m}×{k}×{n}", GROUP, define, peers, constants=(1, 2))


def convolved(rng):
    while True:
        channels, filters, image = rng.choice(CHANNELS), rng.choice(CHANNELS), rng.choice(IMAGES)
        size, stride, groups = (
            rng.choice([1, 1, 3, 3, 3, 5]),
            rng.choice([1, 1, 1, 2]),
            rng.choice([1, 1, 1, 1, 4, 8, channels]),
        )
        filters, size = (channels, max(size, 3)) if groups == channels else (filters, size)
        work = channels // groups * filters * (size * image / stride) ** 2
        if MOST_WORK / (2000 if groups == channels else 100) < work < MOST_WORK / 2:
            return convolution(GROUP, channels, filters, image, size, stride, groups)


def transposed(rng):
    size = rng.choice([2, 3, 4])
    channels, filters, image, _ = within(
        MOST_WORK / 2 / size**2, lambda: (*rng.sample(CHANNELS, 2), *[rng.choice(IMAGES)] * 2)
    )
    pad = int(size > 2)

    def define():
        x, w = te.placeholder((1, channels, image, image)), te.placeholder((channels, filters, size, size))
        return [x, w, topi.nn.conv2d_transpose_nchw(x, w, 2, pad)]

    peers = installed(
        torch=in_torch(lambda t, x, w, out: lambda: t.conv_transpose2d(x, w, None, 2, pad)),
        onnxruntime=in_onnxruntime(("ConvTranspose", "ab", {"strides": [2, 2], "pads": [pad] * 4}), constants="b"),
    )
    return Case(f"transposed conv {channels}→{filters} {image} {size}", GROUP, define, peers, constants=(1,))


def picture(rng, most=MOST_ELEMENTS / 2):
    return within(most, lambda: (rng.choice(CHANNELS), *[rng.choice(IMAGES)] * 2))[:2]


def resized(rng):
    (channels, image), mode = picture(rng, MOST_ELEMENTS / 5), rng.choice(["nearest", "linear"])
    size, method = (2 * image,) * 2, {"nearest": "nearest_neighbor"}.get(mode, mode)
    mapping = "half_pixel" if mode == "linear" else "asymmetric"
    options = {"mode": mode, "coordinate_transformation_mode": mapping, "nearest_mode": "floor"}
    return one_input(
        f"{mode} resize {channels} {image}",
        GROUP,
        [(1, channels, image, image)],
        lambda x: topi.image.resize2d(x, size, "NCHW", method, mapping),
        torch=in_torch(
            lambda t, x, out: lambda: t.nn.functional.interpolate(x, size, None, mode.replace("li", "bili"))
        ),
        onnxruntime=in_onnxruntime(("Resize", ["a", "", "s"], options), s=np.float32([1, 1, 2, 2])),
    )


def group_norm(rng):
    channels, image = picture(rng)
    return one_input(
        f"group norm {channels} {image}",
        GROUP,
        [(1, channels, image, image), (channels,), (channels,)],
        lambda x, scale, bias: ops.normalization.group_norm(x, 8, scale, bias, 1e-5).result,
        torch=in_torch(lambda t, x, scale, bias, out: lambda: t.nn.functional.group_norm(x, 8, scale, bias)),
        onnxruntime=in_onnxruntime(("GroupNormalization", "abc", {"num_groups": 8})),
    )


def reduced(rng):
    shape, name = shape_of(rng, rank := rng.choice([2, 3])), rng.choice(["sum", "mean", "max"])
    axis = rng.randrange(rank)
    return one_input(
        f"{name} {text(shape)} axis {axis}",
        GROUP,
        [shape],
        lambda x: getattr(ops, name)(x, axis),
        numpy=lambda x, out: lambda: getattr(np, name)(x, axis, out=out),
        torch=in_torch(lambda t, x, out: lambda: getattr(t, name.replace("max", "amax"))(x, axis, out=out)),
        onnxruntime=in_onnxruntime((f"Reduce{name.title()}", "ax", {"keepdims": 0}), x=[axis]),
    )


def mapped(rng):
    shape, dtype = shape_of(rng, 2), rng.choice(["float32"] * 4 + ["float64"])
    name, other = (
        rng.choice(["sin", "cos", "tanh", "exp", "abs", "atan"]),
        rng.choice([shape, shape[1:], (shape[0], 1)]),
    )

    def define():
        x, y = (te.placeholder(own, dtype) for own in (shape, other))
        return [x, y, getattr(ops, name)(x) * y]

    def call(library, x, y, out):
        return lambda: library.multiply(getattr(library, name)(x, out=out), y, out=out)

    peers = installed(numpy=lambda *arrays: call(np, *arrays), torch=in_torch(call))
    return Case(f"{name} {text(shape)} by {text(other)} {dtype}", GROUP, define, peers)


def permuted(rng):
    shape = shape_of(rng, rank := rng.choice([2, 3, 4]))
    axes = next(own for own in iter(lambda: rng.sample(range(rank), rank), None) if own != sorted(own))
    return dataclasses.replace(case := transpose(GROUP, shape, axes), name=f"{case.name} {''.join(map(str, axes))}")


def attended(rng):
    heads, tokens, _, width = within(
        MOST_WORK / 2, lambda: (rng.choice([2, 6, 8, 12]), *[extent(rng, 16, 1500)] * 2, rng.choice([32, 64, 80]))
    )
    return attention(GROUP, heads, tokens, width)


FAMILIES = (
    *(product, dense, convolved) * 2,
    *(convolved, transposed, resized, group_norm, reduced, reduced, mapped, mapped, permuted, attended),
    lambda rng: pool(GROUP, rng.choice(["max", "avg"]), *picture(rng), rng.choice([2, 3]), rng.choice([1, 2])),
    lambda rng: softmax(GROUP, shape_of(rng, 2), rng.choice([-1, -1, 0])),
    lambda rng: layer_norm(GROUP, *within(MOST_ELEMENTS, lambda: (extent(rng, 8, 8000), extent(rng, 64, 5000)))),
)


def drawn_case(seed):
    rng = random.Random(seed)
    return dataclasses.replace(case := rng.choice(FAMILIES)(rng), name=f"#{seed} {case.name}")
