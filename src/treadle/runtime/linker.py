"""The system's C compiler, as a compiler and as a linker, and the system's loader of shared libraries."""

from __future__ import annotations

import ctypes
import os
import shlex
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

from treadle.errors import TreadleError
from treadle.target.programs import run_program

_forked = ctypes.c_int(0)
os.register_at_fork(after_in_child=lambda: setattr(_forked, "value", 1))


def run_compiler(arguments: Sequence[str], folder: str | None, missing: str, compiler: str | None = None) -> None:
    """`missing` is what to say if there is no compiler."""
    command = [*shlex.split(compiler or os.environ.get("CC") or "cc"), *arguments]
    run_program(command, f"`{shlex.join(command)}` failed; CC and CFLAGS change it", missing, cwd=folder)


def link_shared(
    output: str, objects: Sequence[str], options: Sequence[str] | None = None, cc: str | None = None
) -> None:
    """Link objects, and any C or C++ sources, into a shared library."""
    is_cpp = any(name.endswith((".cc", ".cpp", ".cxx")) for name in objects)
    run_compiler(
        ["-shared", "-fPIC", "-o", output, *objects, *(options or ()), "-lm"],
        None,
        "a shared library needs a linker; install a C compiler, set CC, or save a .o file, which needs none",
        cc or ((os.environ.get("CXX") or "c++") if is_cpp else None),
    )


class SharedLibrary:
    """Addresses by name, in a private copy: the loader would take a path that it has seen for the old library.

    Unless `unload_with` is called the code stays loaded, since threads that it started may still be running in it.
    """

    def __init__(self, code: bytes, home: Path | None = None) -> None:
        """A library that will not load from the temporary folder is tried in `home`, beside those that it needs."""
        problems = []
        for folder in dict.fromkeys((None, home)):
            try:
                with tempfile.NamedTemporaryFile(prefix=".", suffix=".so", dir=folder) as file:
                    Path(file.name).write_bytes(code)
                    self._loaded = ctypes.CDLL(file.name)
                break
            except OSError as error:
                problems.append(error)
        else:
            raise TreadleError(f"the kernel calls a function that this process does not have: {problems[0]}")
        if hasattr(self._loaded, "treadle_forked"):
            ctypes.c_void_p.in_dll(self._loaded, "treadle_forked").value = ctypes.addressof(_forked)

    def unload_with(self, owner: object) -> None:
        """For code whose only threads are OpenMP's. They wait in OpenMP's own library, so that stays loaded."""
        system = ctypes.CDLL(None)
        if function := getattr(self._loaded, "omp_get_thread_num", None):
            found = (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the path
            if not system.dladdr(function, found):
                return
            ctypes.CDLL(os.fsdecode(found[0] or b""))
        weakref.finalize(owner, system.dlclose, ctypes.c_void_p(self._loaded._handle)).atexit = False

    def __getitem__(self, symbol: str) -> int:
        try:
            return ctypes.addressof(ctypes.c_char.in_dll(self._loaded, symbol))
        except ValueError:
            raise TreadleError(f"the library does not export {symbol}; link it with its symbols visible") from None
