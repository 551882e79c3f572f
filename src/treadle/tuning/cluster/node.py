"""What runs on a node: the same worker processes as at home, behind one Ray actor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from treadle.runtime.cache import key_of
from treadle.runtime.gpu.driver import absence, device_name
from treadle.target.cpus import this_machine
from treadle.target.gpu import describe_gpu
from treadle.target.machine import Machine
from treadle.tuning.workers.answers import Answer
from treadle.tuning.workers.pool import POOL, JobFunction


class Hardware(NamedTuple):
    """Timings are comparable only where all of this is equal."""

    machine: Machine
    cpus: int
    #: The GPU's architecture and name, if it holds one.
    arch: str = ""
    gpu: str = ""

    def __str__(self) -> str:
        caches = self.machine.caches
        cpu = f"{self.machine.cpu} L2={caches.l2 >> 10}K L3={caches.l3 >> 10}K cpus={self.cpus}"
        return f"{self.arch} {self.gpu}" if self.gpu else cpu


def release() -> str:
    """A digest of Treadle's source and of LLVM's version."""
    return key_of()


class Node:
    def __init__(self, cpus: int, has_gpu: bool) -> None:
        self.cpus, self.has_gpu = cpus, has_gpu

    def release(self) -> str:
        """Asked for first, since only a string is sure to read alike in every release."""
        return release()

    def hardware(self) -> Hardware:
        POOL.start(self.cpus)
        gpu = (describe_gpu({}).arch, device_name(0)) if self.has_gpu and not absence(0) else ()
        return Hardware(this_machine(), self.cpus, *gpu)

    def run(self, job: JobFunction, jobs: Sequence[tuple[object, ...]], timeout: float) -> list[Answer | None]:
        """An actor takes one call at a time, so a timing has the node to itself."""
        return POOL.map(job, jobs, self.cpus, timeout)
