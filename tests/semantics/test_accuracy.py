"""Long sums, flat rows, small arguments, floored quotients and resizing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.common import compiled, computed
from support.models import run_text

import treadle
from fuzz import cuda
from treadle import te, topi


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((3_000_001,), 0), ((3, 400_000), 1), ((300_000, 9), 0), ((2, 3, 200_003), (0, 2)), ((5, 3000), 1)],
)
def test_a_long_sum_of_equal_terms(shape, axis, dtype):
    x = np.full(shape, 0.1, dtype)
    got = computed(lambda a: topi.sum(a, axis), x)
    assert_allclose(got, float(x.flat[0]) * (x.size // got.size), rtol=4 * np.finfo(dtype).eps)


def test_a_sum_of_any_length_keeps_its_digits_and_its_infinities():
    x = te.placeholder((te.var("n"),), name="x")
    kernel = treadle.compile([x, topi.sum(x)])
    for length in (0, 1, 1000, 5_000_003):
        assert_allclose(kernel(np.full(length, 0.7, "float32")), float(np.float32(0.7)) * length, rtol=5e-7)
    assert kernel(np.float32([1] * 900 + [np.inf] + [1] * 9000)) == np.inf


def test_long_products():
    x = np.full(2_000_000, 0.1, "float32")
    assert_allclose(treadle.einsum("i,i", x, x), float(x[0]) ** 2 * len(x), rtol=5e-7)
    rows = x.reshape(4, -1)
    assert_allclose(treadle.einsum("ik,jk", rows, rows), float(x[0]) ** 2 * rows.shape[1], rtol=1e-5)


@pytest.mark.parametrize(("shape", "axis"), [((2, 300_000), 1), ((3000, 64), 0)])
def test_a_long_sum_on_a_gpu(shape, axis):
    x, result = np.full(shape, 0.1, "float32"), np.zeros(shape[1 - axis], "float32")
    cuda.run_on_cpu(compiled(lambda a: topi.sum(a, axis), x, target="cuda"), x, result)
    assert_allclose(result, float(x.flat[0]) * shape[axis], rtol=1e-6)


def test_a_compensated_accumulator_by_hand():
    x, k = te.placeholder((3, 100_001), name="x"), te.reduce_axis((0, 100_001), "k")
    y = te.compute((3,), lambda i: te.sum(x[i, k], k, init=5.0))
    s = te.create_schedule(y.op)
    outer, inner = s[y].split(k, 8)
    s[y].reorder(outer, y.op.axis[0], inner)
    s[y].accumulate(inner, compensated=True)
    treadle.build(s, [x, y])(np.full((3, 100_001), 0.1, "float32"), result := np.zeros(3, "float32"))
    assert_allclose(result, 10_005.1, rtol=2e-7)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_flat_row_normalises_to_zero(dtype):
    x = np.broadcast_to(np.array([777.7, -0.1, 3e4], dtype)[:, None], (2, 3, 1003)).copy()
    assert not computed(topi.nn.layer_norm, x).any()
    ones = {"row": np.ones(1003, dtype), "each": np.ones(3, dtype), "none": np.zeros(3, dtype)}
    for nodes in (
        "y = LayerNormalization(x, row)",
        "y = InstanceNormalization(x, each, none)",
        "y = GroupNormalization<num_groups=3>(x, each, none)",
        "y = MeanVarianceNormalization<axes=[2]>(x)",
        "m = ReduceMean(x, last)  y = Sub(x, m)",
    ):
        assert not run_text(nodes, {"x": x}, last=[2], **ones)[0].any(), nodes


@pytest.mark.parametrize("operator", ["Elu<alpha=2.0>", "Celu<alpha=2.0>", "Selu<alpha=2.0, gamma=1.0>"])
def test_exponential_units_near_zero_and_far_from_it(operator):
    x = -np.float32([1e-30, 1e-8, 1e-4, 0.5, 30, np.inf])
    expected = 2 * np.expm1(x.astype("float64") / (2 if "Celu" in operator else 1))
    assert_allclose(run_text(f"y = {operator}(x)", {"x": x})[0], expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_floor_divide_is_numpys(dtype):
    a = np.array([1, -1, 2, 0, 6, -7.5, 0.3, np.inf, np.nan], dtype)[:, None]
    b = np.array([0.1, -0.1, 0.4, 3, 0, np.inf, -np.inf], dtype)
    with np.errstate(all="ignore"):
        assert_array_equal(computed(topi.floor_divide, a, b), a // b)


@pytest.mark.parametrize(("scale", "expected"), [(0.6, [0, 1, 3, 5, 6, 8]), (0.1, [0]), (0.2, [0, 5])])
def test_a_nearest_scale_means_the_fraction_that_it_was_rounded_from(scale, expected):
    nodes = 'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , s)'
    assert run_text(nodes, {"x": np.arange(10.0)}, s=np.float32([scale]))[0].tolist() == expected


def test_a_cropped_resize_ends_on_its_region_and_integers_are_rounded():
    nodes = 'y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(x, roi, s)'
    x = np.arange(11, dtype="int32") * 10
    (y,) = run_text(nodes, {"x": x}, roi=np.float32([0.3, 1]), s=np.float32([0.4]))
    assert_array_equal(y, np.int32([30, 53, 77, 100]), strict=True)


def test_a_neighbour_of_no_weight_spreads_no_nan():
    nodes = 'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , , n)'
    assert_array_equal(run_text(nodes, {"x": np.float32([1, np.nan, 3])}, n=[5])[0], [1, *[np.nan] * 3, 3])
