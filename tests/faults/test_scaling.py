"""Long chains of stages and of terms give the right numbers, and never meet the recursion limit."""

import functools
import inspect
import operator
import sys
import tracemalloc

import numpy as np
import pytest

import treadle
from treadle import te, tir
from treadle.analysis.region import guarded_loads
from treadle.runtime import jit, long_blocks

#: Each step for expressions, and for NumPy.
STEPS = {
    "sum": (operator.add, operator.add),
    "max": (te.max, np.maximum),
    "else chain": (lambda rest, x: tir.Select(x > 97, x, rest), lambda rest, x: np.where(x > 97, x, rest)),
    "then chain": (
        lambda rest, x: tir.if_then_else(x < 98, rest, x * 2),
        lambda rest, x: np.where(x < 98, rest, x * 2),
    ),
}


@pytest.fixture
def shallow():
    """With little stack to spare, a short chain shows what a long one would."""
    import treadle.planner.cpu.space  # noqa: F401

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 110)
    yield
    sys.setrecursionlimit(limit)


def made(way, tensors):
    if way == "compile":
        return treadle.compile(tensors)
    schedule = te.create_schedule(tensors[-1].op)
    assert tensors[-1].name in str(treadle.lower(schedule, tensors))
    return treadle.build(schedule, tensors, way)


def folded(step, count, dtype="float32"):
    a = te.placeholder((16 + count,), dtype, "A")
    return [a, te.compute((16,), lambda i: functools.reduce(step, (a[i + at] for at in range(count))), "B")]


def check_folded(way, name, count, dtype="float32"):
    data, out = np.random.default_rng(0).integers(0, 100, 16 + count).astype(dtype), np.empty(16, dtype)
    made(way, folded(STEPS[name][0], count, dtype))(data, out)
    np.testing.assert_array_equal(out, functools.reduce(STEPS[name][1], (data[at : at + 16] for at in range(count))))


@pytest.mark.parametrize("way", ["llvm", "compile", pytest.param("c", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", STEPS)
def test_many_terms(way, name, shallow):
    check_folded(way, name, 130)


def test_a_long_maximum_of_integers(shallow):
    check_folded("llvm", "max", 130, "int32")


def test_printing_a_long_sum_takes_memory_in_proportion_to_its_text():
    terms = [te.var(f"term{at}") for at in range(3000)]
    total = tir.Evaluate(functools.reduce(operator.add, terms))
    tracemalloc.start()
    text = str(total)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert " + ".join(term.name for term in terms) in text
    assert peak < 300 * len(text)


@pytest.mark.slow
def test_five_thousand_terms():
    check_folded("llvm", "else chain", 5000)


@pytest.mark.parametrize("way", ["llvm", "compile"])
def test_many_stages(way, shallow):
    a = last = te.placeholder((16,), "int32", "A")
    data = expected = np.arange(16, dtype="int32")
    for at in range(70):
        branch = te.compute((16,), lambda i: last[15 - i if at % 10 == 0 else i] * 2, f"branch{at}")
        last = te.compute((16,), lambda i: last[i] + branch[i], f"join{at}")
        expected = expected + (expected[::-1] if at % 10 == 0 else expected) * 2
    made(way, [a, last])(data, out := np.empty_like(data))
    np.testing.assert_array_equal(out, expected)


def test_stages_that_both_arms_of_a_choice_read_are_not_all_inlined():
    mask = last = te.placeholder((16,), "int32", "mask")
    data = expected = np.arange(-8, 8, dtype="int32")
    for _ in range(24):
        last = te.compute((16,), lambda i: tir.Select(mask[i] > 0, last[i] + 2, last[i] - 3))
        expected = np.where(data > 0, expected + 2, expected - 3)
    np.testing.assert_array_equal(treadle.compile([mask, last])(data), expected)


@pytest.mark.parametrize("way", ["llvm", pytest.param("c", marks=pytest.mark.slow)])
def test_a_table_of_constants(way):
    def entry(i):
        return functools.reduce(lambda rest, k: tir.Select(i.equal(k), k * k, rest), range(40), -1)

    made(way, [te.compute((42,), entry, "table")])(out := np.empty(42, "int32"))
    assert out.tolist() == [k * k for k in range(40)] + [-1, -1]


def test_a_chain_of_choices_is_flat_in_c():
    tensors = folded(STEPS["else chain"][0], 100)
    source = treadle.build(te.create_schedule(tensors[-1].op), tensors, "c").get_source()
    assert "break;" in source
    assert not any(line.startswith(" " * 20) for line in source.splitlines())


def test_a_read_is_listed_again_only_under_other_conditions():
    a, p, q = te.placeholder((4,)), te.var("p") > 0, te.var("q") > 0
    x, y = a(0), a(1)
    value = x + tir.Select(p, x + y + tir.Select(q, y, x), y) + tir.Select(p, y, x) + y
    found = [(load is y, [type(c).__name__ for c in conditions]) for load, conditions in guarded_loads(value)]
    assert found == [(False, []), (True, ["GT"]), (True, ["Not"]), (True, [])]


@pytest.mark.parametrize("way", ["llvm", "compile"])
def test_cutting_long_blocks_keeps_the_numbers(way, monkeypatch):
    texts = []
    monkeypatch.setattr(long_blocks, "LONG_BLOCK", 3)
    monkeypatch.setattr(long_blocks, "PIECE", 2)
    monkeypatch.setattr(jit, "LONG_BLOCK", 3)
    monkeypatch.setattr(jit, "cut_long_blocks", lambda x: texts.append(long_blocks.cut_long_blocks(x)) or texts[-1])
    for name in STEPS:
        check_folded(way, name, 21)
    assert any("callbr" in text for text in texts)
