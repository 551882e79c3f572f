"""Packed weights in the disk cache, each named by its content and mapped into memory.

Models that have a weight in common, and processes that run one model, then share its pages. A file is on the disk
before it has its name, and it bears a fixed time, so a later write shows without reading it.
"""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import mmap
import os
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle.errors import FileError
from treadle.runtime import cache
from treadle.runtime.files import replacing
from treadle.runtime.ndarray import aligned_copy

#: Smaller arrays are not worth a file.
MIN_BYTES = 1 << 16
_SEALED_AT = 1_000_000_000 * 10**9

# Python's own mmap keeps a file descriptor for each mapping, and a model has more weights than a process has of those.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)


class _Mapping:
    def __init__(self, name: str) -> None:
        self.name, path = name, cache.cache_folder() / "weights" / name
        with open(path, "rb") as file:
            if (status := os.fstat(file.fileno())).st_mtime_ns != _SEALED_AT:
                raise OSError(f"{path} has been written to")
            address = _libc.mmap(None, status.st_size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
        if address == -1:
            raise OSError(ctypes.get_errno(), f"cannot map {path}")
        weakref.finalize(self, _libc.munmap, address, status.st_size).atexit = False
        self.__array_interface__ = {"shape": (status.st_size,), "typestr": "u1", "data": (address, True), "version": 3}


_mappings: weakref.WeakValueDictionary[Any, _Mapping] = weakref.WeakValueDictionary()


def mapped(name: str, dtype: Any, shape: Sequence[int]) -> np.ndarray:
    """Raises OSError or ValueError if the cache no longer has it whole."""
    path = cache.cache_folder() / "weights" / name
    mapping = _mappings.get(key := (path, (status := path.stat()).st_ino, status.st_mtime_ns)) or _Mapping(name)
    _mappings[key] = mapping
    cache.note_use(path)
    return np.asarray(mapping).view(dtype).reshape(shape)


def stored_name(array: Any) -> str | None:
    """The name of an array that is mapped."""
    while isinstance(array, np.ndarray):
        array = array.base
    return array.name if isinstance(array, _Mapping) else None


def shared(array: np.ndarray) -> np.ndarray:
    """A compact array's content, from the cache's file if it can have one, or else as a private copy."""
    if MIN_BYTES <= array.nbytes <= cache.size_limit():
        data = array.reshape(-1).view(np.uint8)
        path = cache.cache_folder() / "weights" / (name := hashlib.sha256(data.data).hexdigest())
        with contextlib.suppress(OSError, ValueError):
            return mapped(name, array.dtype, array.shape)
        with contextlib.suppress(OSError, ValueError, FileError):
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with replacing(path) as draft:
                draft.write_bytes(data.data)
                os.utime(draft, ns=(_SEALED_AT, _SEALED_AT))
            own = mapped(name, array.dtype, array.shape)
            cache.note_store(path)
            return own
    return aligned_copy(array)
