"""Temporary folders."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

__all__ = ["TempDirectory", "tempdir"]


class TempDirectory:
    """A folder that is removed with this object, or by `remove`."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self.temp_dir = self._folder.name
        self.path = Path(self.temp_dir)

    def relpath(self, name: str) -> str:
        """The whole path of a file in the folder."""
        return str(self.path / name)

    def listdir(self) -> list[str]:
        return os.listdir(self.path)

    def remove(self) -> None:
        self._folder.cleanup()

    __del__ = remove


def tempdir() -> TempDirectory:
    return TempDirectory()
