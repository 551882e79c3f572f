"""What can be shown of the launch path with no GPU."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import gpu_workloads

import treadle
from treadle import nd, te
from treadle.driver.staging import build_staged
from treadle.runtime.gpu import driver, nvrtc
from treadle.runtime.staged import prepared

TESTS = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def kernel():
    return treadle.compile(gpu_workloads.unary(lambda x: x + 1, 8), "cuda -arch=sm_90")


def test_a_module_shows_its_code(kernel, tmp_path):
    module = kernel.module
    assert "__global__" in module.imported_modules[0].get_source() and ".target sm_90" in module.get_source("ptx")
    (usage,) = module.report().values()
    assert usage.registers > 0 and usage.spill_bytes == 0
    module.save(tmp_path / "k.cubin")
    kernel.save(tmp_path / "k")
    assert (tmp_path / "k.cubin").read_bytes() == treadle.load(tmp_path / "k").module.cubin
    with pytest.raises(treadle.TreadleError, match="cannot be timed on cpu"):
        module.time_evaluator("kernel", treadle.cpu())


def test_a_call_says_that_there_is_no_gpu(kernel):
    if treadle.cuda().exist:
        pytest.skip("there is a GPU here")
    assert treadle.cuda().warp_size is None
    for attempt in (lambda: kernel(np.ones(8, "float32")), lambda: nd.empty((1,), device=treadle.cuda())):
        with pytest.raises(treadle.TreadleError, match=r"cuda\(0\) is not available: .*NVIDIA driver"):
            attempt()


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    assert "treadle[cuda]" in driver._started.__wrapped__()[2]
    with pytest.raises(treadle.TreadleError, match=r"treadle\[cuda\]"):
        nvrtc.compile_cuda("", "sm_80")


@pytest.mark.slow
@pytest.mark.toolchains
def test_calls_with_a_mock_driver():
    files = [TESTS / "gpu" / "test_calls.py", TESTS / "runtime" / "mock_streams.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "support.mock_driver", "-p", "no:cacheprovider", *files]
    path = os.pathsep.join([str(TESTS), *sys.path])
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("is_staged", [False, True])
def test_constants_are_prepared_with_no_gpu(is_staged):
    w, x = te.placeholder((70,), name="w"), te.placeholder((70,), name="x")
    squares = te.compute(w.shape, lambda i: w[i] * w[i], "squares")
    y = squares + x
    s = te.create_schedule(y.op)
    held = s.cache_read(w, "shared", [squares]) if is_staged else None
    for stage in (s[y], s[squares]):
        block, thread = stage.split(stage.op.axis[0], 32)
        stage.bind(block, te.thread_axis("blockIdx.x"))
        stage.bind(thread, te.thread_axis("threadIdx.x"))
    if is_staged:
        s[held].compute_at(s[squares], block)
    staged, data = build_staged(s, [w, x, y], 1, "cuda", False), np.arange(70, dtype="float32")
    (constant,) = prepared(staged.prepare, staged.kept, [data])
    np.testing.assert_array_equal(constant, data if is_staged else data * data)
    assert len(staged.run.plans["kernel"].kernels) == 1 + is_staged
