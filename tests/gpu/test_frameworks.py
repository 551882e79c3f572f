"""PyTorch and CuPy. In the tests of order, a stream is kept busy, so that work on any other would overtake it."""

import numpy as np
import pytest
from support import gpu_workloads

import treadle
from treadle import errors, nd, topi

N = 4096
BUSY_CYCLES = 10**8


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(scope="module")
def add():
    x, y = (treadle.te.placeholder((N,), name=name) for name in "xy")
    kernel = treadle.compile([x, y, x + y], "cuda")
    kernel(*np.zeros((2, N), "float32"))  # loading code waits for every stream
    return kernel


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool"])
def test_memory_is_shared_with_torch(torch, dtype):
    tensor = torch.ones(3, 5, dtype=getattr(torch, dtype), device="cuda")
    assert torch.from_dlpack(nd.from_dlpack(tensor)).data_ptr() == tensor.data_ptr()
    own = nd.array(tensor, treadle.cuda())
    view = torch.from_dlpack(own)
    assert own.dtype == dtype and torch.equal(view, tensor)
    view.zero_()
    assert not own.numpy().any()


def test_results_are_torch_tensors(torch, add):
    x = torch.arange(2 * N, dtype=torch.float32, device="cuda")
    for given in (x[:N], x[:N], x[1 : N + 1], x[::2]):
        assert torch.equal(add(given, given), 2 * given)
    for wrong in (x[:N].clone().requires_grad_(), x[:N].cpu(), x[:N].double()):
        with pytest.raises(errors.ArgumentTypeError):
            add(x[:N], wrong)
    with pytest.raises(errors.ArgumentError, match="C-contiguous"):
        add(x[:N], x[:N], torch.empty_like(x)[::2])
    a = torch.randint(-4, 4, (40, 30), device="cuda").float()
    assert torch.equal(treadle.einsum("ik,kj->ij", a.T, a[:, ::2]), a.T @ a[:, ::2])


@pytest.mark.parametrize("is_mixed", [False, True])
def test_order_on_a_torch_stream(torch, add, is_mixed):
    x, y = torch.zeros(2, N, device="cuda")
    other = nd.array(np.zeros(N, "float32"), treadle.cuda()) if is_mixed else y
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in (1, 2, 3):
            torch.cuda._sleep(BUSY_CYCLES)
            x.fill_(value)
            result = add(other, x)
            x.fill_(-1)
            assert ((result.numpy() if is_mixed else result.cpu().numpy()) == value).all()


def test_order_of_export_and_reuse(torch, add):
    ones, side = nd.array(np.ones(N, "float32"), treadle.cuda()), torch.cuda.Stream()
    for value in (2, 3, 4):
        other = nd.array(np.full(N, value - 1, "float32"), treadle.cuda())
        torch.cuda._sleep(BUSY_CYCLES)
        result = add(ones, other)
        with torch.cuda.stream(side):
            view = torch.from_dlpack(result)
            early = view.clone()
            torch.cuda._sleep(BUSY_CYCLES)
            late = view.clone()
        del view, result
        nd.array(np.zeros(N, "float32"), treadle.cuda())
        torch.cuda.synchronize()
        assert (early == value).all() and (late == value).all()


def test_order_on_a_cupy_stream(cupy, add):
    code = (
        'extern "C" __global__ void spin() { long long start = clock64(); '
        f"while (clock64() - start < {BUSY_CYCLES}); }}"
    )
    spin, x = cupy.RawKernel(code, "spin"), cupy.zeros(N, "float32")
    treadle.cuda().sync()
    with cupy.cuda.Stream(non_blocking=True):
        for value in (1, 2, 3):
            spin((1,), (1,), ())
            x.fill(value)
            result = add(x, x)
            assert isinstance(result, cupy.ndarray) and (result.get() == 2 * value).all()


def test_cupy_arrays(cupy, add):
    x = cupy.arange(2 * N, dtype="float32")
    for given in (x[:N], x[:N], x[1 : N + 1], x[::2]):
        np.testing.assert_array_equal(add(given, given).get(), 2 * given.get())
    np.testing.assert_array_equal(cupy.from_dlpack(nd.array(x, treadle.cuda())).get(), x.get())


def test_softmax_agrees_with_torch(torch):
    x = torch.randn(300, 1000, device="cuda")
    kernel = treadle.compile(gpu_workloads.unary(topi.nn.softmax, 300, 1000), "cuda")
    torch.testing.assert_close(kernel(x), x.double().softmax(1).float(), rtol=1e-5, atol=1e-9)
