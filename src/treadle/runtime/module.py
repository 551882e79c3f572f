"""A built module: its code, and the functions in it."""

from __future__ import annotations

import ctypes
import functools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from treadle import ir
from treadle.analysis.interface import ModuleBuffer
from treadle.errors import ArgumentError, TreadleError, UnknownNameError
from treadle.ir.dtype import info
from treadle.ir.node import Object
from treadle.runtime import jit
from treadle.runtime.devices import CPU
from treadle.runtime.files import AnyPath, as_path, write_file
from treadle.runtime.function import Function, exports_of
from treadle.runtime.manifest import manifest_of, stamped
from treadle.runtime.registry import get_global_func
from treadle.runtime.requirements import CONVENTION, machine_of, requirements_of
from treadle.runtime.signature import Signature
from treadle.runtime.threads import shared_property
from treadle.runtime.timing import BenchmarkResult, time_calls, wall_seconds
from treadle.target.cpus import missing_features
from treadle.target.machine import Machine


def _preprocessor(name: str, machine: Machine) -> Callable[..., object]:
    """What `time_evaluator` calls with the arguments before each batch."""
    if name == "cache_flush_cpu_non_first_arg":
        ballast = np.zeros(2 * machine.caches.l3, np.uint8)
        return lambda *args: np.add(ballast, 1, out=ballast)
    return get_global_func(name) if name else lambda *args: None


def buffer_symbol(name: str) -> str:
    return f"treadle_buffer.{name}"


def _unpickled(kind: type[Module], required: dict[str, Any], data: dict[str, Any], code: bytes) -> Module:
    if required["convention"] != CONVENTION:
        raise ArgumentError("this was pickled by another release of Treadle; use `save` for what must last")
    return kind.from_record(machine_of(required), data, code)


def signatures_in(data: dict[str, Any]) -> list[Signature]:
    signatures = [Signature.from_data(*row) for row in ir.load_json(data["signatures"])]
    for argument in (argument for signature in signatures for argument in signature.arguments):
        info(argument.dtype)  # NumPy learns of bfloat16 only when that name is first parsed
    return signatures


class Module(Object):
    """What `build` returns. Call it if it has one function; otherwise pick one with `module[name]`."""

    entry_name = "__tvm_main__"
    type_key = "llvm"
    #: The oldest version of the stored formats that can hold such a module.
    format_version = 1
    _source_formats: tuple[str, ...] = ("ll", "s", "asm")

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
        data = {"source": self._source, "signatures": signatures, "faults": self._faults, "buffers": self._buffers}
        return data, self._code

    @staticmethod
    def from_record(machine: Machine, data: dict[str, Any], code: bytes) -> Module:
        buffers = {name: ModuleBuffer(dtype, tuple(shape)) for name, (dtype, shape) in data["buffers"].items()}
        return Module(machine, data["source"], signatures_in(data), data["faults"], code, buffers)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy links the code again, and its module buffers start as zeros."""
        if self.type_key == "c":
            raise ArgumentError("a C module cannot be pickled or copied; use export_library and load_module")
        return _unpickled, (type(self), requirements_of(self._machine), *self.to_record())

    @property
    def machine(self) -> Machine:
        return self._machine

    @property
    def signatures(self) -> list[Signature]:
        return list(self._signatures.values())

    def _symbols(self) -> dict[str, str]:
        """For each name that the runtime looks up, its symbol in the code."""
        exports = [export for name in self._signatures for export in exports_of(name)]
        return {name: name for name in (*exports, *map(buffer_symbol, self._buffers))}

    def _link(self) -> Any:
        return jit.Library(self._code, self._symbols())

    @shared_property
    def _library(self) -> Any:
        if missing := missing_features(self._machine):
            raise TreadleError(
                f"this module was built for {self._machine.cpu} and needs {', '.join(missing)}, which this "
                "computer lacks; it can show its source but not run"
            )
        return self._link()

    @shared_property
    def _functions(self) -> dict[str, Function]:
        lock = threading.RLock() if self._buffers else None  # calls share the module's buffers
        return {name: Function(own, self._library, self._faults, lock) for name, own in self._signatures.items()}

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

    @shared_property
    def entry_func(self) -> Function:
        return self.get_function(self.entry_name)

    def __call__(self, *args: Any) -> Any:
        return self.entry_func(*args)

    def get_source(self, fmt: str = "") -> str:
        """The LLVM IR (`"ll"`, the default) or the assembly (`"asm"` or `"s"`)."""
        if fmt not in ("", "ll", "asm", "s"):
            raise ArgumentError(f"unknown source format {fmt!r}; choose 'll' or 'asm'")
        return self._source if fmt in ("", "ll") else jit.compile_assembly(self._source, self._machine)

    def requirements(self) -> dict[str, Any]:
        """What the code takes for granted of the CPU."""
        return requirements_of(self._machine)

    def _description(self, machine: Machine) -> dict[str, Any]:
        data = {key: value for key, value in self.to_record()[0].items() if key != "source"}
        return {**data, "kind": self.type_key, "needs": requirements_of(machine), "symbols": self._symbols()}

    def _manifest(self, machine: Machine) -> tuple[str, bytes]:
        return manifest_of(self._description(machine), self.format_version)

    def _host_source(self) -> str:
        return self._source

    def _object_file(self) -> bytes:
        symbol, data = self._manifest(self._machine)
        escaped = "".join(f"\\{byte:02X}" for byte in data)
        definition = f'@{symbol} = constant [{len(data)} x i8] c"{escaped}"\n'
        return stamped(jit.compile_object(self._host_source() + definition, self._machine))

    def _link_flags(self) -> list[str]:
        return []

    def save(self, file_name: AnyPath, fmt: str = "") -> None:
        """Write an object file (`"o"`), or the source in a format of `get_source`. The default is the suffix."""
        path = as_path(file_name)
        fmt = fmt or path.suffix[1:]
        if fmt not in ("o", "obj", *self._source_formats):
            raise ArgumentError(
                f"cannot save {path} in the format {fmt!r}; choose from o, {', '.join(self._source_formats)}, "
                "or use export_library for a .so or .tar file"
            )
        write_file(path, [self._object_file() if fmt in ("o", "obj") else self.get_source(fmt).encode()])

    def export_library(
        self,
        file_name: AnyPath,
        fcompile: Callable[..., Any] | None = None,
        addons: Sequence[AnyPath] | None = None,
        workspace_dir: AnyPath | None = None,
        **kwargs: Any,
    ) -> Any:
        """Write a shared library, or for a `.tar` name an archive, which needs no linker. `load_module` reads both.

        `addons` are more objects or sources to include. `fcompile(file_name, files, **kwargs)` replaces the
        linker, which takes `options` and `cc`. The module's object file is left in `workspace_dir`, if given.
        """
        from treadle.runtime.exporting import export_object  # archives and subprocesses are slow to import

        code, flags = self._object_file(), self._link_flags()
        return export_object(code, flags, as_path(file_name), fcompile, addons or (), workspace_dir, kwargs)

    def time_evaluator(
        self, func_name: str, dev: Any, number: int = 10, repeat: int = 1, min_repeat_ms: float = 0, f_preproc: str = ""
    ) -> Callable[..., BenchmarkResult]:
        """A function that takes the kernel's arguments and times it.

        `f_preproc` names a registered function that is given the arguments before each repeat, untimed.
        """
        if number < 1 or repeat < 1:
            raise ArgumentError(f"number and repeat must be at least 1, got {number} and {repeat}")
        preprocess = _preprocessor(f_preproc, self._machine)

        def timing(args: Sequence[Any], call: Callable[[], object], seconds: Any = wall_seconds) -> BenchmarkResult:
            return time_calls(call, number, repeat, min_repeat_ms, functools.partial(preprocess, *args), seconds)

        return self._timer(func_name, dev, timing)

    def _timer(self, name: str, dev: Any, timing: Callable[..., BenchmarkResult]) -> Callable[..., BenchmarkResult]:
        if getattr(dev, "device_type", CPU.device_type) != CPU.device_type:
            raise TreadleError(f"the module runs on the CPU, so it cannot be timed on {dev}; use treadle.cpu()")
        function = self.get_function(name)

        def evaluate(*args: Any) -> BenchmarkResult:
            ready = function.converted(args) if function.signature.is_checked_natively else args
            return timing(args, functools.partial(function, *ready))

        return evaluate
