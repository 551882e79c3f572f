"""A module of any kind, from what its `to_record` gave."""

from __future__ import annotations

from typing import Any

from treadle.runtime.module import Module
from treadle.target.machine import Machine


def module_from_record(machine: Machine, data: dict[str, Any], code: bytes) -> Module:
    if "cuda" not in data:
        return Module.from_record(machine, data, code)
    from treadle.runtime.gpu.module import CudaModule

    return CudaModule.from_record(machine, data, code)
