"""Shows how far the compiling of a model has come."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def compiling(verbose: bool) -> Iterator[Callable[[int, int], object]]:
    if not verbose:
        yield lambda done, total: None
        return
    from treadle.kernel.progress import Meter

    with contextlib.closing(Meter()) as meter:
        yield lambda done, total: meter.show(done / total, f"compiled {done} of {total} kernels")
