"""An object file and the user's additions, as a shared library or an archive."""

from __future__ import annotations

import gzip
import io
import os
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from treadle.errors import ArgumentError, FileError
from treadle.runtime.files import AnyPath, as_path, replacing, write_file
from treadle.runtime.linker import link_shared
from treadle.runtime.manifest import library_trailer


def _archive(output: str, files: Sequence[str], **options: Any) -> None:
    names = [Path(file).name for file in files]
    if options:
        raise ArgumentError(f"an archive is not linked, so it takes no {next(iter(options))!r}; export a .so file")
    if len(set(names)) < len(names):
        raise ArgumentError(f"the files of an archive need different names, got {names}")
    with tarfile.open(fileobj=(plain := io.BytesIO()), mode="w", dereference=True) as archive:
        for file, name in zip(files, names):
            archive.add(file, name)
    Path(output).write_bytes(gzip.compress(plain.getvalue(), mtime=0))


def export_object(
    code: bytes,
    flags: Sequence[str],
    path: Path,
    fcompile: Callable[..., Any] | None,
    addons: Sequence[AnyPath],
    workspace_dir: AnyPath | None,
    options: dict[str, Any],
) -> Any:
    """As `Module.export_library`. `flags` are what a linker needs for this object."""
    extras = [as_path(addon).absolute() for addon in ([addons] if isinstance(addons, str | os.PathLike) else addons)]
    for missing in (extra for extra in extras if not extra.is_file()):
        raise FileError(f"the addon {missing} is not a file")
    is_archive = fcompile is None and path.suffix == ".tar"
    if flags and not is_archive:
        options = {**options, "options": [*flags, *(options.get("options") or ())]}
    with tempfile.TemporaryDirectory() as scratch:
        own = as_path(workspace_dir or scratch).absolute() / "treadle_module.o"
        write_file(own, [code])
        files = list(map(str, (own, *extras)))
        if fcompile is not None:
            return fcompile(str(path), files, **options)
        with replacing(path) as draft:
            (_archive if is_archive else link_shared)(str(draft), files, **options)
            if (made := draft.read_bytes()).startswith(b"\x7fELF"):
                draft.write_bytes(made + library_trailer(made))
