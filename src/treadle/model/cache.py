"""A whole compiled model in the disk cache, so that loading it again needs neither its parser nor the compiler.

An entry is named by the content of the model's file and by the options. It holds the digests of the other files that
it was made from: the model's external data, and each kernel's tuning result. Any change or fault is a miss.
"""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path

from treadle.errors import ArgumentError, TreadleError
from treadle.model.executable import Executable
from treadle.model.saved import read_model, write_model
from treadle.runtime import cache


def digest_of(path: Path) -> str:
    """It is empty for a file that cannot be read."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def winner_digests(names: Iterable[str]) -> dict[str, str]:
    return {name: digest_of(cache.cache_folder() / cache.TUNING / name) for name in names}


class CachedModel:
    def __init__(self, source: Path, options: object, locate: Callable[[Path, str], Path]) -> None:
        """`locate` finds a file of external data from the model's path and the name in it."""
        self.source, self.locate = source, locate
        #: By the name in the model, which is empty for its own file.
        self.digests = {"": digest_of(source)}
        self.key = cache.key_of(self.digests, options)

    @property
    def path(self) -> Path:
        return cache.cache_folder() / "models" / self.key

    def _digest(self, name: str) -> str:
        return digest_of(self.locate(self.source, name) if name else self.source)

    def load(self) -> Executable | None:
        try:
            executable, notes = read_model(self.path, False, self._is_current)
        except TreadleError:
            return None
        self.digests |= notes["sources"]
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

    def store(self, executable: Executable, winners: dict[str, str]) -> None:
        with contextlib.suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            write_model(self.path, executable, {"key": self.key, "sources": self.digests, "winners": winners})
            cache.note_store(self.path)
