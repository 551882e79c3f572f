"""A built module: its code, and the functions in it."""

from __future__ import annotations

import ctypes
import functools
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from treadle import ir
from treadle.analysis.interface import ModuleBuffer
from treadle.errors import ArgumentError, TreadleError, UnknownNameError
from treadle.runtime import jit
from treadle.runtime.function import Function, exports_of
from treadle.runtime.signature import Signature
from treadle.target.cpus import missing_features
from treadle.target.machine import Machine


@dataclass(frozen=True)
class BenchmarkResult:
    """Seconds per call, one figure for each repeat."""

    results: Sequence[float]

    mean = property(lambda self: statistics.fmean(self.results))
    median = property(lambda self: statistics.median(self.results))
    std = property(lambda self: statistics.pstdev(self.results))
    min = property(lambda self: min(self.results))
    max = property(lambda self: max(self.results))

    def __str__(self) -> str:
        figures = ", ".join(
            f"{name} {getattr(self, name) * 1e3:.4f}" for name in ("mean", "median", "max", "min", "std")
        )
        return f"Execution time (ms): {figures}"


def time_calls(call: Callable[[], object], number: int, repeat: int, min_repeat_ms: float) -> BenchmarkResult:
    """After one warm-up call, time `repeat` batches; a batch grows until it lasts `min_repeat_ms`."""
    call()
    results: list[float] = []
    while len(results) < repeat:
        start = time.perf_counter()
        for _ in range(number):
            call()
        elapsed = time.perf_counter() - start
        if elapsed * 1e3 >= min_repeat_ms:
            results.append(elapsed / number)
        else:
            number = math.ceil(number * min(100, 1.2 * min_repeat_ms / max(elapsed * 1e3, 1e-6)))
    return BenchmarkResult(tuple(results))


def buffer_symbol(name: str) -> str:
    return f"treadle_buffer.{name}"


class Module:
    """What `build` returns. Call it if it has one function; otherwise pick one with `module[name]`."""

    entry_name = "__tvm_main__"
    type_key = "llvm"

    def __init__(
        self,
        machine: Machine,
        source: str,
        signatures: Sequence[Signature],
        faults: Sequence[Sequence[str]],
        code: bytes | None = None,
        buffers: Mapping[str, ModuleBuffer] | None = None,
    ) -> None:
        self._buffers = buffers or {}
        self._machine, self._source, self._faults = machine, source, faults
        self._signatures = {signature.name: signature for signature in signatures}
        self._code = jit.compile_object(source, machine) if code is None else code
        self.imported_modules: list[Module] = []

    def to_record(self) -> tuple[dict[str, Any], bytes]:
        """JSON data and object code, from which `from_record` makes the module again."""
        signatures = ir.save_json([(name, found.interface) for name, found in self._signatures.items()])
        return {"source": self._source, "signatures": signatures, "faults": self._faults}, self._code

    @staticmethod
    def from_record(machine: Machine, data: dict[str, Any], code: bytes) -> Module:
        signatures = [Signature.from_data(*row) for row in ir.load_json(data["signatures"])]
        return Module(machine, data["source"], signatures, data["faults"], code)

    @property
    def signatures(self) -> list[Signature]:
        return list(self._signatures.values())

    def _link(self) -> Any:
        exports = [export for name in self._signatures for export in exports_of(name)]
        return jit.link(self._code, [*exports, *map(buffer_symbol, self._buffers)])

    @functools.cached_property
    def _library(self) -> Any:
        if missing := missing_features(self._machine):
            raise TreadleError(
                f"this module was built for {self._machine.cpu} and needs {', '.join(missing)}, which this "
                "computer lacks; it can show its source but not run"
            )
        return self._link()

    @functools.cached_property
    def _functions(self) -> dict[str, Function]:
        return {name: Function(signature, self._library, self._faults) for name, signature in self._signatures.items()}

    def get_buffer(self, name: str) -> np.ndarray:
        """A view of a module-level buffer, to read or to fill."""
        if name not in self._buffers:
            raise UnknownNameError(f"the module has no buffer {name!r}; it has {list(self._buffers)}")
        dtype, shape = self._buffers[name]
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory: Any = (ctypes.c_byte * size).from_address(self._library[buffer_symbol(name)])
        memory.owner = self._library
        return np.ndarray(shape, dtype, memory)

    def get_function(self, name: str, query_imports: bool = False) -> Function:
        if name == self.entry_name and len(self._signatures) == 1:
            (name,) = self._signatures
        if name not in self._signatures:
            wanted = "single entry function" if name == self.entry_name else f"function {name!r}"
            raise UnknownNameError(
                f"the module has no {wanted}; pick one of {list(self._signatures)} with module[name]"
            )
        return self._functions[name]

    __getitem__ = get_function

    @functools.cached_property
    def entry_func(self) -> Function:
        return self.get_function(self.entry_name)

    def __call__(self, *args: Any) -> None:
        self.entry_func(*args)

    def get_source(self, fmt: str = "") -> str:
        """The LLVM IR (`"ll"`, the default) or the assembly (`"asm"` or `"s"`)."""
        if fmt not in ("", "ll", "asm", "s"):
            raise ArgumentError(f"unknown source format {fmt!r}; choose 'll' or 'asm'")
        return self._source if fmt in ("", "ll") else jit.compile_assembly(self._source, self._machine)

    def time_evaluator(
        self, func_name: str, dev: Any, number: int = 10, repeat: int = 1, min_repeat_ms: float = 0, f_preproc: str = ""
    ) -> Callable[..., BenchmarkResult]:
        """A function that takes the kernel's arguments and times it."""
        if number < 1 or repeat < 1:
            raise ArgumentError(f"number and repeat must be at least 1, got {number} and {repeat}")
        function = self.get_function(func_name)

        def evaluate(*args: Any) -> BenchmarkResult:
            ready = function.converted(args) if function.signature.is_checked_natively else args
            return time_calls(functools.partial(function, *ready), number, repeat, min_repeat_ms)

        return evaluate
