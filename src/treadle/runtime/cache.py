"""The disk cache of compiled code. It is only ever a shortcut: any fault in it is a miss."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import platformdirs

from treadle.runtime.files import write_file
from treadle.runtime.jit import LLVM_VERSION

FORMAT = b"treadle-cache-1\n"


def cache_folder() -> Path:
    return Path(os.environ.get("TREADLE_CACHE_DIR") or platformdirs.user_cache_dir("treadle"))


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
        data = (cache_folder() / "kernels" / key).read_bytes()
    except OSError:
        return None
    start = len(_seal(key, b""))
    if data[:start] != _seal(key, data[start:]):
        return None
    description, _, code = data[start:].partition(b"\n")
    return json.loads(description), code


def store(key: str, description: Any, code: bytes) -> None:
    """Write an entry whole or not at all, so that processes may race on it."""
    payload = json.dumps(description).encode() + b"\n" + code
    path = cache_folder() / "kernels" / key
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_file(path, [_seal(key, payload), payload], is_durable=False)
