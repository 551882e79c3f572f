"""LLVM in process: IR text to an object, and an object to callable addresses."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

from treadle.errors import InternalError, TreadleError
from treadle.target import llvm_backend
from treadle.target.cpus import describe
from treadle.target.machine import Machine

LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))

_library_numbers = itertools.count()
#: Also held across a fork, so that no child inherits LLVM in the middle of something.
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _new_target_machine(machine: Machine) -> Any:
    return llvm_backend.new_target_machine(machine.triple, machine.cpu, machine.features)


_target_machine = functools.cache(_new_target_machine)


@functools.cache
def _pass_builder(machine: Machine) -> Any:
    return llvm_backend.new_pass_builder(_target_machine(machine))


def _optimised(text: str, machine: Machine) -> Any:
    target = _target_machine(machine)
    try:
        module = llvm_backend.parsed(text, target)
    except RuntimeError as error:
        raise InternalError(f"LLVM rejected the generated code: {error}") from None
    llvm_backend.optimise(module, _pass_builder(machine))
    return module


def compile_object(text: str, machine: Machine) -> bytes:
    with _lock:
        return _target_machine(machine).emit_object(_optimised(text, machine))


def compile_assembly(text: str, machine: Machine) -> str:
    with _lock:
        return _target_machine(machine).emit_assembly(_optimised(text, machine))


@functools.cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(_new_target_machine(describe("", "", ())), suppress_errors=True)


def link(code: bytes, exports: Iterable[str]) -> Any:
    """Load an object. The result maps each export to its address, and unloads the code when dropped."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in exports:
        builder.export_symbol(name)
    with _lock:
        try:
            return builder.link(_linker(), f"library{next(_library_numbers)}")
        except RuntimeError as error:
            raise TreadleError(f"the kernel calls a function that this process does not have: {error}") from None
