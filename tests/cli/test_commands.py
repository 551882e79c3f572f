import io
import sys

import pytest

from treadle.cli import main, report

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
