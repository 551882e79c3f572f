"""Whole models: their results and their kernels."""

import concurrent.futures

import numpy as np
import pytest
from support.models import Graph, convolutional, feeds_for, require_match, transformer

import treadle
from treadle.errors import ArgumentError


def test_a_convolutional_network_fuses_each_convolution_with_what_follows():
    model = treadle.onnx.load(proto := convolutional(), {"batch": 1})
    require_match(model, proto)
    rows = model.profile(seconds=0).rows
    assert [row.label.count("Conv") + row.label.count("Gemm") for row in rows] == [1] * 5
    assert all(row.seconds > 0 for row in rows) and "MaxPool" in rows[0].label


def test_a_transformer_compiles_its_layers_once():
    model = treadle.onnx.load(proto := transformer(), {"ids": (1, 12)})
    require_match(model, proto)
    kernels = [row.kernel for row in model.profile(seconds=0).rows]
    assert len(set(kernels)) <= len(kernels) - 5
    with pytest.raises(IndexError, match=r"in Gather.*the index is -31, and the extent is 30"):
        model.run(None, {"ids": np.full((1, 12), -31)})
    feeds = [feeds_for(model, seed) for seed in range(40)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda feed: model.run(None, feed)[0], feeds))
    np.testing.assert_array_equal(together, [model.run(None, feed)[0] for feed in feeds])


@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(("make", "shapes"), [(convolutional, {"batch": 3}), (transformer, {"ids": (2, 7)})])
def test_larger_batches(make, shapes, strict):
    require_match(treadle.onnx.load(proto := make(), shapes, strict=strict), proto)


def test_outputs_may_be_inputs_constants_views_and_the_same_values_twice():
    g = Graph()
    y = g.Neg(x := g.input("x", [2, 6]))
    outputs = [x, y, g.Identity(y), g.Reshape(y, [3, 4]), g.Shape(x), g.Identity(np.arange(100)), g.Slice(x, [1], [1])]
    model = treadle.onnx.load(proto := g.model(*outputs))
    require_match(model, proto)
    (flat,) = model.run([outputs[3]], {"x": np.arange(12, dtype="float32").reshape(6, 2).T})
    assert flat.ravel().tolist() == [0, -2, -4, -6, -8, -10, -1, -3, -5, -7, -9, -11]


def test_a_squeeze_with_an_empty_list_of_axes_drops_all_that_it_can():
    g = Graph()
    proto = g.model(g.Squeeze(g.input("x", [1, 3, 1]), np.zeros(0, "int64")))
    require_match(treadle.onnx.load(proto), proto)


def test_an_input_that_carries_a_shape_is_specialised_on(tmp_path):
    g = Graph()
    model = treadle.onnx.load(proto := g.model(g.ReduceSum(g.input("x", [2, 3]), g.input("axes", [1], "int64"))))
    with pytest.raises(ArgumentError, match="run it once first"):
        model.profile()
    for axis in (0, 1, 0):
        require_match(model, proto, {"x": np.arange(6, dtype="float32").reshape(2, 3), "axes": np.array([axis])})
    assert model.get_outputs()[0].shape == (1, 3)
    with pytest.raises(ArgumentError, match="no one form to write"):
        model.save(tmp_path / "model")


@pytest.mark.parametrize(("rows", "through_a_slice"), [(1, False), (3, False), (3, True)])
def test_a_gather_is_checked_against_its_own_table(rows, through_a_slice):
    g = Graph()
    table = g.input("table", [rows + 2 * through_a_slice, 20])
    table = g.Slice(table, [1], [-1]) if through_a_slice else table
    model = treadle.onnx.load(proto := g.model(g.Gather(table, g.input("at", [2], "int64"))))
    require_match(model, proto, feeds := {**feeds_for(model), "at": np.array([rows - 1, -rows])})
    for wrong in (rows, -rows - 1, 2**32):
        with pytest.raises(IndexError, match=f"the index is {wrong}, and the extent is {rows}"):
            model.run(None, {**feeds, "at": np.array([0, wrong])})


def test_later_changes_to_a_proto_do_not_reach_the_model():
    g = Graph()
    proto = g.model(g.Reshape(g.Mul(g.input("x", [2]), 3.0), g.input("shape", [1], "int64")))
    model = treadle.onnx.load(proto)
    proto.graph.node[0].op_type = "Add"
    assert model.run(None, {"x": np.ones(2, "float32"), "shape": np.array([2])})[0].tolist() == [3, 3]
