"""Modules that the system's C compiler builds. `CC` and `CFLAGS` choose the compiler and its flags."""

from __future__ import annotations

import os
import shlex
import tempfile
from collections import UserDict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from treadle.analysis.interface import ModuleBuffer
from treadle.errors import ArgumentError
from treadle.runtime.function import exports_of
from treadle.runtime.linker import SharedLibrary, run_compiler
from treadle.runtime.manifest import stamped
from treadle.runtime.module import Module, buffer_symbol
from treadle.runtime.signature import Signature
from treadle.target.cpus import this_machine
from treadle.target.machine import Machine

DEFAULT_FLAGS = "-O2 -march=native -fopenmp"


def c_flags() -> list[str]:
    return shlex.split(os.environ.get("CFLAGS") or DEFAULT_FLAGS)


def _compiled(files: Mapping[str, str], *options: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        sources = [name for name in files if name.endswith(".c")]
        run_compiler(
            [*c_flags(), "-fPIC", *sources, "-o", "output", *options],
            folder,
            "the target 'c' needs a C compiler; install one, set CC, or use 'llvm'",
        )
        return Path(folder, "output").read_bytes()


def compile_library(files: Mapping[str, str]) -> bytes:
    """A shared library from sources and headers, given by name."""
    return _compiled(files, "-shared", "-lm")


class CModule(Module):
    """What `build(target="c")` returns."""

    type_key = "c"
    _source_formats = ("c", "h")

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
        self._files = {**files, name: source + bridge}
        code = compile_library(self._files)
        super().__init__(
            machine, source, signatures, faults, code, {key: buffer for key, (_, buffer) in buffers.items()}
        )
        self._c_names = {buffer_symbol(key): symbol for key, (symbol, _) in buffers.items()}
        for number, signature in enumerate(signatures):
            self._c_names.update(
                zip(exports_of(signature.name), (f"treadle_packed_{number}", f"treadle_workspace_{number}"))
            )

    def _symbols(self) -> dict[str, str]:
        return self._c_names

    def _link(self) -> Any:
        library = SharedLibrary(self._code)
        addresses = UserDict({name: library[symbol] for name, symbol in self._c_names.items()})
        library.unload_with(addresses)
        return addresses

    def _object_file(self) -> bytes:
        """The compiler's flags decide the instructions, so the object is taken to need all of this computer's."""
        symbol, data = self._manifest(this_machine())
        (name, source), _ = self._files.items()
        definition = f"const unsigned char {symbol}[] = {{{','.join(map(str, data))}}};\n"
        return stamped(_compiled({**self._files, name: source + definition}, "-c"))

    def _link_flags(self) -> list[str]:
        return c_flags()

    def get_source(self, fmt: str = "") -> str:
        """The C source (`"c"`, the default) or its header (`"h"`)."""
        if fmt not in ("", "c", "h"):
            raise ArgumentError(f"unknown source format {fmt!r}; choose 'c' or 'h'")
        return self._header if fmt == "h" else self._source
