"""Proposes candidates from the space that `compile` picks from, and learns from their measurements.

The machine model gives each candidate a time. What is learned is the model's error: a Bayesian linear
regression of log(measured / predicted) on the value of each decision. Drawing its weights from their
posterior explores where little is known. Candidates are ranked from their decisions, and never lowered here.
"""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from treadle.planner.space import Branch, Candidate, Decisions, Roles, Space, stacked

#: The learned weights, of which the first few belong to whole sketches.
FEATURES, SKETCHES = 384, 7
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

    def decisions(self, at: int) -> Decisions:
        return type(self.batch)(*(int(field[at]) for field in self.batch))


class _Priced:
    """The tilings of one sketch that have been put to the model."""

    def __init__(self, branch: Branch) -> None:
        self.branch = branch
        self.shares = np.array(branch.times) + 1e-9
        self.shares /= self.shares.sum()
        self._pools: dict[int, list[_Pool]] = {}
        # The model takes as long for one candidate as for hundreds, so what it has said is kept.
        self.rows: dict[tuple[int, Roles, Decisions], tuple[float, np.ndarray]] = {}
        self.around = functools.lru_cache(maxsize=256)(self._around)

    def pool(self, stage: int, roles: Roles, batch: Decisions) -> _Pool:
        values, salt = self.branch.traits(batch), zlib.crc32(repr(((self.branch.number, stage), roles)).encode())
        mixed = np.stack(values, axis=1) * 2654435761 + np.arange(len(values)) * 40503 * 7919 + salt
        return _Pool(
            roles, batch, self.branch.cycles(stage, roles, batch), SKETCHES + mixed // 7 % (FEATURES - SKETCHES)
        )

    def row(self, stage: int, roles: Roles, decisions: Decisions) -> tuple[float, np.ndarray]:
        """The cycles and the features of one tiling."""
        if (key := (stage, roles, decisions)) not in self.rows:
            pool = self.pool(stage, roles, stacked([decisions]))
            self.rows[key] = pool.cycles[0], pool.features[0]
        return self.rows[key]

    def _around(self, stage: int, roles: Roles, decisions: Decisions) -> _Pool:
        """A tiling's neighbours, or itself if it has none."""
        return self.pool(stage, roles, stacked(self.branch.neighbours(stage, roles, decisions) or [decisions]))

    def listed(self, stage: int) -> list[_Pool]:
        if stage not in self._pools:
            found = list(self.branch.batches(stage))
            limit = POOL_REACH * min(cycles.min() for _, _, cycles in found)
            self._pools[stage] = []
            for roles, batch, cycles in found:
                count = min(POOL_SIZE, int((cycles <= limit).sum()))
                if len(kept := np.argsort(cycles, kind="stable")[:count]):
                    self._pools[stage].append(self.pool(stage, roles, type(batch)(*(field[kept] for field in batch))))
        return self._pools[stage]


class Learner:
    def __init__(self, space: Space, seed: int | None = None) -> None:
        self.space, self.generator = space, np.random.default_rng(seed)
        self._priced = functools.cache(lambda number: _Priced(space.branch(number)))
        self.seen: set[Candidate] = set()
        #: The few fastest measured candidates, best first.
        self.leaders: list[tuple[float, Candidate]] = []
        self.ranked = 0
        self._precision = np.eye(FEATURES) / PRIOR**2
        # The first weights turn each sketch's cycles into seconds, and are free.
        self._precision[range(SKETCHES), range(SKETCHES)] = 1e-6
        self._evidence = np.zeros(FEATURES)

    def observe(self, candidate: Candidate, seconds: float | None) -> None:
        """Learn a measurement. None is a failure, which only rules the candidate out."""
        self.seen.add(candidate)
        if seconds is None:
            return
        others, priced = [entry for entry in self.leaders if entry[1] != candidate], self._priced(candidate.variant)
        self.leaders = sorted([*others, (seconds, candidate)], key=lambda entry: entry[0])[: 2 * PARENTS]
        rows = [priced.row(at, *stage) for at, stage in enumerate(candidate.stages) if priced.branch.times[at] > 0]
        total, row = sum(cycles for cycles, _ in rows) + 1e-9, np.zeros(FEATURES)
        row[candidate.variant] = 1
        for cycles, features in rows:
            np.add.at(row, features, cycles / total)
        # A very slow candidate was timed only once, and says little about the fast ones.
        weight = 1 / (NOISE * max(1, seconds / self.leaders[0][0]) ** 2) ** 2
        used = np.flatnonzero(row)
        self._precision[np.ix_(used, used)] += weight * np.outer(row[used], row[used])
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
                if (child := parent.changed(stage, pool.roles, pool.decisions(at))) not in self.seen:
                    options.append((scores[at], child, (pool.cycles[at], pool.features[at].copy())))
                    break
        if not options:
            return None
        _, child, row = min(options, key=lambda option: option[0])
        self._priced(child.variant).rows[stage, *child.stages[stage]] = row
        return child

    def _mutants(self, parent: Candidate, stage: int, changes: int) -> list[_Pool]:
        pool = (priced := self._priced(parent.variant)).around(stage, *parent.stages[stage])
        for _ in range(changes - 1):
            pool = priced.around(stage, pool.roles, pool.decisions(int(self.generator.integers(len(pool.cycles)))))
        return [pool]

    def _first_choices(self, count: int, progress: float) -> list[Candidate]:
        """The model's own choice for each sketch that has not been tried. Late in the search, only for the first."""
        found: list[Candidate] = []
        for number in range(self.space.variants if progress < 0.5 else 1):
            if len(found) < count and (branch := self.space.distinct_branch(number)) and branch.start not in self.seen:
                found.append(branch.start)
        return found

    def propose(self, count: int, progress: float = 0.0) -> list[Candidate]:
        """Up to `count` new candidates. Late in the search, they differ from the winner in one decision."""
        proposals, start = self._first_choices(count, progress), self.space.start
        self.seen.update(proposals)
        if not start.stages:
            return proposals
        weights, parents = self._weights(), [candidate for _, candidate in self.leaders[:PARENTS]] or [start]
        for attempt in range(8 * count):
            if len(proposals) >= count:
                break
            is_late = progress > 0.7 and attempt < 2 * count
            wanders = not is_late and (self.generator.random() < 0.4 or attempt >= 4 * count)
            parent = parents[self.generator.integers(len(parents)) if wanders else 0]
            priced = self._priced(parent.variant)
            stage = int(self.generator.choice(len(priced.shares), p=priced.shares))
            pools = self._mutants(parent, stage, 1 + wanders) if is_late or wanders else priced.listed(stage)
            if (child := self._best_unseen(parent, stage, pools, next(weights))) is not None:
                proposals.append(child)
                self.seen.add(child)
        return proposals
