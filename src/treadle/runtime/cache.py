"""The disk cache of compiled code. It is only ever a shortcut: any fault in it is a miss.

Kernels, models and weights that were used least recently make room for new ones. Tuning results are never evicted.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from treadle.errors import ArgumentError
from treadle.runtime.files import write_file
from treadle.runtime.jit import LLVM_VERSION

FORMAT = b"treadle-cache-1\n"
DEFAULT_LIMIT = "8G"
#: The folders of what can be made again, and that of what cannot.
EVICTED, TUNING = ("kernels", "models", "weights"), "tuning"
#: An entry, a tuning result, or a draft that a killed process has left.
_OWN_NAME = re.compile(r"[0-9a-f]{64}|[0-9a-f]{32}(\.\w+)+|\.[0-9a-f]{16}(\.\w+)?")
#: Other processes store too, so the files are counted at least this often while the cache fills once.
_RECOUNTS = 64


def cache_folder() -> Path:
    return Path(os.path.expanduser(os.environ.get("TREADLE_CACHE_DIR") or platformdirs.user_cache_dir("treadle")))


def size_limit() -> int:
    """The most bytes of code and weights to keep."""
    text = os.environ.get("TREADLE_CACHE_LIMIT") or DEFAULT_LIMIT
    if not (found := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([KMGT])I?)?B?", text.strip().upper())):
        raise ArgumentError(f"TREADLE_CACHE_LIMIT must be a size such as 500M or 20G, got {text!r}")
    return int(float(found[1]) * 1024 ** " KMGT".index(found[2] or " "))


class Entry(NamedTuple):
    last_used: int
    size: int
    path: str


def entries(kind: str) -> list[Entry]:
    """The files of one kind. The folder may be one of the user's, so only names that the cache makes count."""
    found = []
    with contextlib.suppress(OSError), os.scandir(cache_folder() / kind) as files:
        for file in (file for file in files if _OWN_NAME.fullmatch(file.name)):
            with contextlib.suppress(OSError):
                found.append(Entry((status := file.stat()).st_atime_ns, status.st_size, file.path))
    return found


def remove(doomed: Iterable[Entry]) -> None:
    for entry in doomed:
        with contextlib.suppress(OSError):
            os.unlink(entry.path)


def note_use(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))


#: For each folder, the bytes that this process may still store before it counts the files again.
_room: dict[Path, int] = {}


def note_store(path: Path) -> None:
    """Evict what no longer fits, now that `path` has been written."""
    note_use(path)
    folder, limit = cache_folder(), size_limit()
    _room[folder] = min(_room.get(folder, 0), limit // _RECOUNTS) - path.stat().st_size
    if _room[folder] >= 0:
        return
    total, doomed = 0, []
    for entry in sorted((entry for kind in EVICTED for entry in entries(kind)), reverse=True):
        if entry.size > limit or total + entry.size > limit:
            doomed.append(entry)
        if entry.size <= limit:  # one that could never fit must not push out all others
            total += entry.size
    remove(doomed)
    _room[folder] = limit - total


@functools.cache
def _compiler_digest() -> bytes:
    digest = hashlib.sha256(LLVM_VERSION.encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.*")):
        if path.suffix in (".py", ".ll"):
            digest.update(path.read_bytes())
    return digest.digest()


def key_of(*parts: object) -> str:
    """A name for what `parts` describe, as this version of the compiler builds it."""
    return hashlib.sha256(_compiler_digest() + repr(parts).encode()).hexdigest()


def _seal(key: str, payload: bytes) -> bytes:
    return FORMAT + hashlib.sha256(key.encode() + payload).digest()


def load(key: str) -> tuple[Any, bytes] | None:
    """The description and the code stored under `key`, if they are there and whole."""
    try:
        data = (path := cache_folder() / "kernels" / key).read_bytes()
    except OSError:
        return None
    start = len(_seal(key, b""))
    if data[:start] != _seal(key, data[start:]):
        return None
    note_use(path)
    description, _, code = data[start:].partition(b"\n")
    return json.loads(description), code


def store(key: str, description: Any, code: bytes) -> None:
    """Write an entry whole or not at all, so that processes may race on it."""
    payload = json.dumps(description).encode() + b"\n" + code
    path = cache_folder() / "kernels" / key
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_file(path, [_seal(key, payload), payload], is_durable=False)
        note_store(path)
