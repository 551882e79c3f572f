"""The cache knows things by their content, and keeps to its limit."""

import shutil

import numpy as np
import onnx
import pytest
from support.models import Graph

import treadle
from treadle import te
from treadle.errors import ArgumentError
from treadle.runtime import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    treadle.einsum("i->i", np.ones(1))  # so that the runtime's own entries lie elsewhere
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_order_of_constants_and_hints_is_no_part_of_a_key():
    n, m = te.var("n"), te.var("m")
    x, a, b = te.placeholder((n, m), name="x"), te.placeholder((), name="a"), te.placeholder((), name="b")
    tensors, constants, hints = [x, a, b, x * a - b], {a: np.float32(2), b: np.float32(5)}, {n: 3, m: 9}
    for order in (list, reversed):
        kernel = treadle.compile(tensors, constants=dict(order(constants.items())), hints=dict(order(hints.items())))
        assert kernel(np.ones((1, 1), "float32")) == -3
    assert len(cache.entries("kernels")) == 1


def test_a_model_is_kept_once_whatever_its_path_and_the_order_of_its_shapes(tmp_path):
    g = Graph()
    onnx.save(g.model(g.Relu(g.input("x", ["n", "m"]))), tmp_path / "a.onnx")
    shutil.copy(tmp_path / "a.onnx", tmp_path / "b.onnx")
    treadle.onnx.load(tmp_path / "a.onnx", {"n": 1, "m": 2})
    treadle.onnx.load(tmp_path / "b.onnx", {"m": np.int64(2), "n": 1})
    assert len(cache.entries("models")) == 1


def test_the_least_recently_used_entries_make_room_and_tuning_results_stay(folder, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_LIMIT", "350K")
    (folder / "tuning").mkdir(parents=True)
    (log := folder / "tuning" / f"{'0' * 32}.jsonl").write_bytes(bytes(1 << 20))
    for name in "abc":
        cache.store(name * 64, None, bytes(100_000))
    assert cache.load("a" * 64)
    cache.store("d" * 64, None, bytes(100_000))
    cache.store("e" * 64, None, bytes(1_000_000))
    assert [name for name in "abcde" if cache.load(name * 64)] == ["a", "c", "d"] and log.exists()


def test_a_limit_that_is_no_size(monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_LIMIT", "plenty")
    with pytest.raises(ArgumentError, match="such as 500M"):
        cache.size_limit()


def test_a_tilde_means_home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TREADLE_CACHE_DIR", "~/kernels")
    assert cache.cache_folder() == tmp_path / "kernels"
