"""A masked load stays masked, whatever LLVM learns about its mask and its users."""

import numpy as np
import pytest
from support.common import behind_fences

import treadle
from treadle import te


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rows", [1, 2, 3])
def test_the_tail_of_dot_products(rows, dtype):
    n = te.size_var("n")
    a, b, k = te.placeholder((rows, n), dtype), te.placeholder((n,), dtype), te.reduce_axis((0, n))
    kernel = treadle.compile([a, b, te.compute((rows,), lambda i: te.sum(a[i, k] * b[k], axis=k))], hints={n: 64})
    for size in (1, 17, 131):
        x, y = np.arange(rows * size, dtype=dtype).reshape(rows, size), np.arange(size, dtype=dtype) % 3
        behind_fences(kernel)(x, y, out := np.empty(rows, dtype))
        np.testing.assert_array_equal(out, x @ y)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "float16", "float32"])
@pytest.mark.parametrize("lanes", [2, 3, 16, 64])
def test_a_value_that_several_choices_keep(lanes, dtype):
    n = te.size_var("n")
    a, b, c = (te.placeholder((n,), dtype) for _ in range(3))
    kept = te.placeholder((lanes,), dtype)
    out = te.compute(
        (lanes,),
        lambda i: te.if_then_else(i < n, a[i] + b[i], kept[i]) * te.if_then_else(i < n, c[i] + b[i], kept[i]) + kept[i],
    )
    (schedule := te.create_schedule(out.op))[out].vectorize(out.op.axis[0])
    x, y = np.array([1, 2], dtype), np.full(lanes, 5, dtype)
    behind_fences(treadle.build(schedule, [a, b, c, kept, out]))(x, x + 1, x + 2, y, got := np.empty(lanes, dtype))
    assert got.tolist() == [20, 40] + [30] * (lanes - 2)


@pytest.mark.parametrize(("dtype", "lanes"), [("float64", 8), ("int64", 16), ("float32", 16), ("int32", 32)])
@pytest.mark.parametrize("tail", [1, 3])
def test_a_mask_that_is_constant_in_some_of_its_registers(tail, dtype, lanes):
    a, k = te.placeholder((te.size_var("n"), lanes + tail), dtype), te.reduce_axis((0, 1))
    out = te.compute(a.shape, lambda i, j: te.sum(a[i, j] + 1, axis=k))
    stage = (schedule := te.create_schedule(out.op))[out]
    stage.tile(*stage.split(out.op.axis[0], nparts=4)[::-1], 7, 2)
    stage.vectorize(stage.split(out.op.axis[1], lanes)[1])
    kernel = behind_fences(treadle.build(schedule, [a, out]))
    for rows in (1, 5):
        x = np.arange(rows * (lanes + tail), dtype=dtype).reshape(rows, -1)
        kernel(x, got := np.empty_like(x))
        np.testing.assert_array_equal(got, x + 1)
