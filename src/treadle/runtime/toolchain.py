"""Modules that the system's C compiler builds. `CC` and `CFLAGS` choose the compiler and its flags."""

from __future__ import annotations

import ctypes
import os
import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from treadle.analysis.interface import ModuleBuffer
from treadle.errors import ArgumentError, TreadleError
from treadle.runtime.function import exports_of
from treadle.runtime.module import Module, buffer_symbol
from treadle.runtime.signature import Signature
from treadle.target.machine import Machine

DEFAULT_FLAGS = "-O2 -march=native -fopenmp"

_forked = ctypes.c_int(0)
os.register_at_fork(after_in_child=lambda: setattr(_forked, "value", 1))


def compile_library(files: Mapping[str, str]) -> bytes:
    """A shared library from sources and headers, given by name."""
    compiler, flags = (
        shlex.split(os.environ.get(key) or default) for key, default in (("CC", "cc"), ("CFLAGS", DEFAULT_FLAGS))
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        sources = [name for name in files if name.endswith(".c")]
        command = [*compiler, *flags, "-shared", "-fPIC", *sources, "-o", "library.so", "-lm"]
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise TreadleError(
                f"the target 'c' needs a C compiler; install one, set CC, or use 'llvm': {error}"
            ) from None
        if done.returncode:
            raise TreadleError(f"`{shlex.join(command)}` failed; CC and CFLAGS change it:\n{done.stderr[-4000:]}")
        return Path(folder, "library.so").read_bytes()


class _Library(dict[str, int]):
    """Addresses by name. Its code stays loaded, since OpenMP's threads may still be running in it."""

    def __init__(self, code: bytes, symbols: Mapping[str, str]) -> None:
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            Path(file.name).write_bytes(code)
            try:
                loaded = ctypes.CDLL(file.name)
            except OSError as error:
                raise TreadleError(f"the kernel calls a function that this process does not have: {error}") from None
        ctypes.c_void_p.in_dll(loaded, "treadle_forked").value = ctypes.addressof(_forked)
        super().__init__(
            {name: ctypes.addressof(ctypes.c_char.in_dll(loaded, symbol)) for name, symbol in symbols.items()}
        )


class CModule(Module):
    """What `build(target="c")` returns."""

    type_key = "c"

    def __init__(
        self,
        machine: Machine,
        files: Mapping[str, str],
        bridge: str,
        signatures: Sequence[Signature],
        faults: Sequence[Sequence[str]],
        buffers: Mapping[str, tuple[str, ModuleBuffer]],
    ) -> None:
        """`files` are the export's source and header, and `buffers` gives each module buffer's C name too."""
        (name, source), (_, self._header) = files.items()
        code = compile_library({**files, name: source + bridge})
        super().__init__(
            machine, source, signatures, faults, code, {key: buffer for key, (_, buffer) in buffers.items()}
        )
        self._symbols = {buffer_symbol(key): symbol for key, (symbol, _) in buffers.items()}
        for number, signature in enumerate(signatures):
            self._symbols.update(
                zip(exports_of(signature.name), (f"treadle_packed_{number}", f"treadle_workspace_{number}"))
            )

    def _link(self) -> Any:
        return _Library(self._code, self._symbols)

    def get_source(self, fmt: str = "") -> str:
        """The C source (`"c"`, the default) or its header (`"h"`)."""
        if fmt not in ("", "c", "h"):
            raise ArgumentError(f"unknown source format {fmt!r}; choose 'c' or 'h'")
        return self._header if fmt == "h" else self._source
