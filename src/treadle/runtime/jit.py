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
from treadle.target.cpus import describe
from treadle.target.machine import Machine

LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))

_library_numbers = itertools.count()
#: Also held across a fork, so that no child inherits LLVM in the middle of something.
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@functools.cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _new_target_machine(machine: Machine) -> Any:
    _initialise()
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(machine.cpu, machine.features, opt=3, reloc="pic", codemodel="small")


_target_machine = functools.cache(_new_target_machine)


@functools.cache
def _pass_builder(machine: Machine) -> Any:
    return llvm.create_pass_builder(_target_machine(machine), llvm.create_pipeline_tuning_options(speed_level=2))


def _optimised(text: str, machine: Machine) -> Any:
    """The text is vectorised and unrolled already, so a few clean-ups do as well as -O3, far sooner."""
    target = _target_machine(machine)
    try:
        module = llvm.parse_assembly(text, llvm.create_context())
        module.data_layout = str(target.target_data)
        module.verify()
    except RuntimeError as error:
        raise InternalError(f"LLVM rejected the generated code: {error}") from None
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    # First merge each loop's blocks, or instcombine sinks a tile into the last, a sum at a time, and it spills.
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, _pass_builder(machine))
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
