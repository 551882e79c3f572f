"""Names are no part of a cache key, but whatever a kernel shows has the caller's."""

import pickle

import numpy as np
import pytest
from support.common import run_python

import treadle
from treadle import te
from treadle.kernel import building

TABLE, ROWS = np.arange(12, dtype="float32").reshape(4, 3), np.int32([3, 0])


def gather(table, rows, result, size="n", **options):
    n = te.var(size)
    a, at = te.placeholder((4, 3), name=table), te.placeholder((n,), "int32", rows)
    return treadle.compile([a, at, te.compute((n, 3), lambda i, j: a[at[i], j] * 2, result)], **options)


@pytest.fixture
def renamed(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    gather("first", "picks", "picked")
    with monkeypatch.context() as patch:
        patch.setattr(building, "build_entry", None)
        kernel = gather("words", "tokens", "vectors", "length")
        np.testing.assert_array_equal(kernel(TABLE, ROWS), TABLE[ROWS] * 2)
    return kernel


@pytest.mark.parametrize(
    ("rows", "message"),
    [(np.int32([4]), r"words\[tokens\[i\], j\]"), (np.int64([1]), "argument tokens must have dtype int32")],
)
def test_errors_have_the_caller_s_names(renamed, rows, message):
    with pytest.raises(treadle.TreadleError, match=message) as raised:
        renamed(TABLE, rows)
    assert raised.value.__context__ is None or "picks" not in str(raised.value.__context__)
    np.testing.assert_array_equal(renamed(TABLE, ROWS), TABLE[ROWS] * 2)


@pytest.mark.parametrize(
    "text",
    [
        repr,
        lambda kernel: kernel.explain(),
        lambda kernel: kernel.export_c().source,
        lambda kernel: kernel.export_c().header,
        lambda kernel: repr(pickle.loads(pickle.dumps(kernel))),
    ],
)
def test_texts_have_the_caller_s_names(renamed, text):
    assert "vectors" in text(renamed) and "picked" not in text(renamed)


def test_a_winner_is_found_and_explained_under_other_names(tmp_path, monkeypatch):
    def doubled(name):
        return [x := te.placeholder((64, 64), name="x"), te.compute(x.shape, lambda i, j: x[i, j] * 2, name)]

    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    treadle.tune(doubled("before"), trials=2, verbose=False)
    explanation = treadle.compile(doubled("after")).explain()
    assert explanation.startswith("Tuned in 2 trials") and "after:" in explanation and "before" not in explanation


@pytest.mark.slow
def test_compile_and_tune_load_nothing_of_the_classic_api():
    code = """
        import sys, treadle
        x = treadle.te.placeholder((64,))
        treadle.compile([x, x + 1]), treadle.tune([x, x + 2], trials=2, verbose=False)
        assert "treadle.planner.cpu.space" in sys.modules
        assert not [name for name in sys.modules if "auto_scheduler" in name]
    """
    run_python(code)
