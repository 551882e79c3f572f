"""A sum of products of float16 or bfloat16 elements, in tiles that tensor cores multiply.

    blockIdx.x over the batch and the tiles
      for depth.0, pipelined         all threads fetch the operands' tiles into shared memory, still narrow
        tensor_core: row, column, depth.1
      the epilogue, by the threads that hold the sums

Rows of whole lines are left to be swizzled, and shorter ones are padded, so that no read has a bank conflict.
"""

from __future__ import annotations

import math
from collections.abc import Iterator as Lines
from typing import Any, NamedTuple

import numpy as np

from treadle.planner.gpu import costs
from treadle.planner.gpu.model import LINE, SCHEDULERS, VECTOR_BYTES, Usage
from treadle.planner.gpu.tiles import Contraction, fetch_together
from treadle.planner.stage_profile import ceil_div
from treadle.planner.state import State, fused
from treadle.target import tensor_cores as cores
from treadle.target.gpu import WARP
from treadle.target.math_mode import Math
from treadle.te.matrices import has_narrow_factors

ITEM_BYTES = 2


class Decisions(NamedTuple):
    #: The tile of a block.
    rows: Any
    columns: Any
    depth: Any
    warps: Any
    #: The copies of the shared tiles; 1 is no pipeline.
    copies: Any


class TensorTiles(Contraction):
    name = "tensor_tiles"

    def applies(self) -> bool:
        # Their sums are not rounded to nearest.
        is_allowed = cores.mma_rate(self.gpu) > 0 and self.spec.math > Math.STRICT
        return is_allowed and super().applies() and has_narrow_factors(self.core.op)

    def longest_fetch(self, item_bytes: int) -> int:
        return VECTOR_BYTES // ITEM_BYTES

    def choices(self) -> Decisions:
        return Decisions((16, 32, 64, 128, 256), (16, 32, 64, 128, 256), (16, 32, 64), (1, 2, 4, 8), (1, 2, 3, 4))

    def _row_lengths(self, d: Decisions) -> list[Any]:
        return [np.where(side.is_deep, d.depth, span) for side, span in zip(self.sides, d[:2])]

    def _grids(self, d: Decisions) -> Any:
        """For each candidate: its warps down and across, or zeros if they cannot share the tile."""
        own = zip(*(np.ravel(x).tolist() for x in (d.rows, d.columns, d.warps)))
        return np.array([cores.warp_grid(*candidate) or (0, 0) for candidate in own], int).T

    def usage(self, d: Decisions) -> Usage:
        core, host, (down, across) = self.core, self.nest.host, self._grids(d)
        threads, turns = d.warps * WARP, ceil_div(core.steps, d.depth)
        height, width = d.rows // np.maximum(down, 1), d.columns // np.maximum(across, 1)
        sums = d.rows * d.columns // threads
        blocks = math.prod(core.shape) // math.prod(side.extent for side in self.sides)
        is_valid = (down > 0) & (sums <= 128) & (d.copies <= turns)
        shared, fetching, registers = 0, 0, 40 + sums + (height + width) // 2
        for side, span, length in zip(self.sides, d[:2], self._row_lengths(d)):
            is_valid &= (span < 2 * side.extent) | (span <= cores.LINE)
            blocks = blocks * ceil_div(side.extent, span)
            padded = length + np.where(length % cores.LINE, cores.CHUNK, 0)
            shared += d.copies * ITEM_BYTES * span * d.depth // length * padded
            fetches = ceil_div(span * d.depth, side.vector * threads)
            fetching += fetches * side.work
            is_valid &= fetches <= 32
        multiplying = height * width * d.depth * SCHEDULERS / cores.mma_rate(self.gpu)
        fetched = (d.rows + d.columns) * d.depth * ITEM_BYTES / d.warps
        lines = np.maximum(((height + width) * d.depth * ITEM_BYTES + fetched) / LINE, fetched / costs.FETCH_RATE)
        epilogue = costs.EPILOGUE + sums * (2 + (0 if host is core else host.profile.work + len(host.profile.operands)))
        is_ahead = (d.copies > 1) & all(side.vector > 1 for side in self.sides)
        return Usage(
            is_valid,
            blocks,
            threads,
            registers,
            shared,
            turns * (costs.TURN + np.maximum(multiplying, fetching) + fetching / 4) + epilogue,
            turns * lines + sums * 4,
            2 + turns * np.where(is_ahead, 0.5 / np.maximum(d.copies - 1, 1), 1),
            self.nest.traffic,
        )

    def apply(self, state: State, d: Decisions) -> None:
        host, core = self.nest.host.origin, self.core
        assert core.form is not None
        *operands, product = state.call("as_matrices", core.origin, d[:3], [side.is_deep for side in self.sides], True)
        if core.origin is not host:
            state.compute_inline(core.origin)
        batch, groups = self.host_loops(state)
        blocks, inner = zip(
            *(state.split(host, fused(state, host, group), [span]) for group, span in zip(groups, d[:2]))
        )
        state.reorder(host, [*batch, *blocks, *inner])
        block = state.bind(host, state.fuse(host, [*batch, *blocks]), "blockIdx.x")
        state.call("set_scope", product, "local")
        state.compute_at(product, host, block)
        *outer, row, column, depth = state[product].iters
        turn, step = state.split(product, depth, [d.depth])
        state.reorder(product, [*outer, turn, row, column, step])
        state.pragma(product, row, f"tensor_core${d.warps}")
        if d.copies > 1:
            state.call("pipeline", product, turn, d.copies)
        for operand, (_, side) in zip(operands, core.form.operands):
            state.call("set_scope", operand, "shared")
            state.compute_at(operand, product, turn)
            if self._row_lengths(d)[side] % cores.LINE:
                state.storage_align(operand, state[operand].iters[-2], 2 * cores.CHUNK, cores.CHUNK)
            fetch_together(state, operand, state[operand].iters, self.sides[side].vector, d.warps * WARP)

    def reasons(self, d: Decisions) -> Lines[str]:
        (down,), (across,) = self._grids(d)
        yield f"a product of matrices on tensor cores, in tiles of {d.rows} × {d.columns} × {d.depth}"
        yield f"{down} × {across} warps share a tile"
        if d.copies > 1:
            yield f"{d.copies} copies of the tiles, so that fetches run ahead of the arithmetic"
