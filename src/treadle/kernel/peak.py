"""Measures what this machine can do at best, to judge a kernel against."""

from __future__ import annotations

import functools
import math

import numpy as np

from treadle import te
from treadle.driver import build
from treadle.kernel.compiler import compile
from treadle.runtime.module import time_calls
from treadle.runtime.native import get_num_threads
from treadle.target import Target

_STEPS = 1 << 15


def peak_bandwidth() -> float:
    """Bytes a second that all threads read from memory, summing an array far larger than the caches."""
    rows, width = 1 << 12, 1 << 14
    data, k = te.placeholder((rows, width), name="data"), te.reduce_axis((0, width), "k")
    kernel = compile([data, te.compute((rows,), lambda i: te.sum(data[i, k], axis=k), "sums")], "llvm")
    array = np.ones((rows, width), "float32")
    return array.nbytes / time_calls(functools.partial(kernel, array), 1, 5, 0).min


def peak_flops(dtype: str = "float32") -> float:
    """Floating-point operations a second, on all threads, of multiply-adds that touch no memory."""
    unit, tasks = Target("llvm").machine.vector, get_num_threads() * 8
    shape = (tasks, unit.registers * 3 // 4, unit.lanes(np.dtype(dtype).itemsize))
    seed = te.placeholder(shape, dtype, "seed")
    step = te.reduce_axis((0, _STEPS), "step")
    # x * y + y, over and over: each step needs the last, so none can be skipped.
    chain = te.comm_reducer(lambda x, y: x * y + y, lambda t: 0.0)
    result = te.compute(shape, lambda t, r, v: chain(seed[t, 0, v], axis=step, init=seed[t, r, v]), "chain")
    schedule = te.create_schedule(result)
    stage, (task, register, lane) = schedule[result], result.op.axis
    stage.reorder(task, step, register, lane)
    stage.parallel(task)
    stage.unroll(register)
    stage.vectorize(lane)
    stage.accumulate(step)
    call = functools.partial(
        build(schedule, [seed, result], "llvm"), np.full(shape, 0.5, dtype), np.empty(shape, dtype)
    )
    return 2 * math.prod(shape) * _STEPS / time_calls(call, 1, 100, 0).min
