"""What lets threads share the compiler, and lets a process fork while they do."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib._bootstrap
import os
import threading
import time
from collections.abc import Iterator
from typing import Any, TypeVar

from llvmlite.binding import ffi

T = TypeVar("T")

#: The lock that llvmlite takes for each call, finalisers included. Holding it makes several calls one step.
llvm_lock = ffi.lib._lock._lock
#: Compiling makes many small objects and few cycles, so it collects garbage only after so many.
YOUNG_OBJECTS = 50_000
_IMPORTED_ON_USE = ("treadle", "ml_dtypes", "numpy")


def _others_are_importing() -> bool:
    others = {thread.ident for thread in threading.enumerate()} - {threading.get_ident(), None}
    locks = getattr(importlib._bootstrap, "_module_locks", {}).copy()
    return any(
        name.partition(".")[0] in _IMPORTED_ON_USE and getattr(lock(), "owner", None) in others
        for name, lock in locks.items()
    )


def _before_fork() -> None:
    """A child would wait for ever for a call of LLVM, or for an import, that another thread had begun."""
    llvm_lock.acquire()
    while _others_are_importing():
        llvm_lock.release()
        time.sleep(0.001)
        llvm_lock.acquire()


os.register_at_fork(before=_before_fork, after_in_parent=llvm_lock.release, after_in_child=llvm_lock.release)


@contextlib.contextmanager
def rare_collections() -> Iterator[None]:
    """Of threads that overlap here, only the first changes the setting, and restores it."""
    before = gc.get_threshold()
    if is_first := 0 < before[0] < YOUNG_OBJECTS:
        gc.set_threshold(YOUNG_OBJECTS, *before[1:])
    try:
        yield
    finally:
        if is_first:
            gc.set_threshold(*before)


class shared_property(functools.cached_property[T]):
    """A cached property that gives all threads the same value, with no lock for a fork to leave held."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))
