"""`te.gradient`, against PyTorch's autograd in float64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import treadle
from treadle import ops, te, topi
from treadle.errors import ArgumentError
from treadle.ops.attention import attention
from treadle.ops.convolution import convolve, convolve_transposed
from treadle.ops.padding import parse_window
from treadle.te.reducer import summed_factors
from treadle.te.tensor import producers_first

PLACES = np.array([[2, 0], [2, 3]])


def window(size, stride=1, padding=0, dilation=1):
    return parse_window("NCHW", [size] * 2, stride, padding, dilation)


def bilinear(image, points):
    def sampled(n):
        y, x = points[n, 0] * 2 + 2, points[n, 1] * 2 + 2
        top, left = te.floor(y), te.floor(x)
        corners = ((dy, dx) for dy in (0, 1) for dx in (0, 1))
        return sum(
            image[top.astype("int32") + dy, left.astype("int32") + dx]
            * (1 - te.abs(y - top - dy))
            * (1 - te.abs(x - left - dx))
            for dy, dx in corners
        )

    return te.compute(points.shape[:1], sampled)


def triangle(x):
    return te.compute(x.shape, lambda i: te.sum(x[k := te.reduce_axis((0, i + 1))] * x[i], axis=k))


def picks():
    return te.compute(PLACES.shape, lambda i, j: te.if_then_else(j < 1, 2, 3 * i))


def same(formula, *shapes):
    return formula, formula, *shapes


CASES = {
    "matmul": same(lambda a, b: a @ b, (4, 5), (5, 3)),
    "broadcast": same(lambda a, b: a * b + a / (b**2 + 1) - b, (3, 1, 4), (5, 1)),
    "square": same(lambda a: (a @ a) * a, (4, 4)),
    "slices": same(lambda a: a[1:, ::2] * a[:-1, 1::2], (4, 6)),
    "reshape": same(lambda a: a.reshape(4, 9).T.reshape(2, 3, 6) ** 2, (6, 2, 3)),
    "mean": same(lambda a: (a - a.mean()) ** 3, (3, 4)),
    "power": same(lambda a, b: abs(a) ** b, (5,), (5,)),
    "flip": (lambda a: ops.flip(a, 1) * a, lambda a: a.flip(1) * a, (2, 5)),
    "diagonal": (lambda a: te.compute((4,), lambda i: a[i, i] * a[i, 0]), lambda a: a.diag() * a[:, 0], (4, 4)),
    "maths": (
        lambda a: ops.erf(ops.sin(a)) + ops.tanh(a) * ops.log1p(ops.exp(a)) + ops.atan(a) * ops.rsqrt(ops.cosh(a)),
        lambda a: a.sin().erf() + a.tanh() * a.exp().log1p() + a.atan() * a.cosh().rsqrt(),
        (7,),
    ),
    "where": (
        lambda a: ops.where(a > 0, ops.sigmoid(a), a * a),
        lambda a: torch.where(a > 0, a.sigmoid(), a * a),
        (9,),
    ),
    "gelu": (topi.nn.gelu, F.gelu, (9,)),
    "max": (
        lambda a: a.max(1) + ops.maximum(a, a[:1]).min(),
        lambda a: a.amax(1) + torch.maximum(a, a[:1]).min(),
        (3, 4),
    ),
    "prod": (lambda a: ops.prod(topi.nn.relu(a + 0.7), 1), lambda a: (a + 0.7).relu().prod(1), (9, 4)),
    "softmax": (topi.nn.softmax, lambda a: a.softmax(-1), (3, 5)),
    "log softmax": (topi.nn.log_softmax, lambda a: a.log_softmax(-1), (3, 5)),
    "layer norm": (
        lambda x, g, b: ops.normalization.standardize(x, -1, 1e-5, g, b).result,
        lambda x, g, b: F.layer_norm(x, [6], g, b),
        *((3, 6), (6,), (6,)),
    ),
    "attention": (lambda *given: attention(*given).result, F.scaled_dot_product_attention, *[(1, 2, 5, 4)] * 3),
    "convolution": (
        lambda x, w: convolve(x, w, None, window(3, 1, 1), 1),
        lambda x, w: F.conv2d(x, w, padding=1),
        (2, 3, 5, 6),
        (4, 3, 3, 3),
    ),
    "strided": (
        lambda x, w: convolve(x, w, None, window(3, 2, 1), 2),
        lambda x, w: F.conv2d(x, w, None, 2, 1, 1, 2),
        (1, 4, 7, 6),
        (4, 2, 3, 3),
    ),
    "dilated": (
        lambda x, w: convolve(x, w, None, window(3, 1, 0, 2), 1),
        lambda x, w: F.conv2d(x, w, dilation=2),
        (1, 2, 7, 8),
        (3, 2, 3, 3),
    ),
    "both": (
        lambda x, w: convolve(x, w, None, window(2, 2, 1, 3), 1),
        lambda x, w: F.conv2d(x, w, None, 2, 1, 3),
        (1, 2, 7, 8),
        (3, 2, 2, 2),
    ),
    "transposed": (
        lambda x, w: convolve_transposed(x, w, None, window(3, 2, 1), 1),
        lambda x, w: F.conv_transpose2d(x, w, None, 2, 1),
        *((1, 2, 3, 4), (2, 3, 3, 3)),
    ),
    "max pool": (
        lambda x: ops.pooling.pool(x, window(3, 2, 1), True, None, False),
        lambda x: F.max_pool2d(x, 3, 2, 1),
        (1, 2, 6, 7),
    ),
    "mean pool": (
        lambda x: ops.pooling.pool(x, window(2, 2), False, None, True),
        lambda x: F.avg_pool2d(x, 2),
        (1, 2, 5, 6),
    ),
    "upsample": (
        lambda a: te.compute((8,), lambda i: a[i // 2] * a[i % 4]),
        lambda a: a.repeat_interleave(2) * a.repeat(2),
        (4,),
    ),
    "concat": (lambda a, b: ops.concat([a, b * b, a]), lambda a, b: torch.cat([a, b * b, a]), (2, 3), (4, 3)),
    "gather": (lambda a: ops.take(a, picks(), 0) ** 2, lambda a: a[PLACES] ** 2, (4, 3)),
    "sort": (lambda a: ops.cumulative_sum(ops.sort(a) ** 2, 1), lambda a: (a.sort().values ** 2).cumsum(1), (2, 6)),
    "triangle": (triangle, lambda a: a.cumsum(0) * a, (5,)),
    "bilinear": (
        bilinear,
        lambda image, points: F.grid_sample(image[None, None], points.flip(1)[None, None], align_corners=True).ravel(),
        *((5, 5), (6, 2)),
    ),
}


def drawn(*shapes):
    random = np.random.default_rng(0)
    return [random.uniform(-1, 1, shape) for shape in shapes]


def values(results, placeholders, arrays):
    found = treadle.compile([*placeholders, *results])(*arrays)
    return found if len(results) > 1 else [found]


@pytest.mark.parametrize("name", CASES)
def test_a_gradient_is_that_of_autograd(name):
    ours, theirs, *shapes = CASES[name]
    output = ours(*(inputs := [te.placeholder(shape, "float64") for shape in shapes]))
    head, arrays = te.placeholder(output.shape, "float64"), drawn(*shapes, tuple(map(int, output.shape)))
    *leaves, pull = (torch.tensor(array, requires_grad=True) for array in arrays)
    found = values(te.gradient(output, inputs, head), [*inputs, head], arrays)
    for own, expected in zip(found, torch.autograd.grad(theirs(*leaves), leaves, pull), strict=True):
        np.testing.assert_allclose(own, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("name", ["square", "gather", "softmax", "sort"])
def test_a_hessian(name):
    ours, theirs, shape = CASES[name]
    x = te.placeholder(shape, "float64")
    (first,) = te.gradient((ours(x) ** 2).sum(), x)
    expected = torch.autograd.functional.hessian(lambda own: (theirs(own) ** 2).sum(), torch.tensor(*drawn(shape)))
    np.testing.assert_allclose(*values(te.gradient(first, x), [x], drawn(shape)), expected, rtol=1e-9, atol=1e-11)


def test_that_of_a_symbolic_matmul_is_two_matmuls():
    m, k, n = map(te.var, "mkn")
    a, b, head = (te.placeholder(shape, "float64") for shape in ((m, k), (k, n), (m, n)))
    found = te.gradient(a @ b, [a, b], head)
    stages = [op for op in producers_first(own.op for own in found) if op.input_tensors]
    assert [summed_factors(op) is not None for op in stages] == [True, True]
    x, y, pull = arrays = drawn((3, 4), (4, 5), (3, 5))
    for own, expected in zip(values(found, [a, b, head], arrays), (pull @ y.T, x.T @ pull)):
        np.testing.assert_allclose(own, expected)


def test_what_has_no_gradient_is_refused_by_name():
    x, k = te.placeholder((4,), name="x"), te.reduce_axis((0, 4))
    odd = te.compute((), lambda: te.comm_reducer(lambda a, b: a + b + a * b, lambda _: 0)(x[k], axis=k), "odd")
    for output, inputs, message in (
        (odd, x, "odd has a reducer"),
        (ops.cumulative_prod(x, 0), x, "T_cumulative_multiply is a PrefixOp"),
        (x, te.placeholder((4,), "int32", "counts"), "'counts' is none"),
    ):
        with pytest.raises((ArgumentError, TypeError), match=message):
            te.gradient(output, inputs)
