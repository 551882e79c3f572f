"""CUDA text to machine code. This needs neither a GPU nor its driver."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from treadle.errors import TreadleError

INSTALL = "install it with `pip install 'treadle[cuda]'`"


class Usage(NamedTuple):
    """What a thread of one kernel takes, as ptxas reports it. Spills and the stack are in bytes."""

    registers: int
    spill_stores: int
    spill_loads: int
    stack: int

    @property
    def spill_bytes(self) -> int:
        return self.spill_stores + self.spill_loads


class Compiled(NamedTuple):
    cubin: bytes
    #: By the kernel's symbol.
    report: dict[str, Usage]


def _output(nvrtc: Any, program: Any, kind: str) -> bytes:
    data = bytearray(getattr(nvrtc, f"nvrtcGet{kind}Size")(program)[1])
    getattr(nvrtc, f"nvrtcGet{kind}")(program, data)
    return bytes(data)


def _compile(text: str, arch: str, kind: str) -> tuple[bytes, str]:
    # cuda-core's own Program needs a driver to give PTX, so this uses the bindings that come with it.
    try:
        from cuda.bindings import nvrtc

        _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernels.cu", 0, [], [])
    except (ImportError, RuntimeError) as error:
        raise TreadleError(f"building for CUDA needs cuda-core and NVRTC ({error}); {INSTALL}") from None
    try:
        # A result from the driver's own cache would come without the report.
        options = [f"--gpu-architecture={arch}".encode(), b"--std=c++17", b"--ptxas-options=-v", b"--no-cache"]
        (failure,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = _output(nvrtc, program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if failure:
            raise TreadleError(f"NVRTC could not compile the kernels for {arch} ({failure.name}):\n{log}")
        return _output(nvrtc, program, kind), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _usage(part: str) -> Usage:
    figures = ("registers", "bytes spill stores", "bytes spill loads", "bytes stack frame")
    return Usage(*(max(map(int, re.findall(rf"(\d+) {figure}", part)), default=0) for figure in figures))


def compile_cuda(text: str, arch: str) -> Compiled:
    """Machine code for an architecture such as "sm_90", and what each kernel uses."""
    cubin, log = _compile(text, arch, "CUBIN")
    _, *pieces = re.split(r"Compiling entry function '([^']+)'", log)
    return Compiled(cubin, {symbol: _usage(part) for symbol, part in zip(pieces[::2], pieces[1::2])})


def compile_ptx(text: str, arch: str) -> str:
    return _compile(text, arch, "PTX")[0].rstrip(b"\0").decode()
