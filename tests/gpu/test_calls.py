import concurrent.futures

import numpy as np
import pytest
from support import gpu_workloads

import treadle
from treadle import errors, nd, te
from treadle.runtime.gpu.array import GpuArray

GPU = treadle.cuda()


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(sum(shape)).integers(-8, 8, shape).astype(dtype)


def part(array, start, count):
    view = array.view
    return GpuArray(view._replace(address=view.address + start * view.itemsize, shape=(count,)))


class Foreign:
    """An array of a library that Treadle does not know, with DLPack from before version 1."""

    def __init__(self, array):
        self.__dlpack__ = lambda stream=None: array.__dlpack__(stream=stream)
        self.__dlpack_device__ = array.__dlpack_device__


@pytest.fixture(scope="module")
def axpy():
    n, scale = te.var("n"), te.var("scale", "float32")
    x, y = te.placeholder((n,), name="x"), te.placeholder((n,), name="y")
    z = te.compute((n,), lambda i: x[i] * scale + y[i], "z")
    s = te.create_schedule(z.op)
    for axis, tag in zip(s[z].split(z.op.axis[0], 64), ("blockIdx.x", "threadIdx.x")):
        s[z].bind(axis, te.thread_axis(tag))
    return treadle.build(s, [scale, x, y, z], "cuda -arch=sm_80", name="axpy")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int8", "uint64", "bool"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7)])
def test_arrays_go_there_and_back(shape, dtype):
    array = nd.empty(shape, dtype, GPU)
    data = np.asarray(numbers(*shape, dtype="int8")).astype(dtype)
    array.copyfrom(data)
    copies = array.copyto(GPU), array.copyto(treadle.cpu()), nd.array(array), nd.array(data, GPU)
    for copy in (*copies, nd.from_dlpack(array), nd.from_dlpack(Foreign(array))):
        assert (copy.shape, copy.dtype) == (shape, dtype) and np.array_equal(copy.numpy(), data)


def test_the_device_describes_itself():
    assert GPU.warp_size == 32 and GPU.max_threads_per_block == 1024 and GPU.device_name
    assert float(GPU.compute_version) >= 7.5 and treadle.runtime.enabled("cuda") and not treadle.cuda(999).exist
    with pytest.raises(MemoryError):
        nd.empty((2**45,), "int8", GPU)


def test_sizes_and_scalars_change_between_calls(axpy):
    for n, scale in ((100, 2.0), (100, 2.0), (100, 3), (0, 1.0), (257, np.float32(-1))):
        x, z = numbers(n), nd.empty((n,), device=GPU)
        axpy(scale, nd.array(x, GPU), nd.array(x, GPU), z)
        np.testing.assert_array_equal(z.numpy(), x * scale + x)


def test_numpy_and_unknown_arrays(axpy):
    x, z = numbers(70), np.zeros(70, "float32")
    axpy(2.0, Foreign(nd.array(x, GPU)), x, z)
    np.testing.assert_array_equal(z, 3 * x)


def test_wrong_arguments_are_refused_even_after_right_ones(axpy):
    whole, z = nd.array(numbers(20), GPU), nd.empty((8,), device=GPU)
    x = part(whole, 0, 8)
    axpy(1.0, x, x, z)
    for args, message in (
        ((x, x), "takes 4 arguments"),
        ((x, whole, z), "y must have extent 8"),
        ((x, nd.empty((8,), "int32", GPU), z), "must have dtype float32"),
        ((x, nd.empty((8,)), z), "must be an array on a GPU"),
        ((x, [0.0] * 8, z), "must be an array on a GPU"),
        ((x, numbers(16)[::2], z), "C-contiguous"),
        ((x, x, part(whole, 4, 8)), "overlaps"),
        ((x, x, GpuArray(z.view._replace(is_writable=False))), "must be writable"),
    ):
        with pytest.raises(errors.ArgumentError, match=message):
            axpy(1.0, *args)
    with pytest.raises(TypeError, match=r"on cuda\(0\)"):
        treadle.compile(gpu_workloads.unary(lambda x: x + 1, 8))(x)


def test_misaligned_arrays():
    kernel, data = treadle.compile(gpu_workloads.unary(lambda x: x + 1, 2**18), "cuda"), numbers(2**18 + 4)
    assert max(kernel.module.plans["kernel"].alignments) > 4
    for start in (0, 1):
        x, y = nd.array(data, GPU), nd.array(data, GPU)
        kernel(part(x, start, 2**18), part(y, start, 2**18))
        expected = data.copy()
        expected[start : start + 2**18] += 1
        np.testing.assert_array_equal(y.numpy(), expected)


def test_an_index_out_of_range_raises():
    kernel, x = treadle.compile(gpu_workloads.gather(5, 8, 2), "cuda"), nd.array(numbers(5, 8), GPU)
    for _ in range(2):
        np.testing.assert_array_equal(kernel(x, nd.array(np.int32([4, 0]), GPU)).numpy(), x.numpy()[[4, 0]])
        with pytest.raises(IndexError, match="the index is 5, and the extent is 5"):
            kernel(x, nd.array(np.int32([1, 5]), GPU))


def test_scratch_memory_and_several_threads():
    kernel = treadle.compile(gpu_workloads.WORKLOADS["total"](), "cuda")
    assert kernel.module.plans["kernel"].schedule().workspace_bytes

    def total(number):
        return kernel(nd.array(np.full((301, 999), number, "float32"), GPU)).numpy()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, range(12))) == [301 * 999 * number for number in range(12)]


def test_more_shared_memory_than_is_given_unasked():
    x = te.placeholder((15000,), name="x")
    y = te.compute(x.shape, lambda i: x[14999 - i], "y")
    s = te.create_schedule(y.op)
    held, threads = s.cache_read(x, "shared", [y]), te.thread_axis("threadIdx.x")
    lane = s[y].split(y.op.axis[0], nparts=30)[0]
    s[y].bind(lane, threads)
    s[held].compute_at(s[y], lane)
    s[held].bind(s[held].split(s[held].op.axis[0], 30)[1], threads)
    module, data, out = treadle.build(s, [x, y], "cuda"), numbers(15000), np.empty(15000, "float32")
    assert module.plans["default_function"].kernels[0].shared_bytes > 48 * 1024
    module(data, out)
    np.testing.assert_array_equal(out, data[::-1])


def test_constants_and_saved_kernels(tmp_path):
    (a, b, c), x, w = gpu_workloads.product(20, 19, 13), numbers(20, 13), numbers(13, 19)
    kernel = treadle.compile([a, b, c], "cuda", constants={b: nd.array(w, GPU)})
    kernel.save(tmp_path / "k")
    for own in (kernel, treadle.load(tmp_path / "k"), treadle.load(tmp_path / "k", rebuild=True)):
        np.testing.assert_array_equal(own(np.asfortranarray(x)), x @ w)
        for _ in range(2):
            np.testing.assert_array_equal(own(nd.array(x, GPU)).numpy(), x @ w)


@pytest.mark.parametrize("name", ["axpy.o", "axpy.tar", "axpy.so"])
def test_saved_modules_run_and_are_timed(axpy, tmp_path, name):
    (axpy.save if name.endswith(".o") else axpy.export_library)(tmp_path / name)
    module, x, z = treadle.runtime.load_module(tmp_path / name), numbers(9), nd.empty((9,), device=GPU)
    result = module.time_evaluator(module.entry_name, GPU, 3, 2)(2.0, x, x, z)
    assert len(result.results) == 2 and 0 < result.min < 1
    np.testing.assert_array_equal(z.numpy(), 3 * x)


def test_einsum():
    x, y = numbers(9, 9), numbers(9, 9).T + 1
    a, b = nd.array(x, GPU), nd.array(y, GPU)
    np.testing.assert_array_equal(treadle.einsum("ik,kj->ij", a, b).numpy(), x @ y)
    assert treadle.einsum("ik,kj->ij", a, b, out=a) is a
    np.testing.assert_array_equal(a.numpy(), x @ y)


def test_a_second_device(axpy):
    if not treadle.cuda(1).exist:
        pytest.skip("there is one GPU here")
    x = nd.array(numbers(8), GPU)
    y, z = x.copyto(treadle.cuda(1)), nd.empty((8,), device=treadle.cuda(1))
    for _ in range(2):
        axpy(2.0, y, y, z)
    np.testing.assert_array_equal(z.numpy(), 3 * x.numpy())
    with pytest.raises(errors.ArgumentError, match=r"is on cuda\(1\), but x is on cuda\(0\)"):
        axpy(2.0, x, y, z)
