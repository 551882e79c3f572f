import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import treadle
from treadle import te, topi


def windows(x, fill):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=fill)
    return sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]


@pytest.mark.parametrize(
    ("define", "expect"),
    [
        (
            lambda x, w: topi.nn.conv2d_nchw(x, w, 2, 1, 1),
            lambda x, w: np.einsum("nchwrs,ocrs->nohw", windows(x, 0), w),
        ),
        (
            lambda x, w: topi.nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "max"),
            lambda x, w: windows(x, -np.inf).max((4, 5)),
        ),
        (lambda x, w: topi.nn.softmax(x, 1), lambda x, w: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
        (
            lambda x, w: topi.nn.relu(topi.add(x, topi.min(x, 1, keepdims=True))),
            lambda x, w: np.maximum(x + x.min(1, keepdims=True), 0),
        ),
    ],
    ids=["conv2d", "pool2d", "softmax", "broadcast"],
)
def test_operator_matches_numpy(define, expect):
    arrays = [np.random.default_rng(0).standard_normal(shape, "float32") for shape in ((2, 3, 7, 9), (4, 3, 3, 3))]
    inputs = [te.placeholder(array.shape, name=name) for array, name in zip(arrays, "XW")]
    got = treadle.compile([*inputs, define(*inputs)])(*arrays)
    np.testing.assert_allclose(got, expect(*arrays), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("tile", "size"), [(2, 3), (4, 3)])
def test_winograd_matrices_give_the_correlation(tile, size):
    tensors = topi.nn.winograd_util.winograd_transform_matrices(tile, size, "float64")
    a, b, g = (treadle.compile([tensor])() for tensor in tensors)
    data, weights = np.cos(np.arange(tile + size - 1)), np.sin(np.arange(1, size + 1))
    np.testing.assert_allclose(a.T @ ((g @ weights) * (b.T @ data)), np.correlate(data, weights), rtol=1e-9)
