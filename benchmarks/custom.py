"""Times operators of one's own with their gradients beside PyTorch, and sorts and scatters beside NumPy.

Both sides share one process and PyTorch's threads, and take turns. The best time counts, and every answer is checked.
"""

import timeit

import numpy as np
import torch
import torch.nn.functional as F

import treadle
from treadle import ops, te, topi

COUNT, BINS = 1_000_000, 4096


def manhattan(a, b):
    k = te.reduce_axis((0, a.shape[1]))
    return te.compute((a.shape[0], b.shape[0]), lambda i, j: te.sum(te.abs(a[i, k] - b[j, k]), axis=k))


def additive_scores(q, k, v):
    d = te.reduce_axis((0, q.shape[1]))
    return te.compute((q.shape[0], k.shape[0]), lambda i, j: te.sum(te.tanh(q[i, d] + k[j, d]) * v[d], axis=d))


def density(x, centres):
    k = te.reduce_axis((0, centres.shape[0]))
    return te.compute(x.shape, lambda i: te.sum(te.exp(-0.5 * (x[i] - centres[k]) * (x[i] - centres[k])), axis=k))


#: Treadle's definition, PyTorch's, and the shapes.
TRAINED = {
    "matmul": (lambda a, b: a @ b, torch.matmul, (512, 768), (768, 1024)),
    "convolution": (
        lambda x, w: topi.nn.conv2d_nchw(x, w, 1, 1, 1),
        lambda x, w: F.conv2d(x, w, padding=1),
        *((8, 64, 28, 28), (64, 64, 3, 3)),
    ),
    "manhattan": (manhattan, lambda a, b: (a[:, None] - b).abs().sum(2), (256, 128), (256, 128)),
    "additive scores": (additive_scores, lambda q, k, v: (q[:, None] + k).tanh() @ v, (256, 128), (256, 128), (128,)),
    "density": (density, lambda x, centres: (-0.5 * (x[:, None] - centres) ** 2).exp().sum(1), (4096,), (2048,)),
}
PLAIN = {
    "histogram": (
        lambda x: ops.index_add(ops.zeros(BINS, "int64"), x, 1),
        lambda x: np.bincount(x, minlength=BINS),
        lambda random: random.integers(0, BINS, COUNT),
    ),
    "cumsum": (ops.cumsum, np.cumsum, lambda random: random.random(COUNT, "float32")),
    "sort": (ops.sort, np.sort, lambda random: random.standard_normal(COUNT, "float32")),
    "argsort": (ops.argsort, lambda x: np.argsort(x), lambda random: random.permutation(COUNT).astype("float32")),
    "top 100": (
        lambda x: ops.topk(x, 100).values,
        lambda x: np.sort(np.partition(x, -100)[-100:])[::-1],
        lambda random: random.standard_normal(COUNT, "float32"),
    ),
}


def race(name, ours, theirs):
    for own, expected in zip(ours(), theirs(), strict=True):
        np.testing.assert_allclose(own, expected, rtol=0, atol=1e-3 * float(abs(expected).max()))
    best = np.min([[min(timeit.repeat(own, number=1, repeat=7)) for own in (ours, theirs)] for _ in range(5)], 0)
    print(f"  {name:16}{best[0] * 1e3:8.2f} ms  {best[1] / best[0]:.2f}×", flush=True)


def forward_and_backward(function, inputs):
    result = function(*inputs)
    return result.detach(), *torch.autograd.grad(result, inputs, result.detach())


if __name__ == "__main__":
    print("Over NumPy:")
    for name, (define, peer, draw) in PLAIN.items():
        array = draw(np.random.default_rng(0))
        kernel = treadle.compile([x := te.placeholder(array.shape, array.dtype.name), define(x)])
        race(name, lambda: [kernel(array)], lambda: [peer(array)])
    print("Forward and backward, over eager PyTorch:")
    for name, (define, peer, *shapes) in TRAINED.items():
        inputs, own = [torch.randn(shape, requires_grad=True) for shape in shapes], treadle.torch.operator(define)
        race(name, lambda: forward_and_backward(own, inputs), lambda: forward_and_backward(peer, inputs))
