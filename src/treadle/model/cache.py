"""A whole compiled model in the disk cache, so that loading it again needs neither its parser nor the compiler.

An entry is named by the content of the model's file and by the options. It holds the digests of the other files that
it was made from: the model's external data, and each kernel's tuning result. Any change or fault is a miss.
"""

from __future__ import annotations

import contextlib
import copy
import hashlib
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from treadle.errors import ArgumentError, TreadleError
from treadle.model.executable import Executable
from treadle.model.saved import read_model, write_model
from treadle.runtime import cache

#: The seconds between two times that a file can bear: where those have no fractions, and elsewhere.
COARSE_TICK, FINE_TICK = 2.0, 0.02


def digest_of(path: Path) -> str:
    """It is empty for a file that cannot be read."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def _settled_status(path: Path) -> tuple[int, ...] | None:
    """What any later write changes. One in the same tick of the file system's clock would not, so that must pass."""
    tick = COARSE_TICK if (status := path.stat()).st_ctime_ns % 10**9 == 0 else FINE_TICK
    if (age := time.time() - status.st_ctime) < tick:
        if tick - age > FINE_TICK:
            return None
        time.sleep(tick - age)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def remembered_digest(path: Path) -> str:
    """A file is read only if it has changed, or moved, since its digest was last noted in the cache."""
    try:
        if (status := _settled_status(path)) is None:
            return digest_of(path)
        if (entry := cache.load(key := cache.key_of("digest", status))) is not None:
            return entry[0]
        if (digest := digest_of(path)) and _settled_status(path) == status:
            cache.store(key, digest, b"")
    except OSError:
        return ""
    return digest


def winner_digests(names: Iterable[str]) -> dict[str, str]:
    return {name: digest_of(cache.cache_folder() / cache.TUNING / name) for name in names}


class CachedModel:
    def __init__(self, source: Path | bytes, options: object, locate: Callable[[Path, str], Path]) -> None:
        """`locate` finds a file of external data from the model's path and the name in it."""
        self.source, self.locate = None if isinstance(source, bytes) else source, locate
        #: By the name in the model, which is empty for its own file.
        self.digests = {
            "": hashlib.sha256(source).hexdigest() if isinstance(source, bytes) else remembered_digest(source)
        }
        #: What the model says of itself, once it has been found.
        self.facts: dict[str, Any] = {}
        self.key = cache.key_of(self.digests, options)

    def under(self, options: object) -> CachedModel:
        """The entry for the same files, with further options."""
        own = copy.copy(self)
        own.key = cache.key_of(self.key, options)
        return own

    @property
    def path(self) -> Path:
        return cache.cache_folder() / "models" / self.key

    def _digest(self, name: str) -> str:
        if self.source is None:
            return self.digests.get(name, "")
        return remembered_digest(self.locate(self.source, name) if name else self.source)

    def load(self) -> Executable | None:
        try:
            executable, notes = read_model(self.path, False, self._is_current)
        except TreadleError:
            return None
        self.digests |= notes["sources"]
        self.facts = notes["facts"]
        cache.note_use(self.path)
        return executable

    def _is_current(self, notes: dict[str, dict[str, str]]) -> bool:
        return (
            notes.get("key") == self.key
            and winner_digests(notes["winners"]) == notes["winners"]
            and all(self._digest(name) == digest for name, digest in notes["sources"].items() if name)
        )

    def require_unchanged(self, name: str) -> None:
        """Note a file that the model is read from. A model must not take on other weights later."""
        if self.digests.setdefault(name, digest := self._digest(name)) != digest:
            raise ArgumentError(f"{name or self.source} has changed since the model was loaded; load it again")

    def store(self, executable: Executable, winners: dict[str, str], facts: dict[str, Any]) -> None:
        with contextlib.suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            write_model(
                self.path, executable, {"key": self.key, "sources": self.digests, "winners": winners, "facts": facts}
            )
            cache.note_store(self.path)
