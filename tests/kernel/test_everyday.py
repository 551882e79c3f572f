"""Scalars, copies of kernels, other libraries' tensors, and all that `numpy.einsum` takes."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.common import compiled

import treadle
from treadle import te
from treadle.errors import ArgumentError
from treadle.ir.dtype import canonical
from treadle.kernel import einsum_kernels

RANDOM = np.random.default_rng(0)
A, B = RANDOM.standard_normal((3, 4), "float32"), RANDOM.standard_normal((4, 5), "float32")


def test_scalars_and_sizes_are_arguments():
    x, step, n = te.placeholder((), name="x"), te.var("step", "float64"), te.var("n")
    kernel = treadle.compile([x, step, n, te.compute((n,), lambda i: x() + i * step)])
    assert (
        kernel(1, 0.5, 3).tolist()
        == kernel(np.float32(1), np.array(0.5), np.int64(3), np.empty(3)).tolist()
        == [1, 1.5, 2]
    )
    with pytest.raises(TypeError, match="n must be a number of type int32"):
        kernel(1, 0.5, 2.5)


@pytest.mark.parametrize("clone", [lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy])
def test_kernels_and_modules_can_be_copied(clone):
    a, b = te.placeholder(A.shape, name="a"), te.placeholder(B.shape, name="b")
    kernel = treadle.compile([a, b, c := treadle.topi.matmul(a, b)], constants={b: B})
    expected = kernel(A)
    assert_array_equal(clone(kernel)(A), expected)
    assert clone(kernel).export_c().source == kernel.export_c().source
    clone(treadle.build(te.create_schedule(c.op), [a, b, c]))(A, B, out := np.empty_like(expected))
    assert_allclose(out, expected, atol=1e-5)
    on_gpu = treadle.compile([a, b, c], "cuda")
    assert clone(on_gpu).get_source() == on_gpu.get_source()


def test_bfloat16_passes_through_dlpack():
    x = np.array([1.5, -2], canonical("bfloat16"))

    class Foreign:
        __dlpack__ = treadle.nd.array(x).__dlpack__

    assert compiled(lambda a: a + a, x)(Foreign()).tolist() == [3, -4]


def test_torch_parameters_bfloat16_and_pending_negations():
    torch = pytest.importorskip("torch")
    kernel, weight = (
        compiled(lambda a: a + a, np.ones(2, canonical("bfloat16"))),
        torch.nn.Parameter(torch.ones(2).bfloat16()),
    )
    with pytest.raises(TypeError, match="no_grad"):
        kernel(weight)
    with torch.no_grad():
        assert kernel(weight).dtype == torch.bfloat16 and kernel(torch._neg_view(weight)).tolist() == [-2, -2]
        with pytest.raises(ArgumentError, match="must be writable"):
            kernel(weight, torch._neg_view(torch.zeros(2).bfloat16()))
    z = torch.tensor([1 + 2j])
    assert treadle.einsum("i,i", z.conj(), z) == 5


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ((A, [0, 1], B, [1, 2]), {}),
        ((A, [..., 30], B, [30, 2], [2, ...]), {"optimize": "greedy"}),
        (("ij,jk", A, B), {"dtype": "float64", "order": "F"}),
        (("ij,jk", A * 9, B * 9), {"dtype": np.int16, "casting": "unsafe"}),
        (("ij,jk", A > 0, B > 0), {}),
        (("ij,jk", A + 1j * A[::-1], B), {}),
        (("ij,jk,k->", A + 2j, (B * 1j - 1).astype("complex128"), B[0] * 1j), {}),
        (("ij->ji", (A + 2j)[::-1, ::2]), {}),
        (("ij,", A, 2), {}),
        (("ij,jk", np.broadcast_to(A[0], (3, 4)), B[::-1, ::-2]), {}),
        (("ij->i", np.broadcast_to(A[:, :1], (3, 7))), {}),
    ],
)
def test_einsum_takes_what_numpy_takes(arguments, options):
    got, expected = treadle.einsum(*arguments, **options), np.einsum(*arguments, **options)
    assert_allclose(got, expected, atol=1e-5, strict=True)
    assert "order" not in options or got.flags.f_contiguous


def test_einsum_casts_only_as_it_is_allowed_to():
    with pytest.raises(TypeError, match="operand 0 of dtype float32 cannot become int32"):
        treadle.einsum("ij", A, dtype="int32")
    out = treadle.einsum("ij->ji", A.astype("float64"), out=np.empty((4, 3), "float32"), casting="same_kind")
    assert_array_equal(out, A.T)


def test_einsum_reads_a_view_where_it_lies():
    signal, taps = RANDOM.standard_normal(40_000), RANDOM.standard_normal(300)
    windows = np.lib.stride_tricks.sliding_window_view(signal, 300)[::-2]
    assert_allclose(treadle.einsum("ij,j", windows, taps), np.correlate(signal, taps)[::-2], atol=1e-10)
    tracemalloc.start()
    treadle.einsum("ij,j", windows, taps)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < signal.nbytes


def test_new_lengths_share_a_kernel_until_one_is_called_often(monkeypatch):
    builds, real = [], einsum_kernels.compile
    monkeypatch.setattr(einsum_kernels, "compile", lambda *args, **options: builds.append(1) or real(*args, **options))
    for n in range(70, 90):
        a, b = RANDOM.integers(0, 9, (n, 2 * n))[:, ::2], RANDOM.integers(0, 9, (n, 3))
        assert_array_equal(treadle.einsum("pq,qr->rp", a, b), (a @ b).T)
    assert len(builds) == 3
    for _ in range(10_000):
        result = treadle.einsum("pq,qr->rp", a, b)
    assert len(builds) == 4 and (result == (a @ b).T).all()
