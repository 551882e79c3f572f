"""Gives back the memory that only compiling and linking needed."""

from __future__ import annotations

import ctypes
import gc
import mmap
import re
import sys
from pathlib import Path


def release_idle_memory() -> None:
    """Freed heap pages, and the pages of LLVM's own code, which the system reads in again when they are next used."""
    gc.collect()
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)
    mappings = Path("/proc/self/maps").read_bytes()
    for span in re.findall(rb"^(\w+)-(\w+) r-xp .*libllvmlite", mappings, re.MULTILINE):
        begin, end = (int(address, 16) for address in span)
        libc.madvise(ctypes.c_void_p(begin), ctypes.c_size_t(end - begin), mmap.MADV_DONTNEED)
