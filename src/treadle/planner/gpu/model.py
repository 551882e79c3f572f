"""How long a launch takes, given what each of its threads does. Every quantity may be an array of candidates."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from treadle.planner.gpu import costs
from treadle.planner.stage_profile import Operand, ceil_div
from treadle.target.gpu import KIB, WARP, Gpu

SCHEDULERS, MAX_RESIDENT_BLOCKS = 4, 32
#: Bytes of the widest access, and of what the first-level cache or shared memory serves in one cycle.
VECTOR_BYTES, LINE = 16, 128


class Usage(NamedTuple):
    is_valid: Any
    blocks: Any
    threads: Any
    registers: Any
    shared_bytes: Any
    #: Of one warp: its instructions, its cycles in the cache or in shared memory, and its waits for memory.
    instructions: Any
    lines: Any
    round_trips: Any
    #: The bytes that cross from device memory.
    traffic: Any
    pace: float = costs.WARP_PACE


class Estimate(NamedTuple):
    """The cycles that each resource alone would take, those of the launch, and the blocks on a multiprocessor."""

    arithmetic: Any
    cache: Any
    latency: Any
    memory: Any
    elapsed: Any
    resident: Any


def accesses(operand: Operand, stride: int, vector: Any, lanes: Any = WARP) -> tuple[Any, Any]:
    """Instructions and cache lines for a warp to take `vector` elements a thread, `lanes` threads side by side."""
    rows, count = WARP // np.minimum(lanes, WARP), 1 if stride <= 1 else vector
    span = np.minimum(lanes, WARP) * np.minimum(vector * stride * operand.item_bytes, LINE)
    return count, count * rows * np.maximum(span / LINE, 1) if stride else 1


def estimate(gpu: Gpu, use: Usage) -> Estimate:
    """`elapsed` is infinite for a launch that breaks a limit of the GPU."""
    warps = ceil_div(use.threads, WARP)
    limits = (
        gpu.threads_per_multiprocessor // (warps * WARP),
        gpu.registers_per_block // (warps * WARP * ceil_div(use.registers, 8) * 8),
        gpu.shared_per_multiprocessor // (use.shared_bytes + KIB),
    )
    room = np.minimum(np.minimum(limits[0], limits[1]), np.minimum(limits[2], MAX_RESIDENT_BLOCKS))
    is_valid = use.is_valid & (room > 0) & (use.threads <= gpu.max_threads_per_block)
    is_valid &= (use.shared_bytes <= gpu.max_shared_per_block) & (use.registers <= gpu.max_registers_per_thread)
    blocks = ceil_div(use.blocks, gpu.multiprocessors)
    resident = np.clip(room, 1, blocks)
    parts = (
        blocks * (warps * use.instructions / SCHEDULERS + costs.BLOCK_START),
        blocks * warps * use.lines,
        ceil_div(blocks, resident) * (use.round_trips * costs.ROUND_TRIP + use.instructions * use.pace),
        use.traffic / gpu.memory_rate + 0 * blocks,
    )
    overlapped = sum(np.asarray(part, float) ** costs.SHARPNESS for part in parts) ** (1 / costs.SHARPNESS)
    stalled = (overlapped + costs.EXPOSED * (parts[0] + parts[1])) * (
        1 + costs.LONE_BLOCK / resident + costs.LONE_WARP / warps + costs.TAIL / blocks
    )
    return Estimate(*parts, np.where(is_valid, costs.LAUNCH + stalled, np.inf), resident)
