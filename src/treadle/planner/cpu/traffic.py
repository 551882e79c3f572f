"""A rough price for moving data, for the choices that are made before any stage is tiled."""

from __future__ import annotations

from treadle.planner.cpu.costs import costs_for
from treadle.planner.spec import Spec


def byte_cycles(own_bytes: float, spec: Spec, all_bytes: float = 0) -> float:
    """The price of a byte, if one core cycles through `own_bytes`, and all of them together through `all_bytes`."""

    def missed(size: float, capacity: float) -> float:
        return min(1, max(0, size / capacity - 1))

    caches, costs = spec.machine.caches, costs_for(spec.machine)
    return (
        missed(own_bytes, caches.l1 * costs.group_l1_share) * costs.l2_byte
        + missed(own_bytes, caches.l2 * costs.group_l2_share) * (costs.l3_byte - costs.l2_byte)
        + missed(max(own_bytes, all_bytes), caches.l3 * costs.l3_share) * (costs.memory_byte - costs.l3_byte)
    )
