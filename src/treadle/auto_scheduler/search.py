"""Proposes candidates from the space that `compile` picks from, and learns from their measurements.

The machine model gives each candidate a time. What is learned is the model's error: a Bayesian linear
regression of log(measured / predicted) on the value of each decision. Drawing its weights from their
posterior explores where little is known. Candidates are ranked from their decisions, and never lowered here.
"""

from __future__ import annotations

import abc
import functools
import math
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from treadle.auto_scheduler.compute_dag import ComputeDAG
from treadle.auto_scheduler.loop_state import State
from treadle.auto_scheduler.setting import Setting

#: Named tuples: what parts a stage's axes play, and whole numbers (or for a batch, arrays of them).
Roles: TypeAlias = Any
Decisions: TypeAlias = Any
Stages = tuple[tuple[Roles, Decisions], ...]


class Candidate(NamedTuple):
    """A sketch, by its number, and the roles and decisions of each of its stages."""

    variant: int
    stages: Stages

    def changed(self, stage: int, roles: Roles, decisions: Decisions) -> Candidate:
        return self._replace(stages=(*self.stages[:stage], (roles, decisions), *self.stages[stage + 1 :]))


#: The learned weights, of which the first few belong to whole sketches.
FEATURES, SKETCHES = 384, 7
#: The spread of the model's error that one decision explains, and that of a measurement, as logarithms.
PRIOR, NOISE = 0.04, 0.06
#: Candidates that the model puts further than this factor from its best are not kept, nor more than so many.
POOL_REACH, POOL_SIZE = 2.0, 6000
PARENTS = 4


def stacked(rows: Sequence[Decisions]) -> Decisions:
    """A batch of decisions of one type."""
    return type(rows[0])(*np.array(rows, np.int64).T)


class _Pool(NamedTuple):
    """Tilings of one stage with one choice of roles: their decisions, predicted cycles and features."""

    roles: Roles
    batch: Decisions
    cycles: np.ndarray
    features: np.ndarray

    def decisions(self, at: int) -> Decisions:
        return type(self.batch)(*(int(field[at]) for field in self.batch))


class Branch(abc.ABC):
    """One sketch, and the model's choice for it. Each kind of device has its own."""

    def __init__(self, number: int, sketch: State, first: Stages, cycles: Sequence[float]) -> None:
        """`cycles` is the time of each stage, or 0 for one that runs only at compile time."""
        self.number, self.steps, self.start = number, sketch.transform_steps, Candidate(number, first)
        self.counts = [own > 0 for own in cycles]
        self.shares = np.array(cycles) + 1e-9
        self.shares /= self.shares.sum()
        self._pools: dict[int, list[_Pool]] = {}
        # The model takes as long for one candidate as for hundreds, so what it has said is kept.
        self.rows: dict[tuple[int, Roles, Decisions], tuple[float, np.ndarray]] = {}
        self.around = functools.lru_cache(maxsize=256)(self._around)

    @abc.abstractmethod
    def cycles(self, stage: int, roles: Roles, batch: Decisions) -> np.ndarray:
        """The model's time for each candidate; infinite for one that is not valid."""

    @abc.abstractmethod
    def traits(self, batch: Decisions, /) -> Sequence[np.ndarray]:
        """Whole numbers, for each value of which the model's error is learned."""

    @abc.abstractmethod
    def batches(self, stage: int) -> Iterator[tuple[Roles, Decisions, np.ndarray]]:
        """The stage's candidates, and their cycles."""

    @abc.abstractmethod
    def neighbours(self, stage: int, roles: Roles, decisions: Decisions) -> list[Decisions]:
        """The valid decisions that differ from these in one place."""

    @abc.abstractmethod
    def parsed(self, stage: int, roles: Sequence[Any], decisions: Sequence[Any]) -> tuple[Roles, Decisions]:
        """The typed form of what a log has as lists."""

    @abc.abstractmethod
    def filled(self, stages: Stages) -> State: ...

    @abc.abstractmethod
    def explained(self, stages: Stages) -> str: ...

    def pool(self, stage: int, roles: Roles, batch: Decisions) -> _Pool:
        values, salt = self.traits(batch), zlib.crc32(repr(((self.number, stage), roles)).encode())
        mixed = np.stack(values, axis=1) * 2654435761 + np.arange(len(values)) * 40503 * 7919 + salt
        return _Pool(roles, batch, self.cycles(stage, roles, batch), SKETCHES + mixed // 7 % (FEATURES - SKETCHES))

    def row(self, stage: int, roles: Roles, decisions: Decisions) -> tuple[float, np.ndarray]:
        """The cycles and the features of one tiling."""
        if (key := (stage, roles, decisions)) not in self.rows:
            pool = self.pool(stage, roles, stacked([decisions]))
            self.rows[key] = pool.cycles[0], pool.features[0]
        return self.rows[key]

    def _around(self, stage: int, roles: Roles, decisions: Decisions) -> _Pool:
        """A tiling's neighbours, or itself if it has none."""
        return self.pool(stage, roles, stacked(self.neighbours(stage, roles, decisions) or [decisions]))

    def listed(self, stage: int) -> list[_Pool]:
        if stage not in self._pools:
            found = list(self.batches(stage))
            limit = POOL_REACH * min(cycles.min() for _, _, cycles in found)
            self._pools[stage] = []
            for roles, batch, cycles in found:
                count = min(POOL_SIZE, int((cycles <= limit).sum()))
                if len(kept := np.argsort(cycles, kind="stable")[:count]):
                    self._pools[stage].append(self.pool(stage, roles, type(batch)(*(field[kept] for field in batch))))
        return self._pools[stage]


class Search(abc.ABC):
    #: How many sketches `make_branch` knows.
    variants: int

    def __init__(self, dag: ComputeDAG, setting: Setting, seed: int | None = None) -> None:
        self.dag, self.setting, self.generator = dag, setting, np.random.default_rng(seed)
        #: The sketches made so far. None stands for one that came out the same as another.
        self._branches: dict[int, Branch | None] = {}
        #: What `compile` picks.
        self.start = self._branch(0).start
        self.seen: set[Candidate] = set()
        #: The few fastest measured candidates, best first.
        self.leaders: list[tuple[float, Candidate]] = []
        self.ranked = 0
        self._precision = np.eye(FEATURES) / PRIOR**2
        # The first weights turn each sketch's cycles into seconds, and are free.
        self._precision[range(SKETCHES), range(SKETCHES)] = 1e-6
        self._evidence = np.zeros(FEATURES)

    @abc.abstractmethod
    def make_branch(self, number: int) -> Branch: ...

    def _new_branch(self, number: int) -> Branch | None:
        if number not in self._branches:
            branch = self.make_branch(number)
            is_known = any(other and other.steps == branch.steps for other in self._branches.values())
            self._branches[number] = None if is_known else branch
        return self._branches[number]

    def _branch(self, number: int) -> Branch:
        if (branch := self._new_branch(number)) is None:
            raise LookupError(f"variant {number} is no sketch of its own")
        return branch

    def state(self, candidate: Candidate) -> State:
        return self._branch(candidate.variant).filled(candidate.stages)

    def explained(self, candidate: Candidate) -> str:
        return self._branch(candidate.variant).explained(candidate.stages)

    def decode(self, data: Any) -> Candidate | None:
        """A candidate from a log, if it belongs to this space. A bare list of stages is of the first sketch."""
        try:
            variant, stages = data if len(data) == 2 and type(data[0]) is int else (0, data)
            if variant < 0 or len(stages) != len((branch := self._branch(variant)).counts):
                return None
            found = Candidate(variant, tuple(branch.parsed(at, *stage) for at, stage in enumerate(stages)))
            if not all(type(x) is int and x >= 0 for _, decisions in found.stages for x in decisions):
                return None
            times = (branch.row(at, *stage)[0] for at, stage in enumerate(found.stages))
            return found if all(map(math.isfinite, times)) else None
        except (TypeError, ValueError, LookupError, ArithmeticError):
            return None

    def observe(self, candidate: Candidate, seconds: float | None) -> None:
        """Learn a measurement. None is a failure, which only rules the candidate out."""
        self.seen.add(candidate)
        if seconds is None:
            return
        others, branch = [entry for entry in self.leaders if entry[1] != candidate], self._branch(candidate.variant)
        self.leaders = sorted([*others, (seconds, candidate)], key=lambda entry: entry[0])[: 2 * PARENTS]
        rows = [branch.row(at, *stage) for at, stage in enumerate(candidate.stages) if branch.counts[at]]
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
        self._branch(child.variant).rows[stage, *child.stages[stage]] = row
        return child

    def _mutants(self, parent: Candidate, stage: int, changes: int) -> list[_Pool]:
        pool = (branch := self._branch(parent.variant)).around(stage, *parent.stages[stage])
        for _ in range(changes - 1):
            pool = branch.around(stage, pool.roles, pool.decisions(int(self.generator.integers(len(pool.cycles)))))
        return [pool]

    def propose(self, count: int, progress: float = 0.0) -> list[Candidate]:
        """Up to `count` new candidates. Late in the search, they differ from the winner in one decision."""
        proposals = [self.start] * (self.start not in self.seen)
        for number in range(1, self.variants) if progress < 0.5 else ():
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
