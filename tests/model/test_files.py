"""A model in the cache and in a file of its own."""

import subprocess
import sys

import onnx
import pytest
from support.models import Graph, dense, require_match

import treadle
from treadle.errors import ArgumentError, FileError
from treadle.onnx.operators import OPERATORS


@pytest.fixture
def path(tmp_path):
    onnx.save(dense(), tmp_path / "dense.onnx")
    return tmp_path / "dense.onnx"


def test_an_output_that_is_listed_twice_stays_so_in_the_cache_and_in_a_file(tmp_path):
    g = Graph()
    y = g.Neg(g.input("x", [3]))
    onnx.save(proto := g.model(y, y, last := g.Abs(y)), path := tmp_path / "m.onnx")
    (cold := treadle.onnx.load(path)).save(tmp_path / "saved")
    for model in (cold, treadle.onnx.load(path), treadle.load(tmp_path / "saved")):
        require_match(model, proto)
        assert [port.name for port in model.get_outputs()] == [y, y, last]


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
