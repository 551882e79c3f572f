"""Loop states: a schedule as a list of steps, along with the loops that they give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from treadle import te
from treadle.ir.node import Object
from treadle.planner import state as planned
from treadle.planner.replay import ANNOTATIONS, Iterator, Replay, Stage
from treadle.planner.steps import Step

if TYPE_CHECKING:
    from treadle.auto_scheduler.compute_dag import ComputeDAG

__all__ = ["Iterator", "Stage", "State", "StateObject"]


class StateObject(Object):
    """A state that never changes. One read from a log has steps and no stages."""

    def __init__(self, steps: Sequence[Step], replay: Replay | None = None) -> None:
        self.transform_steps, self.replay = tuple(steps), replay

    @property
    def stages(self) -> Sequence[Stage]:
        return () if self.replay is None else tuple(self.replay.stages)

    def __str__(self) -> str:
        return "Placeholder: \n" if self.replay is None else planned.describe(self.replay)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StateObject | State) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


class State(planned.State):
    """A state that steps can be added to. A step takes its stage first: an index, an op or a tensor."""

    ANNOTATION_TRANS_TABLE: ClassVar[dict[str, int]] = {name: code for code, name in enumerate(ANNOTATIONS)}

    def __init__(self, state_object: StateObject | State, dag: ComputeDAG) -> None:
        source = state_object if isinstance(state_object, State) else state_object.replay
        own = dag.replayed(state_object.transform_steps) if source is None else source.copy()
        vars(self).update(vars(own), compute_dag=dag)

    compute_dag: ComputeDAG

    @property
    def state_object(self) -> StateObject:
        return StateObject(self.steps, self.copy())

    @property
    def transform_steps(self) -> Sequence[Step]:
        return self.steps

    @property
    def stage_ops(self) -> list[te.Operation]:
        return [stage.op for stage in self.stages]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StateObject | State) and str(self) == str(other)
