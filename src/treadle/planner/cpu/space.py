"""The CPU's sketches and tilings, as a space to search."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from treadle.planner.cpu.candidates import candidates, neighbours, tiling_at
from treadle.planner.cpu.explain import explain
from treadle.planner.cpu.model import Estimate, Model
from treadle.planner.cpu.sketch import Sketch, Variant, best_tilings, make_sketch
from treadle.planner.cpu.tiling import Decisions, Roles
from treadle.planner.space import Branch, Space, Stages, stacked
from treadle.planner.spec import Spec
from treadle.planner.state import State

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


class _Branch(Branch):
    def __init__(self, number: int, sketch: Sketch, spec: Spec) -> None:
        self.sketch, self.spec, self.profiles = sketch, spec, list(sketch.profiles.values())
        first = best_tilings(sketch, spec)
        cycles = [t.estimate.elapsed * (not (own.is_prepared or own.is_seldom)) for own, t in zip(self.profiles, first)]
        super().__init__(number, sketch.state, tuple(tiling[:2] for tiling in first), cycles)

    def _estimate(self, stage: int, roles: Roles, batch: Decisions) -> Estimate:
        return Model(self.profiles[stage], roles, batch, self.spec.machine, self.spec.threads).estimate()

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
        for roles, batch, estimate in candidates(self.profiles[stage], self.spec.machine, self.spec.threads):
            yield roles, batch, estimate.elapsed

    def neighbours(self, stage: int, roles: Roles, decisions: Decisions) -> list[Decisions]:
        return neighbours(self.profiles[stage], roles, decisions, self.spec.machine)

    def parsed(self, stage: int, roles: Sequence[Any], decisions: Sequence[Any]) -> tuple[Roles, Decisions]:
        return Roles(*roles), Decisions(*decisions)

    def filled(self, stages: Stages) -> State:
        return self.sketch.filled(stages)

    def explained(self, stages: Stages) -> str:
        batches = [(roles, stacked([d])) for roles, d in stages]
        tilings = [tiling_at(*own, self._estimate(stage, *own), 0) for stage, own in enumerate(batches)]
        return explain(self.sketch, tilings, self.spec)


class CpuSpace(Space):
    variants = len(VARIANTS)

    def make_branch(self, number: int) -> Branch:
        return _Branch(number, make_sketch(self.spec, VARIANTS[number]), self.spec)
