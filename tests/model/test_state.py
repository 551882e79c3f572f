"""Models that keep their caches from step to step."""

import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from support.models import decoder, no_compiling, parsed, require_match

import treadle
from treadle.errors import ArgumentError, BoundsError

NAMES = ["past_key_values.0.key", "past_key_values.0.value"]
CONCAT = """(float[b, n, 2] x, int64 i, float[b, past, 2] "past_key_values.0") => (y, "present.0") {
    "present.0" = Concat<axis=1>("past_key_values.0", x)
    y = Gather<axis=1>("present.0", i) }"""


@pytest.fixture(scope="module")
def model():
    return treadle.onnx.load(decoder())


def steps(counts, batch=2, seed=0):
    for count, total in zip(counts, np.cumsum(counts)):
        ids = np.random.default_rng([seed, total]).integers(0, 40, (batch, count))
        yield {"input_ids": ids, "attention_mask": np.ones((batch, total), "int64")}


def test_steps_give_what_explicit_caches_do(model):
    state, caches = model.stateful(), dict.fromkeys(NAMES, np.zeros((1, 2, 0, 16), "float32"))
    assert [port.name for port in (*state.get_inputs(), *state.get_outputs())] == [
        "input_ids",
        "attention_mask",
        "logits",
    ]
    with no_compiling():
        for feeds in steps([5, 1, 1, 57, 1, 70, 1], batch=1):
            require_match(model, decoder(), feeds | caches)
            expected, *presents = model.run(None, feeds | caches)
            np.testing.assert_allclose(state.run(None, feeds)[0], expected, atol=1e-5)
            caches = dict(zip(NAMES, presents))


def test_a_batch_that_is_padded_at_its_end(model):
    state, peer = model.stateful(), onnxruntime.InferenceSession(decoder().SerializeToString())
    caches = dict.fromkeys(NAMES, np.zeros((2, 2, 0, 16), "float32"))
    for feeds in steps([6, 1, 1]):
        feeds["attention_mask"][1, 4:6] = 0
        expected, *presents = peer.run(None, feeds | caches)
        np.testing.assert_allclose(state.run(None, feeds)[0][:, :4], expected[:, :4], atol=1e-5)
        caches = dict(zip(NAMES, presents))


@pytest.mark.parametrize("options", [{"local_window_size": 3, "softcap": 2.0}, {"rotary_interleaved": 1, "scale": 0.5}])
def test_the_options_of_grouped_attention(options):
    caches = dict.fromkeys(NAMES, np.random.default_rng(0).random((1, 2, 6, 16), "float32"))
    require_match(treadle.onnx.load(proto := decoder(**options)), proto, [*steps([6, 3], 1)][1] | caches)


def test_states_are_apart_and_survive_failed_steps(model):
    state = model.stateful()
    expected = [state.run(None, feeds)[0] for feeds in steps([3, 1, 2])]
    state.reset()
    with no_compiling():
        other = model.stateful()
    for feeds, others, logits in zip(steps([3, 1, 2]), steps([9, 1, 1], 3, seed=1), expected):
        other.run(None, others)
        with pytest.raises(BoundsError, match="input_ids"):
            state.run(None, {**feeds, "input_ids": feeds["input_ids"] + 40})
        with pytest.raises(ArgumentError, match="total"):
            state.run(None, {**feeds, "attention_mask": np.ones((2, 50), "int64")})
        np.testing.assert_array_equal(state.run(["logits"], feeds)[0], logits)
    with pytest.raises(ArgumentError, match="a step takes the inputs"):
        state.run(None, {})


def test_a_cache_that_grows_by_concat_is_updated_in_place(tmp_path):
    onnx.save(parsed(CONCAT), tmp_path / "m.onnx")
    treadle.onnx.load(tmp_path / "m.onnx").stateful()
    with no_compiling():
        state, x = treadle.onnx.load(tmp_path / "m.onnx").stateful(), np.arange(400, dtype="float32").reshape(2, 100, 2)
    state.run(None, {"x": x[:, :3], "i": 0})
    cache = state._arrays["past_key_values.0"]
    with pytest.raises(BoundsError):
        state.run(None, {"x": -x[:, :9], "i": 12})
    np.testing.assert_array_equal(state.run(None, {"x": x[:, 3:4], "i": -1})[0], x[:, 3])
    assert state._arrays["past_key_values.0"] is cache
    np.testing.assert_array_equal(state.run(None, {"x": x[:, 4:], "i": 2})[0], x[:, 2])


def test_other_pairs_start_as_zeros_or_empty():
    text = """(float[b, 2] x, float[b, 2] h, float[n, 2] seen) => (y, g, more) {
        g = Add(h, x)  more = Concat<axis=0>(x, seen)  y = Concat<axis=0>(g, more) }"""
    model = treadle.onnx.load(parsed(text))
    state = model.stateful({"h": "g", "seen": "more"})
    assert [state.run(None, {"x": [[n, 0]]})[0][:, 0].tolist() for n in (1, 2)] == [[1, 1], [3, 2, 1]]
    for pairs, message in ((None, "give pairs="), ({"h": "none"}, "the outputs"), (["h"], "a dictionary")):
        with pytest.raises(ArgumentError, match=message):
            model.stateful(pairs)


def test_a_state_as_c(tmp_path):
    treadle.onnx.load(parsed(CONCAT), {"b": 1}).stateful().export_c(tmp_path)
    (tmp_path / "main.c").write_text("""#include "model.h"
    int main(void) {
      const void *weights = model_load_weights("model.weights");
      float cache[3 * 2], y[2], first[] = {1, 2, 3, 4}, second[] = {5, 6};
      const int64_t i = 1, n = 1;
      if (model(weights, first, &i, cache, 0, y, 0, 2 * n, 3, 0)) return 1;
      if (model(weights, second, &i, cache, 0, y, 0, n, 3, 2)) return 1;
      return !(y[0] == 3 && cache[5] == 6 && model(weights, second, &i, cache, 0, y, 0, n, 3, 3) != 0);
    }""")
    subprocess.run("gcc -Wall -Werror main.c model.c -lm".split(), cwd=tmp_path, check=True)
    subprocess.run("./a.out", cwd=tmp_path, check=True)
    assert "const float *past" not in (tmp_path / "model.h").read_text()
