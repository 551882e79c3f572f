"""Arrays on the command line: those that a user gives, and a summary of results."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from treadle.cli.report import console
from treadle.errors import FileError

Arrays = dict[str, np.ndarray]


def read_arrays(path: Path) -> Arrays:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {name: np.asarray(archive[name]) for name in archive}
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise FileError(f"cannot read arrays from {path} ({error}); write it with np.savez(file, name=array)") from None


def show_results(names: Sequence[str], results: Sequence[np.ndarray]) -> None:
    for name, result in zip(names, results):
        values = np.array2string(result.ravel(), threshold=8, edgeitems=4, max_line_width=200)
        console.print(f"{name}: {result.dtype}{list(result.shape)} = {values}")
