"""What a model's random numbers are drawn from: a seed, and the number of the run."""

from __future__ import annotations

import operator
import secrets
import threading

_seed: int | None = None
#: Counts the calls of `set_seed`.
_era = 0
_lock = threading.Lock()


def set_seed(seed: int) -> None:
    """From now on, each model draws the random numbers that it draws after any other call with this seed."""
    global _seed, _era
    _seed, _era = operator.index(seed) % 2**63, _era + 1


class Draws:
    def __init__(self) -> None:
        self.era, self.count = _era, 0

    def next(self) -> dict[str, int]:
        with _lock:
            self.era, self.count = _era, (self.count if self.era == _era else 0) + 1
            return {"seed": secrets.randbits(63) if _seed is None else _seed, "draw": self.count}
