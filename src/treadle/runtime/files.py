"""Files that are written whole or not at all, and sealed data that is read whole or not at all.

Sealed data is a magic string, the lengths and the SHA-256 of the payload, then the payload: deflated JSON
and raw bytes. That much is the same in every version, so damage is never mistaken for a newer format.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import mmap
import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from treadle.errors import ArgumentError, ArgumentTypeError, FileError

AnyPath = str | os.PathLike[str]
_HEAD = struct.Struct("<QQ32s")  # the lengths of the JSON and of the raw bytes, and the digest of both


def as_path(path: Any) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise ArgumentTypeError(f"expected the path of a file, got {type(path).__name__}")
    if "\0" in (text := os.fsdecode(path)):
        raise ArgumentError(f"a path cannot hold a NUL character, got {text!r}")
    return Path(text)


def read_file(path: Path, size: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None


def read_aligned(path: Path) -> memoryview:
    """The file's bytes, in writable memory that starts on a page."""
    try:
        with path.open("rb") as file:
            data = memoryview(mmap.mmap(-1, os.fstat(file.fileno()).st_size + 1, mmap.MAP_PRIVATE))
            return data[: file.readinto(data)]
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None


@contextlib.contextmanager
def replacing(path: Path, is_durable: bool = True) -> Iterator[Path]:
    """A draft to write, with the same suffix, which takes the place of `path` if all goes well.

    Unless `is_durable`, nothing waits for the disk, so a power cut may leave the file damaged.
    """
    real = Path(os.path.realpath(path))
    draft = real.with_name(f".{os.urandom(8).hex()}{path.suffix}")
    try:
        if real.exists() and not real.is_file():
            raise FileError(f"cannot write {path}: it is a folder or a device; give the name of a file")
        draft.touch(exist_ok=False)
        yield draft
        if is_durable:
            with draft.open("rb") as file:
                os.fsync(file.fileno())
        draft.replace(real)
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_file(path: Path, pieces: Sequence[Any], is_durable: bool = True) -> None:
    with replacing(path, is_durable) as draft, draft.open("wb") as file:
        file.writelines(pieces)


def sealed(
    magic: bytes, version: int, description: dict[str, Any], blobs: Sequence[Any] = (), unit: int = 1
) -> list[Any]:
    """The pieces of sealed data, in order. Each blob is a flat run of bytes, and starts at a multiple of `unit`."""
    layout = {"version": version, "blobs": list(map(len, blobs)), **({"unit": unit} if unit > 1 else {})}
    text = zlib.compress(json.dumps({**layout, **description}).encode())
    text += bytes(-(len(magic) + _HEAD.size + len(text)) % unit)
    blobs = [piece for blob in blobs for piece in (blob, bytes(-len(blob) % unit))]
    digest = hashlib.sha256(text)
    for blob in blobs:
        digest.update(blob)
    return [magic, _HEAD.pack(len(text), sum(map(len, blobs)), digest.digest()), text, *blobs]


def unsealed(path: Path, data: bytes | memoryview, start: int, newest: int) -> tuple[dict[str, Any], list[memoryview]]:
    """The description and the blobs of the sealed data whose magic string ends at `start`."""
    at = start + _HEAD.size
    text_size, blob_size, digest = _HEAD.unpack(bytes(data[start:at]).ljust(_HEAD.size, b"\0"))
    payload = memoryview(data)[at : at + text_size + blob_size]
    if len(data) < at + text_size + blob_size:
        raise FileError(f"{path} is cut short or damaged: it has only {len(data)} bytes; copy or save it again")
    if hashlib.sha256(payload).digest() != digest:
        raise FileError(f"{path} is damaged: its checksum does not match; copy or save it again")
    try:
        description = json.loads(zlib.decompress(payload[:text_size]))
        version = int(description["version"])
    except (ValueError, LookupError, TypeError, zlib.error):
        raise FileError(f"{path} is damaged: it does not say which format it has; save it again") from None
    if version > newest:
        raise FileError(f"{path} has format version {version}, and this release reads up to {newest}; upgrade Treadle")
    blobs, rest = [], payload[text_size:]
    for size in description["blobs"]:
        blobs.append(rest[:size])
        rest = rest[size + -size % description.get("unit", 1) :]
    return description, blobs
