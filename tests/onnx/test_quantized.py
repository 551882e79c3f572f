"""Quantised models: exact integers on every CPU, and weights that stay small."""

import subprocess

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from support.models import Graph, feeds_for, few_bit_linear, require_match, require_match_at

import treadle

CONTRIB = {"domain": "com.microsoft"}


def extremes(g, dtype, *shape):
    limits = np.iinfo(dtype)
    return g.random.choice([limits.min, limits.max, limits.max, 3], shape).astype(dtype)


def weight_bytes(model):
    return sum(array.nbytes for array in model._whole().distinct_constants())


@pytest.mark.parametrize("weights", ["int8", "uint8"])
@pytest.mark.parametrize("data", ["int8", "uint8"])
def test_a_product_of_dequantised_operands_is_exact(data, weights):
    """Float sums of these terms would round."""
    g = Graph()
    a, b, zeros = extremes(g, data, 5, 1201), extremes(g, weights, 1201, 19), extremes(g, weights, 19)
    left = g.DequantizeLinear(g.input("a", ["n", 1201], data), 0.5, np.array(7, data))
    model = treadle.onnx.load(g.model(g.MatMul(left, g.DequantizeLinear(b, np.full(19, 2, "float32"), zeros))))
    exact = (a.astype(int) - 7) @ (b.astype(int) - zeros)
    np.testing.assert_array_equal(model.run(None, {"a": a})[0], exact.astype("float32"))


@pytest.mark.parametrize("group", [1, 6])
def test_a_padded_convolution_counts_its_padding_as_zero(group):
    g = Graph()
    w, x = extremes(g, "uint8", 12, 6 // group, 3, 3), extremes(g, "uint8", 2, 6, 5, 7)
    y = g.ConvInteger(g.input("x", ["n", 6, "h", 7], "uint8"), w, np.uint8(200), np.uint8(9), pads=[1] * 4, group=group)
    require_match(treadle.onnx.load(proto := g.model(y)), proto, {"x": x})


def test_activations_stay_bytes_between_kernels():
    g, grid = Graph(), (0.05, np.uint8(100))
    x = g.input("x", [1, 8, 64, 64], "uint8")
    for _ in range(3):
        w = g.DequantizeLinear(extremes(g, "int8", 8, 8, 3, 3), np.full(8, 1e-3, "float32"), axis=0)
        x = g.QuantizeLinear(g.Conv(g.DequantizeLinear(x, *grid), w, pads=[1] * 4), *grid)
    passed = {
        p.dtype
        for part in treadle.onnx.load(g.model(x))._whole().parts
        for p in part.module.signatures[0].arguments[-2:]
    }
    assert passed == {"uint8"}


SCALE, ZERO = np.float32(0.04), np.uint8(120)
GRID = SCALE, ZERO
ON_CODES = {
    "QLinearAdd": lambda g, x: g.QLinearAdd(x, *GRID, x, 0.01, np.uint8(3), *GRID, **CONTRIB),
    "QLinearMul": lambda g, x: g.QLinearMul(x, *GRID, x, 0.01, np.uint8(3), *GRID, **CONTRIB),
    "QLinearSigmoid": lambda g, x: g.QLinearSigmoid(x, *GRID, 1 / 256, np.uint8(0), **CONTRIB),
    "QLinearLeakyRelu": lambda g, x: g.QLinearLeakyRelu(x, *GRID, *GRID, alpha=0.3, **CONTRIB),
    "QLinearSoftmax": lambda g, x: g.QLinearSoftmax(x, *GRID, 1 / 256, np.uint8(0), opset=13, axis=1, **CONTRIB),
    "QLinearConcat": lambda g, x: g.QLinearConcat(*GRID, x, *GRID, x, 0.01, ZERO, axis=1, **CONTRIB),
    "QLinearAveragePool": lambda g, x: g.QLinearAveragePool(x, *GRID, *GRID, kernel_shape=[2, 2], **CONTRIB),
    "QLinearGlobalAveragePool": lambda g, x: g.QLinearGlobalAveragePool(x, *GRID, *GRID, channels_last=1, **CONTRIB),
    "QGemm": lambda g, x: g.QGemm(
        *(g.Flatten(x), *GRID, extremes(g, "uint8", 3, 120), 0.001, ZERO, np.int32([900, -700, 5]), *GRID),
        transB=1,
        **CONTRIB,
    ),
}


@pytest.mark.parametrize("name", ON_CODES)
def test_an_operator_on_codes_is_within_one_of_onnx_runtime(name):
    g = Graph()
    proto = g.model(ON_CODES[name](g, g.input("x", [2, 4, 5, 6], "uint8")))
    feeds = {"x": g.random.integers(0, 256, (2, 4, 5, 6), "uint8")}
    (theirs,) = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)
    gaps = np.abs(treadle.onnx.load(proto).run(None, feeds)[0].astype(int) - theirs)
    assert gaps.max() <= 1
    assert gaps.mean() < 0.3 < theirs.std()


def test_a_dynamic_product():
    g = Graph()
    x, w = g.input("x", ["n", 50]), extremes(g, "uint8", 50, 9)
    require_match_at(g.model(g.DynamicQuantizeMatMul(x, w, g.weights(9), w[0], g.weights(9), **CONTRIB)), {"n": 3})


@pytest.mark.parametrize(
    ("rows", "inputs", "options"),
    [(1, 64, {}), ("n", 70, {"has_zeros": True, "block": 16}), ("n", 64, {"bits": 8}), (2, 256, {"block": 128})],
)
def test_weights_of_few_bits(rows, inputs, options):
    g = Graph()
    require_match_at(g.model(few_bit_linear(g, g.input("x", [rows, inputs]), inputs, 21, **options)), {"n": 7})


def few_bit_model(block=32, has_zeros=False):
    """With its weights, and data that int8 holds exactly."""
    g = Graph()
    proto = g.model(few_bit_linear(g, g.input("x", ["n", 128]), 128, 40, block, has_zeros=has_zeros, accuracy_level=4))
    x = extremes(g, "int8", 5, 128).clip(-127).astype("float32")
    x[:, ::16] = 127
    return proto, x


@pytest.mark.parametrize(("block", "has_zeros"), [(32, False), (16, True), (128, True)])
def test_int8_activations_where_the_model_allows_them(block, has_zeros):
    proto, x = few_bit_model(block, has_zeros)
    require_match(model := treadle.onnx.load(proto), proto, {"x": x})
    x[2, 5] = np.nan
    assert np.isnan(model.run(None, {"x": x})[0]).any(1).tolist() == [False, False, True, False, False]


@pytest.mark.parametrize("rows", [1, "n"])
@pytest.mark.parametrize("form", ["nbits", "blocked", "float16"])
def test_weights_stay_narrow_in_memory(form, rows):
    g, size = Graph(21), 256
    x = g.input("x", [1, rows, size], "float16" if form == "float16" else "float32")
    tolerance = 2e-3 if form == "float16" else 2e-5
    if form == "nbits":
        y = few_bit_linear(g, x, size, size)
    elif form == "blocked":
        codes = g.random.integers(-8, 8, (size, size)).astype(ml_dtypes.int4)
        y = g.MatMul(x, g.DequantizeLinear(codes, g.weights(size // 32, size), axis=0, block_size=32))
    else:
        y = g.MatMul(g.Tanh(x), g.weights(size, size).astype("float16"))
    model = treadle.onnx.load(proto := g.model(y))
    assert weight_bytes(model) < size**2 * (2.2 if form == "float16" else 0.8)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(
        None, feeds := feeds_for(model, n=9)
    )
    np.testing.assert_allclose(model.run(None, feeds)[0], expected[0], atol=tolerance * np.abs(expected[0]).max())


@pytest.mark.parametrize("has_zeros", [False, True])
def test_a_gather_of_blocks(has_zeros):
    g = Graph()
    table, zeros = (
        g.random.integers(0, 256, (30, 32), "uint8"),
        [g.random.integers(0, 256, (30, 2), "uint8")] * has_zeros,
    )
    ids = g.input("ids", [2, "n"], "int64")
    require_match_at(
        g.model(g.GatherBlockQuantized(table, ids, g.weights(30, 4), *zeros, block_size=16, **CONTRIB)), {"n": 5}
    )


MAIN = """#include <stdio.h>
#include "model.h"
static %s x[5 * 128];
static %s y[5 * 40];
int main(void) {
  if (fread(x, sizeof x, 1, stdin) != 1 || model(model_load_weights("model.weights"), x, y, 5)) return 1;
  return fwrite(y, sizeof y, 1, stdout) != 1;
}
"""


@pytest.mark.toolchains
@pytest.mark.parametrize(
    ("target", "compiler", "launcher"),
    [
        ("-mcpu=haswell", "gcc -march=native", ""),
        ("-mcpu=alderlake", "gcc -march=native", ""),
        ("-mcpu=cascadelake", "gcc -march=native", ""),
        (
            "-mtriple=aarch64-linux-gnu -mcpu=neoverse-n1",
            "aarch64-linux-gnu-gcc -static -mcpu=neoverse-n1",
            "qemu-aarch64 -cpu max",
        ),
    ],
)
def test_exported_products_are_exact_for_each_instruction_set(target, compiler, launcher, tmp_path):
    """Where this CPU lacks an instruction, the C runs its plain form."""

    def result(proto, x, *types):
        treadle.onnx.load(proto, target=f"llvm {target}").export_c(tmp_path)
        (tmp_path / "main.c").write_text(MAIN % types)
        subprocess.run(f"{compiler} -O1 main.c model.c -lm".split(), cwd=tmp_path, check=True)
        command = [*launcher.split(), "./a.out"]
        return subprocess.run(command, input=x.tobytes(), capture_output=True, cwd=tmp_path, check=True).stdout

    g = Graph()
    a, b = extremes(g, "uint8", 5, 128), extremes(g, "int8", 128, 40)
    proto = g.model(g.MatMulInteger(g.input("x", ["n", 128], "uint8"), b, np.uint8(5)))
    assert result(proto, a, "uint8_t", "int32_t") == ((a.astype("int32") - 5) @ b).tobytes()
    proto, x = few_bit_model()
    (expected,) = treadle.onnx.load(proto, strict=True).run(None, {"x": x})
    np.testing.assert_allclose(
        np.frombuffer(result(proto, x, "float", "float"), "float32"), expected.ravel(), atol=1e-3
    )
