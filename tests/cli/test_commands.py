import io
import sys

import numpy as np
import onnx
import pytest
from support.models import Graph

import treadle
from treadle import te
from treadle.cli import main, report
from treadle.runtime import cache

DEFINITIONS = """
from treadle import te

def row_sums(width=8):
    a, k = te.placeholder((te.var("n"), width), name="A"), te.reduce_axis((0, width))
    return [a, te.compute(a.shape[:1], lambda i: te.sum(a[i, k], axis=k), name="S")]

def nothing():
    return 3
"""


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs `treadle` in a folder that holds `ops.py`, and gives its exit code or message and its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "SECONDS_A_ROUND", 0.002)
    monkeypatch.setattr(report, "SETTLING_SECONDS", 0)
    (tmp_path / "ops.py").write_bytes(DEFINITIONS.replace("\n", "\r\n").encode("utf-8-sig"))

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["treadle", *words])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, capsys.readouterr().out

    return run


def test_export_for_another_cpu(command, tmp_path):
    status, output = command(
        "export", "ops.py:row_sums", "--size", "n=64", "-o", "out", "--target", "c -mtriple=aarch64-linux-gnu"
    )
    assert (status, output) == (0, "Wrote out/kernel.c, out/kernel.h.\n")
    assert "int kernel(const float *A, float *S, int64_t n);" in (tmp_path / "out" / "kernel.h").read_text()
    assert "f32x4" in (tmp_path / "out" / "kernel.c").read_text()


@pytest.mark.parametrize("subscripts", ["mk,kn->mn", "km,nk", "mk,kn,n->m"])
def test_run_compares_an_einsum_with_numpy(command, subscripts):
    code, printed = command("run", subscripts, "--size", "m=20, k=30,n=40", "--explain")
    assert code == 0
    assert all(
        part in printed for part in ("matches NumPy's", "GFLOP/s", "share of peak", "× NumPy's speed", "register tile")
    )


def test_run_takes_a_function_in_a_file(command):
    code, printed = command("run", "ops.py:row_sums", "--size", "n=12,width=5")
    assert code == 0 and "A: float32[n, 5]" in printed and "at 12 points" in printed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["mk,kn->mn", "--size", "m=4"], "no size is given for k, n"),
        (["i,i", "--size", "i=4,z=3"], "--size names z"),
        (["i,i", "--size", "i=-4"], "one whole number"),
        (["i,i->j", "--size", "i=4"], "in no operand"),
        (["i,i", "--size", "i=4", "--dtype", "float8"], "unknown dtype"),
        (["i,i", "--size", "i=4", "--target", "tpu"], "unknown target"),
        (["i,i", "--size", "i=4", "--shape", "x=4"], "--shape is for a model"),
        (["model.onnx", "--dtype", "int8"], "--dtype is for single computations"),
        (["missing.py:f"], "no file missing.py"),
        (["ops.py"], "one of: row_sums, nothing"),
        (["ops.py:row_sums"], "no size is given for n"),
        (["ops.py:nothing"], "must return tensors"),
    ],
)
def test_mistakes_end_in_one_line(command, words, message):
    code, _ = command("run", *words)
    assert code.startswith("treadle: error: ") and message in code and "\n" not in code


def test_info(command):
    code, printed = command("info")
    assert code == 0 and all(word in printed for word in ("registers", "L2", "threads", "GFLOP/s"))


def test_a_terminal_without_unicode_gets_escapes(command, monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert command("export", "ops.py:row_sums", "--size", "n=64", "-o", "größe")[0] == 0
    assert rb"gr\xf6\xdfe/kernel.c" in terminal.buffer.getvalue()


def test_repeated_sizes_are_merged(command):
    status, output = command("run", "mk,kn->mn", "--size", "m=3,k=4", "--size", "n=5", "--size", "m=3")
    assert not status and "float32[3, 5]" in output
    assert "one whole number" in command("run", "m->m", "--size", "m=3", "--size", "m=4")[0]


def test_a_saved_kernel_runs_on_given_or_random_inputs(command):
    x, step = te.placeholder((te.var("n"),), name="x"), te.var("step")
    treadle.compile([x, step, te.compute(x.shape, lambda i: x[i] * step, "y")]).save("scale.treadle")
    np.savez("named.npz", step=3, x=np.float32([1, 2]))
    np.savez_compressed("listed.npz", np.float32([1, 2]), 3)
    for file in ("named.npz", "listed.npz"):
        assert "y: float32[2] = [3. 6.]" in command("run", "scale.treadle", "--inputs", file)[1]
    assert "y: float32[7]" in command("run", "scale.treadle", "--size", "n=7,step=2")[1]
    np.savez("other.npz", z=1)
    assert "inputs are ['x', 'step']" in command("run", "scale.treadle", "--inputs", "other.npz")[0]
    assert "np.savez" in command("run", "scale.treadle", "--inputs", "ops.py")[0]


def test_a_model_takes_its_shapes_from_given_inputs_and_runs_once_saved(command):
    g = Graph()
    onnx.save(g.model(g.Relu(g.input("x", ["n"]))), "relu.onnx")
    np.savez("x.npz", x=np.float32([-1, 5]))
    treadle.onnx.load("relu.onnx", {"n": 2}).save("relu.treadle")
    for file in ("relu.onnx", "relu.treadle"):
        status, output = command("run", file, "--inputs", "x.npz")
        assert not status and "[0. 5.]" in output


def test_the_cache_is_shown_and_cleared_but_for_tuning_and_strangers(command, tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    cache.store("a" * 64, None, bytes(1 << 20))
    (tmp_path / "tuning").mkdir()
    kept = [tmp_path / "tuning" / f"{'b' * 32}.default.best", tmp_path / "kernels" / "notes.txt"]
    for file in kept:
        file.touch()
    assert "kernels  1 files, 1.0 MiB" in command("cache")[1]
    command("cache", "clear")
    assert cache.load("a" * 64) is None and all(file.exists() for file in kept)
    command("cache", "clear", "--tuning")
    assert [file.exists() for file in kept] == [False, True]
