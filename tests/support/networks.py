"""Random chains of operators, and a check of what the search space makes of them."""

import dataclasses
import random

import numpy as np

from support.common import behind_fences
from treadle import te, topi
from treadle.auto_scheduler import ComputeDAG
from treadle.auto_scheduler.cpu.search import Search
from treadle.auto_scheduler.setting import Setting
from treadle.driver.staging import build_staged
from treadle.reference import check_kernel, random_inputs
from treadle.runtime.staged import prepared
from treadle.target import Target
from treadle.target.machine import AVX2, AVX512, NEON, Caches
from treadle.target.math_mode import Math


def network(rng):
    """The weights, the input and the result."""
    weights = []

    def weight(*shape):
        weights.append(te.placeholder(shape, name=f"w{len(weights)}"))
        return weights[-1]

    def convolution(x):
        size, filters = rng.choice([1, 3, 3, 2]), rng.choice([3, 16, 20, 32])
        return topi.nn.conv2d(x, weight(filters, x.shape[1], size, size), rng.choice([1, 1, 2]), size // 2, 1)

    def narrow_product(x):
        rows, columns = ((y * 100.0).astype("int8") for y in (topi.sign(data), weight(5, data.shape[3])))
        return x + topi.sum(topi.nn.dense(rows, columns, out_dtype="int32")).astype("float32") * 1e-6

    layers = [
        *[convolution] * 3,
        lambda x: topi.nn.depthwise_conv2d_nchw(x, weight(x.shape[1], 1, 3, 3), rng.choice([1, 2]), 1, 1),
        lambda x: topi.nn.pool2d(x, 3, rng.choice([1, 2]), 1, 1, rng.choice(["max", "avg"])),
        lambda x: topi.nn.softmax(x, rng.randrange(1, 4)),
        lambda x: topi.nn.layer_norm(x, weight(x.shape[3])),
        lambda x: topi.nn.dense(x, weight(rng.choice([7, 16, 33]), x.shape[3])),
        lambda x: topi.transpose(x, [0, *rng.sample([1, 2, 3], 3)]),
        lambda x: topi.nn.relu(x / topi.exp(weight(x.shape[1], 1, 1))),
        lambda x: topi.nn.gelu(x) + x,
        lambda x: topi.concatenate([x, topi.tanh(x)], rng.randrange(1, 4)),
        lambda x: x - topi.sum(x, rng.randrange(1, 4), keepdims=True),
        narrow_product,
    ]
    result = data = te.placeholder(
        [rng.choice(sizes) for sizes in ([1, 2], [3, 17, 32], [1, 9, 16], [5, 14, 35])], name="x"
    )
    for _ in range(rng.randint(1, 3)):
        result = rng.choice(layers)(result)
    return weights, data, result


def check_network(seed, target="llvm"):
    """Some candidate of some sketch, planned for a small machine so that even these tensors are worth fusing."""
    rng = random.Random(seed)
    weights, data, result = network(rng)
    tensors, count = [*weights, data, result], rng.choice([0, len(weights)])
    machine = dataclasses.replace(
        Target("llvm").machine, vector=rng.choice([AVX2, AVX512, NEON]), caches=Caches(4096, 16384)
    )
    search = Search(
        ComputeDAG(tensors, check_names=False), Setting(machine, rng.choice([1, 2, 8]), {}, count, Math.DEFAULT), seed
    )
    candidate = rng.choice(search.propose(rng.choice([1, 3, 9]), rng.choice([0, 0.8])))
    prepare, kept, module = build_staged(search.state(candidate).replay.schedule, tensors, count, target, True)

    def call(*args):
        behind_fences(module)(*prepared(prepare, kept, args[:count]), *args[count:])

    with np.errstate(all="ignore"):
        check_kernel(call, tensors, random_inputs(tensors, seed=seed))
