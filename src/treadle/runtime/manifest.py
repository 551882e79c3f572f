"""The description that a saved object carries as constant data, so that it survives any linker."""

from __future__ import annotations

import hashlib
import re
import struct
from pathlib import Path
from typing import Any

from treadle.errors import FileError, TreadleError
from treadle.runtime.files import sealed, unsealed
from treadle.runtime.requirements import CONVENTION, unmet

#: Version 2 adds modules for GPUs. All others are still written as version 1.
FORMAT_VERSION = 2
_MAGIC = b"\x89Treadle module\r\n\x1a\n"
#: Room for the digest of the whole object file, which is filled in once that exists.
_BLANK = bytes(32)
_TRAILER = b"\x89Treadle digest\n"


def manifest_of(description: dict[str, Any], version: int) -> tuple[str, bytes]:
    """A name for the symbol, unlike that of any other module, and its data."""
    data = b"".join(sealed(_MAGIC + _BLANK, version, description))
    return f"treadle_manifest_{hashlib.sha256(data).hexdigest()[:16]}", data


def stamped(code: bytes) -> bytes:
    """An object file with its own digest in its manifest."""
    if code.count(_MAGIC + _BLANK) != 1:
        raise TreadleError("the compiler did not write a plain object file; take -flto out of CFLAGS")
    return code.replace(_MAGIC + _BLANK, _MAGIC + hashlib.sha256(code).digest())


def has_manifest(data: bytes) -> bool:
    return _MAGIC in data


def require_whole_object(path: Path, code: bytes) -> None:
    before, _, after = code.partition(_MAGIC)
    if hashlib.sha256(before + _MAGIC + _BLANK + after[len(_BLANK) :]).digest() != after[: len(_BLANK)]:
        raise FileError(f"{path} is damaged, or was changed after it was saved: its checksum does not match")


def library_trailer(code: bytes) -> bytes:
    """What to append to a shared library, where its loader does not look."""
    return _TRAILER + hashlib.sha256(code).digest()


def require_whole_library(path: Path, code: bytes) -> None:
    """The system's loader crashes on a damaged library. A linker writes the section table last."""
    cut = code.find(_TRAILER, -len(_TRAILER) - len(_BLANK))
    if cut >= 0 and code[cut:] != library_trailer(code[:cut]):
        raise FileError(f"{path} is damaged: its checksum does not match; copy or export it again")
    if code.startswith(b"\x7fELF\x02\x01"):
        start, size, count = struct.unpack_from("<40xQ10xHH", code.ljust(64, b"\xff"))
        if len(code) < start + size * count:
            raise FileError(f"{path} is cut short or damaged: it has only {len(code)} bytes; copy or export it again")


def read_manifests(path: Path, code: bytes) -> list[dict[str, Any]]:
    """The description of each module in an object or a library. Raises unless all of them can run here."""
    starts = [found.end() + len(_BLANK) for found in re.finditer(re.escape(_MAGIC), code)]
    if not starts:
        raise FileError(f"{path} holds no module that Treadle's Module.save or export_library wrote")
    descriptions = [unsealed(path, code, start, FORMAT_VERSION)[0] for start in starts]
    for required in (description["needs"] for description in descriptions):
        if required["convention"] != CONVENTION:
            raise FileError(f"{path} is from a release of Treadle that calls its code differently; build it again")
        if reason := unmet(required):
            raise FileError(f"{path} {reason}; build it again here, or with an -mcpu that both computers have")
    return descriptions
