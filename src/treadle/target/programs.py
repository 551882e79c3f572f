"""Runs the system's tools: compilers, linkers, and LLVM in a process of its own."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from typing import Any

from treadle.errors import TreadleError

MAX_MESSAGE = 4000


def run_program(
    command: Sequence[str], failure: str, missing: str = "", **options: Any
) -> subprocess.CompletedProcess[str]:
    """`failure` is what to say if it fails, and `missing` if it cannot be started. `options` go to `subprocess.run`."""
    try:
        done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", **options)
    except OSError as error:
        raise TreadleError(f"{missing or failure}: {error}") from None
    if done.returncode:
        raise TreadleError(f"{failure}:\n{done.stderr.strip()[:MAX_MESSAGE] or 'it crashed with no message'}")
    return done
