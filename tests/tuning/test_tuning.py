import itertools
import subprocess
import sys
import threading
import time
import warnings

import numpy as np
import pytest

import treadle
from treadle import te
from treadle.kernel.request import spec_of
from treadle.reference import check_kernel
from treadle.tuning.log import ErrorNo, WrongAnswerWarning, read_records
from treadle.tuning.session import Session
from treadle.tuning.workers import jobs
from treadle.tuning.workers.answers import Answer
from treadle.tuning.workers.pool import POOL
from treadle.tuning.workers.queue import Job


def product(n, factor=1):
    a, b, k = te.placeholder((n, n), name="A"), te.placeholder((n, n), name="B"), te.reduce_axis((0, n), "k")
    return [a, b, te.compute((n, n), lambda i, j: te.sum(a[i, k] * b[k, j] * float(factor), axis=k), "C")]


def test_compile_gives_what_tune_found(tmp_path):
    tensors = product(40)
    kernel = treadle.tune(tensors, trials=4, log=tmp_path / "log", verbose=False, plot=tmp_path / "curve.png")
    a, b = np.random.default_rng(0).random((2, 40, 40), "float32")
    np.testing.assert_allclose(kernel(a, b), a @ b, rtol=1e-5)
    assert "Tuned in 4 trials" in treadle.compile(product(40)).explain()
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("fault", ["killed", "hung", "wrong"])
def test_a_faulty_candidate_is_recorded_and_the_search_goes_on(fault, tmp_path, monkeypatch):
    race, wrong = Session._race, Answer(jobs.build(spec_of(product(48, 2))[0], ()), None, "", 0)
    calls = itertools.count()

    def faulty(session, kernels, seconds, then, is_final):
        if next(calls) != 1:
            return race(session, kernels, seconds, then, is_final)
        if fault == "wrong":
            return race(session, [kernels[0], wrong], seconds, then, is_final)
        if fault == "killed":
            threading.Timer(0.2, POOL.workers[0].process.kill).start()
        endless = (session.sent, [built.value for built in kernels], 1e6, True)
        return session.queue.submit(Job(jobs.race, endless, 0.3 if fault == "hung" else 60, then))

    monkeypatch.setattr(Session, "_race", faulty)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        kernel = treadle.tune(product(48), trials=4, log=tmp_path / "log", verbose=False)
    results = list(read_records(tmp_path / "log"))
    error_no, message, warned = {
        "killed": (ErrorNo.RUNTIME_DEVICE, "SIGKILL", []),
        "hung": (ErrorNo.RUN_TIMEOUT, "no answer within 0.3 s", []),
        "wrong": (ErrorNo.WRONG_ANSWER, "but its definition gives", [WrongAnswerWarning]),
    }[fault]
    assert [result.error_no for result in results[:4]] == [0, error_no, 0, 0]
    assert message in results[1].message
    assert [warning.category for warning in said] == warned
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


def test_an_interrupt_returns_the_best_so_far(tmp_path, monkeypatch):
    measure = Session._conclude

    def interrupted(session, *args):
        if len(session.trials) == 2:
            raise KeyboardInterrupt
        return measure(session, *args)

    monkeypatch.setattr(Session, "_conclude", interrupted)
    kernel = treadle.tune(tensors := product(20), trials=50, log=tmp_path / "log", verbose=False)
    assert "Tuned in 2 trials" in kernel.explain()
    check_kernel(kernel, tensors)


def test_time_that_runs_out_before_the_first_timing_gives_the_untuned_kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(Session, "_race", lambda *args, **settings: None)
    kernel = treadle.tune(product(24), trials=4, log=tmp_path / "log", verbose=False)
    a = np.ones((24, 24), "float32")
    np.testing.assert_array_equal(kernel(a, a), a @ a)
    assert "Tuned" not in kernel.explain()
