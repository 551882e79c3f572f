"""Small definitions, and ways to run them."""

import ctypes
import mmap
import subprocess
import sys
import textwrap

import numpy as np

import treadle
from treadle import te
from treadle.driver.build_module import schedule_to_module
from treadle.reference import check_kernel, interpret, random_inputs


def matmul(m, k, n, dtype="float32"):
    a, b = te.placeholder((m, k), dtype, "A"), te.placeholder((k, n), dtype, "B")
    r = te.reduce_axis((0, k), "k")
    return a, b, te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r), "C")


def rand(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed + len(shape) + sum(shape)).uniform(-1, 1, shape).astype(dtype)


def fenced(array, at_end=True):
    """A copy of `array` that ends (or begins) at a page which may not be touched."""
    pages = -(-array.nbytes // mmap.PAGESIZE) + 2
    memory = mmap.mmap(-1, pages * mmap.PAGESIZE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for page in (0, pages - 1):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(start + page * mmap.PAGESIZE), mmap.PAGESIZE, 0) == 0
    offset = (pages - 1) * mmap.PAGESIZE - array.nbytes if at_end else mmap.PAGESIZE
    copy = np.ndarray(array.shape, array.dtype, memory, offset)
    copy[...] = array
    return copy


def behind_fences(function, at_end=True):
    """`function`, run on fenced copies of its arrays."""

    def call(*args):
        copies = [fenced(arg, at_end) if isinstance(arg, np.ndarray) else arg for arg in args]
        function(*copies)
        for arg, copy in zip(args, copies):
            if isinstance(arg, np.ndarray):
                arg[...] = copy

    return call


def check_interpreted(func, tensors, inputs):
    check_kernel(lambda *args: interpret(func, *args), tensors, inputs, samples=10**6)


def check_schedule(schedule, tensors, sizes=None, interpreted=True):
    """The block IR, the classic lowering and the compiled kernel all give what the definition says."""
    tensors = list(tensors)
    inputs = random_inputs(tensors, sizes)
    if interpreted:
        check_interpreted(schedule_to_module(schedule, tensors)["main"], tensors, inputs)
        check_interpreted(treadle.lower(schedule, tensors)["main"], tensors, inputs)
    module = treadle.build(schedule, tensors)
    check_kernel(behind_fences(module), tensors, inputs, samples=10**6)
    return module


def check_compiled(tensors, sizes=None, **options):
    kernel = treadle.compile(list(tensors), **options)
    check_kernel(behind_fences(kernel), list(tensors), random_inputs(tensors, sizes), samples=4096)
    return kernel


def run_python(code, **options):
    """Run a program in a new process and give what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, timeout=120, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def compiled(define, *arrays, **options):
    """The kernel of what `define` makes of a placeholder for each array: one tensor, or a list."""
    inputs = [te.placeholder(array.shape, array.dtype.name, f"in{at}") for at, array in enumerate(arrays)]
    results = define(*inputs)
    return treadle.compile([*inputs, *(results if isinstance(results, list) else [results])], **options)


def computed(define, *arrays, **options):
    return compiled(define, *arrays, **options)(*arrays)
