"""Loads the native runtime (`pool.ll` and `entry.ll`) and owns the thread pools."""

from __future__ import annotations

import ctypes
import mmap
import operator
import os
import string
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from treadle.errors import ArgumentError
from treadle.runtime import cache, callback, jit
from treadle.target.cpus import architecture, this_machine
from treadle.target.machine import Machine, usable_cpus

MAX_THREADS = 1024
_POOL_HEADER_BYTES, _SEAT_BYTES = 768, 128
_METH_FASTCALL = 0x80


class Team(NamedTuple):
    """The threads of an OpenMP library: how many, and the addresses of `GOMP_parallel` and `omp_get_thread_num`."""

    threads: int
    fork: int = 0
    rank: int = 0


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def host_library(source: str, exports: Iterable[str]) -> jit.Library:
    """LLVM IR of the runtime's own, compiled for this computer or taken from the cache."""
    machine = this_machine()
    key = cache.key_of(source, machine)
    if (entry := cache.load(key)) is None:
        cache.store(key, *(entry := (None, jit.compile_object(source, machine))))
    return jit.Library(entry[1], exports)


def runtime_source(machine: Machine) -> str:
    text = "\n".join((Path(__file__).parent / name).read_text() for name in ("pool.ll", "entry.ll"))
    return f'target triple = "{machine.triple}"\n' + string.Template(text).substitute(
        PAUSE="@llvm.x86.sse2.pause()" if architecture(machine.triple) == "x86_64" else "@llvm.aarch64.hint(i32 1)",
        MODES=(Path(__file__).parent / f"mode_{architecture(machine.triple)}.ll").read_text(),
        HEAD=object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p),
        HUGE_PAGES=getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL),
    )


class _Runtime:
    def __init__(self) -> None:
        source = runtime_source(this_machine())
        self.library = host_library(source, ["treadle_call", "treadle_pool", "treadle_callback"])
        ctypes.c_void_p.from_address(self.library["treadle_callback"]).value = callback.ADDRESS
        self.method = _MethodDef(b"kernel", self.library["treadle_call"], _METH_FASTCALL, None)
        self.pools: dict[int | Team, int] = {}
        # Workers run this code, in these pools, until the process ends: neither may ever be freed.
        self.memory: list[mmap.mmap] = []
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def pool(self, threads: int | Team) -> int:
        if threads not in self.pools:
            count, fork, rank = threads if isinstance(threads, Team) else Team(threads)
            self.memory.append(mmap.mmap(-1, _POOL_HEADER_BYTES + _SEAT_BYTES * count, flags=mmap.MAP_PRIVATE))
            head = (ctypes.c_int64 * 4).from_buffer(self.memory[-1])
            head[:], self.pools[threads] = [count, 0, fork, rank], ctypes.addressof(head)
        return self.pools[threads]

    def use_pool(self, threads: int) -> None:
        ctypes.c_void_p.from_address(self.library["treadle_pool"]).value = self.pool(threads)


_runtime: _Runtime | None = None
_threads: int | None = None
_lock = threading.Lock()


def _after_fork() -> None:
    """The parent's workers do not exist here, so start afresh."""
    global _lock
    _lock = threading.Lock()
    if _runtime is not None:
        _runtime.pools.clear()
        _runtime.use_pool(get_num_threads())


os.register_at_fork(after_in_child=_after_fork)


def _checked_count(count: Any, source: str) -> int:
    try:
        threads = int(count) if isinstance(count, str) else operator.index(count)
    except (ValueError, TypeError):
        threads = 0
    if not 1 <= threads <= MAX_THREADS:
        raise ArgumentError(f"{source} must be a whole number from 1 to {MAX_THREADS}, got {count!r}")
    return threads


def get_num_threads() -> int:
    """How many threads kernels run on."""
    global _threads
    if _threads is None:
        _threads = _checked_count(
            os.environ.get("TREADLE_NUM_THREADS") or min(usable_cpus(), MAX_THREADS), "TREADLE_NUM_THREADS"
        )
    return _threads


def set_num_threads(count: int) -> None:
    """Run kernels on `count` threads from now on, and plan new ones for that many."""
    global _threads
    with _lock:
        _threads = _checked_count(count, "the thread count")
        if _runtime is not None:
            _runtime.use_pool(_threads)


def pool_of(threads: int | Team) -> int:
    """The address of the pool with so many threads, for a function that has been linked."""
    assert _runtime is not None
    with _lock:
        return _runtime.pool(threads)


def entry_for(table: np.ndarray) -> Callable[..., Any]:
    """The native entry as a Python function, bound to one kernel's table."""
    global _runtime
    with _lock:
        if _runtime is None:
            threads, runtime = get_num_threads(), _Runtime()
            runtime.use_pool(threads)
            _runtime = runtime
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(_runtime.method), table, None)
