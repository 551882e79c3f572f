"""What the compiler needs to know about an NVIDIA GPU."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from treadle.errors import ArgumentError
from treadle.target.machine import KIB

WARP = 32
#: Compiled for when no architecture is named and no GPU is present.
DEFAULT_ARCH = "sm_80"
#: The oldest that CUDA 13 compiles for.
OLDEST = 75


@dataclass(frozen=True)
class Gpu:
    """Limits of an architecture, and the size of a typical chip of it. Sizes are in bytes."""

    arch: str
    multiprocessors: int
    #: Shared memory of a multiprocessor. One block may have all but 1 KiB of it.
    shared_per_multiprocessor: int
    threads_per_multiprocessor: int
    #: float32 multiply-adds per cycle and multiprocessor.
    fma_rate: int
    #: Bytes per cycle from device memory, for the whole chip.
    memory_rate: int
    l2: int
    max_shared_per_block: int = 0
    max_threads_per_block: int = 1024
    registers_per_block: int = 64 * KIB
    max_registers_per_thread: int = 255

    @property
    def version(self) -> int:
        """90 for sm_90 and sm_90a."""
        return int(self.arch[3:].rstrip("af"))


#: An architecture that is not listed is taken to be like the nearest older one.
_CHIPS = (
    Gpu("sm_75", 40, 64 * KIB, 1024, 64, 200, 4 * KIB * KIB),
    Gpu("sm_80", 108, 164 * KIB, 2048, 64, 1100, 40 * KIB * KIB),
    Gpu("sm_86", 82, 100 * KIB, 1536, 128, 550, 6 * KIB * KIB),
    Gpu("sm_90", 132, 228 * KIB, 2048, 128, 1600, 50 * KIB * KIB),
    Gpu("sm_120", 170, 100 * KIB, 1536, 128, 740, 96 * KIB * KIB),
)
_LIMITS = {
    "max_num_threads": "max_threads_per_block",
    "max_threads_per_block": "max_threads_per_block",
    "max_shared_memory_per_block": "max_shared_per_block",
    "registers_per_block": "registers_per_block",
}


@functools.cache
def _present() -> tuple[str, int] | None:
    """The architecture and the multiprocessors of the first GPU here."""
    try:
        from cuda.core import Device

        device = Device(0)
        return f"sm_{device.arch}", device.properties.multiprocessor_count
    except Exception:  # no package, no driver or no device: each raises its own kind
        return None


def describe_gpu(options: Mapping[str, Any]) -> Gpu:
    """The GPU of a target's options: the one named, else the one in this computer, else `DEFAULT_ARCH`."""
    named = options.get("arch") or options.get("mcpu")
    arch, count = (named, 0) if named else _present() or (DEFAULT_ARCH, 0)
    is_known = named or count
    if not (found := re.fullmatch(r"sm_([0-9]{2,3})[af]?", arch)) or int(found[1]) < OLDEST:
        raise ArgumentError(f"-arch={arch} is not a supported GPU architecture; name sm_{OLDEST} or a later one")
    chip = [chip for chip in _CHIPS if chip.version <= int(found[1])][-1]
    chip = dataclasses.replace(
        chip,
        arch=arch,
        multiprocessors=count or chip.multiprocessors,
        # Code for an unknown GPU must fit the oldest.
        max_shared_per_block=(chip if is_known else _CHIPS[0]).shared_per_multiprocessor - KIB,
    )
    for option, limit in _LIMITS.items():
        if option in options:
            chip = dataclasses.replace(chip, **{limit: min(options[option], getattr(chip, limit))})
    return chip
