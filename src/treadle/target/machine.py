"""What the compiler needs to know about a CPU: its vectors, registers and caches."""

from __future__ import annotations

import functools
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

KIB = 1024


@dataclass(frozen=True)
class VectorUnit:
    """One family of instruction sets. Rates are per cycle and per core."""

    name: str
    bytes: int
    registers: int
    has_fma: bool
    #: Whether a multiply can take one lane of a register, so that a scalar operand needs no broadcast.
    has_lane_operand: bool = False
    arithmetic_rate: int = 2
    load_rate: int = 2
    issue_rate: int = 4
    latency: int = 4

    def lanes(self, element_bytes: int) -> int:
        return self.bytes // element_bytes


SSE = VectorUnit("SSE", 16, 16, has_fma=False)
AVX = VectorUnit("AVX", 32, 16, has_fma=False)
AVX2 = VectorUnit("AVX2", 32, 16, has_fma=True)
AVX512 = VectorUnit("AVX-512", 64, 32, has_fma=True)
NEON = VectorUnit("NEON", 16, 32, has_fma=True, has_lane_operand=True)


@dataclass(frozen=True)
class Caches:
    """Data cache sizes in bytes. The first two levels belong to one core."""

    l1: int = 32 * KIB
    l2: int = 512 * KIB
    l3: int = 16 * KIB * KIB
    line: int = 64


@dataclass(frozen=True)
class Machine:
    """A CPU, as LLVM names it and as the cost model sees it."""

    triple: str
    cpu: str
    features: str
    vector: VectorUnit
    caches: Caches


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


@functools.cache
def host_caches() -> Caches:
    """From Linux's description of the first CPU; typical sizes where there is none."""
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        level, size = _read(folder / "level"), _read(folder / "size")
        if level in ("1", "2", "3") and size.endswith("K") and _read(folder / "type") != "Instruction":
            sizes[f"l{level}"] = int(size[:-1]) * KIB
    return Caches(**sizes)


def _groups(root: Path, controller: str) -> set[Path]:
    """This process's control group and each group above it, in either version of them."""
    lines = (line.split(":", 2) for line in _read(root / "proc/self/cgroup").splitlines())
    own = [Path(line[2].lstrip("/")) for line in lines if len(line) == 3 and {"", controller} & set(line[1].split(","))]
    return {Path(), *own, *(parent for path in own for parent in path.parents)}


def available_memory(root: Path = Path("/")) -> int:
    """The bytes that this process could still use, by the system's count and its container's limit."""
    free = re.search(r"MemAvailable:\s*(\d+)", _read(root / "proc/meminfo"))
    found = [int(free[1]) * KIB if free else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    groups = root / "sys/fs/cgroup"
    for group in _groups(root, "memory"):
        for folder, name in ((groups / group, "memory.max"), (groups / "memory" / group, "memory.limit_in_bytes")):
            if (limit := _read(folder / name)).isdecimal():
                used = re.search(r"^(?:anon|total_rss) (\d+)", _read(folder / "memory.stat"), re.MULTILINE)
                found.append(int(limit) - (int(used[1]) if used else 0))
    return min(found)


def _quotas(root: Path) -> Iterator[int]:
    """The CPUs that each control group allows."""
    groups = root / "sys/fs/cgroup"
    for group in _groups(root, "cpu"):
        words = _read(groups / group / "cpu.max").split() or [
            _read(groups / "cpu" / group / f"cpu.cfs_{name}_us") for name in ("quota", "period")
        ]
        if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
            yield math.ceil(int(words[0]) / int(words[1]))


def usable_cpus(root: Path = Path("/")) -> int:
    """The CPUs that this process may use, by its affinity and its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([count, *_quotas(root)])
