"""Rewrites keep the written maths: division, scales, and Winograd's method behind its guard."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.common import compiled, computed
from support.models import run_text

import treadle
from treadle import te, topi
from treadle.errors import ArgumentError
from treadle.kernel.request import spec_of
from treadle.target.math_mode import Math
from treadle.tuning import winners

RANDOM = np.random.default_rng(0)
EPS = np.finfo("float32").eps


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_shared_divisor_gives_correctly_rounded_quotients(dtype):
    divisors = np.array([*range(1, 200), 1e-42, 3e38, 0, np.inf], dtype)[:, None]
    with np.errstate(all="ignore"):
        x = (divisors * np.arange(-20, 44)).astype(dtype)
        assert_array_equal(computed(lambda a, b: a / b, x, divisors), x / divisors)


def test_a_gpu_divides_too():
    x, d = te.placeholder((64, 64), name="x"), te.placeholder((64, 1), name="d")
    explained = [treadle.compile([x, d, x / d], "cuda", fast_math=fast).get_source() for fast in (False, True)]
    assert ["1.0f /" in text for text in explained] == [False, True]


def test_a_scale_runs_after_the_product_and_its_offset():
    x, w = np.float32([[3e6, 2]]), np.ones((2, 5), "float32")
    nodes = "p = Gemm(x, w, b)  y = Mul(p, s)"
    (y,) = run_text(nodes, {"x": x}, w=w, b=np.full(5, -3e6, "float32"), s=np.float32(0.007))
    assert_array_equal(y, np.full((1, 5), 2 * np.float32(0.007)))


def convolved(x, w):
    padded = np.pad(x[0].astype("float64"), [(0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    return np.einsum("cyxrs,kcrs->kyx", windows, w.astype("float64"))


@pytest.fixture(scope="module")
def convolution():
    x, w = te.placeholder((1, 32, 18, 17), name="x"), te.placeholder((32, 32, 3, 3), name="w")
    y = topi.nn.conv2d(x, w, 1, 1, 1)
    s = te.create_schedule(y.op)
    doubted = next(t for t in s.winograd(y, 4, guarded=True) if t.name.endswith("doubted"))
    module = treadle.build(s, [x, w, y, doubted])

    def run(data, weights):
        result, rows = np.empty((1, 32, 18, 17), "float32"), np.empty((1, 5), "float32")
        module(data, weights, result, rows)
        return result[0], rows[0] > 0

    return run


def changed(array, where, value):
    array = array.copy()
    array[where] = value
    return array


NOISE, TRAINED = RANDOM.standard_normal((1, 32, 18, 17), "float32"), RANDOM.laplace(size=(32, 32, 3, 3)).astype("f")
BOX = np.s_[:, :, 5:9, 6:11]
DATA = {
    "noise": NOISE,
    "relu": NOISE.clip(0),
    "flat": np.full_like(NOISE, 0.7),
    "zeros": 0 * NOISE,
    "mask": changed(0 * NOISE, BOX, 1),
    **{f"ground {level}": changed(level * np.abs(NOISE), BOX, 1) for level in (0.3, 0.2, 0.1, 0.01, 1e-6)},
    "sparse": NOISE * (RANDOM.random(NOISE.shape) < 0.02),
    "lattice": changed(1e-4 * NOISE, np.s_[:, :, ::3, ::3], 1),
    "one channel": changed(1e-5 * NOISE, np.s_[:, 3], NOISE[:, 4].clip(0)),
    "outlier": changed(NOISE, (0, 3, 6, 9), 1e6),
    "nan": changed(NOISE, (0, 3, 6, 9), np.nan),
    "infinity": changed(NOISE, (0, 3, 6, 9), -np.inf),
    "huge": NOISE * np.float32(1e35),
    "tiny": changed(0 * NOISE, BOX, 1e-30),
}
WEIGHTS = {
    "trained": TRAINED,
    "positive": np.abs(TRAINED),
    "box": np.full_like(TRAINED, 1 / 9),
    "identity": changed(0 * TRAINED, np.s_[range(32), range(32), 1, 1], 0.5),
    "near identity": changed(1e-4 * TRAINED, np.s_[range(32), range(32), 1, 1], 0.5),
    "one tap": changed(1e-3 * TRAINED, np.s_[:, :, 0, 2], TRAINED[:, :, 0, 0]),
    "blur": np.broadcast_to(np.outer([0.08, 0.84, 0.08], [0.08, 0.84, 0.08]), TRAINED.shape).astype("f"),
    "pruned": TRAINED * (RANDOM.random(TRAINED.shape) < 0.1),
    "dead filter and channel": changed(changed(TRAINED, 5, 0), np.s_[:, 3], 0),
    "infinite": changed(TRAINED, (2, 3, 0, 0), np.inf),
}


@pytest.mark.parametrize("weights", WEIGHTS)
def test_guarded_winograd_errs_by_little_more_than_each_results_own_terms(convolution, weights):
    w = np.ascontiguousarray(WEIGHTS[weights])
    for name, x in DATA.items():
        with np.errstate(all="ignore"):
            got, exact, size = convolution(x, w)[0], convolved(x, w), convolved(np.abs(x), np.abs(w))
            is_finite = np.isfinite(exact)
            assert_array_equal(got[~is_finite], exact[~is_finite], name)
            assert (np.abs(got - exact) <= 128 * EPS * size + 1e-42)[is_finite].all(), name


def test_the_guard_passes_ordinary_data_and_fails_only_the_rows_that_it_must(convolution):
    for data in ("noise", "relu", "flat", "zeros"):
        for weights in ("trained", "dead filter and channel"):
            assert not convolution(DATA[data], WEIGHTS[weights])[1].any(), (data, weights)
    assert convolution(DATA["nan"], TRAINED)[1].tolist() == [False, True, False, False, False]


@pytest.mark.parametrize("constant", [True, False])
def test_compile_guards_winograd_and_whole_weights_give_exact_sums(constant):
    x, w = RANDOM.integers(0, 9, (1, 32, 20, 20)).astype("f"), RANDOM.integers(1, 4, (32, 32, 3, 3)).astype("f")
    data, weights = te.placeholder(x.shape, name="x"), te.placeholder(w.shape, name="w")
    tensors = [data, weights, topi.nn.conv2d(data, weights, 1, 1, 1)]
    kernel = treadle.compile(tensors, "llvm -num-cores=1", constants={weights: w} if constant else {})
    assert "doubted" in kernel.explain()
    assert_array_equal(kernel(x, *[w][constant:])[0], convolved(x, w))


def test_strict_and_fast_math_exclude_each_other():
    with pytest.raises(ArgumentError, match="only one of them"):
        compiled(lambda x: x + 1, np.ones(2), strict=True, fast_math=True)


@pytest.mark.parametrize(("dtype", "steps"), [("float32", [["HS", 2, 1]]), ("float16", [])])
def test_a_first_version_winner_that_breaks_the_contract_needs_fast_math(dtype, steps, tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    x, d = te.placeholder((2, 8), dtype, "x"), te.placeholder((2, 1), dtype, "d")
    tensors = [x, d, x / d]
    path = winners.winner_paths(spec_of(tensors)[0])[-1]
    path.parent.mkdir()
    path.write_text(json.dumps({"version": 1, "steps": steps, "constants": 0, "explanation": "Stored."}))
    assert treadle.compile(tensors, fast_math=True).explain() == "Stored."
    kernel = treadle.compile(tensors)
    assert kernel.explain() != "Stored."
    assert_allclose(kernel(np.full((2, 8), 41, dtype), np.full((2, 1), 41, dtype)), 1, rtol=0)


def test_a_winner_under_fast_math_leaves_the_default_one_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    x = te.placeholder((8,), name="x")
    tensors = [x, x + 1]
    for mode in (Math.DEFAULT, Math.FAST):
        winners.store_winner(spec_of(tensors)[0], winners.Winner([], mode.name), mode)
    assert [treadle.compile(tensors, fast_math=fast).explain() for fast in (False, True)] == ["DEFAULT", "FAST"]
    assert treadle.compile(tensors, strict=True).explain().startswith("Planned")
