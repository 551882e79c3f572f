"""The shapes that tensor cores take, in elements of 16 bits, and how a block's warps share a tile."""

from __future__ import annotations

from treadle.target.gpu import Gpu

TYPES = ("float16", "bfloat16")
#: The side of the square that one load of fragments covers.
STEP = 16
#: A row of a matrix that `ldmatrix` reads, and a line, which spans the banks of shared memory once.
CHUNK, LINE = 8, 64


def mma_rate(gpu: Gpu) -> int:
    """Multiply-adds per cycle and multiprocessor, or 0 if the GPU lacks the instruction. It only ranks schedules."""
    return {80: 1024, 90: 1280}.get(gpu.version, 512 if gpu.version > 80 else 0)


def warp_grid(rows: int, columns: int, warps: int) -> tuple[int, int] | None:
    """How many warps stand one below another and how many side by side, so that they read the least."""
    grids = [(down, warps // down) for down in range(1, warps + 1) if warps % down == 0]
    grids = [(down, across) for down, across in grids if not (rows % (down * STEP) or columns % (across * STEP))]
    return min(grids, key=lambda grid: rows // grid[0] + columns // grid[1], default=None)
