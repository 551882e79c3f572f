"""A whole compiled model in the disk cache, so that loading it again needs neither its parser nor the compiler.

An entry holds the digests of the files that it was made from: the model's own, and each kernel's tuning result.
Any change or fault is a miss, and the next entry for the same path and options takes its place.
"""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterable
from pathlib import Path

from treadle.errors import ArgumentError, TreadleError
from treadle.model.executable import Executable
from treadle.model.saved import read_model, write_model
from treadle.runtime import cache


def digests_of(paths: Iterable[Path]) -> dict[str, str]:
    """A file that cannot be read has an empty digest."""
    found = dict.fromkeys(map(str, paths), "")
    for path in found:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            found[path] = hashlib.file_digest(file, "sha256").hexdigest()
    return found


class Stash:
    def __init__(self, source: Path, options: object) -> None:
        self.source, self.digests = source, digests_of([source])
        self.path = cache.cache_folder() / "models" / hashlib.sha256(repr((source, options)).encode()).hexdigest()
        self.key = cache.key_of(self.digests, options)

    def load(self) -> Executable | None:
        try:
            executable, notes = read_model(self.path, False, self._is_current)
        except TreadleError:
            return None
        self.digests |= notes["sources"]
        return executable

    def _is_current(self, notes: dict[str, dict[str, str]]) -> bool:
        return notes.get("key") == self.key and all(
            digests_of(map(Path, notes[kind])) == notes[kind] for kind in ("sources", "winners")
        )

    def require_unchanged(self, path: Path) -> None:
        """Note a file that the model is read from. A model must not take on other weights later."""
        digest = digests_of([path])[str(path)]
        if self.digests.setdefault(str(path), digest) != digest:
            raise ArgumentError(f"{path} has changed since the model was loaded; load it again")

    def store(self, executable: Executable, winners: dict[str, str]) -> None:
        sources = {path: digest for path, digest in self.digests.items() if path != str(self.source)}
        with contextlib.suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            write_model(self.path, executable, {"key": self.key, "sources": sources, "winners": winners})
