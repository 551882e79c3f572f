"""What can be shown of the launch path with no GPU."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import gpu_workloads

import treadle
from treadle import nd
from treadle.runtime.gpu import driver, nvrtc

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
