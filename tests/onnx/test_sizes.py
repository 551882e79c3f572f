"""One load serves every shape: open dimensions, guards, and sizes that depend on data."""

import concurrent.futures
import gc
import pickle
from unittest import mock

import numpy as np
import pytest
from support.models import (
    convolutional,
    feeds_for,
    no_compiling,
    parsed,
    require_match,
    require_match_at,
    transformer,
)

import treadle
from treadle.errors import ArgumentError
from treadle.runtime import runner


def test_a_transformer_at_any_length(tmp_path):
    model = require_match_at(
        proto := transformer(1), *({"batch": b, "tokens": n} for b, n in [(1, 1), (3, 17), (1, 64)])
    )
    assert model.get_inputs()[0].shape == ("batch", "tokens")
    for batch, tokens in [(0, 5), (2, 0)]:
        assert model.run(None, {"ids": np.zeros((batch, tokens), "int64")})[0].shape == (batch, tokens, 30)
    with pytest.raises(IndexError, match=r"in Gather .* from 'ids' is out of range: the index is 30"):
        model.run(None, {"ids": np.full((1, 4), 30)})
    with pytest.raises(treadle.TreadleError, match=r"tokens must be at most 64; here tokens is 65 \(in 'ids'\)"):
        model.run(None, {"ids": np.zeros((1, 65), "int64")})
    with pytest.raises(MemoryError, match=r"needs .* GiB .* batch is 16777216"):
        model.run(None, {"ids": np.zeros((1 << 24, 64), "int64")})
    model.save(tmp_path / "saved")
    feeds = [feeds_for(model, n, batch=1 + n % 3, tokens=1 + n) for n in range(40)]
    for other in (treadle.load(tmp_path / "saved"), pickle.loads(pickle.dumps(model))):
        require_match(other, proto, feeds[9])
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda feed: model.run(None, feed)[0], feeds))
    assert all((own == model.run(None, feed)[0]).all() for own, feed in zip(together, feeds))
    assert model.profile(seconds=0).seconds > 0


def test_a_model_keeps_its_runner_loaded_when_another_thread_has_linked_it_too():
    model = treadle.onnx.load(parsed("(float[n] x) => (float[n] y) { y = Neg(x) }"))
    with mock.patch.object(runner, "_library", runner._library.__wrapped__):
        model.run(None, {"x": np.ones(2, "float32")})
    gc.collect()
    assert model.run(None, {"x": np.ones(3, "float32")})[0].tolist() == [-1] * 3


@pytest.mark.slow
def test_a_convolutional_network_at_any_image_size():
    calls = ({"batch": b, "h": h, "w": w} for b, h, w in [(1, 1, 1), (2, 7, 30), (1, 45, 16)])
    require_match_at(convolutional("h", "w"), *calls)


def test_a_name_is_one_size_and_shapes_still_fixes_it():
    proto = parsed("(float[n] a, float[n, m] b) => (float[n] y) { s = ReduceSum<keepdims=0>(b) y = Add(a, s) }")
    model = treadle.onnx.load(proto, {"m": 2}, hints={"n": 9})
    assert [port.shape for port in (*model.get_inputs(), *model.get_outputs())] == [("n",), ("n", 2), ("n",)]
    assert model.sample_feeds()["b"].shape == (9, 2)
    with pytest.raises(ArgumentError, match="n is 3 in 'a' but 4 in 'b'"):
        model.run(None, {"a": np.ones(3, "float32"), "b": np.ones((4, 2), "float32")})
    with pytest.raises(ArgumentError, match="hints names 'k'"):
        treadle.onnx.load(proto, hints={"k": 1})


def test_a_size_of_one_broadcasts_though_it_was_guessed_not_to(tmp_path):
    model = treadle.onnx.load(proto := parsed("(float[n] a, float[m] b) => (float[k] y) { y = Sub(a, b) }"))
    model.save(tmp_path / "saved")
    require_match(model, proto, feeds_for(model, n=4, m=1))
    with no_compiling():
        for n, m in [(3, 3), (1, 5), (1, 0), (7, 1)]:
            require_match(model, proto, feeds_for(model, n=n, m=m))
        with pytest.raises(ArgumentError, match=r"in Sub y, .* m is 2 \(in 'b'\), n is 3 \(in 'a'\)"):
            model.run(None, feeds_for(model, n=3, m=2))
    with pytest.raises(ArgumentError, match="load its ONNX file"):
        treadle.load(tmp_path / "saved").run(None, feeds_for(model, n=4, m=1))


def test_a_size_that_is_divided_toward_zero():
    proto = parsed("""(float[n] x) => (float[k] y, int64[1] q) <int64[1] three = {3}, int64[1] two = {2}> {
        n = Shape(x)
        less = Sub(n, three)
        q = Div(less, two)
        y = Slice(x, q, n)
    }""")
    model = treadle.onnx.load(proto)
    with no_compiling():
        require_match(model, proto, feeds_for(model, n=3))
    for n in (2, 0, 9, 1):
        require_match(model, proto, feeds_for(model, n=n))


def test_a_rank_that_depends_on_a_size():
    model = treadle.onnx.load(proto := parsed("(float[n, m] x) => (float y) { y = Squeeze(x) }"))
    for n, m in [(1, 4), (3, 4), (3, 1), (1, 4)]:
        require_match(model, proto, feeds_for(model, n=n, m=m))


def test_sizes_that_pass_through_floats_stay_symbolic():
    text = """(float[1, 1, h, w] x) => (float y) <float[4] scales = {1, 1, 1.5, 0.5}, float seven = {7}> {
        s = Shape(x)  f = Cast<to=1>(s)  m = Mul(f, scales)  d = Div(m, seven)  c = Ceil(d)  n = Cast<to=7>(c)
        y = Resize<coordinate_transformation_mode="asymmetric", mode="linear">(x, "", "", n) }"""
    model = require_match_at(parsed(text), {"h": 14, "w": 14}, {"h": 33, "w": 29})
    assert model._whole().plan.held == [None]


CASES = {
    "nonzero": ("(float[n, m] x) => (int64 y) { r = Relu(x) y = NonZero(r) }", [{"n": 4, "m": 5}, {"n": 0, "m": 2}]),
    "range": (
        "(float a, float b) => (float y) <float step = {0.7}> { r = Range(a, b, step) y = Mul(r, r) }",
        [{"a": np.float32(1), "b": np.float32(end)} for end in (9, -3, 300)],
    ),
    "reshape": (
        "(float[n, m] x, int64[3] s) => (float y) { r = Reshape(x, s) y = Softmax(r) }",
        [{"n": 4, "m": 6, "s": np.array(s)} for s in ([2, -1, 3], [0, 3, 2], [-1, 1, 1])],
    ),
    "slice": (
        '(float[n] x, int64[1] a, int64[1] b, int64[1] s) => (float y) { y = Slice(x, a, b, "", s) }',
        [
            {"n": 9, **dict(zip("abs", np.array(own)[:, None]))}
            for own in ([1, 2**63 - 1, 2], [-1, -(2**63), -3], [5, 2, 1], [-100, -100, -1])
        ],
    ),
    "compress": (
        "(float[n] x, float[n, 3] t) => (float y) <float z = {0}> { k = Greater(x, z) y = Compress<axis=0>(t, k) }",
        [{"n": 1}, {"n": 50}],
    ),
    "unique": (
        "(int64[n] x) => (int64 y, int64 i, int64 j, int64 c) { y, i, j, c = Unique<sorted=0>(x) }",
        [{"n": 1}, {"n": 300}],
    ),
    "topk": (
        "(int64[2, n] x, int64[1] k) => (int64 v, int64 i) { v, i = TopK(x, k) }",
        [{"n": n, "k": np.array([k])} for n, k in [(5, 5), (3000, 3), (3000, 700), (4, 0)]],
    ),
    "suppression": (
        """(float[1, n, 4] b, float[1, 3, n] s) => (int64 y) <int64[1] k = {40}, float[1] o = {0.3}, float[1] t = {0.1}>
        { y = NonMaxSuppression(b, s, k, o, t) }""",
        [{"n": 1}, {"n": 400}],
    ),
    "scales": (
        "(float[1, 1, 5, 9] x, float[4] s) => (float y) { y = Resize<coordinate_transformation_mode="
        '"asymmetric", nearest_mode="floor">(x, "", s) }',
        [{"s": np.float32([1, 1, *own])} for own in ([0.6, 2], [1.7, 1 / 3])],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_size_that_depends_on_data(name):
    text, calls = CASES[name]
    require_match_at(parsed(text.replace("=> (float y)", "=> (y)").replace("(int64 y)", "(y)")), *calls)


def test_data_that_gives_a_bad_size_is_an_error_and_the_model_stays_usable():
    model = treadle.onnx.load(parsed("(int64[2] s) => (y) { y = ConstantOfShape(s) }"))
    with pytest.raises(ArgumentError, match=r"ConstantOfShape y, .* negative extent.* s\[1\] is -2"):
        model.run(None, {"s": [3, -2]})
    for shape in ([1 << 20, 1 << 20], [1 << 40, 1 << 40]):
        with pytest.raises(MemoryError):
            model.run(None, {"s": shape})
    assert model.run(None, {"s": [2, 1]})[0].tolist() == [[0], [0]]
