"""Modules from the files that `Module.save` and `Module.export_library` write."""

from __future__ import annotations

import io
import tarfile
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from treadle.errors import FileError, TreadleError
from treadle.runtime.files import AnyPath, as_path, read_file
from treadle.runtime.function import Function
from treadle.runtime.linker import SharedLibrary, link_shared
from treadle.runtime.manifest import has_manifest, read_manifests, require_whole_library, require_whole_object
from treadle.runtime.module import Module
from treadle.runtime.records import module_from_record
from treadle.runtime.requirements import machine_of
from treadle.runtime.threads import shared_property
from treadle.runtime.toolchain import c_flags

__all__ = ["load_module"]


class LoadedModule(Module):
    """What `load_module` returns: the functions of every module that was linked into the file."""

    type_key = "library"

    def __init__(self, parts: Sequence[Module], library: Any) -> None:
        signatures = [signature for part in parts for signature in part.signatures]
        buffers = {name: buffer for part in parts for name, buffer in part._buffers.items()}
        super().__init__(parts[0]._machine, "", signatures, (), b"", buffers)
        self._parts = parts
        for module in (self, *parts):
            module._library = library

    @shared_property
    def _functions(self) -> dict[str, Function]:
        return {name: function for part in self._parts for name, function in part._functions.items()}

    def _timer(self, name: str, dev: Any, timing: Any) -> Any:
        found = self.get_function(name).signature.name
        return next(part for part in self._parts if found in part._signatures)._timer(found, dev, timing)

    def get_source(self, fmt: str = "") -> str:
        raise TreadleError("a loaded module has no source; use the module that `build` returned")

    def _object_file(self) -> bytes:
        raise TreadleError("a loaded module cannot be saved again; copy its file")


def _part(manifest: dict[str, Any], code: bytes = b"") -> Module:
    return module_from_record(machine_of(manifest["needs"]), {**manifest, "source": ""}, code)


def _from_library(path: Path, code: bytes) -> Module:
    require_whole_library(path, code)
    manifests = read_manifests(path, code)
    library = SharedLibrary(code, path.absolute().parent)
    addresses = {name: library[symbol] for manifest in manifests for name, symbol in manifest["symbols"].items()}
    return LoadedModule(list(map(_part, manifests)), addresses)


def _from_files(path: Path, files: Mapping[str, bytes]) -> Module:
    """One object from LLVM is linked in this process. Anything more takes the system's linker."""
    own = [code for code in files.values() if has_manifest(code)]
    for code in own:
        require_whole_object(path, code)
    manifests = read_manifests(path, b"".join(own))
    is_c = any(manifest["kind"] == "c" for manifest in manifests)
    if len(files) == 1 and not is_c:
        part = _part(manifests[0], own[0])
        return LoadedModule([part], part._link())
    with tempfile.TemporaryDirectory() as folder:
        for name, code in files.items():
            Path(folder, name).write_bytes(code)
        inputs = [str(Path(folder, name)) for name in files if not name.endswith((".h", ".hpp"))]
        link_shared(output := str(Path(folder, "treadle_linked.so")), inputs, c_flags() if is_c else ())
        return _from_library(path, Path(output).read_bytes())


def _from_object(path: Path, code: bytes) -> Module:
    return _from_files(path, {"module.o": code})


def _from_archive(path: Path, data: bytes) -> Module:
    try:
        # Unpacked in one go, since only that compares gzip's checksum.
        plain = zlib.decompress(data, wbits=31) if data.startswith(b"\x1f\x8b") else data
        with tarfile.open(fileobj=io.BytesIO(plain)) as archive:
            members = ((member, archive.extractfile(member)) for member in archive if member.isfile())
            files = {Path(member.name).name: file.read() for member, file in members if file}
    except (tarfile.TarError, zlib.error, EOFError):
        raise FileError(f"{path} is damaged, cut short or not an archive; copy or export it again") from None
    return _from_files(path, files)


_READERS = {
    **dict.fromkeys(("so", "dylib"), _from_library),
    **dict.fromkeys(("o", "obj"), _from_object),
    "tar": _from_archive,
}


def load_module(path: AnyPath, fmt: str = "") -> Module:
    """Load a `.so`, `.o` or `.tar` file; `fmt` stands in for the suffix. Load only files that you trust."""
    file = as_path(path)
    data, kind = read_file(file), fmt or file.suffix[1:]
    if kind not in _READERS:
        raise FileError(
            f"cannot tell how to load {file} as {kind!r}; pass fmt='so', 'o' or 'tar', or for a saved kernel use "
            "treadle.load"
        )
    return _READERS[kind](file, data)
