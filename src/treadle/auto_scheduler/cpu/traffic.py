"""A rough price for moving data, for the choices that are made before any stage is tiled."""

from __future__ import annotations

from treadle.auto_scheduler.setting import Setting

#: Cycles of one core for each byte, from the second level, the third, and memory.
L2_BYTE, L3_BYTE, MEMORY_BYTE = 0.025, 0.08, 0.25


def byte_cycles(own_bytes: float, setting: Setting, all_bytes: float = 0) -> float:
    """The price of a byte, if one core cycles through `own_bytes`, and all of them together through `all_bytes`."""

    def missed(size: float, capacity: float) -> float:
        return min(1, max(0, size / capacity - 1))

    caches = setting.machine.caches
    return (
        missed(own_bytes, caches.l1 * 0.7) * L2_BYTE
        + missed(own_bytes, caches.l2 * 0.6) * (L3_BYTE - L2_BYTE)
        + missed(max(own_bytes, all_bytes), caches.l3 * 0.4) * (MEMORY_BYTE - L3_BYTE)
    )
