"""LLVM in process: IR text to an object, and an object to callable addresses."""

from __future__ import annotations

import ctypes
import functools
import itertools
import struct
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import llvmlite.binding as llvm

from treadle.errors import InternalError, TreadleError
from treadle.runtime.long_blocks import LONG_BLOCK, cut_long_blocks
from treadle.runtime.threads import llvm_lock
from treadle.target import llvm_backend
from treadle.target.cpus import this_machine
from treadle.target.machine import Machine

LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))

#: In llvmlite a pass builder gets slower with each run, and each new one leaks 1.5 KB.
_RUNS_PER_PASS_BUILDER = 64
#: A linker takes 150 KB, and keeps 8 KB for each library that it ever held. It goes with the last of its libraries.
_LIBRARIES_PER_LINKER = 16
_runs, _libraries = itertools.count(), itertools.count()
_ELF_SYMBOL = struct.Struct("<IBxH16x")  # the offset of its name, its binding and type, and its section
_ELF_GLOBAL = 1


@functools.cache
def _target_machine(machine: Machine) -> Any:
    return llvm_backend.new_target_machine(machine.triple, machine.cpu, machine.features)


@functools.lru_cache(maxsize=4)
def _pass_builder(machine: Machine, generation: int) -> Any:
    return llvm_backend.new_pass_builder(_target_machine(machine))


def _optimised(text: str, machine: Machine) -> Any:
    target = _target_machine(machine)
    try:
        module = llvm_backend.parsed(text, target)
    except RuntimeError as error:
        raise InternalError(f"LLVM rejected the generated code: {error}") from None
    llvm_backend.optimise(module, _pass_builder(machine, next(_runs) // _RUNS_PER_PASS_BUILDER))
    if text.count("\n") > 2 * LONG_BLOCK and "%long.cut." in (cut := cut_long_blocks(str(module))):
        return llvm_backend.parsed(cut, target)
    return module


def compile_object(text: str, machine: Machine) -> bytes:
    with llvm_lock:
        return _target_machine(machine).emit_object(_optimised(text, machine))


def compile_assembly(text: str, machine: Machine) -> str:
    with llvm_lock:
        return _target_machine(machine).emit_assembly(_optimised(text, machine))


def _undefined_symbols(code: bytes) -> Iterator[str]:
    """What an ELF object needs from outside. Other formats give nothing."""
    if code.startswith(b"\x7fELF\x02\x01"):
        file = llvm.ObjectFileRef.from_data(code)
        tables = {part.name(): part.data() for part in file.sections() if part.name() in (b".symtab", b".strtab")}
        for start, kind, section in _ELF_SYMBOL.iter_unpack(tables.get(b".symtab", b"")):
            if section == 0 and kind >> 4 == _ELF_GLOBAL:
                yield tables[b".strtab"][start:].partition(b"\0")[0].decode(errors="replace")


def _link_error(code: bytes, error: RuntimeError) -> TreadleError:
    """LLVM's own message names the symbols that were asked for, not those that are missing."""
    process, needed = ctypes.CDLL(None), set(_undefined_symbols(code)) - {"_GLOBAL_OFFSET_TABLE_"}
    if missing := ", ".join(sorted(name for name in needed if not hasattr(process, name))):
        return TreadleError(
            f"the kernel calls a function that this process does not have: {missing}; "
            "check the name, or first load its library with ctypes.CDLL(path, ctypes.RTLD_GLOBAL)"
        )
    return TreadleError(
        "the kernel's code cannot be loaded; memory may be short, its module buffers may pass 2 GiB, "
        f"or a function that it calls may be missing: {error}"
    )


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """JITLink puts an object's sections in one block of memory, so that 32-bit offsets between them always reach.

    LLVM's older linker scatters them, and ends the process if two land too far apart.
    """
    return llvm.create_lljit_compiler(_target_machine(this_machine()), use_jit_link=True, suppress_errors=True)


def _unload(tracker: Any, linker: Any) -> None:
    """It is given the linker to keep that alive until now."""
    tracker.close()


class Library:
    """A loaded object: the address of each export, by name. The code is unloaded when this is dropped."""

    def __init__(self, code: bytes, exports: Iterable[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in exports:
            builder.export_symbol(name)
        with llvm_lock:
            number = next(_libraries)
            linker = _linker(number // _LIBRARIES_PER_LINKER)
            try:
                self._tracker = builder.link(linker, f"library{number}")
            except RuntimeError as error:
                raise _link_error(code, error) from None
        weakref.finalize(self, _unload, self._tracker, linker).atexit = False  # threads may outlive the interpreter

    def __getitem__(self, name: str) -> int:
        return self._tracker[name]
