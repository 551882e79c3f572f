"""Proposes candidates from the space that `compile` picks from, and learns from their measurements.

The machine model gives each candidate a time. What is learned is the model's error: a Bayesian linear
regression of log(measured / predicted) on the value of each decision. Drawing its weights from their
posterior explores where little is known. Candidates are ranked from their decisions, and never lowered here.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle.auto_scheduler.compute_dag import ComputeDAG
from treadle.auto_scheduler.cpu.explain import explain
from treadle.auto_scheduler.cpu.model import Estimate, Model
from treadle.auto_scheduler.cpu.setting import Setting
from treadle.auto_scheduler.cpu.sketch import Sketch, Variant, best_tilings, make_sketch
from treadle.auto_scheduler.cpu.space import DEFAULT_COSTS, Tiling, as_batch, candidates, neighbours, tiling_at
from treadle.auto_scheduler.cpu.tiling import Decisions, Roles
from treadle.auto_scheduler.loop_state import State


class Candidate(NamedTuple):
    """A sketch, by its place in `VARIANTS`, and the roles and decisions of each of its stages."""

    variant: int
    stages: tuple[tuple[Roles, Decisions], ...]

    def changed(self, stage: int, roles: Roles, decisions: Decisions) -> Candidate:
        return self._replace(stages=(*self.stages[:stage], (roles, decisions), *self.stages[stage + 1 :]))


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

FEATURES = 384
#: The spread of the model's error that one decision explains, and that of a measurement, as logarithms.
PRIOR, NOISE = 0.04, 0.06
#: Candidates that the model puts further than this factor from its best are not kept, nor more than so many.
POOL_REACH, POOL_SIZE = 2.0, 6000
PARENTS = 4


class _Pool(NamedTuple):
    """Tilings of one stage with one choice of roles: their decisions, predicted cycles and features."""

    roles: Roles
    batch: Decisions
    cycles: np.ndarray
    features: np.ndarray


def _features(stage: tuple[int, int], roles: Roles, d: Decisions) -> np.ndarray:
    """For each candidate, the weights that apply to it: one for each decision, and for some pairs."""
    size = lambda count: np.round(1.5 * np.log2(count)).astype(np.int64)  # noqa: E731
    tile, packs = (d.rows * 32 + d.columns) * 16 + d.partials, d.pack_columns * 2 + d.pack_rows
    depth, width = size(d.depth), size(d.column_tiles * d.columns)
    values = (
        0 * tile,
        tile,
        size(d.row_tiles * d.rows),
        width,
        depth,
        d.depth_unroll,
        packs,
        d.parallel * 2 + d.prefetch,
        depth * 4 + packs,
        (depth + width) * 4 + packs,
    )
    salt = zlib.crc32(repr((stage, roles)).encode())
    return len(VARIANTS) + (
        np.stack(values, axis=1) * 2654435761 + np.arange(len(values)) * 40503 * 7919 + salt
    ) // 7 % (FEATURES - len(VARIANTS))


class _Branch:
    """One sketch, and the model's choice for it."""

    def __init__(self, number: int, sketch: Sketch, setting: Setting) -> None:
        self.number, self.sketch, self.setting = number, sketch, setting
        self.problems = list(sketch.problems.values())
        first = best_tilings(sketch, setting)
        self.start = Candidate(number, tuple(tiling[:2] for tiling in first))
        # What runs only at compile time is not worth a trial.
        self.shares = (
            np.array([t.estimate.elapsed * (not own.is_prepared) for own, t in zip(self.problems, first)]) + 1e-9
        )
        self.shares /= self.shares.sum()
        self._pools: dict[int, list[_Pool]] = {}

    def estimate(self, stage: int, roles: Roles, batch: Decisions) -> Estimate:
        setting = self.setting
        return Model(self.problems[stage], roles, batch, setting.machine, setting.threads, DEFAULT_COSTS).estimate()

    def pool(self, stage: int, roles: Roles, batch: Decisions) -> _Pool:
        return _Pool(
            roles, batch, self.estimate(stage, roles, batch).elapsed, _features((self.number, stage), roles, batch)
        )

    def listed(self, stage: int) -> list[_Pool]:
        if stage not in self._pools:
            found = list(candidates(self.problems[stage], self.setting.machine, self.setting.threads))
            limit = POOL_REACH * min(estimate.elapsed.min() for _, _, estimate in found)
            self._pools[stage] = []
            for roles, batch, estimate in found:
                count = min(POOL_SIZE, int((estimate.elapsed <= limit).sum()))
                if len(kept := np.argsort(estimate.elapsed, kind="stable")[:count]):
                    self._pools[stage].append(self.pool(stage, roles, Decisions(*(field[kept] for field in batch))))
        return self._pools[stage]


class Search:
    def __init__(self, dag: ComputeDAG, setting: Setting, seed: int | None = None) -> None:
        self.dag, self.setting, self.generator = dag, setting, np.random.default_rng(seed)
        #: The sketches made so far. None stands for one that came out the same as another.
        self._branches: dict[int, _Branch | None] = {}
        #: What `compile` picks.
        self.start = self._branch(0).start
        self.seen: set[Candidate] = set()
        #: The few fastest measured candidates, best first.
        self.leaders: list[tuple[float, Candidate]] = []
        self.ranked = 0
        self._precision = np.eye(FEATURES) / PRIOR**2
        # The first weights turn each sketch's cycles into seconds, and are free.
        self._precision[range(len(VARIANTS)), range(len(VARIANTS))] = 1e-6
        self._evidence = np.zeros(FEATURES)

    def _new_branch(self, number: int) -> _Branch | None:
        if number not in self._branches:
            sketch = make_sketch(self.dag, self.setting, VARIANTS[number])
            known = (other.sketch.state.transform_steps for other in self._branches.values() if other)
            self._branches[number] = (
                None if sketch.state.transform_steps in known else _Branch(number, sketch, self.setting)
            )
        return self._branches[number]

    def _branch(self, number: int) -> _Branch:
        if (branch := self._new_branch(number)) is None:
            raise LookupError(f"variant {number} is no sketch of its own")
        return branch

    def tilings(self, candidate: Candidate) -> list[Tiling]:
        branch, batches = self._branch(candidate.variant), [as_batch([d]) for _, d in candidate.stages]
        return [
            tiling_at(roles, batch, branch.estimate(stage, roles, batch), 0)
            for stage, ((roles, _), batch) in enumerate(zip(candidate.stages, batches))
        ]

    def state(self, candidate: Candidate) -> State:
        return self._branch(candidate.variant).sketch.filled(candidate.stages)

    def explained(self, candidate: Candidate) -> str:
        return explain(self._branch(candidate.variant).sketch, self.tilings(candidate), self.setting)

    def decode(self, data: Any) -> Candidate | None:
        """A candidate from a log, if it belongs to this space. A bare list of stages is of the first sketch."""
        try:
            variant, stages = data if len(data) == 2 and type(data[0]) is int else (0, data)
            found = Candidate(variant, tuple((Roles(*roles), Decisions(*decisions)) for roles, decisions in stages))
            is_whole = all(type(x) is int and x >= 0 for _, decisions in found.stages for x in (variant, *decisions))
            if not is_whole or len(found.stages) != len(self._branch(variant).problems):
                return None
            return found if all(math.isfinite(tiling.estimate.elapsed) for tiling in self.tilings(found)) else None
        except (TypeError, ValueError, LookupError, ArithmeticError):
            return None

    def observe(self, candidate: Candidate, seconds: float | None) -> None:
        """Learn a measurement. None is a failure, which only rules the candidate out."""
        self.seen.add(candidate)
        if seconds is None:
            return
        others, branch = [entry for entry in self.leaders if entry[1] != candidate], self._branch(candidate.variant)
        self.leaders = sorted([*others, (seconds, candidate)], key=lambda entry: entry[0])[: 2 * PARENTS]
        pools = [
            branch.pool(stage, roles, as_batch([decisions]))
            for stage, (roles, decisions) in enumerate(candidate.stages)
            if not branch.problems[stage].is_prepared
        ]
        total, row = sum(pool.cycles[0] for pool in pools) + 1e-9, np.zeros(FEATURES)
        row[candidate.variant] = 1
        for pool in pools:
            np.add.at(row, pool.features[0], pool.cycles[0] / total)
        # A very slow candidate was timed only once, and says little about the fast ones.
        weight = 1 / (NOISE * max(1, seconds / self.leaders[0][0]) ** 2) ** 2
        self._precision += weight * np.outer(row, row)
        self._evidence += weight * row * math.log(seconds / total)

    def _weights(self) -> Iterator[np.ndarray]:
        factor = np.linalg.inv(np.linalg.cholesky(self._precision)).T
        mean = factor @ (factor.T @ self._evidence)
        while True:
            yield mean + factor @ self.generator.standard_normal(FEATURES)

    def _best_unseen(
        self, parent: Candidate, stage: int, pools: Sequence[_Pool], weights: np.ndarray
    ) -> Candidate | None:
        options = []
        for pool in pools:
            scores = np.log(pool.cycles + 1e-9) + weights[pool.features].sum(axis=1)
            self.ranked += len(scores)
            for at in np.argsort(scores):
                decisions = Decisions(*(int(field[at]) for field in pool.batch))
                if (child := parent.changed(stage, pool.roles, decisions)) not in self.seen:
                    options.append((scores[at], child))
                    break
        return min(options, key=lambda option: option[0])[1] if options else None

    def _mutants(self, parent: Candidate, stage: int, changes: int) -> list[_Pool]:
        (roles, decisions), branch = parent.stages[stage], self._branch(parent.variant)
        problem, found = branch.problems[stage], [decisions]
        for _ in range(changes):
            found = (
                neighbours(problem, roles, found[self.generator.integers(len(found))], self.setting.machine) or found
            )
        return [branch.pool(stage, roles, as_batch(found))]

    def propose(self, count: int, progress: float = 0.0) -> list[Candidate]:
        """Up to `count` new candidates. Late in the search, they differ from the winner in one decision."""
        proposals = [self.start] * (self.start not in self.seen)
        for number in range(1, len(VARIANTS)) if progress < 0.5 else ():
            if len(proposals) < count and (branch := self._new_branch(number)) and branch.start not in self.seen:
                proposals.append(branch.start)
        self.seen.update(proposals)
        weights, parents = self._weights(), [candidate for _, candidate in self.leaders[:PARENTS]] or [self.start]
        for attempt in range(8 * count if self.start.stages else 0):
            if len(proposals) >= count:
                break
            is_late = progress > 0.7 and attempt < 2 * count
            wanders = not is_late and (self.generator.random() < 0.4 or attempt >= 4 * count)
            parent = parents[self.generator.integers(len(parents)) if wanders else 0]
            branch = self._branch(parent.variant)
            stage = int(self.generator.choice(len(branch.shares), p=branch.shares))
            pools = self._mutants(parent, stage, 1 + wanders) if is_late or wanders else branch.listed(stage)
            if (child := self._best_unseen(parent, stage, pools, next(weights))) is not None:
                proposals.append(child)
                self.seen.add(child)
        return proposals
