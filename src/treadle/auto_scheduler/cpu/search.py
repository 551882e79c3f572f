"""The CPU's sketches and tilings, as the search sees them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from treadle.auto_scheduler import search
from treadle.auto_scheduler.cpu.explain import explain
from treadle.auto_scheduler.cpu.model import Estimate, Model
from treadle.auto_scheduler.cpu.sketch import Sketch, Variant, best_tilings, make_sketch
from treadle.auto_scheduler.cpu.space import DEFAULT_COSTS, candidates, neighbours, tiling_at
from treadle.auto_scheduler.cpu.tiling import Decisions, Roles
from treadle.auto_scheduler.loop_state import State
from treadle.auto_scheduler.setting import Setting

#: Logs name these by position, so new ones go at the end.
VARIANTS = (
    Variant(0, 0),
    Variant(1, 0),
    Variant(0, 1),
    Variant(0, 2),
    Variant(0, 1 << 20),
    Variant(0, 3),
    Variant(2, 0),
)


class _Branch(search.Branch):
    def __init__(self, number: int, sketch: Sketch, setting: Setting) -> None:
        self.sketch, self.setting, self.problems = sketch, setting, list(sketch.problems.values())
        first = best_tilings(sketch, setting)
        cycles = [t.estimate.elapsed * (not (own.is_prepared or own.is_seldom)) for own, t in zip(self.problems, first)]
        super().__init__(number, sketch.state, tuple(tiling[:2] for tiling in first), cycles)

    def _estimate(self, stage: int, roles: Roles, batch: Decisions) -> Estimate:
        setting = self.setting
        return Model(self.problems[stage], roles, batch, setting.machine, setting.threads, DEFAULT_COSTS).estimate()

    def cycles(self, stage: int, roles: Roles, batch: Decisions) -> np.ndarray:
        return self._estimate(stage, roles, batch).elapsed

    def traits(self, d: Decisions) -> Sequence[np.ndarray]:
        size = lambda count: np.round(1.5 * np.log2(count)).astype(np.int64)  # noqa: E731
        tile, packs = (d.rows * 32 + d.columns) * 16 + d.partials, d.pack_columns * 2 + d.pack_rows
        depth, width = size(d.depth), size(d.column_tiles * d.columns)
        return (
            *(0 * tile, tile, size(d.row_tiles * d.rows), width, depth, d.depth_unroll, packs),
            *(d.parallel * 2 + d.prefetch, depth * 4 + packs, (depth + width) * 4 + packs),
        )

    def batches(self, stage: int) -> Iterator[tuple[Roles, Decisions, np.ndarray]]:
        for roles, batch, estimate in candidates(self.problems[stage], self.setting.machine, self.setting.threads):
            yield roles, batch, estimate.elapsed

    def neighbours(self, stage: int, roles: Roles, decisions: Decisions) -> list[Decisions]:
        return neighbours(self.problems[stage], roles, decisions, self.setting.machine)

    def parsed(self, stage: int, roles: Sequence[Any], decisions: Sequence[Any]) -> tuple[Roles, Decisions]:
        return Roles(*roles), Decisions(*decisions)

    def filled(self, stages: search.Stages) -> State:
        return self.sketch.filled(stages)

    def explained(self, stages: search.Stages) -> str:
        batches = [(roles, search.stacked([d])) for roles, d in stages]
        tilings = [tiling_at(*own, self._estimate(stage, *own), 0) for stage, own in enumerate(batches)]
        return explain(self.sketch, tilings, self.setting)


class Search(search.Search):
    variants = len(VARIANTS)

    def make_branch(self, number: int) -> search.Branch:
        return _Branch(number, make_sketch(self.dag, self.setting, VARIANTS[number]), self.setting)
