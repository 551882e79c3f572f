"""The schedules that `compile` picks from and `tune` searches: a few sketches, each with open decisions."""

from __future__ import annotations

import abc
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from treadle.planner.spec import Spec
from treadle.planner.state import State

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


def stacked(rows: Sequence[Decisions]) -> Decisions:
    """A batch of decisions of one type."""
    return type(rows[0])(*np.array(rows, np.int64).T)


class Branch(abc.ABC):
    """One sketch, and the model's choice for it. Each kind of device has its own."""

    def __init__(self, number: int, sketch: State, first: Stages, cycles: Sequence[float]) -> None:
        """`cycles` is the time of each stage, or 0 for one that runs only at compile time."""
        self.number, self.steps, self.start, self.times = number, sketch.steps, Candidate(number, first), cycles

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


class Space(abc.ABC):
    #: How many sketches `make_branch` knows.
    variants: int

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        #: The sketches made so far. None stands for one that came out the same as another.
        self._branches: dict[int, Branch | None] = {}
        #: What `compile` picks.
        self.start = self.branch(0).start

    @abc.abstractmethod
    def make_branch(self, number: int) -> Branch: ...

    def distinct_branch(self, number: int) -> Branch | None:
        if number not in self._branches:
            branch = self.make_branch(number)
            is_known = any(other and other.steps == branch.steps for other in self._branches.values())
            self._branches[number] = None if is_known else branch
        return self._branches[number]

    def branch(self, number: int) -> Branch:
        if (branch := self.distinct_branch(number)) is None:
            raise LookupError(f"variant {number} is no sketch of its own")
        return branch

    def state(self, candidate: Candidate) -> State:
        return self.branch(candidate.variant).filled(candidate.stages)

    def explained(self, candidate: Candidate) -> str:
        return self.branch(candidate.variant).explained(candidate.stages)

    def decode(self, data: Any) -> Candidate | None:
        """A candidate from a log, if it belongs to this space. A bare list of stages is of the first sketch."""
        try:
            variant, stages = data if len(data) == 2 and type(data[0]) is int else (0, data)
            if variant < 0 or len(stages) != len((branch := self.branch(variant)).times):
                return None
            found = Candidate(variant, tuple(branch.parsed(at, *stage) for at, stage in enumerate(stages)))
            if not all(type(x) is int and x >= 0 for _, decisions in found.stages for x in decisions):
                return None
            times = (branch.cycles(at, roles, stacked([own]))[0] for at, (roles, own) in enumerate(found.stages))
            return found if all(map(math.isfinite, times)) else None
        except (TypeError, ValueError, LookupError, ArithmeticError):
            return None
