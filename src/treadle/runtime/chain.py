"""Many kernels of fixed shapes as one native call, with the arrays between them in its workspace."""

from __future__ import annotations

import ctypes
import functools
import string
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from treadle import ir
from treadle.analysis.interface import Interface, Parameter
from treadle.runtime import jit, native
from treadle.runtime.arena import plan_arena
from treadle.runtime.function import Function, exports_of
from treadle.runtime.module import Module
from treadle.runtime.signature import Signature
from treadle.target.cpus import this_machine

_WORKSPACE, _ABSOLUTE = -1, -2
#: Where the list that `chain.ll` reads has the address for its timings.
_TIMES = 4
_SIZER = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)


class Port(NamedTuple):
    """An input or an output."""

    name: str
    dtype: str
    shape: tuple[int, ...]


class Call(NamedTuple):
    """A kernel's arguments are its constants and then some arrays, by number: inputs, outputs, then the rest."""

    kernel: int
    constants: Sequence[np.ndarray]
    arrays: Sequence[int]
    label: str


@functools.cache
def _library() -> jit.Library:
    text = string.Template(Path(__file__).with_suffix(".ll").read_text()).substitute(CLOCK=time.CLOCK_MONOTONIC)
    return native.host_library(f'target triple = "{this_machine().triple}"\n{text}', exports_of("chain"))


def _parameter(port: Port, is_written: bool) -> Parameter:
    shape = tuple(ir.const(extent, "int64") for extent in port.shape)
    return Parameter(port.name, ir.Var(port.name, "handle"), port.dtype, shape, is_written)


class Chain:
    def __init__(
        self,
        modules: Sequence[Module],
        calls: Sequence[Call],
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        sizes: Sequence[int],
    ) -> None:
        """`sizes` has the bytes of each array."""
        self._kept = modules, calls
        arena = plan_arena([call.arrays for call in calls], sizes, len(inputs) + len(outputs))
        widest = max((len(call.constants) + len(call.arrays) for call in calls), default=0)
        words, faults, slots = [0, 0, len(calls), widest, 0], list[Sequence[str]](), np.zeros(widest, np.int64)
        for call, scratch in zip(calls, arena.ends):
            function = modules[call.kernel].entry_func
            packed, sizer = function.addresses
            common, with_one = (_SIZER(sizer)(slots.ctypes.data, threads) for threads in (0, 1))
            words[:2] = max(words[0], scratch + common), max(words[1], with_one - common)
            words += [packed, scratch, len(faults), len(call.constants) + len(call.arrays)]
            for constant in call.constants:
                words += [_ABSOLUTE, constant.ctypes.data]
            for array in call.arrays:
                words += [_WORKSPACE, arena.offsets[array]] if array in arena.offsets else [array + 1, 0]
            faults += [(kind, f"in {call.label}, {message}") for kind, message in function.faults]
        self._list = np.array(words, np.int64)
        given = [Port("list", "int64", self._list.shape), *inputs]
        parameters = (*(_parameter(port, False) for port in given), *(_parameter(port, True) for port in outputs))
        addresses = dict(zip(exports_of("model"), map(_library().__getitem__, exports_of("chain"))))
        self.function = Function(Signature("model", Interface(parameters, (), ())), addresses, faults)

    def __call__(self, *arrays: Any) -> None:
        """Takes the inputs, then the outputs."""
        self.function(self._list, *arrays)

    def timed(self, *arrays: Any) -> np.ndarray:
        """A call, which gives the seconds of each kernel."""
        words, times = self._list.copy(), np.zeros((len(self._kept[1]) + 1, 2), np.int64)
        words[_TIMES] = times.ctypes.data
        self.function(words, *arrays)
        return np.diff(times, axis=0) @ [1, 1e-9]
