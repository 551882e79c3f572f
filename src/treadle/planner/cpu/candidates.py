"""Lists the tilings of one stage and ranks them by the machine model."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle.lowering.tails import MAX_LEFTOVERS
from treadle.lowering.transpose import MAX_SHORT_STRIDE
from treadle.planner.cpu.costs import costs_for
from treadle.planner.cpu.model import Estimate, Model
from treadle.planner.cpu.tiling import Decisions, Roles, depth_unit, far_reads, packed_operands
from treadle.planner.stage_profile import StageProfile, ceil_div
from treadle.target.machine import Machine

#: Of a stage's many axes, only this many from the innermost are tried in each role.
MAX_AXES_TRIED = 4
#: Only the most promising register tiles have their cache tiles listed.
REGISTER_TILES_KEPT = 14
#: With open sizes, a tiling is also judged on a call that is so many times smaller, or larger where they are
#: typically 1. That call's time has this exponent.
OTHER_CALL, OTHER_WEIGHT = 7, 0.5
#: So many sizes of code are told apart within a factor of two.
SIZE_GRADES = 4
DEPTH_UNROLL = 4
LIGHT_WORK = 12
_DEPTHS = (4, 8, 16, 64, 128, 192, 256, 384, 512, 768, 1024, 2048)
_TILE_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 256, 1024)


class Tiling(NamedTuple):
    roles: Roles
    decisions: Decisions
    estimate: Estimate


class Option(NamedTuple):
    """A tiling, the time that it is judged by, and the size of its code."""

    score: float
    instructions: float
    tiling: Tiling


def code_factor(instructions: float, machine: Machine) -> float:
    """By how much a kernel of this size must be faster than a small one."""
    costs = costs_for(machine)
    return 1 + costs.written_instruction * max(instructions - costs.free_instructions, 0)


def _unbeaten(scores: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The places of those that are clearly smaller than all faster ones, the fastest first."""
    order = np.argsort(scores, kind="stable")
    grades = np.floor(SIZE_GRADES * np.log2(np.broadcast_to(sizes, scores.shape)[order]))
    return order[np.diff(np.minimum.accumulate(grades), prepend=np.inf) < 0]


def _in_memory_order(profile: StageProfile, spatial: list[int], pairs: list[tuple[Any, int]]) -> list[tuple[Any, int]]:
    """Those pairs of a row axis and an axis of lanes that go through memory in whole lines, or else all."""
    output, moving = profile.output, [x for x in profile.operands if not (x.can_pack and profile.reduce)]

    def is_sound(row: Any, column: int) -> bool:
        far = [x for x in moving if x.strides[column] > MAX_SHORT_STRIDE]
        if output.strides[column] > 1:
            far.append(output)
        if far:  # then the rows must be what can be transposed
            is_contiguous = any(x.strides[column] == 1 for x in (*profile.operands, output))
            return row is not None and all(x.strides[row] == 1 for x in far) and (is_contiguous or bool(profile.reduce))
        shares = any(x.strides[column] and not x.strides[row] for x in profile.operands) if row is not None else False
        return row is None or row == spatial[-2] or (shares and bool(profile.reduce))

    is_wide = bool(spatial) and profile.axes[spatial[-1]].extent >= 4
    return [pair for pair in pairs if is_wide and is_sound(*pair)] or pairs


def role_choices(profile: StageProfile, machine: Machine) -> Iterator[Roles]:
    def usable(axes: list[int]) -> list[int]:
        axes = [
            at
            for at in axes
            if not profile.axes[at].is_rigid and (profile.axes[at].extent > 1 or profile.axes[at].is_symbolic)
        ]
        return axes[-MAX_AXES_TRIED:]

    def lanes(axis: int) -> int:
        full = machine.vector.lanes(profile.item_bytes)
        return full if profile.axes[axis].is_symbolic else min(full, 1 << (profile.axes[axis].extent - 1).bit_length())

    spatial = usable(profile.spatial)
    pairs: list[Any] = [(row, column) for column in spatial for row in spatial if row != column] or [
        (None, at) for at in spatial
    ]
    yield from (Roles(row, column, column, lanes(column)) for row, column in _in_memory_order(profile, spatial, pairs))
    if profile.reduce and len(spatial) > 2 and not (block := profile.axes[spatial[-1]]).is_symbolic:
        if block.extent == lanes(spatial[-1]):  # a block of one vector leaves both sides of the tile to other axes
            sides = [
                at for at in spatial[:-1] if any(x.strides[at] and x.strides[spatial[-1]] for x in profile.operands)
            ]
            yield from (Roles(spatial[-2], at, spatial[-1], block.extent) for at in sides if at != spatial[-2])
    is_wide = bool(spatial) and profile.axes[spatial[-1]].extent >= machine.vector.lanes(profile.item_bytes)
    factored = usable(profile.reduce) if profile.can_factor else []
    for axis in factored:
        if is_wide and (profile.axes[axis].extent < 8 or all(x.strides[axis] != 1 for x in profile.operands)):
            continue
        ordered = [(row, column) for row, column in pairs if row is None or row < column == spatial[-1]]
        yield from (Roles(row, column, axis, lanes(axis)) for row, column in ordered or [(None, None)])
    if not spatial or profile.axes[spatial[-1]].extent < 4:
        yield Roles(None, None, None, 1)


def as_batch(rows: Sequence[tuple[int, ...]]) -> Decisions:
    return Decisions(*np.array([Decisions(*row) for row in rows], np.int64).reshape(-1, len(Decisions._fields)).T)


def _extent(profile: StageProfile, axis: int | None) -> int:
    return 1 if axis is None else profile.axes[axis].extent


def _register_tiles(profile: StageProfile, roles: Roles, machine: Machine) -> list[tuple[int, int, int]]:
    registers, height = machine.vector.registers, _extent(profile, roles.row)
    width = ceil_div(_extent(profile, roles.column), roles.lanes if roles.vector == roles.column else 1)
    if not profile.reduce:
        # Rows are for transposing; columns spread the cost of the loop over more of some light work.
        accesses = (*profile.operands, profile.output) if height > 1 and roles.vector is not None else ()
        if any(x.strides[roles.row] == 1 < x.strides[roles.vector] for x in accesses):  # type: ignore[index]
            # A large result is read and written in whole lines.
            is_large = profile.output.total_bytes > machine.caches.l2 * 2 and not profile.rounds
            line = max(roles.lanes, machine.caches.line // profile.item_bytes * is_large)
            return [(min(height, line, 16), min(width, line // roles.lanes, 2), 1)]
        return [
            (1, n, 1)
            for n in (1, 2, 4)
            if n == 1 or (n <= width and (n * profile.work <= LIGHT_WORK or profile.is_heavy))
        ]
    groups = ceil_div(_extent(profile, roles.vector), roles.lanes) if roles.vector in profile.reduce else 1
    # What an open axis leaves over of a taller tile would test each row at every step.
    most = MAX_LEFTOVERS + 1 if roles.row is not None and profile.axes[roles.row].is_symbolic else 14
    tiles = itertools.product(
        range(1, min(height, most) + 1), range(1, min(width, 12) + 1), (n for n in (1, 2, 4, 8) if n <= groups)
    )
    return [tile for tile in tiles if math.prod(tile) * profile.results < registers or math.prod(tile) == 1]


def _even_sizes(total: int, wishes: Iterator[int] | tuple[int, ...], multiple_of: int = 1) -> list[int]:
    """For each wish, the size near it that cuts `total` into equal parts."""
    parts = {ceil_div(total, wish) for wish in wishes}
    parts |= {ceil_div(count, multiple_of) * multiple_of for count in parts}
    return sorted({ceil_div(total, count) for count in parts})


def _cache_tiles(
    profile: StageProfile, roles: Roles, tile: tuple[int, int, int], threads: int, machine: Machine
) -> Decisions:
    rows, columns, partials = tile
    threads = 1 if profile.rounds else threads
    down = ceil_div(_extent(profile, roles.row), rows)
    across = ceil_div(_extent(profile, roles.column), columns * (roles.lanes if roles.vector == roles.column else 1))
    row_tiles = _even_sizes(down, (1, 4, 8, 16, 32, 64, down, *(ceil_div(down, n) for n in (2, 4, threads))), threads)
    column_tiles = _even_sizes(across, (*_TILE_COUNTS, across, ceil_div(across, threads)), threads)
    depths = [1]
    if profile.reduce:
        unit = depth_unit(profile, roles, partials)
        steps = ceil_div(profile.axes[profile.reduce[0]].extent, unit)
        if not profile.can_factor:
            sizes = [steps]
        else:
            sizes = list(_DEPTHS) if profile.axes[profile.reduce[0]].is_symbolic else _even_sizes(steps, _DEPTHS)
        if profile.rounds_sums and profile.is_product:  # a depth block that is short enough needs no other blocks
            lanes = roles.lanes * partials if roles.vector in profile.reduce[1:] else 1
            inner = ceil_div(profile.points(profile.reduce[1:]), lanes)
            sizes = [size for size in sizes if size * inner <= profile.longest_chain] or sizes
        depths = [size * unit for size in sizes]
    packs = [(0, 1) if operands else (0,) for operands in packed_operands(profile, roles)]
    parallel = (0, 1) if threads > 1 else (0,)
    grid = np.meshgrid(*tile, row_tiles, column_tiles, depths, 1, *packs, parallel, 0, indexing="ij")
    batch = Decisions(*(axis.ravel() for axis in grid))
    # Unrolling saves issue slots in a tile of rows by columns. A symbolic size has too many tiles to afford much.
    is_symbolic = any(axis.is_ragged for axis in profile.axes)
    # With lane operands, LLVM loads the scalars of all unrolled steps at once, and the tile spills.
    if machine.vector.has_lane_operand or min(rows, columns) == 1 or len(profile.reduce) != 1:
        return batch
    if is_symbolic and (profile.work > 1.5 or profile.axes[profile.reduce[0]].is_symbolic):
        return batch
    steps = DEPTH_UNROLL if profile.work <= 1 and not is_symbolic else 2  # many steps of several instructions spill
    unit = depth_unit(profile, roles, partials) * steps
    unroll = np.where(batch.depth >= 4 * unit, steps, 1)
    return batch._replace(
        depth=np.where(unroll > 1, ceil_div(batch.depth, unit) * unit, batch.depth), depth_unroll=unroll
    )


def tiling_at(roles: Roles, batch: Decisions, estimate: Estimate, at: int) -> Tiling:
    parts = (float(np.broadcast_to(part, batch.rows.shape)[at]) for part in estimate)
    return Tiling(roles, Decisions(*(int(field[at]) for field in batch)), Estimate(*parts))


def _fits(model: Model) -> np.ndarray:
    d = model.d
    return (
        (model.registers() <= model.unit.registers)
        | (d.rows * d.columns * d.partials == 1)
        | (not model.profile.reduce)
    )


def neighbours(profile: StageProfile, roles: Roles, d: Decisions, machine: Machine) -> list[Decisions]:
    """The valid tilings that differ from `d` in one decision."""

    def scaled(value: int) -> set[int]:
        return {value // 2, value * 3 // 4, value - 1, value + 1, ceil_div(value * 4, 3), value * 2}

    height, by_column, by_row = _extent(profile, roles.row), *packed_operands(profile, roles)
    width = ceil_div(_extent(profile, roles.column), roles.lanes if roles.vector == roles.column else 1)
    choices: dict[str, Any] = {
        "rows": [n for n in (d.rows - 1, d.rows + 1) if n <= height],
        "columns": [n for n in (d.columns - 1, d.columns + 1) if n <= width],
        "partials": (d.partials // 2, d.partials * 2) if roles.vector in profile.reduce else (),
        "row_tiles": {min(n, ceil_div(height, d.rows)) for n in scaled(d.row_tiles)},
        "column_tiles": {min(n, ceil_div(width, d.columns)) for n in scaled(d.column_tiles)},
        "depth_unroll": (1, 2, 4, 8) if profile.reduce and not any(axis.is_rigid for axis in profile.axes) else (),
        "depth": {min(n, _extent(profile, profile.reduce[0])) for n in scaled(d.depth)}
        if profile.can_factor and profile.reduce
        else (),
    }
    found = [d._replace(**{name: value}) for name, values in choices.items() for value in sorted(values) if value >= 1]
    flags = {"pack_columns": by_column, "pack_rows": by_row, "parallel": not profile.rounds}
    flags["prefetch"] = far_reads(profile, roles) or (profile.reduce and not profile.output.is_local)
    found += [d._replace(**{name: 1 - getattr(d, name)}) for name, applies in flags.items() if applies]
    for at, new in enumerate(found):
        unit = depth_unit(profile, roles, new.partials) * new.depth_unroll
        found[at] = new._replace(depth=ceil_div(new.depth, unit) * unit)
    fits = _fits(Model(profile, roles, as_batch(found), machine, 1))
    return [new for new, ok in zip(found, fits) if ok and new != d]


def _promising_tiles(profile: StageProfile, machine: Machine, threads: int) -> dict[Roles, list[tuple[int, int, int]]]:
    """Register tiles that fit, judged with one typical cache tile, packed and not."""
    if profile.is_prepared:  # it runs once, so what counts is how soon it compiles
        return {next(role_choices(profile, machine)): [(1, 1, 1)]}
    scored = []
    for roles in role_choices(profile, machine):
        tiles = _register_tiles(profile, roles, machine)
        whole = _extent(profile, profile.reduce[0] if profile.reduce else None)
        trials = list(itertools.product({256, 8} if profile.can_factor else {whole}, (0, 1), (0, 1)))
        batch = as_batch([(*tile, 1024, 8, depth, 1, *packs, 0) for tile in tiles for depth, *packs in trials])
        model = Model(profile, roles, batch, machine, threads)
        fits = _fits(model)
        cycles = np.where(fits, model.estimate().elapsed, np.inf).reshape(len(tiles), -1)
        sizes = np.broadcast_to(model.instructions(), fits.shape).reshape(len(tiles), -1).min(axis=1)
        scored += [own for own in zip(cycles.min(axis=1), sizes, itertools.repeat(roles), tiles) if own[0] < np.inf]
    scored.sort(key=lambda own: own[0] * code_factor(own[1], machine))
    small = set(_unbeaten(*np.array([own[:2] for own in scored]).T).tolist()[::2])
    kept: dict[Roles, list[tuple[int, int, int]]] = {}
    for rank, (_, _, roles, tile) in enumerate(scored):
        if rank < REGISTER_TILES_KEPT or rank in small or (roles not in kept and len(kept) < MAX_AXES_TRIED):
            kept.setdefault(roles, []).append(tile)
    return kept


def candidates(profile: StageProfile, machine: Machine, threads: int) -> Iterator[tuple[Roles, Decisions, Estimate]]:
    """Batches of candidates, each with its estimates."""
    for roles, tiles in _promising_tiles(profile, machine, threads).items():
        batches = (_cache_tiles(profile, roles, tile, threads, machine) for tile in tiles)
        batch = Decisions(*map(np.concatenate, zip(*batches)))
        yield roles, batch, Model(profile, roles, batch, machine, threads).estimate()


@functools.lru_cache(maxsize=512)
def options_for(profile: StageProfile, machine: Machine, threads: int) -> list[Option]:
    """The tiling that the model expects to be fastest, and then ever slower ones with ever less code."""
    opened = [at for at in profile.spatial if profile.axes[at].is_symbolic]
    listed, other, found = profile, None, list[Option]()
    if wide := [at for at in opened if profile.axes[at].extent > 1]:
        other = profile.resized(wide, 1 / OTHER_CALL)
    elif opened and profile.is_product:
        listed = other = profile.resized(opened[-1:], OTHER_CALL)
    for roles, batch, estimate in candidates(listed, machine, threads):
        model = Model(profile, roles, batch, machine, threads)
        estimate, sizes = estimate if listed is profile else model.estimate(), model.instructions()
        scores = estimate.elapsed
        if other is not None:
            scores = scores * Model(other, roles, batch, machine, threads).estimate().elapsed ** OTHER_WEIGHT
        found += (
            Option(scores[at], sizes[at], tiling_at(roles, batch, estimate, at)) for at in _unbeaten(scores, sizes)
        )
    return [found[at] for at in _unbeaten(*np.array([own[:2] for own in found]).T)]
