"""Packed weights in the cache, and loads that read neither them nor the model's file."""

import os
from unittest import mock

import numpy as np
import onnx
import pytest
from support.models import Graph, feeds_for, no_compiling, require_match

import treadle
from treadle.model import cache as model_cache


@pytest.fixture
def proto(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path / "cache"))
    g = Graph()
    made = g.model(g.MatMul(g.Gather(g.weights(300, 128), g.input("ids", ["n"], "int64")), g.weights(128, 256)))
    onnx.save(made, tmp_path / "model.onnx")
    return made


def files(folder):
    return sorted((folder / "cache/weights").iterdir())


def test_weights_are_mapped_and_a_cached_load_hashes_nothing(proto, tmp_path):
    treadle.onnx.load(tmp_path / "model.onnx")
    with no_compiling(), mock.patch.object(model_cache, "digest_of", wraps=model_cache.digest_of) as hashed:
        model = treadle.onnx.load(tmp_path / "model.onnx")
    assert tmp_path / "model.onnx" not in [call.args[0] for call in hashed.call_args_list]
    with open("/proc/self/maps") as maps:
        assert {line.split()[-1] for line in maps} >= set(map(str, files(tmp_path)))
    assert len(files(tmp_path)) == 2
    for path in files(tmp_path):
        path.unlink()
    require_match(model, proto, feeds_for(model, n=5))


@pytest.mark.parametrize("damage", ["removed", "written", "cut"])
def test_damaged_weights_are_made_again(damage, proto, tmp_path):
    treadle.onnx.load(tmp_path / "model.onnx")
    for path in files(tmp_path):
        path.unlink() if damage == "removed" else path.write_bytes(
            bytes(path.stat().st_size // (1 + (damage == "cut")))
        )
    model = treadle.onnx.load(tmp_path / "model.onnx")
    require_match(model, proto, feeds_for(model, n=5))


def test_a_change_that_keeps_the_size_and_the_time_is_noticed(proto, tmp_path):
    treadle.onnx.load(path := tmp_path / "model.onnx")
    before, table = path.stat(), proto.graph.initializer[0]
    table.raw_data = (-np.frombuffer(table.raw_data, "float32")).tobytes()
    with open(path, "r+b") as file:
        file.write(proto.SerializeToString())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    model = treadle.onnx.load(path)
    require_match(model, proto, feeds_for(model, n=5))


def test_a_saved_model_holds_its_weights_itself(proto, tmp_path):
    treadle.onnx.load(tmp_path / "model.onnx").save(tmp_path / "saved")
    for path in files(tmp_path):
        path.unlink()
    model = treadle.load(tmp_path / "saved")
    (tmp_path / "saved").write_bytes(b"")
    require_match(model, proto, feeds_for(model, n=5))
