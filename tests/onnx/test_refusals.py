"""What a model is refused for, and that the error says the way out."""

import numpy as np
import onnx
import pytest
from support.models import Graph

import treadle
from treadle.errors import ArgumentError, FileError


def scaled(shape=("batch", 3), opset=17):
    g = Graph(opset)
    return g.model(g.Mul(g.input("x", shape), g.weights(3)))


def test_all_unsupported_operators_are_listed_at_once():
    g = Graph()
    x = g.input("x", ["n"])
    model = g.model(g.ImageDecoder(g.Relu(x)), g.ImageDecoder(x), g.TfIdfVectorizer(x), g.Relu(x, domain="com.example"))
    with pytest.raises(ArgumentError, match=r"ImageDecoder \(2×\), TfIdfVectorizer \(1×\), com.example.Relu \(1×\)"):
        treadle.onnx.load(model)


@pytest.mark.parametrize(
    ("declared", "shapes", "message"),
    [
        (("batch", 3), np.array([2, 3]), "shapes is a dictionary"),
        (None, None, "how many axes 'x' has; give hints="),
        (("batch", 3), {"x": (2, 4)}, r"has the shape \(batch=2, 3\), so it cannot be \(2, 4\)"),
        (("batch", 3), {"x": (2,)}, "so it cannot be"),
        (("batch", 3), {"x": (2, 3), "batch": 5}, "both the size 2 and 5"),
        (("batch", 3), {"y": (2, 3)}, r"the inputs and dimensions are \['x', 'batch'\]"),
        (("batch", 3), {"x": (-1, 3)}, "gives an input its extents"),
        (("batch", 3), {"batch": "two"}, "a dimension one size"),
        (("batch", 3), [(2, 3)], "shapes is a dictionary"),
        ((2, 4), None, r"the Mul node 'mul\d+', of float32\[2, 4\], float32\[3\]: cannot broadcast"),
    ],
)
def test_shapes_that_do_not_fit(declared, shapes, message):
    with pytest.raises(ArgumentError, match=message):
        treadle.onnx.load(scaled(declared), shapes)


def test_feeds_that_do_not_fit():
    model, x = treadle.onnx.load(scaled(), {"batch": 2}), np.ones((2, 3), "float32")
    for names, feeds, message in (
        (None, {}, r"inputs are \['x'\], got \[\]"),
        (None, [x], "a dictionary"),
        (None, {"x": x[:1]}, "load the model again without it"),
        (None, {"x": x.astype("float64")}, "must be float32"),
        (None, {"x": "ones"}, "must be a NumPy array"),
        *((names, {"x": x}, "a list of the outputs") for names in (["y"], [["y"]], 3, {"x": x})),
    ):
        with pytest.raises(ArgumentError, match=message):
            model.run(names, feeds)
    for seconds in (None, "1", float("inf")):
        with pytest.raises(ArgumentError, match="seconds must be"):
            model.profile(seconds=seconds)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    data = scaled((2, 3)).SerializeToString()
    for damaged in (*(data[:size] for size in range(len(data))), b"version https://git-lfs.github.com/spec/v1\n"):
        (tmp_path / "model.onnx").write_bytes(damaged)
        with pytest.raises(FileError, match="damaged, cut short or no ONNX model"):
            treadle.onnx.load(tmp_path / "model.onnx")


@pytest.mark.slow
def test_a_file_with_any_byte_changed_loads_or_is_refused(tmp_path):
    g = Graph()
    data = g.model(g.Relu(g.Conv(g.input("x", [1, 1, 4]), g.weights(1, 1, 2), strides=[2]))).SerializeToString()
    outcomes = set()
    for at in range(len(data)):
        for flip in (1, 0x80):
            (tmp_path / "model.onnx").write_bytes(data[:at] + bytes([data[at] ^ flip]) + data[at + 1 :])
            try:
                outcomes.add(type(treadle.onnx.load(tmp_path / "model.onnx")))
            except ArgumentError as error:
                outcomes.add(type(error))
    assert outcomes == {treadle.onnx.Model, ArgumentError, FileError}


@pytest.mark.parametrize("location", ["../secret", "ABSOLUTE", "link", "inside/../../secret"])
def test_external_data_outside_the_folder(location, tmp_path):
    (secret := tmp_path / "secret").write_bytes(bytes(12))
    (folder := tmp_path / "model" / "inside").mkdir(parents=True)
    (folder.parent / "link").symlink_to(secret)
    weights = (model := scaled((2, 3))).graph.initializer[0]
    onnx.external_data_helper.set_external_data(weights, location.replace("ABSOLUTE", str(secret)))
    weights.ClearField("raw_data")
    (folder.parent / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(FileError, match="outside the model's folder"):
        treadle.onnx.load(folder.parent / "m.onnx")


def test_a_constant_index_out_of_range():
    g = Graph()
    with pytest.raises(IndexError, match="the index 3 is out of range for the extent 3"):
        treadle.onnx.load(g.model(g.Gather(g.input("x", [3]), [0, 3])))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (onnx.helper.make_node("Constant", [], [], value_int=1), "it has no output"),
        (onnx.helper.make_node("Concat", ["x", ""], ["y"], axis=0), "an input is left out"),
        (onnx.helper.make_node("Round", ["x"], ["y"], domain="ai.onnx"), "opset 9 has no Round"),
    ],
)
def test_a_malformed_node(node, message):
    (model := scaled((2, 3), opset=9)).graph.node.append(node)
    with pytest.raises(FileError, match=message):
        treadle.onnx.load(model)


def test_sparse_weights():
    model = scaled((2, 3))
    model.graph.sparse_initializer.add()
    with pytest.raises(ArgumentError, match="sparse initialisers"):
        treadle.onnx.load(model)
