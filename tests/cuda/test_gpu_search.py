"""The search for a GPU, its logs and its workers."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.gpu_workloads import product, unary

import treadle
from fuzz.cuda import run_on_cpu
from treadle import auto_scheduler, te, topi
from treadle.auto_scheduler.measure import MeasureErrorNo, MeasureResult
from treadle.kernel.request import spec_of
from treadle.runtime.gpu.nvrtc import compile_cuda
from treadle.testing.auto_scheduler import matmul_auto_scheduler_test
from treadle.tuning import winners
from treadle.tuning.workers.answers import Failure
from treadle.tuning.workers.jobs import race
from treadle.tuning.workers.pool import POOL

without_gpu = pytest.mark.skipif(treadle.cuda().exist, reason="there is a GPU")
with_gpu = pytest.mark.skipif(not treadle.cuda().exist, reason="there is no GPU")


def task_of(*sizes, target="cuda"):
    return auto_scheduler.SearchTask(matmul_auto_scheduler_test, sizes, target=target)


@without_gpu
def test_tuning_says_that_it_needs_a_gpu():
    with pytest.raises(treadle.TreadleError, match="tuning for cuda times kernels on a GPU, but"):
        treadle.tune(product(8, 8, 8), "cuda", trials=2)


def test_winners_are_kept_for_each_gpu():
    targets = ("llvm", "cuda -arch=sm_80", "cuda -arch=sm_90", "cuda -arch=sm_90 -max_num_threads=64")
    specs = [spec_of(product(8, 8, 8), target)[0] for target in targets]
    assert len({winners.default_logs(spec)[0] for spec in specs}) == len(targets)


def test_the_search_learns_what_the_model_misses():
    search = auto_scheduler.SketchPolicy(task_of(1024, 1024, 1024), seed=0).learner
    avoided = search.space.start.stages[0][1].depth
    for turn in range(6):
        for candidate in search.propose(8, turn / 6):
            assert search.space.decode(json.loads(json.dumps(candidate))) == candidate
            search.observe(candidate, 1.5 if getattr(candidate.stages[0][1], "depth", avoided) == avoided else 1)
    assert search.leaders[0][1].stages[0][1].depth != avoided
    assert search.space.decode([0, [["tiles", [3] * 9]]]) is None


def test_a_log_replays_and_prints(tmp_path):
    task, log = task_of(512, 256, 64), tmp_path / "log.jsonl"
    inputs = auto_scheduler.SketchPolicy(task, seed=0).propose(1, 0)
    assert "MX" in [step.kind for step in inputs[0].state.transform_steps]
    auto_scheduler.save_records(log, inputs, [MeasureResult([1e-3], 0, "", 1, 1)])
    schedule = te.create_schedule(task.compute_dag.tensors[-1].op)
    exec(task.print_best(log), {"s": schedule, "te": te})
    module = treadle.build(schedule, task.compute_dag.tensors, "cuda")
    assert module.get_source() == task.print_best(log, "cuda")
    a, b = (np.random.default_rng(0).random(shape, "float32") for shape in ((512, 64), (64, 256)))
    np.testing.assert_allclose(run_on_cpu(module, a, b, orders=[0]), a @ b, rtol=1e-5)
    with pytest.raises(treadle.TreadleError, match="needs a task for cuda"):
        task_of(512, 256, 64, target="llvm").print_best(log, "cuda")


@without_gpu
@pytest.mark.slow
def test_a_worker_is_replaced_when_the_device_fails():
    task = task_of(8, 8, 8)
    (built,) = auto_scheduler.LocalBuilder(60, 1).build(auto_scheduler.SketchPolicy(task).propose(1, 0))
    assert built.error_no == 0, built.error_msg
    before = POOL.workers[0]
    (answer,) = POOL.map(race, [(task.spec(), [built.code], 0, False)], 1, 60)
    assert answer.failure is Failure.DEVICE_FAULT
    assert before not in POOL.workers


@pytest.mark.gpu
@with_gpu
def test_tuning_on_a_gpu():
    tensors, x = unary(topi.nn.softmax, 16, 200), np.random.default_rng(0).random((16, 200), "float32")
    kernel = treadle.tune(tensors, "cuda", trials=4)
    np.testing.assert_allclose(kernel(x), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    assert treadle.compile(tensors, "cuda").explain().startswith("Tuned in 4 trials")


@pytest.mark.gpu
@with_gpu
def test_classic_tuning_on_a_gpu(tmp_path):
    task, log = task_of(16, 24, 8), tmp_path / "log.jsonl"
    task.tune(auto_scheduler.TuningOptions(2, verbose=0, measure_callbacks=[auto_scheduler.RecordToFile(log)]))
    assert [result.error_no for _, result in auto_scheduler.load_records(log)] == [0, 0]
    assert "__global__" in task.print_best(log, "cuda")


@without_gpu
@pytest.mark.slow
@pytest.mark.toolchains
def test_tuning_with_a_mock_driver(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import support.mock_driver")  # so that the workers have it too
    path = os.pathsep.join([str(tmp_path), str(Path(__file__).parents[1]), *sys.path])
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "tuning_on_a_gpu"]
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == 0 and "2 passed" in done.stdout, done.stdout + done.stderr


@pytest.mark.gpu
@with_gpu
def test_a_faulting_candidate_costs_one_worker():
    task, builder, runner = task_of(256, 256, 256), auto_scheduler.LocalBuilder(60), auto_scheduler.LocalRunner(60)
    inputs = auto_scheduler.SketchPolicy(task).propose(1, 0) * 2
    bad, good = builder.build(inputs)
    text = re.sub(r"(__global__[^{]*\{)", r"\1 __trap();", good.code[0]["cuda"]["text"])
    bad.code = bad.code[0], compile_cuda(text, task.target.gpu.arch).cubin
    assert [result.error_no for result in runner.run(inputs, [bad, good])] == [MeasureErrorNo.RUNTIME_DEVICE, 0]
