import itertools
import json
import subprocess
import sys
import threading
import time
import warnings

import numpy as np
import pytest

import treadle
from treadle import auto_scheduler, te
from treadle.auto_scheduler.session import Session
from treadle.auto_scheduler.workers.pool import POOL
from treadle.auto_scheduler.workers.queue import Job
from treadle.errors import TreadleError
from treadle.reference import check_kernel


@auto_scheduler.register_workload
def product(n, factor=1):
    a, b, k = te.placeholder((n, n), name="A"), te.placeholder((n, n), name="B"), te.reduce_axis((0, n), "k")
    return [a, b, te.compute((n, n), lambda i, j: te.sum(a[i, k] * b[k, j] * float(factor), axis=k), "C")]


def task_of(*args):
    return auto_scheduler.SearchTask(func=product, args=args, target="llvm")


def results_in(log):
    return [result for _, result in auto_scheduler.load_records(log)]


def options(trials, log):
    callbacks = [auto_scheduler.RecordToFile(log)]
    return auto_scheduler.TuningOptions(trials, num_measures_per_round=2, measure_callbacks=callbacks, verbose=0)


def test_compile_gives_what_tune_found(tmp_path):
    tensors = product(40)
    kernel = treadle.tune(tensors, trials=4, log=tmp_path / "log", verbose=False, plot=tmp_path / "curve.png")
    a, b = np.random.default_rng(0).random((2, 40, 40), "float32")
    np.testing.assert_allclose(kernel(a, b), a @ b, rtol=1e-5)
    assert "Tuned in 4 trials" in treadle.compile(product(40)).explain()
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("fault", ["killed", "hung", "wrong"])
def test_a_faulty_candidate_is_recorded_and_the_search_goes_on(fault, tmp_path, monkeypatch):
    race, other = Session._race, task_of(48, 2)
    wrong = auto_scheduler.LocalBuilder().build([auto_scheduler.MeasureInput(other, other.compute_dag.init_state)])

    calls = itertools.count()

    def faulty(session, kernels, seconds, then, is_final):
        if next(calls) != 1:
            return race(session, kernels, seconds, then, is_final)
        if fault == "wrong":
            return race(session, [kernels[0], *wrong], seconds, then, is_final)
        if fault == "killed":
            threading.Timer(0.2, POOL.workers[0].process.kill).start()
        endless = (session.workload, [built.code for built in kernels], 1e6, True)
        return session.queue.submit(Job("race", endless, 0.3 if fault == "hung" else 60, then))

    monkeypatch.setattr(Session, "_race", faulty)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        kernel = treadle.tune(product(48), trials=4, log=tmp_path / "log", verbose=False)
    results = results_in(tmp_path / "log")
    assert [bool(result.error_no) for result in results[:4]] == [False, True, False, False]
    assert {"killed": "SIGKILL", "hung": "no answer", "wrong": "C"}[fault] in results[1].error_msg
    assert said or fault != "wrong"
    a = np.ones((48, 48), "float32")
    np.testing.assert_array_equal(kernel(a, a), a @ a)


@pytest.mark.slow
def test_a_killed_tuner_resumes_with_its_records(tmp_path):
    log = tmp_path / "log"
    command = [sys.executable, "-m", "treadle", "tune", "mk,kn->mn", "--size", "m=56,k=56,n=56", "--log", str(log)]
    with subprocess.Popen([*command, "--trials", "9999"], stdout=subprocess.DEVNULL) as tuner:
        while tuner.poll() is None and not (log.exists() and log.read_text().count("\n") >= 3):
            time.sleep(0.05)
        tuner.kill()
    before = log.read_text()
    done = subprocess.run([*command, "--trials", "2"], capture_output=True, text=True, check=True)
    finished = before.count("\n")
    assert f"Tuned in {finished + 2} trials" in done.stdout + done.stderr
    assert finished >= 3 and log.read_text().startswith(before)


@pytest.fixture(scope="module")
def classic_log(tmp_path_factory):
    task_of(32).tune(options(4, log := tmp_path_factory.mktemp("logs") / "log"))
    return log


def test_the_best_record_builds_and_prints_as_a_schedule(classic_log):
    task = task_of(32)
    schedule, tensors = task.apply_best(classic_log)
    check_kernel(treadle.build(schedule, tensors), tensors)
    printed = te.create_schedule(tensors[-1].op)
    exec(task.print_best(classic_log), {"s": printed, "te": te, "tvm": treadle, **{t.name: t for t in tensors}})
    check_kernel(treadle.build(printed, tensors), tensors)


def test_damaged_lines_are_skipped_by_number(classic_log, tmp_path):
    first, second = classic_log.read_text().splitlines()[:2]
    (log := tmp_path / "log").write_bytes("\r\n".join([first, "", first[:50], "[1]", second, ""]).encode())
    with pytest.warns(UserWarning) as said:
        assert len(results_in(log)) == 2
    assert ["line 3" in str(said[0].message), "line 4" in str(said[1].message), len(said)] == [True, True, 2]


@pytest.mark.parametrize("result", ["[1], 0, 1, NaN", "[1], 0, 1, 1e999", "[1], 0, NaN, 1", "[1e308, 1e308], 0, 1, 1"])
def test_a_record_whose_times_are_not_finite_is_skipped(classic_log, tmp_path, result):
    first = classic_log.read_text().splitlines()[0]
    (log := tmp_path / "log").write_text(
        json.dumps({**json.loads(first), "r": json.loads(f"[{result}]")}) + "\n" + first
    )
    with pytest.warns(UserWarning, match="line 1 is skipped"):
        auto_scheduler.measure_record.distill_record_file(log, tmp_path / "best")
    assert len(results_in(tmp_path / "best")) == 1


def test_each_reason_for_no_best_record_has_its_message(classic_log, tmp_path):
    with pytest.raises(TreadleError, match="does not exist"):
        task_of(32).apply_best(tmp_path / "log")
    with pytest.raises(TreadleError, match="no record for"):
        task_of(33).apply_best(classic_log)
    inp, _ = next(iter(auto_scheduler.load_records(classic_log)))
    auto_scheduler.save_records(tmp_path / "log", [inp], [auto_scheduler.MeasureResult([1e10], 4, "broken", 1, 1)])
    with pytest.raises(TreadleError, match="are failures; the last: broken"):
        task_of(32).apply_best(tmp_path / "log")


def test_the_task_scheduler_measures_every_task(tmp_path):
    tasks = [task_of(16), task_of(24)]
    auto_scheduler.TaskScheduler(tasks, callbacks=[]).tune(options(6, tmp_path / "log"))
    keys = {
        inp.task.workload_key for inp, result in auto_scheduler.load_records(tmp_path / "log") if not result.error_no
    }
    assert keys == {task.workload_key for task in tasks}


def test_a_seed_fixes_the_candidates():
    def proposed():
        policy = auto_scheduler.SketchPolicy(task_of(64), seed=3)
        return [[step.to_record() for step in inp.state.transform_steps] for inp in policy.propose(8, 0.0)]

    assert len(first := proposed()) == 8 and first == proposed()


def test_an_interrupt_returns_the_best_so_far(tmp_path, monkeypatch):
    measure = Session._timed

    def interrupted(session, *args):
        if len(session.trials) == 2:
            raise KeyboardInterrupt
        return measure(session, *args)

    monkeypatch.setattr(Session, "_timed", interrupted)
    kernel = treadle.tune(tensors := product(20), trials=50, log=tmp_path / "log", verbose=False)
    assert "Tuned in 2 trials" in kernel.explain()
    check_kernel(kernel, tensors)


def test_time_that_runs_out_before_the_first_timing_gives_the_untuned_kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(Session, "_race", lambda *args, **settings: None)
    kernel = treadle.tune(product(24), trials=4, log=tmp_path / "log", verbose=False)
    a = np.ones((24, 24), "float32")
    np.testing.assert_array_equal(kernel(a, a), a @ a)
    assert "Tuned" not in kernel.explain()
