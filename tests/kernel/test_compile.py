import os

import numpy as np
import pytest
from support.common import check_compiled, matmul, rand, run_python

import treadle
from treadle import te
from treadle.runtime import cache


@pytest.mark.parametrize(
    "shape",
    [
        (128, 128, 128),
        (97, 1013, 101),
        (1, 600, 700),
        (700, 600, 1),
        (20, 9000, 20),
        (300, 3, 300),
        (5, 0, 5),
        (0, 4, 4),
    ],
)
def test_matmul(shape):
    check_compiled(matmul(*shape))


@pytest.mark.parametrize("dtype", ["float64", "float16", "int8", "int32", "uint64", "bool"])
def test_matmul_in_other_types(dtype):
    check_compiled(matmul(19, 40, 70, dtype))


def test_an_epilogue_is_fused_and_explained():
    a, b, c = matmul(100, 3000, 90)
    bias = te.placeholder((90,), name="bias")
    shifted = te.compute(c.shape, lambda i, j: c[i, j] + bias[j], "shifted")
    text = check_compiled([a, b, bias, te.compute(c.shape, lambda i, j: te.max(shifted[i, j], 0.0), "D")]).explain()
    assert "never stored: C, shifted" in text and "register tile" in text and "vectorize" in text


def test_one_kernel_serves_every_size():
    m, k, n = te.var("m"), te.var("k"), te.var("n")
    kernel = treadle.compile(matmul(m, k, n), hints={m: 128, k: 300, n: 200})
    for rows, depth, width in [
        (128, 300, 200),
        (1, 1, 1),
        (131, 700, 37),
        (5, 0, 3),
        (0, 3, 3),
        *((r, 9, r + 11) for r in range(2, 8)),
    ]:
        a, b = rand(rows, depth), rand(depth, width, seed=1)
        np.testing.assert_allclose(kernel(a, b), a @ b, atol=1e-4)
    with pytest.raises(ValueError, match=r"B must have extent 4 \(k, from axis 1 of A\)"):
        kernel(rand(3, 4), rand(5, 6))


def test_convolution_with_padding_and_softmax():
    x, w = te.placeholder((5, 20, 20), name="x"), te.placeholder((9, 5, 3, 3), name="w")
    inside = lambda i: te.all(i >= 1, i <= 20)  # noqa: E731
    padded = te.compute(
        (5, 22, 22), lambda c, i, j: te.if_then_else(te.all(inside(i), inside(j)), x[c, i - 1, j - 1], 0.0)
    )
    c, dy, dx, r, s = (te.reduce_axis((0, n)) for n in (5, 3, 3, 20, 20))
    y = te.compute((9, 20, 20), lambda f, i, j: te.sum(padded[c, i + dy, j + dx] * w[f, c, dy, dx], axis=[c, dy, dx]))
    top = te.compute((9, 20), lambda f, i: te.max(y[f, i, r], axis=r))
    e = te.compute(y.shape, lambda f, i, j: te.exp(y[f, i, j] - top[f, i]))
    total = te.compute((9, 20), lambda f, i: te.sum(e[f, i, s], axis=s))
    check_compiled([x, w, te.compute(y.shape, lambda f, i, j: e[f, i, j] / total[f, i])])


def test_long_chains_and_long_sums():
    a = current = te.placeholder((50,), name="A")
    for _ in range(300):
        current = te.compute((50,), lambda i: current[i] * 0.5 + current[i] * 0.25 + 1.0)
    check_compiled([a, current])
    check_compiled([a, te.compute((10,), lambda i: sum(a[i + n % 40] * (n / 1000) for n in range(2000)))])


def test_a_sum_of_millions_stays_accurate():
    a, k = te.placeholder((1 << 25,)), te.reduce_axis((0, 1 << 25))
    assert treadle.compile([a, te.compute((), lambda: te.sum(a[k], axis=k))])(np.ones(1 << 25, "float32")) == 1 << 25


def test_calling_conventions():
    a = te.placeholder((6, 4), name="A")
    b = te.compute(a.shape, lambda i, j: a[i, j] + 1.0, "B")
    kernel, x = treadle.compile([a, b, te.compute(a.shape, lambda i, j: b[i, j] * 2.0, "C")]), rand(4, 6).T
    np.testing.assert_allclose(kernel(x), [x + 1, (x + 1) * 2])
    outputs = np.empty((6, 4), "float32"), np.empty((6, 4), "float32")
    assert all(given is returned for given, returned in zip(outputs, kernel(x, *outputs), strict=True))
    assert all(isinstance(result, treadle.nd.NDArray) for result in kernel(treadle.nd.array(x)))
    with pytest.raises(TypeError, match=r"takes 1 inputs \(A: float32\[6, 4\]\), optionally followed by 2 outputs"):
        kernel(x, outputs[0])
    with pytest.raises(ValueError, match="output C must be C-contiguous"):
        kernel(x, outputs[0], x.copy("F"))
    with pytest.raises(ValueError, match="output B overlaps C"):
        kernel(x, outputs[0], outputs[0])


def test_constants_are_fixed_at_compile_time():
    a, b, c = matmul(9, 30, 20)
    x, first, second = rand(9, 30), rand(30, 20), rand(30, 20, seed=1)
    expected = x @ first, x @ second
    kernels = [treadle.compile([a, b, c], constants={b: weights}) for weights in (first, second)]
    first[:] = 0
    np.testing.assert_allclose([kernel(x) for kernel in kernels], expected, atol=1e-5)
    with pytest.raises(
        ValueError, match=r"constant B must be float32 of shape \(30, 20\), got float32 of shape \(9, 30\)"
    ):
        treadle.compile([a, b, c], constants={b: x})


@pytest.mark.parametrize("bad", [10, -1, 2**31 - 1])
def test_a_gather_index_is_checked_before_anything_is_written(bad):
    table, index = te.placeholder((10, 30), name="table"), te.placeholder((50,), "int32", "index")
    kernel = treadle.compile([table, index, te.compute((50, 30), lambda i, j: table[index[i], j], "rows")])
    data, picks, out = rand(10, 30), np.arange(50, dtype="int32") % 10, np.zeros((50, 30), "float32")
    np.testing.assert_array_equal(kernel(data, picks), data[picks])
    picks[47] = bad
    with pytest.raises(IndexError, match=f"axis 0 of table is out of range: the index is {bad}, and the extent is 10"):
        kernel(data, picks, out)
    assert not out.any()


def test_a_computed_gather_index_is_checked_too():
    table, parts, k = te.placeholder((10,), name="table"), te.placeholder((3, 50001), "int32"), te.reduce_axis((0, 3))
    index = te.compute((50001,), lambda i: te.sum(parts[k, i], axis=k))
    kernel = treadle.compile([table, parts, te.compute((50001,), lambda i: table[index[i]])])
    picks = np.ones((3, 50001), "int32")
    assert (kernel(rand(10), picks) == rand(10)[3]).all()
    picks[0, 50000] = 9
    with pytest.raises(IndexError, match="the index is 11"):
        kernel(rand(10), picks)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a, b, c: treadle.compile(c), "expected a list of tensors"),
        (lambda a, b, c: treadle.compile([a, b]), "nothing to compute"),
        (lambda a, b, c: treadle.compile([a, c, b]), "list the inputs first"),
        (lambda a, b, c: treadle.compile([a, c]), "input B is read but is not among"),
        (lambda a, b, c: treadle.compile([a, a, b, c]), "A is listed twice"),
        (lambda a, b, c: treadle.compile([a, b, c], hints={te.var("m"): 3}), "names no symbolic size"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call(*matmul(4, 4, 4))


PROGRAM = """
    import sys, numpy as np, treadle
    ones = np.ones((9, 9), "float32")
    print(treadle.einsum("ij,jk", ones, ones).sum(), "treadle.lowering" in sys.modules)
"""


def test_a_new_process_finds_the_kernel_on_disk_and_survives_a_damaged_cache(tmp_path):
    environment = {**os.environ, "TREADLE_CACHE_DIR": str(tmp_path)}
    assert [run_python(PROGRAM, env=environment) for _ in range(2)] == ["729.0 True\n", "729.0 False\n"]
    for entry in (tmp_path / "kernels").iterdir():
        entry.write_bytes(entry.read_bytes()[:-9] + b"different")
    assert run_python(PROGRAM, env=environment) == "729.0 True\n"


def test_an_unusable_cache_folder_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path / "file"))
    check_compiled(matmul(3, 3, 3))
    assert cache.cache_folder().is_file()


def test_constants_that_differ_in_one_bit_are_different_kernels():
    a = te.placeholder((4,), "float64")
    scales = 1e-12, np.nextafter(1e-12, 1)
    assert [treadle.compile([a, te.compute((4,), lambda i: a[i] * float(s))])(np.ones(4))[0] for s in scales] == list(
        scales
    )
