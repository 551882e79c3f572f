"""Picks the space of schedules for a device."""

from __future__ import annotations

import dataclasses

from treadle.planner.space import Space
from treadle.planner.spec import Spec


def space_for(spec: Spec) -> Space:
    if spec.gpu is None:
        from treadle.planner.cpu.space import CpuSpace

        return CpuSpace(spec)
    from treadle.planner.gpu.space import GpuSpace

    return GpuSpace(dataclasses.replace(spec, constants=0))
