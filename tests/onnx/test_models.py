"""Whole models: their results, their kernels, and their lives in files."""

import concurrent.futures
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.models import Graph, convolutional, feeds_for, require_match, transformer

import treadle
from treadle.errors import ArgumentError, FileError
from treadle.onnx.operators import OPERATORS


def dense(seed=0):
    g = Graph()
    g.random = np.random.default_rng(seed)
    return g.model(g.Softmax(g.linear(g.Relu(g.linear(g.input("x", [4, 24]), 24, 32)), 32, 8)))


@pytest.fixture
def path(tmp_path):
    onnx.save(dense(), tmp_path / "dense.onnx")
    return tmp_path / "dense.onnx"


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


def test_an_output_that_is_listed_twice_stays_so_in_the_cache_and_in_a_file(tmp_path):
    g = Graph()
    y = g.Neg(g.input("x", [3]))
    onnx.save(proto := g.model(y, y, last := g.Abs(y)), path := tmp_path / "m.onnx")
    (cold := treadle.onnx.load(path)).save(tmp_path / "saved")
    for model in (cold, treadle.onnx.load(path), treadle.load(tmp_path / "saved")):
        require_match(model, proto)
        assert [port.name for port in model.get_outputs()] == [y, y, last]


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


def test_a_saved_model_runs_without_its_source(path, tmp_path):
    treadle.onnx.load(path).save(saved := tmp_path / "dense.treadle")
    path.unlink()
    for rebuild in (False, True):
        require_match(model := treadle.load(saved, rebuild=rebuild), dense())
    with pytest.raises(ArgumentError, match="no definition to tune"):
        model.tune(1)
    for size in (-9, 11):
        saved.write_bytes(saved.read_bytes()[:size])
        with pytest.raises(FileError, match="cut short"):
            treadle.load(saved)


def test_a_path_with_a_nul_is_refused():
    with pytest.raises(treadle.TreadleError, match="NUL"):
        treadle.load("a\0b")


def test_the_wrong_load_names_the_right_one(path):
    with pytest.raises(FileError, match=r"with treadle\.onnx\.load"):
        treadle.load(path)


def test_a_model_of_format_version_1_still_opens():
    model = treadle.load(Path(__file__).with_name("version_1.treadle"), rebuild=True)
    x = np.arange(-4, 4, dtype="float32").reshape(2, 4)
    np.testing.assert_array_equal(model.run(None, {"x": x})[0], np.maximum(x @ np.arange(12).reshape(4, 3), 0))


def test_the_cache_serves_a_file_only_while_it_is_unchanged(path):
    first = treadle.onnx.load(path)
    code = (
        f"import sys, treadle; treadle.onnx.load({str(path)!r}); assert not {{'onnx', 'treadle.te'}} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    onnx.save(dense(seed=1), path)
    require_match(treadle.onnx.load(path), dense(seed=1))
    with pytest.raises(ArgumentError, match="has changed since the model was loaded"):
        first.tune(1)


def test_external_data_is_read_and_watched(tmp_path):
    for seed in (0, 1):
        (tmp_path / "data").unlink(missing_ok=True)
        onnx.save(dense(seed), tmp_path / "m.onnx", save_as_external_data=True, location="data", size_threshold=0)
        require_match(treadle.onnx.load(tmp_path / "m.onnx"), dense(seed))


def test_external_data_that_changes_during_a_load_is_not_cached(tmp_path, monkeypatch):
    def save(seed):
        (tmp_path / "data").unlink(missing_ok=True)
        onnx.save(dense(seed), tmp_path / "m.onnx", save_as_external_data=True, location="data", size_threshold=0)

    save(0)
    with monkeypatch.context() as patch:
        softmax = OPERATORS["Softmax"]  # the last node: all weights have been read by then
        patch.setitem(OPERATORS, "Softmax", lambda *args: save(1) or softmax(*args))
        treadle.onnx.load(tmp_path / "m.onnx")
    require_match(treadle.onnx.load(tmp_path / "m.onnx"), dense(1))


def test_later_changes_to_a_proto_do_not_reach_the_model():
    g = Graph()
    proto = g.model(g.Reshape(g.Mul(g.input("x", [2]), 3.0), g.input("shape", [1], "int64")))
    model = treadle.onnx.load(proto)
    proto.graph.node[0].op_type = "Add"
    assert model.run(None, {"x": np.ones(2, "float32"), "shape": np.array([2])})[0].tolist() == [3, 3]


MAIN = """#include <stdio.h>
#include "net.h"
int main(int count, char **args) {
  static float x[3 * 20 * 20], y[5];
  const void *weights = net_load_weights(args[count - 1]);
  if (!weights) return 7;
  if (fread(x, sizeof x, 1, stdin) != 1 || net(weights, x, y)) return 1;
  net_free_weights(weights);
  return fwrite(y, sizeof y, 1, stdout) != 1;
}
"""


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["-O1 -fopenmp -fsanitize=address", "-std=c99 -pedantic"])
def test_exported_c_builds_alone_and_takes_only_its_own_weights(flags, tmp_path):
    model = treadle.onnx.load(convolutional(), {"batch": 1})
    model.export_c(tmp_path, "net", scalar="c99" in flags)
    (tmp_path / "main.c").write_text(MAIN)
    subprocess.run(f"gcc {flags} -Wall -Wextra -Werror main.c net.c -lm".split(), cwd=tmp_path, check=True)
    feeds, weights = feeds_for(model), (tmp_path / "net.weights").read_bytes()

    def run(data):
        (tmp_path / "given").write_bytes(data)
        return subprocess.run(["./a.out", "given"], input=feeds["image"].tobytes(), capture_output=True, cwd=tmp_path)

    np.testing.assert_allclose(np.frombuffer(run(weights).stdout, "float32"), model.run(None, feeds)[0][0], atol=1e-5)
    assert [run(data).returncode for data in (weights[:-1], weights[:30] + b"?" + weights[31:])] == [7, 7]


@pytest.mark.parametrize(("name", "prefix"), [("FILE", ""), ("n" * 58, "p" * 55)], ids=["taken", "long"])
def test_exported_c_builds_whatever_its_names_are(name, prefix, tmp_path):
    g = Graph()
    inputs = [g.input(own, [3]) for own in ("memcmp", "BUFSIZ", "SEEK_SET", "weights", "a/b", "a:b", '*/"')]
    (proto := g.model(g.Sum(*inputs), inputs[0])).graph.node[0].name = "*/ not code\n"
    treadle.onnx.load(proto).export_c(tmp_path, name, prefix=prefix, scalar=True)
    subprocess.run(["gcc", "-fsyntax-only", "-Wall", "-Werror", tmp_path / f"{name}.c"], check=True)


@pytest.mark.slow
def test_the_commands_take_a_model(path, tmp_path):
    def command(*args):
        done = subprocess.run([sys.executable, "-m", "treadle", *map(str, args)], capture_output=True, text=True)
        return done.stdout + done.stderr

    tuned = command("tune", path, "--seconds", 8, "--shape", "x=4x24")
    assert "Tuned in" in tuned and "Tuned in 0 " not in tuned and "match ONNX Runtime's" in tuned
    assert "MatMul+Add+Relu" in command("run", path)
    assert "model.weights" in command("export", path, "-o", tmp_path) and (tmp_path / "model.h").exists()
    assert "as in input=1x3x224x224" in command("run", path, "--shape", "x=4;24")
