"""The machine model: the cycles that a batch of candidates would take, from their decisions alone.

A register tile's step takes as long as its scarcest resource: arithmetic, loads, instruction issue, the
latency of its accumulators, or the cache that feeds it. To that come the stores, the packing, the traffic
from beyond the core's own caches, and the cost of sharing the tasks among threads.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from treadle.analysis.strides import IRREGULAR
from treadle.lowering.transpose import GROUP_BYTES, MAX_SHORT_STRIDE
from treadle.planner.cpu.costs import costs_for
from treadle.planner.cpu.tiling import MAX_SLIDING_TILE, Decisions, Roles, depth_unit, is_unrolled, packed_operands
from treadle.planner.stage_profile import Operand, StageProfile, ceil_div
from treadle.target.machine import Machine
from treadle.te.translate.accumulate import LONG_EPILOGUE

PAGE, SMALL_WINDOW = 4096, 32
#: About how many copies of a tile the edges of a padding make.
EDGE_KINDS = 4


class Estimate(NamedTuple):
    """Cycles of one core for each part of the work, and the time that all of it takes on all threads."""

    arithmetic: Any
    stores: Any
    packing: Any
    memory: Any
    elapsed: Any


def _ramp(size: Any, capacity: float) -> Any:
    """0 for what fits a cache, rising to 1 at twice its size."""
    return np.clip(size / capacity - 1, 0, 1)


class _Access:
    """How a batch of candidates goes through one operand."""

    def __init__(self, model: Model, operand: Operand, packed: Any, count: int = 1) -> None:
        profile, roles, d = model.profile, model.roles, model.d
        self.model, self.operand, self.packed = model, operand, np.asarray(packed, bool)
        #: How many of the stage's reads are just like this one.
        self.count = count
        #: Whether each call makes the copy.
        self.copied = self.packed & (not operand.is_constant)
        self.row, self.column, self.lane = (0 if axis is None else operand.strides[axis] for axis in roles[:3])
        self.reduces = [at for at in profile.reduce if operand.strides[at]]
        self.depth = math.prod(
            (model.depth if at == profile.reduce[0] else profile.axes[at].extent) for at in self.reduces
        )
        is_blocked = self.lane and roles.vector != roles.column and roles.vector in profile.spatial
        cell = operand.item_bytes * (roles.lanes if is_blocked else 1)
        #: Bytes of it in one register tile's walk, and in one task's walk between stores.
        self.in_tile = self.depth * (d.rows if self.row else 1) * (model.tile_width if self.column else 1) * cell
        self.in_task = (
            self.depth * (model.task_rows if self.row else 1) * (model.task_width if self.column else 1) * cell
        )
        self.pitch = min((operand.strides[at] for at in self.reduces), default=1) * operand.item_bytes

    def strided(self, rows: Any) -> Any:
        """Slots for each vector whose lanes lie far apart. Neighbouring rows are transposed, a few at a time."""
        costs, lanes = self.model.costs, self.model.roles.lanes
        single, total, left = lanes * costs.gathered_lane, 0, rows
        size = min(lanes, GROUP_BYTES // self.operand.item_bytes) if self.row == 1 else 1
        while size > 1:
            total, left = total + left // size * (lanes * costs.transposed_row + size * math.log2(size)), left % size
            size //= 2
        return (total + left * single) / np.maximum(rows, 1)

    def loads(self, rows: Any, columns: Any) -> Any:
        """Load slots for one step of a tile."""
        model, costs, lanes = self.model, self.model.costs, self.model.roles.lanes
        count = (rows if self.row else 1) * (columns if self.column else 1) * (model.d.partials if self.lane else 1)
        if self.lane == 1:
            aligned = all(stride % lanes == 0 for stride in self.operand.strides if stride > 1)
            each: Any = 1 + costs.unaligned_load * model.vector_bytes / 32 * (1 if aligned else 2)
        elif 1 < self.lane <= MAX_SHORT_STRIDE:
            each = self.lane * costs.short_stride
        else:
            each = self.strided(rows) if self.lane else 1
        # Rows that are walked together, a multiple of a page apart, evict one another from one cache set.
        walks = ((rows, self.row), (columns, 0 if self.column == self.lane == 1 else self.column))
        together = sum(n * math.gcd(stride * self.operand.item_bytes, PAGE) / PAGE for n, stride in walks if stride)
        each = each + costs.crowded_load * _ramp(together, costs.ways)
        return count * np.where(self.packed, 1, each * self._fresh(rows))

    def _fresh(self, rows: Any) -> Any:
        """The share of a window's loads that no other row of the tile makes, once all its steps are written out."""
        profile, roles, d = self.model.profile, self.model.roles, self.model.d
        strides = ((profile.axes[at].extent, self.operand.strides[at]) for at in self.reduces)
        slides = [
            (taps, self.row // stride) for taps, stride in strides if self.row in range(stride, taps * stride, stride)
        ]
        if not slides:
            return 1
        taps, shift = slides[0]
        is_held = d.rows * d.columns * d.partials <= MAX_SLIDING_TILE
        is_held = is_held & is_unrolled(profile, roles, d, taps, profile.points(profile.reduce) // taps)
        return np.where(is_held, ((rows - 1) * shift + taps) / np.maximum(rows * taps, 1), 1)

    def run_lines(self, rows: Any, width: Any) -> Any:
        """The length of a contiguous run, in lines, when this many rows and columns are read."""
        model, profile = self.model, self.model.profile
        spans = {model.roles.row: rows, model.roles.column: width, **dict.fromkeys(profile.reduce[:1], model.depth)}
        tiled = max(self.row, self.column)
        spans.update((at, 1) for at in model.others if self.operand.strides[at] < tiled)  # other tasks take those
        run: Any = 1
        for stride, at in sorted((stride, at) for at, stride in enumerate(self.operand.strides) if stride):
            span = spans.get(at, profile.axes[at].extent)
            run = np.where(stride <= run, np.maximum(run, stride * span), run)
        return run * self.operand.item_bytes / model.caches.line

    def feed(self) -> Any:
        """Cycles for each step to bring in from the outer caches what a task reads repeatedly."""
        model, costs, caches, d = self.model, self.model.costs, self.model.caches, self.model.d
        if not self.reduces or (self.row and self.column):
            return 0
        held, repeats = (self.in_tile, d.column_tiles) if self.row else (self.in_task, d.row_tiles)
        is_strided = (self.pitch > caches.line) & ~self.packed
        width = held / self.depth
        # Rows whose pitch has a large power of two in it crowd into a few of a cache's sets.
        held = np.where(
            is_strided, self.depth * np.maximum(width + caches.line, min(math.gcd(self.pitch, PAGE), self.pitch)), held
        )
        lines = self.in_tile / model.steps / caches.line
        lines = np.where(is_strided, (lines + 0.5 * self.depth / model.steps) * costs.strided_line, lines)
        each = (
            _ramp(held, caches.l1 * costs.l1_share) * costs.l2_line
            + _ramp(held, caches.l2 * costs.l2_share) * costs.l3_line
        )
        return np.where((repeats > 1) | self.packed, lines * each, 0)

    def traffic(self, is_output: bool = False) -> Any:
        """Cycles to bring the operand from wherever it rests, as often as the tasks need it."""
        model, costs, caches, d = self.model, self.model.costs, self.model.caches, self.model.d
        axes = model.profile.axes
        moving = math.prod(axis.extent for axis, stride in zip(axes, self.operand.strides) if stride)
        size = min(self.operand.total_bytes, moving * self.operand.item_bytes)
        passes = (1 if self.row else model.row_tasks) * (1 if self.column else model.column_tasks)
        passes = passes * math.prod(axes[at].extent for at in model.others if not self.operand.strides[at])
        # Prefetchers follow a few streams. Past that, each piece that a register tile takes is a run of its own.
        streams = (
            self.depth
            if self.pitch > caches.line
            else (d.rows if self.row else 1) * (d.columns if self.column > 1 else 1)
        )
        lost = np.where(self.packed, 0, _ramp(streams, costs.streams))
        followed = self.run_lines(np.where(self.packed, model.task_rows, d.rows), model.task_width)
        run = 1 / ((1 - lost) / followed + lost / np.minimum(self.run_lines(d.rows, model.tile_width), 8))
        crowding = max(1, math.gcd(self.lane * self.operand.item_bytes, PAGE) / caches.line) if self.lane else 1
        waste = np.where(run < 1, np.minimum(1 / run, 1 + _ramp(self.in_task / run * crowding, caches.l1) / run), 1)
        lines = size / caches.line * waste * (1 + costs.run_start / np.maximum(run, 1))
        lines = np.where((self.packed & ~self.copied) | (IRREGULAR in self.operand.strides), size / caches.line, lines)
        resting = model.resting_line
        if self.operand.is_local:
            resting = costs.l2_line * 0.5 * _ramp(size, caches.l1 / 2) + model.far_line(size * 2)
        again = costs.l2_line * _ramp(size, caches.l1) * 0.5 + model.far_line(size + model.held_bytes)
        if is_output:
            spills = _ramp(self.in_task + model.held_bytes, caches.l2 * costs.l2_share)
            return lines * (resting * costs.written_line + (model.depth_blocks - 1) * spills * again)
        sharers = np.minimum(passes, model.threads)
        return lines * (resting * sharers + (passes - sharers) * again)

    def packing(self) -> Any:
        model, costs, d = self.model, self.model.costs, self.model.d
        dims_last = model.roles.lanes if self.lane else (d.rows if self.row else d.columns)
        stride = self.lane or self.row or self.column
        is_square = self.lane and 1 in self.operand.strides
        each = (
            costs.packed_vector
            if stride == 1
            else costs.transposed_vector
            if is_square
            else dims_last * costs.gathered_lane / 2
        )
        vectors = self.in_task / self.operand.item_bytes / dims_last
        spill = (
            _ramp(self.in_task, model.caches.l1)
            * costs.l2_line
            * dims_last
            * self.operand.item_bytes
            / model.caches.line
        )
        return self.copied * model.full_tasks * model.exact_blocks * vectors * (each + spill + self.operand.work / 2)


class Model:
    """The model for one profile, one choice of roles and one batch of decisions."""

    def __init__(self, profile: StageProfile, roles: Roles, d: Decisions, machine: Machine, threads: int) -> None:
        self.profile, self.roles, self.d = profile, roles, d
        self.costs = costs = costs_for(machine)
        self.unit, self.caches = machine.vector, machine.caches
        self.threads = np.where(d.parallel, threads, 1)
        self.others = [at for at in profile.spatial if at not in roles[:3]]
        self.vector_bytes = roles.lanes * profile.item_bytes
        self.height, self.width = (1 if axis is None else profile.axes[axis].extent for axis in roles[:2])
        self.column_lanes = roles.lanes if roles.vector == roles.column else 1
        self.tile_width = np.minimum(d.columns * self.column_lanes, self.width)
        self.task_rows = np.minimum(d.rows * d.row_tiles, self.height)
        self.task_width = np.minimum(self.tile_width * d.column_tiles, self.width)
        self.row_tasks, self.column_tasks = ceil_div(self.height, self.task_rows), ceil_div(self.width, self.task_width)
        self.batch = profile.points(self.others)
        self.full_tasks = self.batch * self.height / self.task_rows * self.width / self.task_width
        first = profile.axes[profile.reduce[0]].extent if profile.reduce else 1
        self.depth = np.minimum(d.depth, first)
        self.depth_blocks, self.exact_blocks = ceil_div(first, self.depth), first / self.depth
        self.steps = ceil_div(self.depth, depth_unit(profile, roles, d.partials))
        for at in profile.reduce[1:]:
            self.steps = self.steps * ceil_div(
                profile.axes[at].extent, roles.lanes * d.partials if at == roles.vector else 1
            )
        last = profile.axes[profile.reduce[-1]].extent if len(profile.reduce) > 1 else self.steps
        #: How many steps of the innermost loop are written out.
        self.unrolled = np.where(is_unrolled(profile, roles, d, last), last, d.depth_unroll)
        by_column, by_row = packed_operands(profile, roles)
        packs = {profile.operands[at]: d.pack_columns for at in by_column}
        packs.update((profile.operands[at], d.pack_rows) for at in by_row)
        self.reads = [_Access(self, x, packs.get(x, False), count) for x, count in Counter(profile.operands).items()]
        self.write = _Access(self, profile.output, False)
        self.held_bytes = sum(x.in_task * x.count for x in self.reads if x.reduces and not x.row)
        footprint = sum(operand.total_bytes for operand in (*profile.operands, profile.output))
        self.resting_line = costs.l2_line * 0.5 * _ramp(footprint, self.caches.l1) + self.far_line(
            footprint / self.threads, footprint
        )

    def far_line(self, own_bytes: Any, shared_bytes: Any = None) -> Any:
        """What a line costs beyond the second level, given how much is being cycled through."""
        costs, caches = self.costs, self.caches
        in_memory = _ramp(own_bytes if shared_bytes is None else shared_bytes, caches.l3 * costs.l3_share)
        return _ramp(own_bytes, caches.l2 * costs.l2_passing_share) * costs.l3_line + in_memory * (
            costs.memory_line - costs.l3_line
        )

    def registers(self) -> Any:
        """The vector registers that a step needs."""
        d = self.d
        kept = sum((d.columns * d.partials if x.column else 1) * x.count for x in self.reads if not x.row)
        scalars = d.rows if self.unit.has_lane_operand else 1  # with no broadcast to wait for, all are loaded first
        shared = np.where(d.rows > 1, kept, 0) + scalars * any(
            access.row and not access.column for access in self.reads
        )
        return (
            d.rows * d.columns * d.partials * self.profile.results
            + np.maximum(shared, 1)
            + min(2, math.ceil(self.profile.work - 1) if self.profile.work > 1 else 0)
        )

    def _step(self, rows: Any, columns: Any, feed: Any) -> Any:
        unit, profile, d = self.unit, self.profile, self.d
        work = rows * columns * d.partials * max(profile.work, 0.5) * (1 if unit.has_fma else 2)
        loads: Any = 0
        for access in self.reads:
            loads = loads + access.loads(rows, columns) * access.count
            unpacked = (~access.packed * access.operand.work + access.operand.unpacking) * access.count
            work = work + unpacked * (rows if access.row else 1) * (columns if access.column else 1)
        issue = (work + loads + self.costs.loop_instructions / d.depth_unroll) / unit.issue_rate
        latency = unit.latency * bool(profile.reduce) + profile.is_heavy * profile.work * self.costs.chain
        limits = np.broadcast_arrays(
            work / unit.arithmetic_rate, loads / unit.load_rate, issue * self.costs.issued, latency, feed
        )
        worst = np.maximum.reduce(limits)
        return worst + self.costs.contention * (sum(limits) - worst)

    def _store(self, rows: Any, columns: Any) -> Any:
        costs, d, lanes = self.costs, self.d, self.roles.lanes
        each = (
            costs.stored_vector * (self.write.strided(rows) if self.write.lane > 1 else 1)
            + self.profile.epilogue_work / 2
        )
        if self.roles.vector in self.profile.reduce:
            each = each + costs.folded_result * math.log2(lanes) / 2 + d.partials
        return rows * columns * each + (costs.tile if self.profile.reduce else 0)

    def estimate(self) -> Estimate:
        d, costs = self.d, self.costs
        feed = sum(access.feed() * access.count for access in self.reads)
        vectors = ceil_div(self.width, self.column_lanes)
        arithmetic, stores, steps = 0, 0, self.steps + costs.rolled_start * (self.unrolled < self.steps)
        for rows, down in ((d.rows, self.height // d.rows), (self.height % d.rows, self.height % d.rows > 0)):
            for columns, across in ((d.columns, vectors // d.columns), (vectors % d.columns, vectors % d.columns > 0)):
                count = self.batch * 1.0 * down * across
                arithmetic = arithmetic + count * steps * self.exact_blocks * self._step(
                    rows, columns, feed * columns / d.columns
                )
                stores = stores + count * self.depth_blocks * self._store(rows, columns)
        packing = sum(access.packing() * access.count for access in self.reads)
        traffic = [(access.traffic() * access.count, access.copied) for access in self.reads]
        exposed = sum(cycles * copied for cycles, copied in traffic)
        hidden = sum(cycles * ~copied for cycles, copied in traffic) + self.write.traffic(is_output=True)
        busy = arithmetic + stores
        memory = exposed + np.maximum(hidden * costs.exposed, hidden - busy * (1 - costs.exposed))
        tasks = self.batch * 1.0 * self.row_tasks * self.column_tasks
        total = busy + packing + memory + tasks * np.where(d.parallel, costs.task, costs.serial_task)
        longest = total / self.full_tasks
        shared = np.minimum(
            np.ceil(tasks / self.threads) * longest, total / self.threads + longest * (1 - 1 / self.threads)
        )
        shared = shared + costs.fork + costs.forked_thread * self.threads + costs.straggler * longest
        elapsed = np.where(d.parallel, shared, total) * max(self.profile.rounds, 1)
        if len(self.profile.reduce) > 1 and (taps := self.profile.points(self.profile.reduce)) <= SMALL_WINDOW:
            elapsed = elapsed * (1 + costs.window_step * d.rows * d.columns * taps)
        return Estimate(arithmetic, stores, packing, memory, elapsed)

    def _written(self, axis: int | None, tile: Any, lanes: int) -> Any:
        """The length along an axis of all the kinds of tile together: the whole one, and each that is left over."""
        if axis is None:
            return 1
        own = self.profile.axes[axis]
        if own.is_ragged:
            return 2 * tile if lanes > 1 else tile * (tile + 1) / 2
        return tile * (own.extent >= tile * lanes) + ceil_div(own.extent % (tile * lanes), lanes)

    def instructions(self) -> Any:
        """Roughly the size of the stage's code."""
        profile, roles, d = self.profile, self.roles, self.d
        cells = self._written(roles.row, d.rows, 1) * self._written(roles.column, d.columns, self.column_lanes)
        cells = cells * (EDGE_KINDS if any(x.has_edges for x in profile.operands) else 1)
        loads = sum(x.loads(d.rows, d.columns) * x.count for x in self.reads) / (d.rows * d.columns * d.partials)
        step = max(profile.work, 1) + loads + sum(x.operand.work * x.count * ~x.packed for x in self.reads)
        has_single_rows = roles.row is not None and profile.axes[roles.row].is_ragged
        scattered = self.write.strided(1 if has_single_rows else d.rows) * 2
        is_rolled = profile.epilogue_work >= LONG_EPILOGUE and self.write.lane == 1
        store = (scattered if self.write.lane > 1 else 1) + profile.epilogue_work / (2 * d.rows if is_rolled else 1)
        if not profile.reduce:
            return cells * (step + store)
        steps = self.unrolled
        is_blocked = (self.depth_blocks > 1) | profile.axes[profile.reduce[0]].is_ragged
        ending = (store + 1) * (1 + 2 * is_blocked)
        if roles.vector in profile.reduce:
            steps = steps * self._written(roles.vector, d.partials, roles.lanes)
            ending = ending + 2 * (d.partials + math.log2(roles.lanes))
        return cells * (steps * step + ending * profile.results)
