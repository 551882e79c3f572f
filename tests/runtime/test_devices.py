import numpy as np
import pytest

import treadle
from treadle import errors, nd, runtime, te, tir
from treadle.runtime.registry import register_func
from treadle.target import Target


def test_devices_by_name_and_by_target():
    for name in ("llvm -mcpu=haswell", "c", "stackvm", '{"kind": "llvm"}', Target("llvm"), 1):
        assert treadle.device(name) == treadle.cpu() and treadle.device(name).exist
    for name in ("opencl", "vulkan", "metal", "rocm"):
        assert treadle.device(name, 1) == getattr(runtime, name)(1)
        assert not treadle.device(name).exist and not runtime.enabled(name)
    assert treadle.device("cuda", 1) == treadle.cuda(1) and runtime.enabled("cuda") == treadle.cuda().exist
    assert all(map(runtime.enabled, ("llvm", "cpu", "c"))) and not runtime.enabled("stackvm")
    with pytest.raises(ValueError, match="unknown device"):
        treadle.device("abacus")


def test_arrays():
    a = nd.empty([tir.IntImm("int32", 2)], "int8")
    a[:] = np.array([1.0, 2.0])
    b = a.copyto(treadle.cpu())
    assert (b.numpy().tolist(), b.dtype) == ([1, 2], "int8") and a != b and a.same_as(a)
    assert nd.empty(np.array([2, 3])).shape == (2, 3)
    for mistake, message in (
        (lambda: nd.empty((te.var("n"),)), "constant integers"),
        (lambda: nd.empty((-1,)), "cannot have the shape"),
        (lambda: nd.empty((2,), "float32x4"), "plain numbers"),
        (lambda: nd.array([1], "float32"), "expected a device"),
        (lambda: a.copyto(np.empty(2)), "copied to an NDArray"),
        (lambda: a.copyfrom(np.empty(3)), "cannot copy"),
    ):
        with pytest.raises(ValueError, match=message):
            mistake()


def test_timing_runs_the_preprocessor_before_each_repeat():
    a, seen, x = te.placeholder((4,)), [], nd.array(np.zeros(4, "float32"))
    b = a + 1.0
    module = treadle.build(te.create_schedule(b), [a, b])
    register_func("test.note", lambda first, _: seen.append(first.numpy()[0]), override=True)
    result = module.time_evaluator(module.entry_name, treadle.cpu(), 2, 3, f_preproc="test.note")(x, x)
    assert seen == [1, 3, 5] and len(result.results) == 3
    module.time_evaluator(module.entry_name, treadle.cpu(), 1, f_preproc="cache_flush_cpu_non_first_arg")(x, x)
    assert x.numpy()[0] == 9
    with pytest.raises(treadle.TreadleError, match="cannot be timed on cuda"):
        module.time_evaluator(module.entry_name, treadle.cuda())


def test_the_classic_errors_share_a_base():
    assert all(issubclass(getattr(errors, f"{n}Error"), errors.TreadleError) for n in ("Internal", "Diagnostic", "Op"))
