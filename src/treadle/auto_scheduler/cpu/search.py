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
from treadle.auto_scheduler.cpu.model import Model
from treadle.auto_scheduler.cpu.sketch import Setting, best_tilings, make_sketch
from treadle.auto_scheduler.cpu.space import DEFAULT_COSTS, Tiling, as_batch, candidates, neighbours, tiling_at
from treadle.auto_scheduler.cpu.tiling import Decisions, Roles
from treadle.auto_scheduler.loop_state import State

#: The roles and decisions of each stage.
Candidate = tuple[tuple[Roles, Decisions], ...]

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


def _features(stage: int, roles: Roles, d: Decisions) -> np.ndarray:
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
        d.parallel,
        depth * 4 + packs,
        (depth + width) * 4 + packs,
    )
    salt = zlib.crc32(repr((stage, roles)).encode())
    return 1 + (np.stack(values, axis=1) * 2654435761 + np.arange(len(values)) * 40503 * 7919 + salt) // 7 % (
        FEATURES - 1
    )


class Search:
    def __init__(self, dag: ComputeDAG, setting: Setting, seed: int | None = None) -> None:
        self.setting, self.generator = setting, np.random.default_rng(seed)
        self.sketch = make_sketch(dag, setting)
        self.problems = list(self.sketch.problems.values())
        first = best_tilings(self.sketch, setting)
        #: What `compile` picks.
        self.start: Candidate = tuple(tiling[:2] for tiling in first)
        self.shares = np.array([tiling.estimate.elapsed for tiling in first]) + 1e-9
        self.shares /= self.shares.sum()
        self.seen: set[Candidate] = set()
        #: The few fastest measured candidates, best first.
        self.leaders: list[tuple[float, Candidate]] = []
        self.ranked = 0
        self._pools: dict[int, list[_Pool]] = {}
        self._precision = np.eye(FEATURES) / PRIOR**2
        self._precision[0, 0] = 1e-6  # the first weight turns cycles into seconds, and is free
        self._evidence = np.zeros(FEATURES)

    def _pool(self, stage: int, roles: Roles, batch: Decisions) -> _Pool:
        setting = self.setting
        cycles = (
            Model(self.problems[stage], roles, batch, setting.machine, setting.threads, DEFAULT_COSTS)
            .estimate()
            .elapsed
        )
        return _Pool(roles, batch, cycles, _features(stage, roles, batch))

    def _listed(self, stage: int) -> list[_Pool]:
        if stage not in self._pools:
            found = list(candidates(self.problems[stage], self.setting.machine, self.setting.threads))
            limit = POOL_REACH * min(estimate.elapsed.min() for _, _, estimate in found)
            self._pools[stage] = []
            for roles, batch, estimate in found:
                kept = np.argsort(estimate.elapsed, kind="stable")[
                    : min(POOL_SIZE, int((estimate.elapsed <= limit).sum()))
                ]
                if len(kept):
                    self._pools[stage].append(self._pool(stage, roles, Decisions(*(field[kept] for field in batch))))
        return self._pools[stage]

    def tilings(self, candidate: Candidate) -> list[Tiling]:
        setting, found = self.setting, []
        for problem, (roles, decisions) in zip(self.problems, candidate):
            batch = as_batch([decisions])
            found.append(
                tiling_at(
                    roles,
                    batch,
                    Model(problem, roles, batch, setting.machine, setting.threads, DEFAULT_COSTS).estimate(),
                    0,
                )
            )
        return found

    def state(self, candidate: Candidate) -> State:
        return self.sketch.filled(candidate)

    def decode(self, data: Any) -> Candidate | None:
        """A candidate from a log, if it belongs to this space."""
        try:
            found = tuple((Roles(*roles), Decisions(*decisions)) for roles, decisions in data)
            is_whole = all(type(x) is int and x >= 0 for _, decisions in found for x in decisions) and len(
                found
            ) == len(self.problems)
            return (
                found
                if is_whole and all(math.isfinite(tiling.estimate.elapsed) for tiling in self.tilings(found))
                else None
            )
        except (TypeError, ValueError, IndexError, ArithmeticError):
            return None

    def observe(self, candidate: Candidate, seconds: float | None) -> None:
        """Learn a measurement. None is a failure, which only rules the candidate out."""
        self.seen.add(candidate)
        if seconds is None:
            return
        others = [entry for entry in self.leaders if entry[1] != candidate]
        self.leaders = sorted([*others, (seconds, candidate)], key=lambda entry: entry[0])[: 2 * PARENTS]
        pools = [self._pool(stage, roles, as_batch([decisions])) for stage, (roles, decisions) in enumerate(candidate)]
        total, row = sum(pool.cycles[0] for pool in pools) + 1e-9, np.zeros(FEATURES)
        row[0] = 1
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
                if (child := (*parent[:stage], (pool.roles, decisions), *parent[stage + 1 :])) not in self.seen:
                    options.append((scores[at], child))
                    break
        return min(options, key=lambda option: option[0])[1] if options else None

    def _mutants(self, parent: Candidate, stage: int, changes: int) -> list[_Pool]:
        roles, decisions = parent[stage]
        problem, found = self.problems[stage], [decisions]
        for _ in range(changes):
            found = (
                neighbours(problem, roles, found[self.generator.integers(len(found))], self.setting.machine) or found
            )
        return [self._pool(stage, roles, as_batch(found))]

    def propose(self, count: int, progress: float = 0.0) -> list[Candidate]:
        """Up to `count` new candidates. Late in the search, they differ from the winner in one decision."""
        proposals = [self.start] * (self.start not in self.seen)
        self.seen.update(proposals)
        weights, parents = self._weights(), [candidate for _, candidate in self.leaders[:PARENTS]] or [self.start]
        for attempt in range(8 * count if self.problems else 0):
            if len(proposals) >= count:
                break
            stage, parent = int(self.generator.choice(len(self.shares), p=self.shares)), parents[0]
            if progress > 0.7 and attempt < 2 * count:
                pools = self._mutants(parent, stage, 1)
            elif self.generator.random() < 0.4 or attempt >= 4 * count:
                parent = parents[self.generator.integers(len(parents))]
                pools = self._mutants(parent, stage, 2)
            else:
                pools = self._listed(stage)
            if (child := self._best_unseen(parent, stage, pools, next(weights))) is not None:
                proposals.append(child)
                self.seen.add(child)
        return proposals
