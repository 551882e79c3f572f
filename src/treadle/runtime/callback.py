"""The way from a kernel back into Python: one C function, which serves every `call_packed`.

    void callback(char *description, int64 *slots, ptr call)

The description is JSON: the format's version, the function's name, the dtype of the result (null if it is not
used), and a row for each argument. Slot 0 is set once the function has succeeded, and slot 1 takes the result.
From slot 2 on, a scalar has one slot, and an array has its address, offset, extents and any strides.
"""

from __future__ import annotations

import ctypes
import functools
import gc
import json
import math
import numbers
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from treadle import ir
from treadle.errors import ArgumentError, TreadleError
from treadle.ir.dtype import info, integer_limits
from treadle.runtime.ndarray import NDArray
from treadle.runtime.registry import get_global_func

VERSION = 1
_FAULT_OFFSET = 16

#: What a function raised, by the address of the call record, until the kernel's caller collects it.
failures: dict[int, BaseException] = {}

_parsed = functools.lru_cache(maxsize=1024)(json.loads)


def _memory(address: int, dtype: str, count: int) -> np.ndarray:
    memory: Any = (ctypes.c_byte * (count * np.dtype(dtype).itemsize)).from_address(address)
    return np.frombuffer(memory, dtype)


def _view(words: Iterator[int], dtype: str, is_written: bool, rank: int, is_strided: bool) -> NDArray:
    kind, address, offset = info(dtype), next(words), next(words)
    shape, size = [max(next(words), 0) for _ in range(rank)], np.dtype(kind.scalar).itemsize
    strides = [next(words) * size * kind.lanes for _ in range(rank * is_strided)]
    if kind.lanes > 1:
        shape, strides = [*shape, kind.lanes], [*strides, size] * is_strided
    reach = [(extent - 1) * stride for extent, stride in zip(shape, strides) if extent]
    before = -sum(step for step in reach if step < 0)
    span = sum(map(abs, reach)) + size if strides else math.prod(shape) * size
    memory = _memory(address + offset * size * kind.lanes - before, "uint8", span)
    memory.flags.writeable = is_written
    return NDArray(np.ndarray(shape, kind.scalar, memory, before, strides or None))


def _arguments(rows: Sequence[Sequence[Any]], first_slot: int) -> Iterator[Any]:
    words = (ctypes.c_int64.from_address(at).value for at in range(first_slot, 1 << 63, 8))
    for kind, *details in rows:
        if kind == "array":
            yield _view(words, *details)
        elif kind == "string":
            yield details[0]
        else:
            yield ctypes.c_void_p(next(words)) if details[0] == "handle" else scalar_in(next(words), details[0])


def scalar_in(word: int, dtype: str) -> Any:
    """The Python number that the low bytes of a slot hold."""
    return np.array([word], np.int64).view(dtype)[0].item()


def _checked_result(name: str, result: Any, dtype: str) -> Any:
    result, kind = result.value if isinstance(result, ir.IntImm | ir.FloatImm) else result, info(dtype)
    is_number = isinstance(result, (numbers.Real if kind.is_float else numbers.Integral) | np.bool_)
    if is_number and (kind.is_float or integer_limits(dtype)[0] <= int(result) <= integer_limits(dtype)[1]):
        return result
    raise ArgumentError(f"the kernel uses the result of {name!r} as a number of type {dtype}, but got {result!r}")


def _run(description: bytes, slots: int, lent: list[weakref.ref[NDArray]], memories: list[weakref.ref[Any]]) -> None:
    version, name, dtype, rows = _parsed(description)
    if version != VERSION:
        raise TreadleError("this module calls Python in a way that this version does not know; build it again")
    function, args = get_global_func(name), list(_arguments(rows, slots + 16))
    lent += [weakref.ref(arg) for arg in args if isinstance(arg, NDArray)]
    memories += [weakref.ref(arg._data.base) for arg in args if isinstance(arg, NDArray)]
    try:
        result = function(*args)
    except BaseException as error:
        error.add_note(f"raised by {name!r}, which a kernel called")
        raise
    if dtype is not None:
        _memory(slots + 8, dtype, 1)[0] = _checked_result(name, result, dtype)


def _require_returned(memories: Sequence[weakref.ref[Any]], name: str) -> None:
    """A NumPy view cannot be moved to memory of its own, as an `NDArray` that is kept can."""
    if any(memory() is not None for memory in memories):
        gc.collect()
    if any(memory() is not None for memory in memories):
        raise TreadleError(
            f"{name!r} keeps a view of an argument, whose memory ends with the call; keep a copy instead"
        )


def _serve(description: bytes, slots: int, call: int) -> None:
    if ctypes.c_int64.from_address(call + _FAULT_OFFSET).value:  # another thread has failed already
        return
    lent: list[weakref.ref[NDArray]] = []
    memories: list[weakref.ref[Any]] = []
    try:
        try:
            _run(description, slots, lent, memories)
        finally:
            for reference in lent:
                if (view := reference()) is not None:  # it was kept, and would outlive its memory
                    view._data = view._data.copy()
        _require_returned(memories, _parsed(description)[1])
        ctypes.c_int64.from_address(slots).value = 1
    except BaseException as error:
        failures[call] = error


_callback = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p)(_serve)
ADDRESS = ctypes.cast(_callback, ctypes.c_void_p).value
