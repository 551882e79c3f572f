import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.common import behind_fences, rand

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


def check(define, expect, *arrays, tolerance=1e-5):
    inputs = [te.placeholder(array.shape, array.dtype.name, name) for array, name in zip(arrays, "ABCD")]
    results, expected = define(*inputs), expect(*arrays)
    results, expected = (list(x) if isinstance(results, list) else [x] for x in (results, expected))
    assert [tuple(result.shape) for result in results] == [x.shape for x in expected]
    outputs = [np.empty(x.shape, result.dtype) for x, result in zip(expected, results)]
    behind_fences(treadle.compile([*inputs, *results]))(*arrays, *outputs)
    for output, wanted in zip(outputs, expected):
        np.testing.assert_allclose(output, wanted, rtol=tolerance, atol=tolerance)


def test_binary_operators_broadcast():
    names = "add subtract multiply divide floor_divide maximum minimum less greater equal not_equal less_equal"
    pairs = [*((name, name) for name in f"{names} greater_equal".split()), ("mod", "fmod"), ("floor_mod", "mod")]
    check(
        lambda *x: [getattr(topi, name)(*x) for name, _ in pairs],
        lambda *x: [getattr(np, name)(*x) for _, name in pairs],
        rand(3, 1, 5),
        rand(4, 1),
    )
    check(
        lambda a, b: [
            topi.power(topi.abs(a), b),
            topi.where(topi.logical_or(topi.less(a, 0), topi.logical_and(topi.less(b, 0), True)), a, 2.0),
        ],
        lambda a, b: [np.abs(a) ** b, np.where((a < 0) | (b < 0), a, 2)],
        rand(3, 5),
        rand(5),
    )


def test_elementwise_operators():
    names = "exp tanh abs negative floor ceil round sign".split()
    check(
        lambda x: [getattr(topi, name)(x) for name in names],
        lambda x: [getattr(np, name)(x) for name in names],
        rand(3, 7) * 3,
    )
    check(
        lambda x: [
            topi.rsqrt(topi.sqrt(x)),
            topi.clip(x, 1.5, 2),
            topi.cast(x, "int8"),
            topi.elemwise_sum([x, topi.identity(x), topi.full_like(x, 2)]),
        ],
        lambda x: [x**-0.25, x.clip(1.5, 2), x.astype("int8"), 2 * x + 2],
        rand(3, 7) + 2,
    )
    check(
        lambda x: [topi.nn.gelu(x), topi.nn.leaky_relu(x, 0.1)],
        lambda x: [x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)), np.maximum(x, x / 10)],
        rand(70) * 5,
    )


@pytest.mark.parametrize(("axis", "keepdims"), [(None, False), (0, True), (-1, False)])
def test_reductions(axis, keepdims):
    data, names = np.round(rand(5, 3, 20) * 2), "sum max min prod all any argmax argmin".split()
    data[1, 2, 7] = np.nan
    check(
        lambda x: [getattr(topi, n)(x, axis, keepdims) for n in names],
        lambda x: [np.asarray(getattr(np, n)(x, axis, keepdims=keepdims)) for n in names],
        data,
    )


def test_float16_is_summed_in_float32():
    ones = np.ones((1, 3000), "float16")  # in float16, a running sum stops at 2048
    check(lambda x: [topi.sum(x, 1), topi.nn.dense(x, x)], lambda x: [np.array([3000]), np.array([[3000]])], ones)


def test_transforms():
    check(
        lambda x: [
            *(topi.reshape(x, (4, -1, 3)), topi.transpose(x, (2, 0, 1)), topi.expand_dims(x, -1, 2)),
            *(
                topi.squeeze(topi.expand_dims(x, 1)),
                topi.broadcast_to(x, (2, 2, 6, 5)),
                topi.concatenate([x, -x, x], 2),
            ),
            *topi.split(x, 3, 1),
            *topi.split(x, [1], -1),
            topi.nn.dilate(x, (1, 1, 2)),
        ],
        lambda x: [
            *(x.reshape(4, -1, 3), x.transpose(2, 0, 1), x[..., None, None]),
            *(x, np.broadcast_to(x, (2, 2, 6, 5)), np.concatenate([x, -x, x], 2)),
            *np.split(x, 3, 1),
            *np.split(x, [1], -1),
            np.insert(x, range(1, 5), 0, 2),
        ],
        rand(2, 6, 5),
    )
    options = [(None, "clip"), (1, "wrap"), (0, "clip")]
    check(
        lambda x, at: [topi.take(x, at, axis, mode=mode) for axis, mode in options],
        lambda x, at: [np.take(x, at, axis, mode=mode) for axis, mode in options],
        rand(4, 5),
        np.array([[-2, 3], [40, 0]], "int32"),
    )


def test_products():
    check(
        lambda a, b, c: [
            topi.nn.dense(a, b, c),
            topi.matmul(b, b, True),
            topi.nn.batch_matmul(*(topi.expand_dims(x, 0) for x in (a, b))),
        ],
        lambda a, b, c: [a @ b.T + c, b.T @ b, (a @ b.T)[None]],
        *(rand(5, 7), rand(9, 7), rand(9)),
    )


def test_normalisations():
    def norm(x, axis):
        return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)

    check(
        lambda x, g: [topi.nn.layer_norm(x, g, g), topi.nn.layer_norm(x, axis=(0, 2)), topi.nn.log_softmax(x, 1)],
        lambda x, g: [norm(x, -1) * g + g, norm(x, (0, 2)), x - np.log(np.exp(x).sum(1, keepdims=True))],
        *(rand(3, 4, 19), rand(19)),
    )


def convolved(x, w, stride=1, padding=(1, 1, 1, 1), dilation=1, groups=1):
    padded = np.pad(x, [(0, 0), (0, 0), padding[::2], padding[1::2]])
    spans = [(n - 1) * dilation + 1 for n in w.shape[2:]]
    views = sliding_window_view(padded, spans, (2, 3))[:, :, ::stride, ::stride, ::dilation, ::dilation]
    pairs = zip(np.split(views, groups, 1), np.split(w, groups))
    return np.concatenate([np.einsum("nchwrs,ocrs->nohw", *pair) for pair in pairs], 1)


@pytest.mark.parametrize(("layout", "filter_layout"), [("NCHW", "OIHW"), ("NHWC", "HWIO"), ("HWCN", "HWIO")])
@pytest.mark.parametrize(
    ("stride", "padding", "dilation", "groups"), [(1, (0, 1, 2, 0), 2, 1), (2, (1, 1, 1, 1), 1, 3)]
)
def test_convolution_layouts(layout, filter_layout, stride, padding, dilation, groups):
    x, w = rand(2, 6, 9, 13), rand(18, 6 // groups, 3, 2)
    expected = np.einsum(f"NCHW->{layout}", convolved(x, w, stride, padding, dilation, groups))
    arrays = np.einsum(f"NCHW->{layout}", x).copy(), np.einsum(f"OIHW->{filter_layout}", w).copy()
    check(
        lambda x, w: topi.nn.conv2d(x, w, stride, padding, dilation, layout, groups=groups),
        lambda *_: expected,
        *arrays,
    )


def test_other_convolutions():
    def blocked(x, w):
        parts = topi.layout_transform(x, "NCHW", "NCHW4c"), topi.layout_transform(w, "OIHW", "OIHW4i8o")
        return topi.layout_transform(topi.nn.conv2d_NCHWc(*parts, 1, 1, 1), "NCHW8c", "NCHW")

    check(blocked, convolved, rand(1, 6, 7, 9), rand(16, 6, 3, 3))
    check(
        lambda x, w: topi.nn.conv1d(x, w, 2, "SAME"),
        lambda x, w: convolved(x[:, :, None], w[:, :, None], 2, (0, 1, 0, 1))[:, :, 0],
        rand(2, 3, 21),
        rand(5, 3, 3),
    )
    for times in (1, 2):
        x, w = rand(1, 5, 9, 20), rand(5, times, 3, 3)
        expected = convolved(x, w.reshape(-1, 1, 3, 3), 2, groups=5)
        check(lambda x, w: topi.nn.depthwise_conv2d_nchw(x, w, 2, 1, 1), lambda *_: expected, x, w)
        arrays = x.transpose(0, 2, 3, 1).copy(), w.transpose(2, 3, 0, 1).copy()
        check(
            lambda x, w: topi.nn.depthwise_conv2d_nhwc(x, w, 2, 1, 1),
            lambda *_: expected.transpose(0, 2, 3, 1),
            *arrays,
        )


def test_pooling():
    def mean(x, **options):
        return topi.nn.pool2d(x, 3, 2, 1, 1, "avg", **options)

    def past_the_end(x):
        padded = np.pad(
            np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=np.nan
        )
        return np.nanmean(sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2], (4, 5))

    check(
        lambda x: [
            mean(x),
            mean(x, count_include_pad=False),
            mean(x, ceil_mode=True),
            topi.nn.global_pool(x, "avg"),
            topi.nn.global_pool(x, "max", "NHWC"),
        ],
        lambda x: [
            windows(x, 0).mean((4, 5)),
            np.nanmean(windows(x, np.nan), (4, 5)),
            past_the_end(x),
            x.mean((2, 3), keepdims=True),
            x.max((1, 2), keepdims=True),
        ],
        rand(2, 3, 8, 19),
    )


@pytest.mark.parametrize(("dtype", "value"), [("int8", 100), ("int8", -100), ("uint8", 200), ("int32", 2**30)])
def test_the_mean_of_integers_does_not_wrap(dtype, value):
    check(
        lambda x: [topi.nn.pool2d(x, 2, 2, 1, 0, "avg"), topi.nn.global_pool(x, "avg")],
        lambda x: [x[..., ::2, ::2], x[..., :1, :1]],
        np.full((1, 1, 16, 16), value, dtype),
    )


def test_clip_takes_bounds_beyond_the_type():
    check(
        lambda a, b: [topi.clip(a, -1000, 1000), topi.clip(a, 0, 255), topi.clip(b, -1, 7)],
        lambda a, b: [a, np.maximum(a, 0), np.minimum(b, 7)],
        np.array([-128, -5, 100, 127], "int8"),
        np.array([0, 3, 255], "uint8"),
    )


def test_reshape_fills_in_the_open_extent():
    assert tuple(topi.reshape(te.placeholder((2, 3)), [np.int64(-1), 2]).shape) == (3, 2)
    assert tuple(topi.reshape(te.placeholder((0, 3)), [0, -1]).shape) == (0, 1)


def test_traverse_inline_calls_back_producers_first_along_a_long_chain():
    chain = [topi.exp(te.placeholder((4,)))]
    while len(chain) < 1200:
        chain.append(topi.add(chain[-1], chain[0]))
    met = []
    topi.utils.traverse_inline(te.create_schedule(chain[-1]), chain[-1].op, met.append)
    assert met == [tensor.op for tensor in chain]


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda x: topi.reshape(x, (-4, -36)), "cannot reshape"),
        (lambda x: topi.reshape(x, (5, -1)), "cannot reshape"),
        (lambda x: topi.transpose(x, (0, 0, 1, 2)), "each of the 4 axes"),
        (lambda x: topi.squeeze(x, 1), "its extent is not 1"),
        (lambda x: topi.broadcast_to(x, (4, 6, 6)), "cannot broadcast"),
        (lambda x: topi.split(x, 3, 1), "equal sections"),
        (lambda x: topi.matmul(x, topi.transpose(x)), "sums over 6 elements"),
        (lambda x: topi.nn.conv2d(x, x, 1, 0, 1, groups=2), "do not agree"),
        (lambda x: topi.nn.conv2d(x, x, 0, 0, 1), "the stride is one positive number"),
        (lambda x: topi.nn.pool2d(x, 9, 1, 1, 0, "max"), "does not fit"),
        (lambda x: topi.layout_transform(x, "NCHW", "NCHWc"), "expected a layout"),
    ],
)
def test_mistakes_are_named(define, message):
    with pytest.raises(ValueError, match=message):
        define(te.placeholder((1, 4, 6, 6), name="x"))
