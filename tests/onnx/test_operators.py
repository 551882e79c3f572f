"""Operators that the standard's node tests leave out, or try only at toy sizes."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.defs import onnx_opset_version
from support.models import Graph, parsed, require_match_at

import treadle
from treadle.ops import codes
from treadle.planner.flops import count_operations

CONTRIB = {"domain": "com.microsoft"}
SIZES = {"b": 1, "n": 1}, {"b": 2, "n": 9}


def test_a_bert_layer_as_the_optimiser_writes_it():
    g = Graph()
    ids, mask = g.input("ids", ["b", "n"], "int32"), g.input("mask", ["b", "n"], "int32")
    tables = g.weights(30, 8), g.weights(12, 8), g.weights(30, 8), g.weights(8), g.weights(8)
    x, lengths = g.EmbedLayerNormalization(ids, ids, *tables, mask, outputs=2, **CONTRIB)
    y = g.Attention(x, g.weights(8, 24), g.weights(24), lengths, num_heads=2, **CONTRIB)
    y = g.SkipLayerNormalization(y, x, g.weights(8), g.weights(8), g.weights(8), **CONTRIB)
    proto = g.model(g.FastGelu(g.BiasGelu(y, g.weights(8), **CONTRIB), g.weights(8), **CONTRIB), lengths)
    require_match_at(proto, {"b": 2, "n": 3, "mask": np.int32([[1, 1, 1], [1, 0, 0]])})


@pytest.mark.slow
def test_attention_with_a_past():
    g = Graph()
    x, mask = g.input("x", ["b", "n", 8]), g.input("mask", ["b", "t"], "int32")
    past, keys = g.input("past", [2, "b", 2, "p", 4]), g.input("keys", ["b", 2, "p", 4])
    options = {"num_heads": 2, "unidirectional": 1, **CONTRIB}
    first = g.Attention(x, g.weights(8, 24), g.weights(24), mask, past, outputs=2, **options)
    second = g.MultiHeadAttention(x, first[0], x, g.weights(24), mask, "", keys, keys, outputs=3, **options)
    calls = [
        {"b": 2, "n": n, "p": p, "mask": np.int32([[1] * (n + p), [1] * (n + p - 1) + [0]])}
        for n, p in [(1, 4), (3, 2)]
    ]
    require_match_at(g.model(*first, *second), *calls)


@pytest.mark.parametrize("length", [300, pytest.param("n", marks=pytest.mark.slow)])
def test_causal_attention_does_not_read_what_lies_far_ahead(length):
    ports = ", ".join(f"float[1, {heads}, {length}, 16] {name}" for heads, name in ((4, "q"), (2, "k"), (2, "v")))
    text = f"g ({ports}) => (float[1, 4, {length}, 16] y) {{ y = Attention<is_causal = 1>(q, k, v) }}"
    model = treadle.onnx.load(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 23]> {text}'))
    q, k, v = (np.random.default_rng(at).standard_normal((1, n, 300, 16), "float32") for at, n in enumerate((4, 2, 2)))
    powers = np.tril(np.exp(q.astype("float64") @ k.repeat(2, 1).mT / 4))
    expected = powers / powers.sum(-1, keepdims=True) @ v.repeat(2, 1)
    np.testing.assert_allclose(model.run(None, {"q": q, "k": k, "v": v})[0], expected, atol=1e-5)
    v[:, :, -1] = np.nan
    (y,) = model.run(None, {"q": q, "k": k, "v": v})
    np.testing.assert_allclose(y[:, :, :32], expected[:, :, :32], atol=1e-5)
    assert np.isnan(y[:, :, -1]).all()


@pytest.mark.slow
def test_the_other_fusions():
    g = Graph()
    x, image = g.input("x", ["b", "n", 8]), g.input("image", ["b", 2, "n", 5])
    cos, sin = g.weights(2, 20, 2)
    outputs = [
        g.RotaryEmbedding(x, [3], cos, sin, **CONTRIB),
        g.RotaryEmbedding(x, [3], cos, sin, interleaved=1, num_heads=1, rotary_embedding_dim=4, **CONTRIB),
        g.SimplifiedLayerNormalization(x, g.weights(8)),
        g.SkipSimplifiedLayerNormalization(x, x, g.weights(8), g.weights(8), epsilon=1e-5, **CONTRIB),
        g.QuickGelu(g.Gelu(x, **CONTRIB), **CONTRIB),
        g.FusedMatMul(x, x, transB=1, alpha=0.5, **CONTRIB),
        g.FusedGemm(g.Flatten(x, axis=2), g.weights(8, 3), activation="LeakyRelu", activation_alpha=0.2, **CONTRIB),
        g.FusedConv(image, g.weights(3, 2, 1, 3), activation="Clip", activation_params=[0.0, 1.0], **CONTRIB),
    ]
    require_match_at(g.model(*outputs), *SIZES)


@pytest.mark.parametrize(
    "options",
    [
        {"strides": [2, 3], "pads": [1, 0, 0, 1], "output_padding": [1, 0]},
        {"strides": [2, 2], "pads": [1, 2, 0, 1], "group": 2},
        pytest.param({"strides": [4, 1], "group": 2}, marks=pytest.mark.slow),
        pytest.param({"strides": [2, 2], "dilations": [2, 1]}, marks=pytest.mark.slow),
    ],
)
def test_a_transposed_convolution(options):
    g = Graph()
    y = g.ConvTranspose(g.input("x", [1, 4, "n", 3]), g.weights(4, 3, 3, 4), **options)
    require_match_at(g.model(y), {"n": 1}, {"n": 6})


def operations(proto, shapes=None):
    specs = treadle.onnx.load(proto, shapes)._builder({}).specs
    return sum(
        count_operations([stage.op for stage in treadle.te.create_schedule([t.op for t in spec.tensors]).stages], {})
        for spec in specs
    )


def test_operators_cost_what_their_usual_algorithms_do():
    pooled = parsed(
        "(float[1, 8, 7, 7] x) => (y) "
        "{ y = AveragePool<kernel_shape=[1280, 1280], strides=[1280, 1280], ceil_mode=1>(x) }"
    )
    spread = parsed("(float[1, 4, 50] x, float[4, 4, 16] w) => (y) { y = ConvTranspose<strides=[8]>(x, w) }")
    require_match_at(pooled, {})
    assert operations(pooled) < 2 * 8 * 49
    assert operations(spread) < 1.1 * 2 * 50 * 4 * 4 * 16
    assert operations(parsed("(float[1, 4096, 1] x) => (y) { y = DFT(x) }")) < 4096**2 / 4


def test_a_long_running_sum_keeps_its_digits():
    model = treadle.onnx.load(parsed("(float[n] x) => (y) <int64 axis = {0}> { y = CumSum(x, axis) }"))
    x = np.full(3_000_000, 0.1, "float32")
    np.testing.assert_allclose(model.run(None, {"x": x})[0], np.cumsum(x, dtype="float64"), rtol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("declared", [360, 101, "n"])
def test_a_fourier_transform_of_any_length(declared):
    model = treadle.onnx.load(parsed(f"(float[2, {declared}, 2] x) => (y, z) {{ y = DFT(x) z = DFT<inverse=1>(y) }}"))
    for length in [1, 2, 97, 1024] if declared == "n" else [declared]:
        x = np.random.default_rng(0).standard_normal((2, length, 2), "float32")
        y, z = model.run(None, {"x": x})
        np.testing.assert_allclose(y @ [1, 1j], np.fft.fft(x @ [1, 1j]), atol=2e-6 * length**0.5)
        np.testing.assert_allclose(z, x, atol=1e-5)


@pytest.mark.slow
def test_regions_of_interest_and_determinants():
    g = Graph()
    x, boxes = g.input("x", [2, 3, "n", 12]), np.float32([[0, 1, 2, 9, 7], [1, -3, 0, 30, 4.5], [1, 5, 5, 5, 5]])
    outputs = [
        g.MaxRoiPool(x, boxes, pooled_shape=[2, 3], spatial_scale=0.8),
        g.GlobalLpPool(x, p=3),
        g.Det(g.input("m", [2, "n", "n"])),
    ]
    for mode in ("avg", "max"):
        outputs.append(g.RoiAlign(x, boxes[:2, 1:], [0, 1], output_height=2, output_width=3, mode=mode))
    require_match_at(g.model(*outputs), {"n": 1}, {"n": 10})


def test_random_numbers_are_new_at_each_run_and_repeat_after_a_seed():
    text = """(float[n] x) => (a, b, c, d) <float[1, 3] logits = {0, 1, -99}> {
        a = RandomNormalLike<mean=2.0, scale=3.0>(x)  b = RandomNormalLike<mean=2.0, scale=3.0>(x)
        c = RandomUniformLike<low=-1.0, seed=5.0>(x)  d = Multinomial<sample_size=20000>(logits) }"""
    (one, other), feeds = (treadle.onnx.load(parsed(text)) for _ in range(2)), {"x": np.zeros(100_000, "float32")}
    (a, b, c, d), twin, again = one.run(None, feeds), other.run(None, feeds), one.run(None, feeds)
    np.testing.assert_allclose([a.mean(), a.std(), c.mean(), c.std(), d.mean()], [2, 3, 0, 3**-0.5, 0.731], atol=0.05)
    assert abs(np.corrcoef([a, b, again[0], np.roll(a, 1)])[0, 1:]).max() < 0.02 and -1 <= c.min() < c.max() < 1
    assert (c == twin[2]).all() and (c != again[2]).any()
    runs = []
    for seed in (1, 1, 2):
        treadle.onnx.set_seed(seed)
        runs.append(one.run(["a"], feeds)[0])
    assert (runs[0] == runs[1]).all() and (runs[0] != runs[2]).any()


@pytest.mark.parametrize("kind", [own for own in codes.FLOATS if own != codes.POWERS])
def test_every_float16_casts_to_a_narrow_float_as_ml_dtypes_has_it(kind):
    if kind.startswith("float6") and onnx_opset_version() < 28:
        pytest.skip("this onnx has no float6")
    dtype, g = np.dtype(getattr(ml_dtypes, kind)), Graph(min(onnx_opset_version(), 28))
    narrow = g.Cast(g.input("x", ["n"], "float16"), to=helper.np_dtype_to_tensor_dtype(dtype), saturate=0)
    model = treadle.onnx.load(g.model(g.Identity(narrow), g.Cast(g.input("codes", ["m"], dtype), to=1)))
    x = np.arange(1 << 16, dtype="uint16").view("float16")
    every = np.arange(1 << ml_dtypes.finfo(dtype).bits, dtype="uint8").view(dtype)
    y, values = model.run(None, {"x": (x := x[~np.isnan(x)]), "codes": every})
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(y.astype("float32"), x.astype(dtype).astype("float32"))
    np.testing.assert_array_equal(values, every.astype("float32"))
