"""Linking with the system's compiler."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections.abc import Sequence
from typing import Any

from treadle.errors import TreadleError

__all__ = ["create_shared"]


def run_compiler(command: Sequence[str], source: str = "") -> str:
    """What the command prints, given `source` as its input."""
    try:
        done = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise TreadleError(f"cannot run {command[0]}; install it, or name another with cc=: {error}") from None
    if done.returncode:
        raise TreadleError(f"`{shlex.join(command)}` failed:\n{done.stderr[-4000:]}")
    return done.stdout


def create_shared(output: Any, objects: Any, options: Sequence[str] | None = None, cc: str = "g++") -> None:
    """Make a shared library from one object or source file, or from a list of them."""
    files = [objects] if isinstance(objects, str | os.PathLike) else objects
    run_compiler([cc, "-shared", "-fPIC", "-o", *map(os.path.abspath, [output, *files]), *(options or ())])
