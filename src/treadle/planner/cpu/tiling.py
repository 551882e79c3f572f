"""The tile structure of a stage, its decisions, and the steps that they stand for.

    parallel  other axes, row.0, column.0      one task
      for     k.0                              operands are packed here
        for   row.1, column.1                  one register tile, accumulated across
          for k.1 and the other reduce axes
            unroll row.2, column.2; vectorize the lanes

It is the multi-level structure SRSRS. The lanes are a part of the column axis, or else of a reduce axis,
and then each lane keeps a partial result. A stage with no reduction has only the S levels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from treadle.analysis.strides import IRREGULAR
from treadle.planner.stage_profile import PRODUCT_BLOCK, SUM_BLOCK, Operand, StageProfile, distinct_reads
from treadle.planner.state import Iterator, State, fused

#: Short inner reduce loops are unrolled while the body stays within so many vector operations. Along a row it is fewer.
MAX_UNROLLED_STEPS, MAX_UNROLLED_WORK, MAX_UNROLLED_ROW = 9, 160, 40
MAX_SLIDING_TILE, PREFETCH_TILES = 8, 3


class Roles(NamedTuple):
    """Which of a profile's axes are tiled, and how. None is a role that no axis has."""

    row: int | None
    column: int | None
    #: The axis of the lanes: the column axis, a reduce axis, a spatial axis of one vector, or None for scalar code.
    vector: int | None
    lanes: int


class Decisions(NamedTuple):
    """Each field is an integer, or for a batch of candidates an array of them."""

    #: The register tile: rows, columns (in vectors, if they have the lanes) and vectors of partial results.
    rows: Any
    columns: Any
    partials: Any
    #: Register tiles in a task, along each axis.
    row_tiles: Any
    column_tiles: Any
    #: Steps of the first reduce axis between stores, and how many of them are unrolled.
    depth: Any
    depth_unroll: Any
    #: Whether to pack what moves along the columns, and what moves only along the rows.
    pack_columns: Any
    pack_rows: Any
    parallel: Any
    #: Whether a tile asks early for its part of the output, or with no reduction for what later tiles transpose.
    #: No CPU that was measured gains by it on the whole, so only the tuner turns it on.
    prefetch: Any = 0


def packed_operands(profile: StageProfile, roles: Roles) -> tuple[list[int], list[int]]:
    """The operands that `pack_columns` and `pack_rows` speak of: those that a task reads more than once."""

    def moves(operand: Operand, axis: int | None) -> bool:
        return axis is not None and operand.strides[axis] != 0

    by_column, by_row = [], []
    for at, operand in enumerate(profile.operands):
        if operand.can_pack and any(moves(operand, axis) for axis in profile.reduce):
            if moves(operand, roles.column) and not moves(operand, roles.row):
                by_column.append(at)
            elif moves(operand, roles.row) and not moves(operand, roles.column):
                by_row.append(at)
    return by_column, by_row


def far_reads(profile: StageProfile, roles: Roles) -> list[int]:
    """The operands that a stage with no reduction reads across their rows, which no prefetcher follows."""
    reads = enumerate(profile.operands) if not profile.reduce and None not in roles[:3] else ()
    return [at for at, x in reads if x.is_stored and x.strides[roles.row] == 1 < x.strides[roles.vector] < IRREGULAR]  # type: ignore[index]


def depth_unit(profile: StageProfile, roles: Roles, partials: Any) -> Any:
    """How far one step of the innermost loop moves along the first reduce axis."""
    return roles.lanes * partials if profile.reduce and roles.vector == profile.reduce[0] else 1


def is_unrolled(profile: StageProfile, roles: Roles, d: Decisions, steps: Any, inside: int = 1) -> Any:
    """Whether a reduce loop of so many steps is written out, around `inside` steps that are."""
    # A symbolic size already multiplies the code by its kinds of leftover tile.
    if any(axis is not None and profile.axes[axis].is_ragged for axis in roles[:2]):
        return False
    work = d.rows * d.columns * d.partials * max(1, profile.work) * steps * inside
    is_row = roles.vector in profile.reduce and not profile.is_product
    return (steps <= MAX_UNROLLED_STEPS) & (work <= (MAX_UNROLLED_ROW if is_row else MAX_UNROLLED_WORK))


def _slides(profile: StageProfile, roles: Roles, d: Decisions, axis: int) -> bool:
    """Whether steps along a reduce axis bring one row of a tile to what another row has read."""
    pairs = ((x.strides[axis], x.strides[roles.row]) for x in profile.operands) if roles.row is not None else ()
    return any(
        step and row and math.lcm(step, row) < min(step * profile.axes[axis].extent, row * d.rows)
        for step, row in pairs
    )


def _spare_units(group: Sequence[Iterator]) -> list[Iterator]:
    return [it for it in group if it.extent == 1][: len(group) - 1]


class _Tiler:
    def __init__(self, state: State, stage_id: int, profile: StageProfile) -> None:
        self.state, self.s, self.profile = state, stage_id, profile
        iters = list(state.stages[stage_id].iters)
        #: The loop over the tasks of a group, which stays outermost.
        self.lead = [iters.pop(0)] if profile.is_host else []
        groups = [[iters[at] for at in axis.members] for axis in profile.axes]
        #: Spatial loops of one step stay apart: fused in, they would tie a read to axes that it does not use.
        self.units = [it for axis, group in zip(profile.axes, groups) if not axis.reduces for it in _spare_units(group)]
        groups = [[it for it in group if it not in self.units] for group in groups]
        if self.units:
            state.reorder(stage_id, [*self.lead, *self.units, *(it for group in groups for it in group)])
        self.whole = [fused(state, stage_id, group) for group in groups]
        self.phase: Iterator | None = None
        if profile.axes and (count := profile.axes[-1].phases) > 1:
            self.whole[-1], self.phase = state.split(stage_id, self.whole[-1], [count])

    def split(self, axis: int, *lengths: int | None) -> Sequence[Iterator | None]:
        """The outer loop, then one for each length. Lengths of 1 give None; a length of None takes the rest."""
        cuts = [length for length in lengths if length is not None and length > 1]
        made = list(self.state.split(self.s, self.whole[axis], cuts)) if cuts else [self.whole[axis]]
        outer = None if None in lengths else made.pop(0)
        return [outer, *(made.pop(0) if length is None or length > 1 else None for length in lengths)]

    def tiles(self, axis: int | None, count: int, *inner: int, may_grow: bool = False) -> Sequence[Iterator | None]:
        """The loops over tasks, over `count` register tiles, and inside one.

        If one task covers a symbolic axis at its hint, `may_grow` lets it do so at every size.
        """
        if axis is None:
            return [None] * (2 + len(inner))
        extent, is_symbolic = self.profile.axes[axis].extent, self.profile.axes[axis].is_symbolic
        is_whole = count * math.prod(inner) >= extent and (may_grow or not is_symbolic)
        return self.split(axis, None if is_whole else count, *inner)


def _sum_blocks(state: State, s: int, profile: StageProfile, loops: list[Iterator]) -> int:
    """How many of the reduce loops inside a tile must stand outside its accumulator. One may be split for that."""
    lengths = [it.extent or math.inf for it in loops]
    if not profile.rounds_sums or math.prod(lengths) <= profile.longest_chain:
        return 0
    room, at = PRODUCT_BLOCK if profile.is_product else SUM_BLOCK, len(loops) - 1
    while lengths[at] <= room:
        room, at = int(room // lengths[at]), at - 1
    if room > 2:
        even = next((n for n in range(room, room // 2, -1) if lengths[at] % n == 0), room)
        loops[at : at + 1] = state.split(s, loops[at], [even])
    return at + 1


def _is_compensated(profile: StageProfile, outer: Iterator | None, depth: int) -> bool:
    """Whether the results of the depth blocks are added up in scratch memory, and not in the output."""
    if outer is None:
        return False
    first = profile.axes[profile.reduce[0]]
    is_long = first.extent > depth * profile.longest_chain or (first.is_symbolic and not profile.is_product)
    return not profile.holds_partials or (profile.rounds_sums and is_long)


def apply_tiling(state: State, stage_id: int, profile: StageProfile, roles: Roles, d: Decisions) -> None:
    """Add the steps that give a stage, which still has its plain loops, these decisions."""
    reads = distinct_reads(state.stages[stage_id].op)
    tiler, s = _Tiler(state, stage_id, profile), stage_id
    by_column, by_row = packed_operands(profile, roles)
    row_0, row_1, row_2 = tiler.tiles(roles.row, d.row_tiles, d.rows, may_grow=d.pack_columns and not d.pack_rows)
    column_lanes = roles.lanes if roles.vector == roles.column else 1
    # One wide vector is worked on a step at a time in each of its registers, which unrolled columns are not.
    inner = (1, d.columns * column_lanes) if profile.is_heavy and column_lanes > 1 else (d.columns, column_lanes)
    column_0, column_1, column_2, lane = tiler.tiles(roles.column, d.column_tiles, *inner)
    outer_reduce, inner_reduce, partial = None, list[Iterator](), list[Iterator]()
    sliding, is_crowded = list[Iterator](), d.rows * d.columns * d.partials > MAX_SLIDING_TILE
    unrolled, written = [row_2, column_2, tiler.phase], 1
    for at in profile.reduce:
        axis, inside = profile.axes[at], (d.partials, roles.lanes) if at == roles.vector else (1, 1)
        if at == profile.reduce[0]:
            steps = d.depth // depth_unit(profile, roles, d.partials) // d.depth_unroll
            is_whole = not profile.can_factor or (d.depth >= axis.extent and not axis.is_symbolic)
            outer_reduce, *loops, group, lanes = tiler.split(at, None if is_whole else steps, d.depth_unroll, *inside)
            unrolled.append(loops[-1])
        else:
            _, *loops, group, lanes = tiler.split(at, None, *inside)
        inner_reduce += filter(None, loops)
        if is_crowded and _slides(profile, roles, d, at):
            sliding += filter(None, loops)
        if at == roles.vector:
            partial, lane = [it for it in (group, lanes) if it is not None], lanes
            unrolled.append(group)
    # In a single row, unrolling a shallow depth block gives each stream its own loads, which prefetchers follow.
    keeps_depth_loop = outer_reduce is not None and d.rows > 1
    # Unrolled steps that read the same elements would keep them in registers, and a full tile has none to spare.
    if len(inner_reduce) > 2 and inner_reduce[-1] in sliding and inner_reduce[-2] not in sliding and profile.can_factor:
        inner_reduce[-2:] = inner_reduce[:-3:-1]
    blocks = _sum_blocks(state, s, profile, inner_reduce)
    for it in reversed(inner_reduce[max(keeps_depth_loop, blocks) :]):
        if it in sliding or not it.extent or not is_unrolled(profile, roles, d, it.extent, written):
            break
        written *= it.extent
        if it not in unrolled:
            unrolled.append(it)
    tiled = roles[:3]
    if roles.vector in profile.spatial and roles.vector != roles.column:
        lane = tiler.whole[roles.vector]
    tasks = [*(tiler.whole[at] for at in profile.spatial if at not in tiled), *filter(None, (row_0, column_0))]
    inside_tile = [*inner_reduce, *filter(None, (row_2, column_2, tiler.phase)), *(partial or filter(None, [lane]))]
    order = [*tiler.lead, *tiler.units, *tasks, *filter(None, (outer_reduce, row_1, column_1)), *inside_tile]
    if any(a.axis is not b.axis for a, b in zip(order, state.stages[s].iters)):
        state.reorder(s, order)
    if d.parallel and tasks:
        tasks = [state.parallel(s, fused(state, s, tasks))]
    if inside_tile and profile.reduce:
        is_compensated = blocks > 0 or _is_compensated(profile, outer_reduce, d.depth)
        state.call("accumulate", s, inside_tile[blocks], partial, compensated=is_compensated)
    for at in (*(by_column if d.pack_columns else ()), *(by_row if d.pack_rows else ())):
        load, number, _ = reads[at]
        is_only = sum(other.producer.same_as(load.producer) for other, _, _ in reads) == 1
        once = profile.operands[at].is_constant
        place = None if once else outer_reduce or next(reversed([*tiler.lead, *tasks]), None)
        state.pack(s, load.producer, place, read=None if is_only else number, once=once)
    if d.prefetch and (around := column_1 or row_1) is not None:
        if profile.reduce:
            state.call("prefetch", s, state.stages[s].origin.output(0), around, 0)
        for at in far_reads(profile, roles):
            state.call("prefetch", s, reads[at][0].producer, around, PREFETCH_TILES)
    for it in filter(None, unrolled):
        state.unroll(s, it)
    if lane is not None:
        state.vectorize(s, lane)
