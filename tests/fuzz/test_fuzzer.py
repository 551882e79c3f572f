"""A seeded slice of the fuzzer, and checks that it notices, blames and shrinks failures."""

import contextlib
import dataclasses
import runpy
from random import Random

import numpy as np
import pytest

from fuzz import oracle, runner, session
from fuzz.case import Case, Failure, Step
from fuzz.computations import draw_program
from fuzz.shrink import shrink
from fuzz.workers import Worker
from treadle import ir
from treadle.ir import numerics

PLAIN = (Step("s = te.create_schedule([t.op for t in outputs])", legal=True),)


@pytest.mark.parametrize(("backend", "count"), [("interpreter", 40), ("lowered", 25), ("llvm", 20), ("c", 2)])
def test_stage_schedules_agree_with_numpy(backend, count):
    outcomes = [session.run_new(case) for case in runner.plan(range(count), ["stages"], [backend])]
    for outcome in outcomes:
        assert outcome.failure is None, f"{outcome.failure}\n{outcome.case.script()}"
    assert sum(outcome.compared > 0 for outcome in outcomes) >= count / 2


def test_graphs_agree_with_numpy_and_onnx_runtime():
    outcomes = [session.run_new(case) for case in runner.plan(range(6), ["graphs"])]
    for outcome in outcomes:
        assert outcome.failure is None, f"{outcome.failure}\n{outcome.case.script()}"
    assert sum(outcome.compared > 0 for outcome in outcomes) >= 3


def test_the_parsers_bear_mutated_input():
    for case in runner.plan(range(100), ["parsers"]):
        outcome = session.run_new(case)
        assert outcome.failure is None, f"{outcome.failure}\n{outcome.case.script()}"


@pytest.mark.slow
def test_a_run_of_every_kind_finds_nothing():
    report = runner.run(runner.plan(range(1000, 1080)))
    assert not report.failures, report.summary(0)
    assert report.total()["cases"] + report.total(computations=False)["cases"] == 80


def test_a_planted_bug_is_found_and_shrunk_to_a_script(monkeypatch, tmp_path):
    with monkeypatch.context() as planted:
        planted.setitem(numerics.OPERATORS, ir.Max, np.minimum)
        outcomes = map(session.run_new, runner.plan(range(500), ["stages"], ["interpreter"]))
        found = next(x for x in outcomes if x.failure and "wrong" in x.failure.cause and len(x.case.steps) > 4)
        small = shrink(found, session.replay, seconds=60).case
        assert [step.line for step in small.steps] == [PLAIN[0].line]
        assert len(small.program.source()) < len(found.case.program.source())
        assert "te.max" in small.program.source()
        (tmp_path / "small.py").write_text(small.script())
        with pytest.raises(Failure, match="wrong result"):
            runpy.run_path(tmp_path / "small.py")
    runpy.run_path(tmp_path / "small.py")


@pytest.mark.slow
def test_a_worker_outlives_a_crash_and_a_hang():
    case = Case("stages", "llvm", 0, draw_program(Random(0), 50), PLAIN)

    def after(line):
        return worker.run(dataclasses.replace(case, steps=(Step(line), *PLAIN))).failure

    with contextlib.closing(Worker(patience=60)) as worker:
        past_the_end = "lambda *arrays: __import__('ctypes').string_at(arrays[-1].ctypes.data, arrays[-1].nbytes + 1)"
        assert after(f"kernel = {past_the_end}").cause == "crash (llvm): Segmentation fault"
        assert after("kernel = lambda *arrays: None").cause == "wrong result (llvm)"
        assert after("pass") is None
        worker.patience = 0.2
        assert after("while True: pass").cause == "hang"


def test_only_the_refusal_of_a_legal_step_is_a_failure():
    line = "s[outputs[0]].double_buffer()"
    case = Case("stages", "interpreter", 0, draw_program(Random(0), 20))
    assert session.replay(dataclasses.replace(case, steps=(*PLAIN, Step(line)))).failure is None
    failure = session.replay(dataclasses.replace(case, steps=(*PLAIN, Step(line, legal=True)))).failure
    assert failure.cause.startswith("legal, but refused")


def test_the_bound_on_a_sum_allows_any_order_and_no_missing_term():
    def define(te, tir):
        X = te.placeholder((8, 50), "float32", "X")
        k = te.reduce_axis((0, 50), "k")
        return {"args": [X, te.compute((8,), lambda i: te.sum(X[i, k] * tir.const(0.1, "float32"), axis=[k]), "Y")]}

    given, result = oracle.evaluate(define, {}, seed=1)
    terms = given.data.astype("float32") * np.float32(0.1)
    for order in (terms, terms[:, ::-1], np.sort(terms)):
        assert oracle.mismatch(result, order.cumsum(1)[:, -1]) is None
    assert "elements are wrong" in oracle.mismatch(result, terms[:, 1:].sum(1))
