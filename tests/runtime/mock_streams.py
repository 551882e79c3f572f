"""Order between streams, with the mock driver and the part of PyTorch that Treadle uses. test_gpu_path.py runs it."""

import sys
import types

import numpy as np
import pytest
from support.mock_driver import DRIVER

import treadle
from treadle import nd, te
from treadle.runtime import dlpack
from treadle.runtime.gpu.driver import _started, context_of

GPU, SIDE = treadle.cuda(), 77


class Tensor:
    requires_grad, device = False, 0

    def __init__(self, shape, dtype, device=0):
        self.array, self.shape, self.dtype = nd.empty(shape, dtype, GPU), shape, dtype
        self.array.view.owner.share()
        self.is_neg, self.is_contiguous, self.data_ptr = lambda: False, lambda: True, lambda: self.array.view.address
        self.__dlpack__ = lambda stream, max_version: dlpack.exported(self.array.view, max_version)
        self.__dlpack_device__ = self.array.__dlpack_device__


def copy_on_side(to, source):
    with context_of(0).current():
        context_of(0).copy(to, source, 32, SIDE)


def read_on_side(address):
    copy_on_side((result := np.empty(8, "float32")).ctypes.data, address)
    with context_of(0).current():
        context_of(0).finish(SIDE)
    return result.tolist()


@pytest.fixture
def add(monkeypatch):
    torch = types.SimpleNamespace(Tensor=Tensor, empty=Tensor, float32="float32", device=lambda kind, number: number)
    torch._C = types.SimpleNamespace(_cuda_getCurrentRawStream=lambda device: SIDE)
    torch.nn = types.SimpleNamespace(Parameter=type("Parameter", (Tensor,), {}))
    monkeypatch.setitem(sys.modules, "torch", torch)
    x, y = te.placeholder((8,)), te.placeholder((8,))
    return treadle.compile([x, y, x + y], "cuda")


def test_kernels_join_the_library_s_stream(add):
    x, ones = Tensor((8,), "float32"), nd.array(np.ones(8, "float32"), GPU)
    for value in (1, 2, 3):
        copy_on_side(x.data_ptr(), (data := np.full(8, value, "float32")).ctypes.data)
        doubled = add(x, x)
        assert read_on_side(doubled.data_ptr()) == (2 * data).tolist()
        twos = add(ones, ones)
        assert add(twos, doubled).numpy().tolist() == (2 * data + 2).tolist()


def test_exported_memory_is_ready_and_outlives_its_readers(add):
    ones, late = nd.array(np.ones(8, "float32"), GPU), np.empty(8, "float32")
    twos = add(ones, ones)
    capsule, address = twos.__dlpack__(stream=SIDE), twos.view.address
    assert read_on_side(address) == [2] * 8
    del twos
    assert address in DRIVER.live
    copy_on_side(late.ctypes.data, address)
    del capsule
    GPU.sync()
    assert late.tolist() == [2] * 8 and address not in DRIVER.live


def test_copies_are_freed(add):
    GPU.sync()
    before, x = set(DRIVER.live), np.ones(8, "float32")
    assert add(x, x).tolist() == [2] * 8
    GPU.sync()
    assert set(DRIVER.live) <= before


def test_a_driver_that_is_too_old_is_named(monkeypatch):
    monkeypatch.setattr(DRIVER, "version", 12040)
    assert "is for CUDA 12.4, and Treadle needs one for CUDA 13" in _started.__wrapped__()[2]
