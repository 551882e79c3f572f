"""The computation that is to be scheduled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import te
from treadle.auto_scheduler.flops import count_operations
from treadle.auto_scheduler.loop_state import State, StateObject
from treadle.auto_scheduler.replay import Listener, Replay
from treadle.auto_scheduler.steps import Step
from treadle.te.tensor import producers_first


class ComputeDAG:
    """The stages behind a list of argument tensors. Its outputs are the computed ones that nothing reads."""

    def __init__(self, tensors: Sequence[te.Tensor]) -> None:
        self.tensors = list(tensors)
        computed = dict.fromkeys(t.op for t in self.tensors if not isinstance(t.op, te.PlaceholderOp))
        read = {tensor.op for op in producers_first(computed) for tensor in op.input_tensors}
        self._schedule = te.create_schedule([op for op in computed if op not in read])
        self.ops = [stage.op for stage in self._schedule.stages]

    def replayed(self, steps: Sequence[Step], listener: Listener | None = None) -> Replay:
        replay = Replay(self._schedule.copy(), listener)
        for step in steps:
            replay.apply(step)
        return replay

    @property
    def init_state(self) -> StateObject:
        return StateObject((), self.replayed(()))

    def get_init_state(self) -> State:
        return State(self.init_state, self)

    def apply_steps_from_state(self, state: Any, layout_rewrite: int = 0) -> tuple[te.Schedule, list[te.Tensor]]:
        """The schedule that a state stands for, and the arguments to build it with."""
        return self.replayed(state.transform_steps).schedule, list(self.tensors)

    @property
    def flop_ct(self) -> float:
        """The arithmetic operations in the computation, or -1 if an extent is symbolic."""
        return count_operations(self.ops, {})
