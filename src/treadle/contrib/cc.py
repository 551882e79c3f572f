"""Linking with the system's compiler."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from treadle.runtime.linker import link_shared

__all__ = ["create_shared"]


def create_shared(output: Any, objects: Any, options: Sequence[str] | None = None, cc: str = "g++") -> None:
    """Make a shared library from one object or source file, or from a list of them."""
    files = [objects] if isinstance(objects, str | os.PathLike) else objects
    link_shared(os.path.abspath(output), [os.path.abspath(file) for file in files], options, cc)
