"""Checks a kernel, times it beside NumPy, and prints the comparison."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table

from treadle.cli.workload import Workload
from treadle.kernel.kernel import Kernel
from treadle.kernel.peak import peak_flops
from treadle.planner.flops import count_operations
from treadle.reference.check import Checker, WrongResult, random_inputs
from treadle.runtime.devices import cuda
from treadle.runtime.timing import time_calls
from treadle.target.gpu import Gpu
from treadle.te.tensor import producers_first

ROUNDS, SECONDS_A_ROUND = 3, 0.15
#: BLAS threads keep spinning for a while after a call, and would slow whoever is timed next.
SETTLING_SECONDS = 0.25

console = Console(markup=False, highlight=False, soft_wrap=True)


def duration(seconds: float) -> str:
    scale, unit = next((pair for pair in ((1, "s"), (1e-3, "ms")) if seconds >= pair[0]), (1e-6, "µs"))
    return f"{seconds / scale:.3g} {unit}" if seconds / scale < 999.5 else f"{seconds / scale:.0f} {unit}"


def best_times(calls: Sequence[Callable[[], object]]) -> list[float]:
    best = [float("inf")] * len(calls)
    for _ in range(ROUNDS):
        for at, call in enumerate(calls):
            time.sleep(SETTLING_SECONDS * (len(calls) > 1))
            deadline = time.perf_counter() + SECONDS_A_ROUND
            while time.perf_counter() < deadline:
                best[at] = min(best[at], time_calls(call, 1, 3, 1).min)
    return best


def _require_agreement(ours: np.ndarray, theirs: np.ndarray, checker: Checker) -> None:
    """The whole result against NumPy's, within the largest error bound of the sampled points."""
    bound = 4 * checker.expected[0].error.max(initial=0)
    if not (np.allclose(ours, theirs, rtol=0, atol=bound, equal_nan=True) if bound else np.array_equal(ours, theirs)):
        raise WrongResult("the kernel's result differs from NumPy's")


def report(kernel: Kernel, workload: Workload, gpu: Gpu | None = None, arrays: Sequence[Any] | None = None) -> None:
    """Checks and times it on `arrays`, one for each input, or else on random data."""
    if arrays is None:
        inputs = random_inputs(workload.tensors, workload.sizes)
    else:
        inputs = dict(zip(workload.tensors, map(np.ascontiguousarray, arrays)))
    checker = Checker(workload.tensors, inputs)
    args = checker.check(kernel)
    calls = {"Treadle": functools.partial(kernel, *args)}
    if workload.numpy is None:
        console.print(
            f"The result matches a NumPy evaluation of the definition at {sum(map(len, checker.points))} points."
        )
    else:
        calls["NumPy"] = functools.partial(workload.numpy, *args[:-1], theirs := np.empty_like(args[-1]))
        calls["NumPy"]()
        _require_agreement(args[-1], theirs, checker)
        console.print("The result matches NumPy's.")
    if gpu is None:
        times = best_times(list(calls.values()))
    else:  # by events, on arrays that are on the GPU already
        timer = kernel.module.time_evaluator(kernel.module.signatures[0].name, cuda(), 1, ROUNDS, 1e3 * SECONDS_A_ROUND)
        times = [timer(*args).min, *best_times(list(calls.values())[1:])]
    operations = count_operations(producers_first(tensor.op for tensor in workload.tensors), workload.sizes)
    time.sleep(SETTLING_SECONDS)
    peak = peak_flops(workload.tensors[-1].dtype, gpu)
    table = Table("", "time", "GFLOP/s", f"share of peak ({peak / 1e9:.0f} GFLOP/s)", box=None)
    for name, seconds in zip(calls, times):
        rate = operations / seconds
        table.add_row(
            name, duration(seconds), *((f"{rate / 1e9:.1f}", f"{rate / peak:.0%}") if operations > 0 else ("-", "-"))
        )
    console.print(table)
    if len(times) > 1:
        console.print(f"Treadle runs at {times[1] / times[0]:.2f}× NumPy's speed.")
