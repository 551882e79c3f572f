"""Several threads share each row: they reduce a part each, combine the parts, and write the row's results.

    blockIdx.x, threadIdx.y over the rows
      each reduction:  threadIdx.x, unroll chunks, vectorize the lanes; then across the threads
      the wide axes:   threadIdx.x, unroll chunks, vectorize the lanes

A thread meets the same elements in every pass, and the passes are written out, so each element is loaded once
and stays in a register. Where the rows lie side by side in memory, x and y change places.
"""

from __future__ import annotations

from collections.abc import Iterator as Lines
from typing import Any, NamedTuple

import numpy as np

from treadle import te
from treadle.planner.gpu import costs
from treadle.planner.gpu.family import Family, powers
from treadle.planner.gpu.model import Usage, accesses
from treadle.planner.gpu.nest import Part
from treadle.planner.stage_profile import SUM_BLOCK, ceil_div
from treadle.planner.state import Iterator, State, fused
from treadle.target.gpu import WARP

#: A row of up to this many chunks a thread is written out; a longer one is a loop over so many at a time.
MAX_CHUNKS, CHUNKS_A_STEP = 8, 4


class Decisions(NamedTuple):
    #: The threads of a row, the rows of a block, and whether neighbouring threads have different rows.
    lanes: Any
    rows: Any
    vector: Any
    is_across: Any


class Rows(Family):
    name = "rows"

    def applies(self) -> bool:
        found = self.nest.reductions
        return bool(found) and not self.nest.is_fixed and all(part.profile.can_factor for part in found)

    def choices(self) -> Decisions:
        return Decisions(powers(1, 1024), powers(1, 128), powers(1, self.widest), (0, 1))

    def _passes(self) -> Lines[tuple[Part, int, int | None, int]]:
        """Each pass over a row: its stage, its length, and the axes of its profile across and along the rows."""
        nest, profile = self.nest, self.nest.host.profile
        for part in nest.reductions:
            yield part, part.steps, next(reversed(part.profile.spatial), None), part.profile.reduce[-1]
        if nest.wide:
            places = {member: at for at, axis in enumerate(profile.axes) for member in axis.members}
            yield nest.host, nest.points(nest.wide), places[nest.rows[-1]] if nest.rows else None, places[nest.wide[-1]]

    def usage(self, d: Decisions) -> Usage:
        nest, count = self.nest, self.nest.points(self.nest.rows)
        is_valid = (d.rows < 2 * count) & np.where(d.is_across, (d.vector == 1) & (d.rows > 1), True)
        is_valid &= (d.rows == 1) | (d.lanes <= WARP) | (d.is_across > 0)
        instructions, lines, trips, held, rereads = np.zeros((5, len(d.lanes)))
        for part, length, across, along in self._passes():
            is_valid &= d.lanes * d.vector <= length
            chunks, is_stored = ceil_div(length, d.lanes * d.vector), not part.op.reduce_axis
            is_aligned = part.profile.axes[along].extent % d.vector == 0
            is_aligned &= not part.profile.axes[along].is_symbolic
            for x in (*part.profile.operands, *[part.profile.output] * is_stored):
                loads, touched = accesses(x, x.strides[along], d.vector, d.lanes)
                sideways = accesses(x, 0 if across is None else x.strides[across], 1, d.rows)[1]
                split = np.where(is_aligned, 1, d.vector)
                instructions += chunks * loads * split
                lines += chunks * split * np.where(d.is_across, sideways, touched)
            instructions += chunks * (part.profile.work * d.vector + 2)
            if not is_stored:
                rounds = np.log2(d.lanes) * costs.SHUFFLE + costs.EXCHANGE * (
                    (d.lanes > WARP) | (d.is_across * d.lanes > 1)
                )
                instructions += (rounds + d.vector) * part.profile.results
                trips += rounds / 100
            is_held = chunks <= MAX_CHUNKS
            trips += np.where(is_held, part is nest.reductions[0], ceil_div(chunks, CHUNKS_A_STEP))
            rereads += ~is_held * (part is not nest.reductions[0])
            held = np.maximum(held, np.where(is_held, chunks, CHUNKS_A_STEP) * d.vector)
        threads = d.lanes * d.rows
        registers = np.minimum(24 + held * 3 // 2, ceil_div(self.gpu.registers_per_block, threads))
        blocks, traffic = ceil_div(count, d.rows), nest.traffic * (1 + costs.REREAD * rereads)
        return Usage(
            is_valid, blocks, threads, registers, 0, costs.ROW_PROLOGUE + instructions, lines, trips + 0.5, traffic
        )

    def _chunks(
        self, state: State, stage: Any, loop: Iterator, length: int, d: Decisions, part: Part | None = None
    ) -> None:
        chunks = ceil_div(length, d.lanes * d.vector)
        rest, unrolled = state.split(stage, loop, [chunks if chunks <= MAX_CHUNKS else CHUNKS_A_STEP])
        state.unroll(stage, unrolled)
        if part is not None and part.is_long_sum(chunks):
            state.call(
                "accumulate", stage, state.split(stage, rest, [SUM_BLOCK // CHUNKS_A_STEP])[1], (), compensated=True
            )

    def _share(self, state: State, core: te.Operation, part: Part, d: Decisions, tag: str) -> None:
        """Give each lane of each thread a partial result, and combine those."""
        rank = len(part.shape)
        whole = fused(state, core, state[core].iters[rank:])
        if d.lanes * d.vector == 1:
            self._chunks(state, core, whole, part.steps, d, part)
            return
        partial = state.rfactor(core, state.split(core, whole, [d.lanes * d.vector])[1], rank)
        state.call("set_scope", partial, "local")
        thread, lane = state.split(core, state[core].iters[rank], [d.vector])
        state.unroll(core, lane)
        state.compute_at(partial, core, state.bind(core, thread, tag) if d.lanes > 1 else thread)
        *outer, lane, steps = state[partial].iters
        state.reorder(partial, [*outer, steps, lane])
        if d.vector > 1:
            state.vectorize(partial, lane)
        self._chunks(state, partial, steps, part.steps, d, part)

    def apply(self, state: State, d: Decisions) -> None:
        nest, host, cores = self.nest, self.nest.host.origin, self.nest.cores(state)
        row_tag, lane_tag = ("threadIdx.x", "threadIdx.y")[:: 1 if d.is_across else -1]
        wide = [state[host].iters[at] for at in nest.wide]
        outer = [it for it in state[host].iters if it not in wide]
        if wide:
            state.reorder(host, [*outer, *wide])
            chunk, thread, lane = state.split(host, fused(state, host, wide), [d.lanes, d.vector])
            if not outer:
                *outer, chunk = state.split(host, chunk, [1], inner_to_outer=False)
            state.reorder(host, [*outer, thread, chunk, lane])
            self._chunks(state, host, chunk, nest.points(nest.wide), d)
            inside = state.bind(host, thread, lane_tag) if d.lanes > 1 else thread
            if d.vector > 1:
                state.vectorize(host, lane)
        block, row = state.split(host, fused(state, host, outer), [d.rows])
        state.bind(host, block, "blockIdx.x")
        row = state.bind(host, row, row_tag) if d.rows > 1 else row
        for core, part in zip(cores, nest.reductions):
            self._share(state, core, part, d, lane_tag)
            state.compute_at(core, host, inside if wide else row)

    def reasons(self, d: Decisions) -> Lines[str]:
        yield f"{d.lanes} threads share each row, {d.vector} elements at a time, and a block has {d.rows} rows"
        if d.is_across:
            yield "neighbouring threads take neighbouring rows, which lie side by side in memory"
