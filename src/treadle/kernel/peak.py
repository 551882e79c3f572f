"""Measures what this machine can do at best, to judge a kernel against."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle import ir, te
from treadle.driver import build
from treadle.ir.dots import DOTS
from treadle.kernel.compiler import compile
from treadle.runtime.gpu.driver import attribute
from treadle.runtime.native import get_num_threads
from treadle.runtime.timing import time_calls
from treadle.target import Target
from treadle.target.dots import instruction_for
from treadle.target.gpu import Gpu

_STEPS = 1 << 15


def peak_bandwidth(gpu: Gpu | None = None) -> float:
    """Bytes a second that all threads read from memory, summing an array far larger than the caches.

    For a GPU it is the rating of its memory, which moves data on both edges of its clock.
    """
    if gpu is not None:
        return 2e3 * attribute(0, "MEMORY_CLOCK_RATE") * attribute(0, "GLOBAL_MEMORY_BUS_WIDTH") / 8
    rows, width = 1 << 12, 1 << 14
    data, k = te.placeholder((rows, width), name="data"), te.reduce_axis((0, width), "k")
    kernel = compile([data, te.compute((rows,), lambda i: te.sum(data[i, k], axis=k), "sums")], "llvm")
    array = np.ones((rows, width), "float32")
    return array.nbytes / time_calls(functools.partial(kernel, array), 1, 5, 0).min


def _chains_a_second(dtype: str, step: Callable[[Any, Any], Any]) -> float:
    """Lanes a second, on all threads, of `x = step(x, y)` on registers alone. No step can be skipped."""
    unit, tasks = Target("llvm").machine.vector, get_num_threads() * 8
    shape = (tasks, unit.registers * 3 // 4, unit.lanes(np.dtype(dtype).itemsize))
    seed = te.placeholder(shape, dtype, "seed")
    steps = te.reduce_axis((0, _STEPS), "step")
    chain = te.comm_reducer(step, lambda t: 0)
    result = te.compute(shape, lambda t, r, v: chain(seed[t, 0, v], axis=steps, init=seed[t, r, v]), "chain")
    schedule = te.create_schedule(result)
    stage, (task, register, lane) = schedule[result], result.op.axis
    stage.reorder(task, steps, register, lane)
    stage.parallel(task)
    stage.unroll(register)
    stage.vectorize(lane)
    stage.accumulate(steps)
    call = functools.partial(
        build(schedule, [seed, result], "llvm"), np.full(shape, 0.5, dtype), np.empty(shape, dtype)
    )
    return math.prod(shape) * _STEPS / time_calls(call, 1, 100, 0).min


def peak_flops(dtype: str = "float32", gpu: Gpu | None = None) -> float:
    """Floating-point operations a second, on all threads, of multiply-adds that touch no memory.

    Types other than float64 count as float32. For a GPU it is the rating in float32, without tensor cores.
    """
    if gpu is not None:
        return 2e3 * attribute(0, "CLOCK_RATE") * gpu.multiprocessors * gpu.fma_rate
    return 2 * _chains_a_second("float64" if dtype == "float64" else "float32", lambda x, y: x * y + y)


def peak_dot_operations() -> float:
    """The same for the widest exact dot product of integers that this CPU has."""
    machine = Target("llvm").machine
    owned = [
        n for n, dot in DOTS.items() if dot.result == "int32" and instruction_for(machine, n, machine.vector.bytes * 8)
    ]
    name = max(owned or ["tir.dot_i16"], key=lambda name: DOTS[name].size)
    return 2 * DOTS[name].size * _chains_a_second("int32", lambda x, y: x + ir.Call("int32", name, [x, y]))
