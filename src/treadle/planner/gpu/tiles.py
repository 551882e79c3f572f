"""A contraction as a product of matrices, in tiles of a block, of a warp and of a thread.

    blockIdx.x over the batch and the tiles; vthread over a thread's pieces; threadIdx.x over warps and lanes
      for depth.0, pipelined         all threads fetch the operands' tiles into shared memory, by vectors
        unroll depth.1               each thread takes its pieces of them into registers, by vectors
          unroll the pieces
      the epilogue, and stores by vectors

A thread's pieces are interleaved with those of its neighbours, so that a warp reads shared memory with no bank
conflicts. A tile whose depth comes last has its rows padded to the same end. Each four lanes form a square, since
shared memory serves a wide load in half the time where lanes ask for the same address in pairs.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator as Lines
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle import ir, te
from treadle.analysis.region import guarded_loads
from treadle.analysis.strides import typical_stride
from treadle.arith.simplify import Simplifier
from treadle.ir.dtype import info
from treadle.planner.gpu import costs
from treadle.planner.gpu.family import Family
from treadle.planner.gpu.model import LINE, VECTOR_BYTES, Usage
from treadle.planner.gpu.nest import Part
from treadle.planner.stage_profile import ceil_div, typical, work_of
from treadle.planner.state import Iterator, State, fused
from treadle.target.gpu import WARP

PIECE = 4


class Decisions(NamedTuple):
    #: The tile of a thread, the warps of a block along each side, and the lanes of a warp along the columns.
    rows: Any
    columns: Any
    row_warps: Any
    column_warps: Any
    column_lanes: Any
    depth: Any
    #: The copies of the shared tiles; 1 is no pipeline.
    copies: Any
    #: Whether a side that is contiguous along the depth is turned as it is fetched: 1 by vectors that pass through
    #: registers, 2 by single elements, which can be copied asynchronously.
    turn_left: Any
    turn_right: Any


class Side(NamedTuple):
    """The operands along the rows or along the columns."""

    extent: int
    operands: int
    item_bytes: int
    #: Whether memory is contiguous along the depth rather than along the side, and by how many elements at once.
    is_deep: bool
    vector: Any
    #: Instructions to fetch one vector.
    work: float


def fetch_together(state: State, stage: Any, loops: Sequence[Iterator], vector: int, threads: int) -> None:
    """Have all threads of a block fill a stage, with neighbouring ones along the last of its `loops`."""
    state.reorder(stage, loops)
    outer, lane = state.split(stage, loops[-1], [vector])
    turn, thread = state.split(stage, state.fuse(stage, [*loops[:-1], outer]), [threads])
    state.unroll(stage, turn)
    state.bind(stage, thread, "threadIdx.x")
    if vector > 1:
        state.vectorize(stage, lane)


class Contraction(Family):
    """A kernel with one reduction, which is a product of matrices."""

    def applies(self) -> bool:
        nest = self.nest
        return len(nest.reductions) == 1 and self.core.form is not None and not nest.wide and not nest.is_fixed

    @property
    def core(self) -> Part:
        return self.nest.reductions[0]

    @functools.cached_property
    def sides(self) -> list[Side]:
        assert self.core.form is not None
        return [self._side(side, axes) for side, axes in enumerate(self.core.form[:2])]

    def longest_fetch(self, item_bytes: int) -> int:
        return min(PIECE, VECTOR_BYTES // item_bytes)

    def _side(self, side: int, axes: Sequence[int]) -> Side:
        core, context, hints = self.core, Simplifier(), self.spec.hints
        assert core.form is not None
        parts = [core.inlined(part) for part, own in core.form.operands if own == side]
        loads, item = (
            [load for part in parts for load, _ in guarded_loads(part)],
            max(info(p.dtype).bytes for p in parts),
        )
        steps = [axis for axis in core.op.reduce_axis if not ir.is_const(axis.range.extent, 1)] or core.op.reduce_axis
        ends = (core.op.axis[axes[-1]], steps[-1])
        along, deep = (max((abs(typical_stride(context, x, end.var, hints)) for x in loads), default=0) for end in ends)
        is_deep = 0 < deep < along
        extent = ends[is_deep].range.extent
        is_plain = all(isinstance(index, ir.Var | ir.IntImm) for load in loads for index in load.indices)
        size = typical(context, extent, hints)
        vector = math.gcd(size, self.longest_fetch(item)) if is_plain and (along, deep)[is_deep] == 1 else 1
        work = costs.FETCH + work_of(*parts) + costs.UNFUSING * (len(axes) + len(steps) - 2 > 0)
        return Side(math.prod(core.shape[at] for at in axes), len(parts), item, is_deep, vector, work)

    def host_loops(self, state: State) -> tuple[list[Iterator], list[list[Iterator]]]:
        """Put the host's loops in order. Gives those of the batch, and those of the rows and of the columns."""
        host, core, loops = self.nest.host.origin, self.core, list(state[self.nest.host.origin].iters)
        assert core.form is not None
        places = dict(zip(core.moving, self.nest.rows))
        groups = [[loops[places[at]] for at in axes] for axes in core.form[:2]]
        batch = [it for it in loops if it not in groups[0] and it not in groups[1]]
        state.reorder(host, [*batch, *groups[0], *groups[1]])
        return batch, groups


class Tiles(Contraction):
    name = "tiles"

    def choices(self) -> Decisions:
        turns = [(0, 1, 2)[: 2 + (side.vector > 1)] if side.is_deep else (0,) for side in self.sides]
        return Decisions(
            (1, 2, 4, 8, 16), (1, 2, 4, 8, 16), (1, 2, 4, 8), (1, 2, 4), (4, 8, 16), (8, 16, 32), (1, 2, 3, 4), *turns
        )

    def _layout(self, d: Decisions) -> Lines[tuple[Side, Any, Any, Any, Any]]:
        """For each side: a thread's elements, its warps, its lanes, and whether the depth comes last."""
        left, right = (
            side._replace(vector=side.vector ** (turn < 2))
            for side, turn in zip(self.sides, (d.turn_left, d.turn_right))
        )
        yield left, d.rows, d.row_warps, WARP // d.column_lanes, left.is_deep * (d.turn_left == 0)
        yield right, d.columns, d.column_warps, d.column_lanes, right.is_deep * (d.turn_right == 0)

    def usage(self, d: Decisions) -> Usage:
        core, host = self.core, self.nest.host
        threads, turns = d.row_warps * d.column_warps * WARP, ceil_div(core.steps, d.depth)
        blocks = math.prod(core.shape) // math.prod(side.extent for side in self.sides)
        tile, words = d.rows * d.columns, ceil_div(core.profile.item_bytes, 4)
        rate = 128 / self.gpu.fma_rate * words**2
        instructions, lines, shared = (
            costs.TURN + tile * d.depth * max(core.profile.work, 1) * rate,
            0.0 * tile,
            0 * tile,
        )
        registers, is_valid = 20 + tile * words, (d.copies <= turns) & (tile <= 128)
        fetched = 0 * tile
        for side, own, warps, lanes, depth_last in self._layout(d):
            span, piece = own * warps * lanes, np.minimum(own, PIECE)
            is_valid &= (span <= side.extent) | (own * warps == 1)
            blocks = blocks * ceil_div(side.extent, span)
            size, is_turned = side.operands * span * d.depth, side.is_deep * (1 - depth_last)
            shared += d.copies * side.item_bytes * (size + PIECE * np.where(depth_last, span, d.depth))
            fetched += size * side.item_bytes
            fetches = side.operands * ceil_div(span * d.depth, side.vector * threads)
            reads = side.operands * own * d.depth / np.where(depth_last, PIECE, piece)
            instructions += reads + fetches * (side.work + is_turned * side.vector)
            instructions *= np.where(depth_last, costs.BANK_CLASHES, 1)
            run = np.where(side.is_deep, d.depth, span) * side.item_bytes
            lines += reads * np.where(depth_last | (piece == PIECE), 2, 1) * words
            lines += fetches * side.vector * words * (1 + is_turned + LINE / np.minimum(run, LINE))
            registers += own * words * np.where(depth_last, PIECE + 1, 2) + fetches * (1 + is_turned * side.vector)
        instructions *= np.where(d.columns > d.rows, costs.BANK_CLASHES, 1)
        instructions *= np.where(instructions > costs.CACHED_INSTRUCTIONS, costs.UNCACHED, 1)
        stores = tile / np.where(depth_last, 1, piece)
        epilogue = (
            costs.EPILOGUE + stores * 3 + tile * (0 if host is core else host.profile.work + len(host.profile.operands))
        )
        waits = 2 + turns * np.where(d.copies > 1, 0.3 / d.copies, 1)
        return Usage(
            is_valid,
            blocks,
            threads,
            registers,
            shared,
            turns * instructions + epilogue,
            turns * lines + stores * np.maximum(PIECE, WARP // d.column_lanes),
            waits,
            np.maximum(self.nest.traffic, costs.L2_SHARE * blocks * turns * fetched),
            costs.DENSE_PACE,
        )

    def _tile_host(self, state: State, d: Decisions, pieces: Sequence[int]) -> Iterator:
        """Gives the loop over the threads."""
        host, (batch, groups) = self.nest.host.origin, self.host_loops(state)
        parts = [
            state.split(host, fused(state, host, group), [warps, own // piece, lanes, piece])
            for group, piece, (_, own, warps, lanes, _) in zip(groups, pieces, self._layout(d))
        ]
        blocks, warps, virtual, lanes, inner = zip(*parts)
        down, pair = state.split(host, lanes[0], [2])
        lanes = (down, lanes[1], pair)
        # Dividing a block's number by a symbolic size is slow, so such a size comes first, or has its own dimension.
        grid = sorted([*batch, *blocks], key=lambda it: it.extent is not None)
        apart = [blocks[1]] if all(it.extent is None for it in blocks) else []
        grid = [it for it in grid if it not in apart]
        state.reorder(host, [*apart, *grid, *virtual, *warps, *lanes, *inner])
        state.bind(host, fused(state, host, grid), "blockIdx.x")
        for it in apart:
            state.bind(host, it, "blockIdx.y")
        state.bind(host, state.fuse(host, virtual), "vthread")
        state.unroll(host, inner[0])
        state.vectorize(host, inner[1])
        return state.bind(host, state.fuse(host, [*warps, *lanes]), "threadIdx.x")

    def apply(self, state: State, d: Decisions) -> None:
        host, core, layout = self.nest.host.origin, self.core, list(self._layout(d))
        assert core.form is not None
        depth_last = [bool(own[-1]) for own in layout]
        pieces = [1 if is_last else min(own[1], PIECE) for own, is_last in zip(layout, depth_last)]
        spans = [own * warps * lanes for _, own, warps, lanes, _ in layout]
        *operands, product = state.call("as_matrices", core.origin, [*spans, d.depth], depth_last, False)
        if core.origin is not host:
            state.compute_inline(core.origin)
        thread, threads = self._tile_host(state, d, pieces), d.row_warps * d.column_warps * WARP
        state.call("set_scope", product, "local")
        state.compute_at(product, host, thread)
        *batch, row, column, depth = state[product].iters
        turn, outer, inner = state.split(product, depth, [d.depth // PIECE, PIECE])
        state.reorder(product, [*batch, turn, outer, inner, row, column])
        outer, inner, *_ = (state.unroll(product, it) for it in (outer, inner, row, column))
        if d.copies > 1:
            state.call("pipeline", product, turn, d.copies)
        for operand, (_, side) in zip(operands, core.form.operands):
            self._stage(state, operand, product, turn, layout[side][0], depth_last[side], threads)
            local = state.cache_read(operand, "local", [product])
            state.compute_at(local, product, outer if depth_last[side] else inner)
            state.vectorize(local, state[local].iters[-1])

    def _stage(
        self,
        state: State,
        operand: te.Operation,
        product: Any,
        at: Iterator,
        side: Side,
        depth_last: bool,
        threads: int,
    ) -> None:
        state.call("set_scope", operand, "shared")
        state.compute_at(operand, product, at)
        *batch, first, last = state[operand].iters
        if side.is_deep:
            state.storage_align(operand, first, 2 * PIECE, PIECE)
        order = [last, first] if side.is_deep and not depth_last else [first, last]
        fetch_together(state, operand, [*batch, *order], side.vector, threads)

    def reasons(self, d: Decisions) -> Lines[str]:
        spans = " × ".join(str(own * warps * lanes) for _, own, warps, lanes, _ in self._layout(d))
        yield f"a product of matrices in tiles of {spans} × {d.depth}, of which each thread has {d.rows} × {d.columns}"
        for name, (side, *_, depth_last) in zip(("left", "right"), self._layout(d)):
            how = ", with padded rows" if depth_last else ", and turned" if side.is_deep else ""
            yield f"the {name} tile is fetched into shared memory {side.vector} elements at a time{how}"
        if d.copies > 1:
            yield f"{d.copies} copies of the tiles, so that fetches run ahead of the arithmetic"
