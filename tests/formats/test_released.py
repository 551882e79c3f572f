"""Files of every stored format, as release 58b874e wrote them. Never write them again."""

import gzip
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.common import rand

import treadle
from fuzz.cuda import run_on_cpu
from treadle import auto_scheduler, ir, tir
from treadle.errors import BoundsError
from treadle.target import Target
from treadle.target.cpus import architecture, missing_features, this_machine

made = runpy.run_path(str(Path(__file__).with_name("definitions.py")))
FOLDER, TARGET, DATA, WEIGHTS, product = (made[name] for name in ("FOLDER", "TARGET", "DATA", "WEIGHTS", "product"))
IS_X86 = architecture(this_machine().triple) == "x86_64"
on_haswell = pytest.mark.skipif(not IS_X86 or bool(missing_features(Target(TARGET).machine)), reason="needs AVX2")
either_way = pytest.mark.parametrize("rebuild", [pytest.param(False, marks=on_haswell), True])


def require_product(function):
    function(DATA, WEIGHTS, result := np.empty((16, 32), "float32"))
    assert_array_equal(result, DATA @ WEIGHTS)


@pytest.fixture
def winners(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    shutil.copytree(FOLDER / "tuning", tmp_path / "tuning")


def test_ir_and_a_trace():
    sch = tir.Schedule(ir.load_json((FOLDER / "function.json").read_text()))
    tir.schedule.Trace.apply_json_to_schedule(json.loads((FOLDER / "trace.json").read_text()), sch)
    assert "T.vectorized(0, 8)" in sch.mod.script()
    require_product(treadle.build(sch.mod))


def test_a_schedule():
    schedule, tensors = ir.load_json((FOLDER / "schedule.json").read_text())
    assert all(word in str(treadle.lower(schedule, tensors)) for word in ("T.parallel", "C_acc"))
    require_product(treadle.build(schedule, tensors))


def test_a_log_and_a_cost_model(tmp_path):
    task, records = made["task"](), list(auto_scheduler.load_records(FOLDER / "classic.jsonl"))
    assert [result.error_no for _, result in records] == [0] * 4
    require_product(treadle.build(*task.apply_best(FOLDER / "classic.jsonl")))
    (tmp_path / "model").write_bytes(gzip.decompress((FOLDER / "cost_model.json.gz").read_bytes()))
    loaded, learned = auto_scheduler.LearnedModel(), auto_scheduler.LearnedModel(num_warmup_sample=0)
    loaded.load(tmp_path / "model")
    learned.update(*zip(*records))
    states = [inp.state for inp, _ in records]
    np.testing.assert_allclose(loaded.predict(task, states), learned.predict(task, states))


@on_haswell
@pytest.mark.parametrize("name", ["module.o", "module.tar"])
def test_a_module(name):
    require_product(treadle.runtime.load_module(FOLDER / name))


@either_way
def test_kernels(rebuild):
    assert_array_equal(treadle.load(FOLDER / "kernel.treadle", rebuild=rebuild)(DATA), DATA @ WEIGHTS)
    kernel = treadle.load(FOLDER / "gather_kernel.treadle", rebuild=rebuild)  # exp(x[rows] @ w), on threads
    x, w, rows = rand(5, 8), np.arange(64, dtype="float32").reshape(8, 8) / 64, np.arange(3000, dtype="int32") % 5
    np.testing.assert_allclose(kernel(x, rows), np.exp(x[rows] @ w), rtol=1e-5)
    rows[2000] = 7
    with pytest.raises(BoundsError, match="the index is 7, and the extent is 5"):
        kernel(x, rows)


@pytest.mark.skipif(not IS_X86, reason="they were saved on x86-64")
def test_a_kernel_and_a_module_for_cuda():
    require_product(lambda *args: run_on_cpu(treadle.load(FOLDER / "cuda_kernel.treadle"), *args))
    (part,) = treadle.runtime.load_module(FOLDER / "cuda_module.o")._parts
    require_product(lambda *args: run_on_cpu(part, *args))


@either_way
def test_models(rebuild):
    model = treadle.load(FOLDER / "model.treadle", rebuild=rebuild)
    assert_array_equal(model.run(None, {"x": DATA})[0], np.maximum(DATA @ WEIGHTS, 0))
    model, x = treadle.load(FOLDER / "small_model.treadle", rebuild=True), DATA[:2, :4] - 2
    assert_array_equal(model.run(None, {"x": x})[0], np.maximum(x @ np.arange(12).reshape(4, 3), 0))


@on_haswell
def test_exported_weights_keep_their_layout(tmp_path):
    treadle.load(FOLDER / "model.treadle").export_c(tmp_path)
    old, new = ((folder / "model.weights").read_bytes() for folder in (FOLDER, tmp_path))
    assert (old[:18], old[64:]) == (new[:18], new[64:]) == (b"Treadle weights 1 ", new[64:])


@on_haswell
def test_a_kernel_s_winner_is_found_and_then_under_any_names(winners):
    def explained(names):
        tensors = product(names)
        kernel = treadle.compile(tensors, TARGET, constants={tensors[1]: WEIGHTS})
        assert_array_equal(kernel(DATA), DATA @ WEIGHTS)
        return kernel.explain()

    assert [explained(names).startswith("Tuned in 4 trials") for names in ("XYZ", "ABC", "XYZ")] == [False, True, True]


@on_haswell
def test_tuning_resumes_from_its_log(winners):
    tensors = product()
    kernel = treadle.tune(tensors, TARGET, constants={tensors[1]: WEIGHTS}, trials=1, verbose=False)
    assert kernel.explain().startswith("Tuned in 5 trials")


@on_haswell
def test_a_model_s_winner_is_found(winners):
    (row,) = treadle.onnx.load(made["dense_model"](), target=TARGET).profile(seconds=0).rows
    assert row.explanation.startswith("Tuned in 49 trials")
