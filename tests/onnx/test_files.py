"""Functions, inputs with defaults, links, old opsets, and copies of a model."""

import copy
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnx import parser
from support.models import from_text, run_text

import treadle
from treadle.errors import ArgumentError, FileError

X = np.linspace(-3, 3, 24, dtype="float32").reshape(1, 2, 3, 4)
ONES = np.ones(2, "float32")


def parsed(text):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": 18, "own": 1]> {text}')


def function(text, opset=18):
    return f' <domain: "own", opset_import: ["": {opset}, "own": 1]> {text}'


def test_functions_pass_on_their_attributes_defaults_and_missing_inputs():
    model = parsed(
        "g (float[1,2,3,4] x) => (a, b, c) { a = own.outer(x)  b = own.outer<s = 0.125>(x)  c = own.inner(x) }"
        + function("outer <s> (p) => (q) { q = own.inner<slope: float = @s>(p) }")
        + function(
            "inner <slope: float = 0.5> (p, low) => (q) { t = Clip(p, low)  q = LeakyRelu<alpha: float = @slope>(t) }"
        )
    )
    for got, slope in zip(treadle.onnx.load(model).run(None, {"x": X}), (0.5, 0.125, 0.5), strict=True):
        assert_allclose(got, np.where(X < 0, X * slope, X))


def test_a_function_has_its_own_opset():
    model = parsed("g (float[1,2,3,4] x) => (y) { y = own.f(x) }" + function("f (p) => (q) { q = Softmax(p) }", 11))
    assert_allclose(treadle.onnx.load(model).run(None, {"x": X})[0], np.exp(X) / np.exp(X).sum(), rtol=1e-5)


def test_functions_that_never_end_are_refused():
    start = "g (float[2] x) => (y) { y = own.f0(x) }"
    with pytest.raises(FileError, match="call themselves"):
        treadle.onnx.load(parsed(start + function("f0 (p) => (q) { q = own.f0(p) }")))
    twice = "".join(function(f"f{n} (p) => (q) {{ t = own.f{n + 1}(p)  q = own.f{n + 1}(t) }}") for n in range(40))
    with pytest.raises(ArgumentError, match="the limit"):
        treadle.onnx.load(parsed(start + twice + function("f40 (p) => (q) { q = Neg(p) }")))


def test_an_input_with_a_default_may_be_fed_or_not_even_from_the_cache(tmp_path):
    text = "g (float[2] x, float[n] w, int64[1] s) => (y) <float[2] w = {1, 2}, int64[1] s = {2}>"
    onnx.save(parsed(text + "{ t = Add(x, w)  y = Reshape(t, s) }"), tmp_path / "m.onnx")
    for _ in range(2):
        model = treadle.onnx.load(tmp_path / "m.onnx")
        assert [port.name for port in model.get_inputs()] == ["x"]
        assert model.run(None, {"x": ONES, "w": 5 * ONES[:1], "s": np.array([-1])})[0].tolist() == [6, 6]
        assert model.run(None, {"x": ONES})[0].tolist() == [2, 3]
        assert [port.name for port in model.get_overridable_initializers()] == ["w", "s"]


@pytest.mark.parametrize(
    ("location", "behind", "loads"), [("data", "blobs", True), ("data", "other", False), ("../blobs/b", "blobs", False)]
)
def test_links_lead_only_into_the_folder_of_the_models_real_file(tmp_path, location, behind, loads):
    model = parsed("g (float[2] x) => (y) { y = Add(x, w) }")
    weights = model.graph.initializer.add(name="w", data_type=1, dims=[2], data_location=1)
    weights.external_data.add(key="location", value=location)
    for name in ("blobs", "snapshot", "other"):
        (tmp_path / name).mkdir()
    (tmp_path / "blobs/a").write_bytes(model.SerializeToString())
    (tmp_path / behind / "b").write_bytes(np.float32([1, 2]).tobytes())
    (tmp_path / "snapshot/m.onnx").symlink_to("../blobs/a")
    (tmp_path / "snapshot/data").symlink_to(f"../{behind}/b")
    if loads:
        assert treadle.onnx.load(tmp_path / "snapshot/m.onnx").run(None, {"x": ONES})[0].tolist() == [2, 3]
    else:
        with pytest.raises(FileError, match="outside the model's folder"):
            treadle.onnx.load(tmp_path / "snapshot/m.onnx")


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (9, "y = Clip<min=-1.0>(x)"),
        (9, "y = Pad<pads=[0, 0, 1, 0, 0, 1, 0, 2], value=1.5>(x)"),
        (9, "y = Slice<starts=[1], ends=[100], axes=[3]>(x)"),
        (7, 'y = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 1.5]>(x)'),
        (9, "y = Upsample(x, up)"),
        (10, "y = Resize(x, down)"),
        (7, "y = BatchNormalization<spatial=1>(x, c, c, c, c)"),
        (7, "t = Dropout<ratio=0.3>(x)  u = Softmax(t)  y = ReduceMean<axes=[2]>(u)"),
        (8, "y = MaxPool<kernel_shape=[2, 2]>(x)"),
    ],
)
def test_an_old_opset_means_what_it_does_to_onnx_runtime(opset, nodes):
    constants = {"up": np.float32([1, 1, 2, 2.5]), "down": np.float32([1, 1, 0.7, 0.75]), "c": np.float32([1, 2])}
    model = from_text(nodes, {"x": X}, opset, **constants)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})
    assert_allclose(treadle.onnx.load(model).run(None, {"x": X})[0], expected, rtol=1e-5, atol=1e-6, strict=True)


def test_the_oldest_opsets():
    c = np.float32([1, 2])
    (y,) = run_text("t = Mul<broadcast=1, axis=1>(x, c)  y = Reshape<shape=[2, -1]>(t)", {"x": X}, 4, c=c)
    assert_allclose(y, X.reshape(2, -1) * c[:, None])


def test_bfloat16_weights_keep_their_bits():
    model = parsed("g (float[2] x) => (y) { c = Cast<to = 1>(w)  y = Add(x, c) }")
    model.graph.initializer.add(name="w", data_type=16, dims=[2], raw_data=b"\x80\x3e\x40\xc0")
    assert treadle.onnx.load(model).run(None, {"x": ONES})[0].tolist() == [1.25, -2]


@pytest.mark.parametrize("clone", [lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy])
def test_a_model_can_be_copied(clone, tmp_path):
    feeds = {"x": ONES[None], "s": np.array([3])}
    onnx.save(from_text("y = MatMul(x, w)", {"x": ONES[None]}, w=np.ones((2, 3), "float32")), tmp_path / "m.onnx")
    treadle.onnx.load(tmp_path / "m.onnx").save(tmp_path / "m.treadle")
    for model in (treadle.onnx.load(tmp_path / "m.onnx"), treadle.load(tmp_path / "m.treadle")):
        assert clone(model).run(None, {"x": ONES[None]})[0].tolist() == [[2] * 3]
    shaped = treadle.onnx.load(from_text("t = MatMul(x, w)  y = Reshape(t, s)", feeds, w=np.ones((2, 3), "float32")))
    assert clone(shaped).run(None, feeds)[0].tolist() == [2] * 3
