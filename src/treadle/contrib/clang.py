"""LLVM IR from C or C++, for the `import_llvm` pragma."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from treadle.errors import ArgumentError
from treadle.runtime.linker import run_compiler

__all__ = ["create_llvm"]


def create_llvm(inputs: Any, output: Any = None, options: Sequence[str] | None = None, cc: str | None = None) -> str:
    """The IR of one source, given as C++ text or as a file's path. It is also written to `output`, if given."""
    sources = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if len(sources) != 1:
        raise ArgumentError(f"create_llvm compiles one source, got {len(sources)}; call it once for each")
    with tempfile.TemporaryDirectory() as folder:
        source, result = sources[0], Path(output or Path(folder, "code.ll"))
        if not os.path.isfile(source):
            source = Path(folder, "code.cc")
            source.write_text(str(sources[0]))
        arguments = ["-O2", *(options or ()), "-S", "-emit-llvm", os.path.abspath(source), "-o", str(result.absolute())]
        run_compiler(arguments, None, "create_llvm needs Clang; install it, or name it with cc=", cc or "clang")
        return result.read_text()
