"""Each thread works out a few neighbouring results by itself. Any kernel can be scheduled so.

    blockIdx.x, unroll repeats, threadIdx.x
      for the steps of each reduction
        vectorize the lanes

If a read runs across the result's rows, as in a transpose, a warp takes a patch of several rows instead of a
strip of one, so that both sides use whole sectors of memory.
"""

from __future__ import annotations

import math
from collections.abc import Iterator as Lines
from typing import Any, NamedTuple

import numpy as np

from treadle import ir
from treadle.planner.gpu import costs
from treadle.planner.gpu.family import Family, powers
from treadle.planner.gpu.model import Usage, accesses
from treadle.planner.gpu.nest import Part
from treadle.planner.replay import REDUCE
from treadle.planner.stage_profile import SUM_BLOCK, ceil_div
from treadle.planner.state import Iterator, State, fused
from treadle.target.gpu import WARP

#: Steps of a reduction that are written out, so that their loads are under way together.
UNROLLED_STEPS = 9


class Decisions(NamedTuple):
    threads: Any
    vector: Any
    repeats: Any
    #: The rows of a warp's patch, or 1 for a strip.
    patch: Any


def unroll_last_steps(state: State, stage: Any, loops: list[Iterator]) -> None:
    """Unroll the innermost of these reduction loops, in whole or in part."""
    budget = UNROLLED_STEPS
    for it in reversed(loops):
        dom = it.axis.dom
        if dom is None or not isinstance(dom.extent, ir.IntImm) or budget < 2:
            return
        if (extent := max(1, dom.extent.value)) > budget:
            if (part := next(n for n in range(budget, 0, -1) if extent % n == 0)) > 1:
                state.unroll(stage, state.split(stage, it, [part])[1])
            return
        state.unroll(stage, it)
        budget //= extent


class Maps(Family):
    name = "maps"

    def applies(self) -> bool:
        return not self.nest.wide

    def _lanes(self) -> list[int]:
        """The host's axes along which a thread's results lie. A reduction's box allows only one."""
        host = self.nest.host
        if not host.moving or self.nest.reductions:
            return host.moving[-1:]
        return [at for at in host.profile.axes[host.profile.spatial[-1]].members if at in host.moving]

    def _across(self) -> int | None:
        """The axis along which a read is contiguous, if it is far from that along the last."""
        profile = self.nest.host.profile
        for x in profile.operands if not self.nest.reductions and len(profile.axes) > 1 else ():
            if x.strides[-1] * x.item_bytes >= WARP and 1 in x.strides:
                members = profile.axes[x.strides.index(1)].members
                return next((at for at in reversed(members) if at in self.nest.host.moving), None)
        return None

    def choices(self) -> Decisions:
        is_plain = self.nest.is_fixed or not self._lanes()
        is_plain |= any(axis.is_rigid for part in self.nest.reductions for axis in part.profile.axes)
        return Decisions(
            powers(min(WARP, self.gpu.max_threads_per_block // 2 + 1), 512),
            (1,) if is_plain else powers(1, self.widest),
            (1,) if is_plain or self.nest.reductions else (1, 2, 4),
            (1,) if is_plain or self._across() is None else (1, 4, 8),
        )

    def _cost(self, part: Part, d: Decisions) -> tuple[Any, Any]:
        """A warp's instructions and lines for one vector of results."""
        profile, instructions, lines = part.profile, 0, 0
        last = profile.spatial[-1] if profile.spatial else None
        for x in profile.operands:
            count, touched = accesses(x, 0 if last is None else x.strides[last], d.vector, WARP // d.patch)
            if last is not None and x.strides[last] > 1 and 1 in x.strides:
                touched = touched / d.patch
            instructions, lines = instructions + count, lines + touched
        return part.steps * (instructions + profile.work * d.vector), part.steps * lines

    def usage(self, d: Decisions) -> Usage:
        nest, host, across = self.nest, self.nest.host, self._across()
        width, height = nest.points(self._lanes()), 1 if across is None else host.shape[across]
        others, span = nest.points(host.moving) // width // height, d.threads * d.repeats
        strips = ceil_div(others * height * ceil_div(width, d.vector), span)
        patches = others * ceil_div(width, WARP // d.patch * d.vector) * ceil_div(height * WARP, span * d.patch)
        parts = [self._cost(part, d) for part in (*nest.members, host)]
        stores, stored = accesses(host.profile.output, 1, d.vector, WARP // d.patch)
        placing = costs.MAP_PROLOGUE + costs.MAP_UNFUSING * len(host.profile.spatial)
        # A vector that is not aligned is moved element by element, each over all the lines of the warp.
        scattered = np.where((width % d.vector == 0) | (width == nest.points(host.moving)), 1, d.vector)
        return Usage(
            (d.vector <= width) & ((d.patch == 1) | ((d.threads >= WARP) & (d.patch <= height))),
            np.where(d.patch > 1, patches, strips),
            d.threads,
            24 + d.vector * d.repeats * 2,
            0,
            costs.MAP_PROLOGUE + d.repeats * (placing + stores + sum(cost[0] for cost in parts)),
            d.repeats * scattered * (stored + sum(cost[1] for cost in parts)),
            d.repeats + sum(math.ceil(part.steps / UNROLLED_STEPS) for part in nest.reductions),
            nest.traffic,
        )

    def _strips(self, state: State, d: Decisions) -> list[Iterator]:
        """The loops over blocks, repeats and threads, then the lanes if there are any."""
        host, lanes = self.nest.host.origin, self._lanes()
        loops = [it for it in state[host].iters if it.iter_kind != REDUCE]
        inner: list[Iterator] = []
        if d.vector > 1:
            along = [loops[at] for at in lanes]
            loops = [it for it in loops if it not in along]
            state.reorder(host, [*loops, *along])
            outer, lane = state.split(host, fused(state, host, along), [d.vector])
            loops, inner = [*loops, outer], [lane]
        return [*state.split(host, fused(state, host, loops), [d.repeats, d.threads]), *inner]

    def _patches(self, state: State, d: Decisions) -> list[Iterator]:
        host, lanes, across = self.nest.host.origin, self._lanes(), self._across()
        loops = list(state[host].iters)
        row, along = loops[across or 0], [loops[at] for at in lanes]
        loops = [it for it in loops if it is not row and it not in along]
        state.reorder(host, [*loops, row, *along])
        columns = state.split(host, fused(state, host, along), [WARP // d.patch, d.vector])
        rows = state.split(host, row, [d.repeats, d.threads * d.patch // WARP])
        state.reorder(host, [*loops, rows[0], columns[0], *rows[1:], *columns[1:]])
        block, thread = state.fuse(host, [*loops, rows[0], columns[0]]), state.fuse(host, [rows[2], columns[1]])
        return [block, rows[1], thread, columns[2]]

    def apply(self, state: State, d: Decisions) -> None:
        host, cores = self.nest.host.origin, [] if self.nest.is_fixed else self.nest.cores(state)
        block, repeat, thread, *lane = (self._patches if d.patch > 1 else self._strips)(state, d)
        if d.repeats > 1:
            state.reorder(host, [block, thread, repeat, *lane])
            state.unroll(host, repeat)
        state.bind(host, block, "blockIdx.x")
        thread = state.bind(host, thread, "threadIdx.x")
        if d.vector > 1:
            state.vectorize(host, lane[0])
        for core, part in zip(cores, self.nest.reductions):
            state.compute_at(core, host, thread)
            spatial, steps = list(state[core].iters[: len(part.shape)]), list(state[core].iters[len(part.shape) :])
            if d.vector > 1:
                own = spatial.pop(part.moving[-1])
                state.reorder(core, [*spatial, *steps, own])
                state.vectorize(core, state.split(core, own, [d.vector])[1])
            if part.is_long_sum(part.steps):
                block = state.split(core, fused(state, core, steps), [SUM_BLOCK])[1]
                state.call("accumulate", core, state.unroll(core, block), (), compensated=True)
            else:
                unroll_last_steps(state, core, steps)

    def reasons(self, d: Decisions) -> Lines[str]:
        yield f"each thread works out {d.repeats} × {d.vector} neighbouring results by itself"
        if d.patch > 1:
            yield f"a warp takes {d.patch} rows at once, since a read runs across them"
