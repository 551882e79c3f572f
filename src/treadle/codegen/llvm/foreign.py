"""Joins a module's text with code from outside: imported LLVM IR, imported C, and intrinsics named by the user."""

from __future__ import annotations

import base64
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from treadle import ir
from treadle.codegen.imports import imported
from treadle.codegen.llvm.builder import quoted
from treadle.errors import ArgumentError, TreadleError
from treadle.target import llvm_backend
from treadle.target.cpus import architecture, this_machine
from treadle.target.machine import Machine
from treadle.target.programs import run_program

_ASSEMBLY_FLAGS = ("-fvisibility=hidden", "-fno-asynchronous-unwind-tables", "-fno-stack-protector")


def _llvm_code(value: str) -> bytes:
    if "\n" in value or not value.endswith((".ll", ".bc")):
        return value.encode()
    try:
        return Path(value).read_bytes()
    except OSError as error:
        raise ArgumentError(f"import_llvm cannot read {value}: {error.strerror}") from None


def _compiled(sources: Sequence[str], machine: Machine) -> bytes:
    """C as LLVM IR. What a compiler other than Clang makes of it is held there as assembly."""
    compiler = shlex.split(os.environ.get("CC") or ("clang" if shutil.which("clang") else "cc"))
    failure = f"`{shlex.join(compiler)}` could not compile the code of import_c; CC chooses the compiler"
    source = "\n".join(sources)
    is_cplusplus = 'extern "C"' in source and "__cplusplus" not in source
    command = [*compiler, "-O2", "-fPIC", "-S", "-x", "c++" if is_cplusplus else "c", "-", "-o", "-"]
    host = this_machine()
    native = ["-march=native"] * (machine == host and architecture(host.triple) == "x86_64")
    if "clang" in run_program([*compiler, "--version"], failure, input="").stdout:
        foreign = [f"--target={machine.triple}"] * (machine.triple != host.triple)
        return run_program([*command, "-emit-llvm", *foreign, *native], failure, input=source).stdout.encode()
    if architecture(machine.triple) != architecture(host.triple):
        raise TreadleError(f"import_c needs Clang to build for {machine.triple}; install it, or set CC to it")
    lines = run_program([*command, *_ASSEMBLY_FLAGS, *native], failure, input=source).stdout.splitlines()
    return "".join(f"module asm {quoted(line)}\n" for line in lines).encode()


def _without_features(text: str, unknown: set[str]) -> str:
    """Another version of Clang may name CPU features that this LLVM would warn of and ignore."""
    return re.sub(
        r'(?<="target-features"=")[^"]*',
        lambda found: ",".join(f for f in found[0].split(",") if f not in unknown),
        text,
    )


def linked(text: str, functions: Sequence[ir.PrimFunc], machine: Machine, valued: set[str], is_risky: bool) -> str:
    """`text` with what `functions` import, once another process has shown that LLVM compiles it.

    `valued` names the C functions whose results are used, and `is_risky` asks for the trial even with no imports.
    """
    imports = list(map(_llvm_code, imported(functions, "import_llvm")))
    if sources := imported(functions, "import_c"):
        imports.append(_compiled(sources, machine))
    if not imports and not is_risky:
        return text
    request = {
        "machine": (machine.triple, machine.cpu, machine.features),
        "text": text,
        "imports": [base64.b64encode(code).decode() for code in dict.fromkeys(imports)],
        "valued": sorted(valued),
    }
    what = " or ".join(["the imported code"] * bool(imports) + ["a call of an intrinsic"] * is_risky)
    advice = "; check its name, its types, and that the target's -mcpu has the instruction" * is_risky
    command, paths = [sys.executable, "-P", llvm_backend.__file__], os.pathsep.join(map(str, sys.path))
    failure = f"LLVM cannot compile {what} for {machine.cpu}{advice}"
    trial = run_program(command, failure, input=json.dumps(request), env={**os.environ, "PYTHONPATH": paths})
    unknown = set(re.findall(r"'(\S+)' is not a recognized feature", trial.stderr))
    return _without_features(json.loads(trial.stdout), unknown)
