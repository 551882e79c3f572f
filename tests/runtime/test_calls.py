import os
import threading

import numpy as np
import pytest
from support.common import matmul, rand, run_python

import treadle
from treadle import te


class Foreign:
    """A tensor of some other library."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return 1, 0


class OldForeign(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.fixture(scope="module")
def product():
    a, b, c = matmul(4, 4, 4)
    return treadle.build(te.create_schedule(c), [a, b, c], name="product")


def frozen(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "wrap", [lambda x: x, Foreign, OldForeign, treadle.nd.from_dlpack, lambda x: x.view(np.recarray)]
)
def test_any_array_is_written_in_place(product, wrap):
    a, b, c = rand(4, 4), rand(4, 4, seed=1), np.empty((4, 4), "float32")
    product(wrap(a), wrap(b), wrap(c))
    np.testing.assert_allclose(c, a @ b, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda a, b, c: (a, b), r"takes 3 arguments \(A: float32\[4, 4\].*got 2"),
        (lambda a, b, c: (a, b[:3], c), r"B must have extent 4 on axis 0, got 3"),
        (lambda a, b, c: (a.ravel(), b, c), r"A must have 2 dimensions.*got shape \(16,\)"),
        (lambda a, b, c: (a.astype("float64"), b, c), "A must have dtype float32, got float64"),
        (lambda a, b, c: (a.astype(">f4"), b, c), "A must have dtype float32, got >f4"),
        (lambda a, b, c: (a, b.tolist(), c), "B must be a NumPy array or a DLPack tensor.*got list"),
        (lambda a, b, c: (a, b, c.T), "output C must be C-contiguous"),
        (lambda a, b, c: (a, b, frozen(c.view())), "output C must be writable"),
        (lambda a, b, c: (a, b, Foreign(frozen(c.view()))), "output C must be writable"),
        (lambda a, b, c: (a, c, c), "output C overlaps B"),
        (lambda a, b, c: (np.ndarray((4, 4), "float32", bytearray(65), 1), b, c), "A must be aligned"),
    ],
)
def test_a_refused_call_says_why_and_touches_nothing(product, arguments, message):
    c = np.full((4, 4), 7, "float32")
    with pytest.raises(ValueError, match=message) as caught:
        product(*arguments(rand(4, 4), rand(4, 4), c))
    assert isinstance(caught.value, treadle.TreadleError) and (c == 7).all()


def test_in_place_only_where_it_is_safe():
    a = te.placeholder((40,), name="A")
    double = treadle.compile([a, te.compute((40,), lambda i: a[i] * 2.0, "B")])
    flip = treadle.compile([a, te.compute((40,), lambda i: a[39 - i], "B")])
    data = np.arange(41, dtype="float32")
    double(data[:40], data[:40])
    assert data.tolist() == [*range(0, 80, 2), 40]
    for kernel, out in ((double, data[1:]), (flip, data[:40])):
        with pytest.raises(ValueError, match="B overlaps A"):
            kernel(data[:40], out)


def test_symbolic_sizes_and_scalars():
    n, scale = te.var("n"), te.var("scale", "float32")
    a, b = te.placeholder((n,), name="A"), te.placeholder((n + 1,), name="B")
    c = te.compute((n,), lambda i: a[i] * scale + b[i + 1], "C")
    module, out = treadle.build(te.create_schedule(c), [a, b, scale, c]), np.empty(5, "float32")
    module(rand(5), rand(6), 3, out)
    np.testing.assert_allclose(out, rand(5) * 3 + rand(6)[1:], atol=1e-6)
    with pytest.raises(ValueError, match=r"B must have extent 6 \(n \+ 1\) on axis 0, got 5"):
        module(rand(5), rand(5), 3, out)
    with pytest.raises(ValueError, match=r"C must have extent 4 \(n, from axis 0 of A\)"):
        module(rand(4), rand(5), 3, out)
    with pytest.raises(TypeError, match="scale must be a number"):
        module(rand(5), rand(6), "3", out)
    with pytest.raises(treadle.TreadleError, match="scale is used but is neither an argument"):
        treadle.build(te.create_schedule(c), [a, b, c])


def test_ndarray_and_time_evaluator(product):
    source = rand(4, 4)
    a, c = treadle.nd.array(source), treadle.nd.empty((4, 4))
    source[:] = 0
    result = product.time_evaluator(product.entry_name, treadle.cpu(), number=2, repeat=3)(a, a, c)
    assert len(result.results) == 3 and 0 < result.min <= result.mean <= result.max
    np.testing.assert_allclose(c.numpy(), rand(4, 4) @ rand(4, 4), atol=1e-6)
    with pytest.raises(ValueError, match="shape"):
        c.copyfrom(rand(3))
    with pytest.raises(AttributeError, match="product"):
        product["other"]


def test_scratch_that_cannot_be_had_is_an_error():
    n = te.var("n", "int64")
    a = te.placeholder((n,), name="A")
    huge = te.compute((n, n, n), lambda i, j, k: a[i] + a[j] + a[k], "huge")
    out = te.compute((n,), lambda i: huge[i, i, i], "out")
    with pytest.raises(MemoryError, match="bytes of scratch memory"):
        treadle.build(te.create_schedule(out), [a, out])(rand(1 << 18), rand(1 << 18))


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_concurrent_callers_on_any_number_of_threads(threads):
    kernel, before, wrong = treadle.compile(matmul(96, 200, 200)), treadle.get_num_threads(), []

    def work(seed):
        a, b = rand(96, 200, seed=seed), rand(200, 200, seed=seed)
        expected = a @ b
        wrong.extend(seed for _ in range(40) if not np.allclose(kernel(a, b), expected, atol=1e-4))

    treadle.set_num_threads(threads)
    callers = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    treadle.set_num_threads(before)
    assert not wrong


def test_a_forked_child_has_a_pool_of_its_own():
    printed = run_python(
        """
        import os, numpy as np, treadle
        a = np.ones((200, 200), "float32")
        treadle.einsum("ij,jk", a, a)
        if os.fork() == 0:
            print(int(treadle.einsum("ij,jk", a, a).sum()), len(os.listdir("/proc/self/task")), flush=True)
            os._exit(0)
        os.wait()
        """,
        env={**os.environ, "TREADLE_NUM_THREADS": "3"},
    )
    assert printed.split() == ["8000000", "3"]


@pytest.mark.parametrize("count", [0, -1, 2.5, "many", 10**6])
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises(ValueError, match="whole number from 1"):
        treadle.set_num_threads(count)
