"""LLVM IR from C or C++, for the `import_llvm` pragma."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from treadle.contrib.cc import run_compiler
from treadle.errors import ArgumentError

__all__ = ["create_llvm"]


def create_llvm(inputs: Any, output: Any = None, options: Sequence[str] | None = None, cc: str | None = None) -> str:
    """The IR of one source, given as C++ text or as a file's path. It is also written to `output`, if given."""
    sources = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if len(sources) != 1:
        raise ArgumentError(f"create_llvm compiles one source, got {len(sources)}; call it once for each")
    command = [cc or "clang", "-O2", *(options or ()), "-S", "-emit-llvm", "-o", "-"]
    if os.path.isfile(sources[0]):
        text = run_compiler([*command, os.path.abspath(sources[0])])
    else:
        text = run_compiler([*command, "-x", "c++", "-"], str(sources[0]))
    if output is not None:
        Path(output).write_text(text)
    return text
