"""What threads and foreign code share with a kernel: scratch memory, module buffers, the floating-point mode, views."""

import ctypes
import ctypes.util
import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import treadle
from treadle import te, tir
from treadle.errors import FileError
from treadle.runtime import native
from treadle.target import Target


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86's rounding modes")
@pytest.mark.parametrize("target", ["llvm", "c"])
def test_workers_round_as_their_caller_does_and_no_longer(target):
    x = te.placeholder((1 << 21,), name="x")
    y = x + 2.0**-30
    s = te.create_schedule(y.op)
    s[y].parallel(s[y].split(y.op.axis[0], 4096)[0])
    module, libm = treadle.build(s, [x, y], target), ctypes.CDLL(ctypes.util.find_library("m"))
    ones, out = np.ones(1 << 21, "float32"), np.empty(1 << 21, "float32")
    for mode in (0, 0x800, 0) * 3:  # to nearest, and upward
        libm.fesetround(mode)
        try:
            module(ones, out)
        finally:
            libm.fesetround(0)
        assert (out == (np.nextafter(ones[0], 2) if mode else 1)).all()


def test_the_runtime_compiles_for_arm():
    machine = Target("llvm -mtriple=aarch64-linux-gnu").machine
    assert "FPCR" in treadle.runtime.jit.compile_assembly(native.runtime_source(machine), machine)


def test_threads_do_not_share_scratch_memory():
    """Only a free-threaded Python can fail this."""
    n = te.var("n")
    a = te.placeholder((n,), name="a")
    doubled = a * 2
    b = te.compute((n,), lambda i: doubled[n - 1 - i] + 1)
    function = treadle.build(te.create_schedule(b.op), [a, b]).entry_func

    def is_always_right(value):
        given, out = np.full(256, value, "float32"), np.empty(256, "float32")
        return all(function(given, out) is None and out[0] == out[-1] == 2 * value + 1 for _ in range(20_000))

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(is_always_right, (0, 1)))


def test_calls_that_use_a_module_buffer_take_turns():
    x = te.placeholder((1 << 16,), name="x")
    held = x + 1
    y = te.compute(x.shape, lambda i: held[(1 << 16) - 1 - i])
    binds = {held: tir.decl_buffer(held.shape, name="state", scope="module")}
    module = treadle.build(te.create_schedule(y.op), [x, y], binds=binds)

    def is_always_right(value):
        given, out = np.full(1 << 16, value, "float32"), np.empty(1 << 16, "float32")
        return all(module(given, out) is None and (out == value + 1).all() for _ in range(300))

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(is_always_right, (0, 5)))


def test_a_python_function_that_keeps_a_view_is_told():
    kept = []
    treadle.register_func("test.keeper", lambda a, b: kept.append(np.from_dlpack(a)), override=True)
    x = te.placeholder((2,), name="x")
    y = te.extern((2,), [x], lambda ins, outs: tir.call_packed("test.keeper", ins[0], outs[0]))
    with pytest.raises(treadle.TreadleError, match="keep a copy instead"):
        treadle.build(te.create_schedule(y.op), [x, y])(*np.ones((2, 2), "float32"))


def test_a_flipped_bit_in_a_shared_library_is_noticed(tmp_path):
    y = te.compute((2,), lambda i: i)
    treadle.build(te.create_schedule(y.op), [y]).export_library(path := tmp_path / "y.so")
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(FileError, match="checksum"):
        treadle.runtime.load_module(path)
