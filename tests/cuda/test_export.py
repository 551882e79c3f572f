"""Exported CUDA, with its launcher, run on the CPU against a mock of the CUDA runtime."""

import ctypes
import subprocess

import numpy as np
import pytest
from support.cuda_exports import gathered_rows, gathered_rows_case

import treadle
from fuzz.cuda import load_export
from treadle import te
from treadle.errors import ArgumentError

OK, BAD_ARGUMENT, NO_MEMORY, OUT_OF_RANGE, ASSERTION_FAILED, CUDA_ERROR = range(6)
STREAM = ctypes.c_void_p(0x50)


def pointers(*arrays):
    return [ctypes.c_void_p(array.ctypes.data) for array in arrays]


def test_the_launcher_runs_and_reports(tmp_path):
    export = gathered_rows(folder=tmp_path, prefix="my_")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["gather.cu", "gather.h"]
    subprocess.run(["gcc", "-std=c99", "-Wall", "-Werror", "-fsyntax-only", tmp_path / "gather.h"], check=True)
    library, (a, rows, expected) = load_export(export), gathered_rows_case()
    ctypes.c_void_p.in_dll(library, "mock_stream").value = STREAM.value
    b = np.zeros_like(a)

    def run(rows=rows, b=b, n=3):
        status = library.my_gather(*pointers(a, rows), ctypes.c_float(2), *pointers(b), ctypes.c_int64(n), STREAM)
        assert ctypes.c_int.in_dll(library, "mock_allocations").value == 0
        return status

    assert run(n=0) == OK and not b.any()
    assert run() == OK
    np.testing.assert_array_equal(b, expected)
    assert run(rows=rows + 1) == OUT_OF_RANGE
    assert run(n=-1) == run(b=np.zeros(b.size + 1, "float32")[1:]) == BAD_ARGUMENT
    ctypes.c_size_t.in_dll(library, "mock_limit").value = 100
    assert run() == NO_MEMORY


def test_options_of_c_are_refused():
    with pytest.raises(ArgumentError, match="only the plain convention"):
        gathered_rows(convention="packed")


@pytest.mark.slow
def test_a_kernel_exports_with_its_constants():
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-4, 5, shape).astype("float32") for shape in ((9, 20), (20, 12)))
    X, W, k = te.placeholder(x.shape, name="X"), te.placeholder(w.shape, name="W"), te.reduce_axis((0, 20), "k")
    Y = te.compute((9, 12), lambda i, j: te.sum(X[i, k] * W[k, j], k), "Y")
    export = treadle.compile([X, Y], constants={W: w}, target="cuda -arch=sm_90").export_c(name="layer")
    y = np.zeros((9, 12), "float32")
    assert load_export(export).layer(*pointers(x, y), None) == OK
    np.testing.assert_array_equal(y, x @ w)
