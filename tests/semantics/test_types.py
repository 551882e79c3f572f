"""Whole tensors have NumPy's types wherever the scalar rules would change a value."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.common import computed
from support.models import run_text

import treadle
from treadle import te, tir, topi


def ends(dtype):
    return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 3], dtype)


@pytest.mark.parametrize("types", [("uint8", "int8"), ("int8", "uint16"), ("uint32", "int32"), ("int16", "uint32")])
def test_signed_and_unsigned_mix_as_in_numpy(types):
    a, b = ends(types[0])[:, None], ends(types[1])

    def define(x, y):
        return [
            x * y,
            x - y,
            x < y,
            topi.maximum(x, y),
            topi.where(x > 3, x, y),
            topi.concatenate([x, topi.reshape(y, (3, 1))]),
        ]

    expected = [a * b, a - b, a < b, np.maximum(a, b), np.where(a > 3, a, b), np.concatenate([a, b[:, None]])]
    for got, wanted in zip(computed(define, a, b), expected, strict=True):
        assert_array_equal(got, wanted, strict=True)


def test_a_negative_number_stays_negative_beside_an_unsigned_tensor():
    assert computed(lambda x: x > -1, ends("uint32")).all()
    assert computed(lambda x: x + 1, ends("uint64")).dtype == "uint64"
    with pytest.raises(TypeError, match="no integer type holds both"):
        te.placeholder((2,), "uint64") + te.placeholder((2,), "int8")


def test_integers_divide_to_float64_as_tensors_and_are_refused_as_scalars():
    x = np.uint8([1, 128, 255])
    for define in (lambda a: a / 255, lambda a: topi.divide(a, 255)):
        assert_array_equal(computed(define, x), x / 255, strict=True)
    for dtype in ("uint8", "uint32", "bool"):
        with pytest.raises(treadle.TreadleError, match="ambiguous"):
            tir.Var("a", dtype) / 2


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "int32"])
@pytest.mark.parametrize("length", [35, 700])
def test_sums_and_products_of_narrow_integers_do_not_wrap(dtype, length):
    x = np.full((2, length), True if dtype == "bool" else np.iinfo(dtype).max, dtype)
    total, product = computed(lambda a: [topi.sum(a, 1), topi.prod(a, 0)], x)
    assert_array_equal(total, x.sum(1), strict=True)
    assert_array_equal(product, x.prod(0), strict=True)


def test_products_take_a_type_that_holds_both_operands_and_the_sum():
    a, b = np.full((1, 2, 3, 3), 200, "uint8"), np.full((1, 2, 3, 3), -100, "int8")
    results = computed(lambda x, y: [topi.nn.conv2d(x, y, 1, 0, 1), topi.matmul(y, y), topi.matmul(x, y * 0.125)], a, b)
    assert [r.ravel()[0] for r in results] == [-360_000, 30_000, -7500]


def test_a_sum_of_conditions_counts():
    k = te.reduce_axis((0, 300), "k")
    assert computed(lambda x: te.compute((), lambda: te.sum(x[k] >= 10, k)), np.arange(300.0)) == 290


def test_python_floats_and_indices_take_float64_when_they_meet_one():
    def define(x):
        def element(i):
            window = te.if_then_else(i / 10.0 <= 0.3, -0.1, te.exp(-te.sqrt(i * (np.pi / x.shape[0]))))
            return x[i] * window + (i * 0.7).astype("float64")

        return te.compute(x.shape, element)

    i = np.arange(50)
    expected = np.where(i / 10 <= 0.3, -0.1, np.exp(-np.sqrt(i * (np.pi / 50)))) + i * 0.7
    assert_allclose(computed(define, np.ones(50)), expected, rtol=1e-14)


def test_a_float32_that_was_asked_for_stays_one():
    def define(x):
        return te.compute(x.shape, lambda i: x[i] * (i * tir.const(0.1, "float32")) + i.astype("float32") / 3)

    i = np.arange(9, dtype="float32")
    assert_array_equal(computed(define, np.ones(9)), (i * np.float32(0.1)).astype("float64") + i / np.float32(3))


def test_a_count_is_not_rounded_to_a_narrow_float():
    assert computed(lambda x: x / 100_000, np.float16([50_000])).tolist() == [
        np.float16(np.float16(50_000) / np.float32(1e5))
    ]


def test_argmax_of_nothing_or_of_too_much():
    with pytest.raises(ValueError, match="no extreme"):
        topi.argmin(te.placeholder((3, 0)), 1)
    assert topi.argmax(te.placeholder((1 << 16, 1 << 15), "int8")).dtype == "int64"
    x = te.placeholder((te.var("n"), te.var("m")), "int8", "x")
    y = topi.argmax(x)
    for module in (treadle.compile([x, y]), treadle.build(te.create_prim_func([x, y]))):
        module(np.int8([[1, 2], [7, 3]]), place := np.zeros((), "int32"))
        assert place == 2
        with pytest.raises(treadle.TreadleError, match="no extreme"):
            module(np.zeros((3, 0), "int8"), place)
        with pytest.raises(treadle.TreadleError, match="declare its sizes as int64"):
            module(np.zeros((1 << 16, 1 << 15), "int8"), place)


def test_integer_operators_of_a_model_are_exact():
    big = 2**62 + 1
    x = np.array([[big, big + 2, big + 5], [-big, -big - 1, -big - 1], [-1, 0, 0]])
    assert run_text("y = ReduceMean<keepdims=0>(x, a)", {"x": x}, a=[1])[0].tolist() == [big + 2, -big, 0]
    base, exponent = np.array([3, -1, -1, 2, 0, 7]), np.array([39, 2**53 + 1, -3, -1, 0, 100])
    wrapped = (7**100 + 2**63) % 2**64 - 2**63
    assert run_text("y = Pow(x, n)", {"x": base, "n": exponent})[0].tolist() == [3**39, -1, -1, 0, 1, wrapped]
    assert run_text("y = Pow(x, n)", {"x": base[:1]}, n=np.float32(39))[0].tolist() == [3**39]
    a = np.array([[2**55 + 1]])
    assert run_text("y = Gemm<alpha=2.0, beta=3.0>(a, b, a)", {"a": a}, b=[[1]])[0].tolist() == [[5 * (2**55 + 1)]]
    (y,) = run_text("r = Range(a, b, c)  y = Add(r, x)", {"x": np.array(0)}, a=0, b=2**60 + 1, c=2**59)
    assert y.tolist() == [0, 2**59, 2**60]
