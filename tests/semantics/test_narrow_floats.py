"""float16 and bfloat16 are for storage: sums and intermediates are float32, and a cast still rounds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.common import compiled, computed
from support.models import run_text

import treadle
from fuzz import cuda
from treadle import te, topi
from treadle.ir.dtype import canonical

NARROW = ["float16", canonical("bfloat16")]
ROW = np.float16([[300, 1, 2, 3]])
NORMED = ROW / np.sqrt((ROW.astype("float64") ** 2).mean())


def product(a):
    k = te.reduce_axis((0, a.shape[1]), "k")
    return te.compute((a.shape[0],) * 2, lambda i, j: te.sum(a[i, k] * a[j, k], k))


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("strict", [False, True])
def test_a_written_sum_is_float32(dtype, strict):
    ones = np.ones((5, 4096), dtype)
    assert_array_equal(computed(product, ones, strict=strict), np.full((5, 5), 4096, dtype), strict=True)
    assert (treadle.einsum("ik,jk", ones, ones) == 4096).all()


def test_a_written_sum_is_float32_on_a_gpu():
    ones, result = np.ones((3, 4096), "float16"), np.zeros((3, 3), "float16")
    cuda.run_on_cpu(compiled(product, ones, target="cuda"), ones, result)
    assert (result == 4096).all()


def test_a_schedule_by_hand_keeps_its_accumulator_unless_it_is_widened():
    a = te.placeholder((1, 4096), "float16")
    c = product(a)
    s, result = te.create_schedule(c.op), np.zeros((1, 1), "float16")
    for expected in (2048, 4096):
        treadle.build(s, [a, c])(np.ones((1, 4096), "float16"), result)
        assert result == expected
        s.widen(c)


def test_intermediates_do_not_overflow():
    assert_allclose(computed(lambda x: x / topi.sqrt(topi.sum(x * x, 1, True) / 4), ROW), NORMED, rtol=1e-3)
    nodes = "s = Mul(x, x)  m = ReduceMean(s)  r = Sqrt(m)  y = Div(x, r)"
    (y,) = run_text(nodes, {"x": ROW})
    assert y.dtype == "float16"
    assert_allclose(y, NORMED, rtol=1e-3)


def test_a_bias_joins_a_sum_before_it_is_rounded():
    x, w, b = np.full((1, 2, 1, 1), 256, "float16"), np.full((1, 2, 1, 1), 128, "float16"), np.float16([-65504])
    assert run_text("y = Conv(x, w, b)", {"x": x}, w=w, b=b)[0].item() == 32
    assert computed(lambda *t: topi.nn.conv2d(*t[:2], 1, 0, 1) + t[2], x, w, b).item() == 32


def test_a_fully_masked_softmax_is_finite():
    feeds = {"x": np.float16([[-40, -41]]), "mask": np.full((1, 2), -65504, "float16")}
    assert_allclose(run_text("s = Add(x, mask)  y = Softmax(s)", feeds)[0], [[0.731, 0.269]], atol=1e-3)


@pytest.mark.parametrize("narrowing", ["Cast<to=10>(s)", "CastLike(s, x)"])
def test_a_cast_still_rounds(narrowing):
    x = np.float16([2048])
    assert run_text(f"s = Add(x, one)  r = {narrowing}  y = Sub(r, x)", {"x": x}, one=np.float16(1))[0] == 0
    assert run_text("s = Add(x, one)  y = Sub(s, x)", {"x": x}, one=np.float16(1))[0] == 1
    assert computed(lambda a: (a + 1.0).astype("float16") - a, x) == 0
