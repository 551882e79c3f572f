"""Running totals, scatters and sorts: compiled, in the oracle, and in NumPy."""

import numpy as np
import pytest

import treadle
from treadle import ops, te
from treadle.reference.check import check_kernel

RANDOM = np.random.default_rng(0)


def compiled(define, *arrays):
    inputs = [te.placeholder([te.size_var("n"), *x.shape[1:]], x.dtype.name, f"x{at}") for at, x in enumerate(arrays)]
    kernel = treadle.compile(tensors := [*inputs, define(*inputs)])
    check_kernel(kernel, tensors, dict(zip(inputs, arrays)))
    return kernel


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint32"])
def test_sorts_are_stable_and_put_nan_last(dtype):
    def data(*shape):
        x = RANDOM.integers(-9, 9, shape).astype(dtype)
        return (
            np.where(x > 5, RANDOM.choice([np.nan, -np.nan, np.inf, -0.0], shape), x).astype(dtype)
            if "float" in dtype
            else x
        )

    kernel = compiled(lambda x: ops.argsort(x, 0), data(7, 3))
    for x in (data(length, 3) for length in (0, 1, 48, 49, 5000)):
        np.testing.assert_array_equal(kernel(x), np.argsort(x, 0, kind="stable"))


def test_the_largest_few_of_a_row_that_keeps_rising():
    x = np.arange(3000, dtype="float32") // 2
    assert compiled(lambda x: ops.topk(x, 3).indices, x)(x).tolist() == [2998, 2999, 2996]


def test_a_running_total_takes_in_the_stage_before_it():
    x = RANDOM.standard_normal((6, 5), "float32")
    kernel = compiled(lambda x: ops.cumulative_sum(x * 2, 0, exclusive=True, reverse=True), x)
    np.testing.assert_allclose(kernel(x), (np.cumsum(x[::-1], 0)[::-1] - x) * 2, atol=1e-5)
    assert "T_multiply" not in kernel.explain().partition("\n\n")[2]


def test_a_scatter_adds_repeats_and_checks_its_places():
    places = RANDOM.integers(-8, 8, 1000)
    kernel = compiled(lambda i: ops.index_add(ops.full([8], 0, "int64"), i, 1), places)
    np.testing.assert_array_equal(kernel(places), np.bincount(places % 8))
    with pytest.raises(IndexError, match="the index is 8"):
        kernel(np.array([0, 8]))
