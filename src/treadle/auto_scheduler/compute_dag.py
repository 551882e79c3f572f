"""The computation that is to be scheduled."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import json
from collections.abc import Sequence
from typing import Any

from treadle import ir, te
from treadle.auto_scheduler.layouts import pre_transformed
from treadle.auto_scheduler.loop_state import State, StateObject
from treadle.auto_scheduler.python_code import CodeWriter
from treadle.auto_scheduler.utils import get_const_tuple
from treadle.auto_scheduler.workload_registry import workload_key_to_tensors
from treadle.errors import ArgumentTypeError, TreadleError
from treadle.ir.node import Object
from treadle.ir.printer import brief
from treadle.planner.flops import count_operations
from treadle.planner.replay import Listener, Replay
from treadle.planner.state import default_schedule
from treadle.planner.steps import Step
from treadle.te.translate.graph import Graph
from treadle.te.translate.plan import plan_stages

__all__ = ["ComputeDAG", "LayoutRewriteOption"]


class LayoutRewriteOption(enum.IntEnum):
    """Packing is a step of the schedule here, so the first two are the same. The third changes arguments' shapes."""

    NO_REWRITE = 0
    INSERT_TRANSFORM_STAGE = 1
    REWRITE_FOR_PRE_TRANSFORMED = 2


def _definition(op: Any, with_shape: bool) -> str:
    if not isinstance(op, te.ComputeOp):
        kind = {te.PlaceholderOp: "PLACEHOLDER", te.ScanOp: "SCAN"}.get(type(op), "EXTERN")
        return f"{op.name} = {kind}" + f" [{', '.join(map(brief, op.output_shape(0)))}]" * with_shape
    sign, values = "=", op.body
    if op.reduction is not None:
        signs: dict[type, str] = {ir.Add: "+=", ir.Mul: "*=", ir.Max: "max=", ir.Min: "min="}
        sign, values = signs.get(type(op.reduction.combiner.result[0]), "reduce="), op.reduction.source
    text = ", ".join(map(str, values)).replace(": int32", "")
    return f"{op.name}({', '.join(axis.var.name for axis in op.axis)}) {sign} {text}"


class ComputeDAG(Object):
    """The stages behind some argument tensors. Its outputs are the computed ones that nothing reads."""

    def __init__(self, compute_or_sche: Sequence[te.Tensor] | str | te.Schedule) -> None:
        given = workload_key_to_tensors(compute_or_sche) if isinstance(compute_or_sche, str) else compute_or_sche
        if isinstance(given, te.Schedule):
            self._schedule = given.copy()
            ends = (stage for stage in given.stages if stage.is_output or isinstance(stage.op, te.PlaceholderOp))
            self.tensors = [tensor for stage in ends for tensor in stage.origin_op.outputs()]
        elif isinstance(given, list | tuple) and all(isinstance(tensor, te.Tensor) for tensor in given):
            self.tensors = list(given)
            self._schedule = default_schedule(self.tensors)
        else:
            raise ArgumentTypeError(f"a ComputeDAG is made from tensors, a workload key or a schedule, got {given!r}")
        self.ops = [stage.op for stage in self._schedule.stages]
        for stage in self._schedule.stages:
            if len({axis.var.name for axis in stage.leaf_iter_vars}) < len(stage.leaf_iter_vars):
                raise TreadleError(f"two axes of {stage} have the same name; give each its own")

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
        if layout_rewrite == LayoutRewriteOption.REWRITE_FOR_PRE_TRANSFORMED:
            return self.rewrite_layout_from_state(state).apply_steps_from_state(state)
        return self.replayed(state.transform_steps).schedule, list(self.tensors)

    def rewrite_layout_from_state(self, state: Any) -> ComputeDAG:
        """The computation whose layout-free placeholders have the shape in which the state's loops read them."""
        steps = state.transform_steps
        return ComputeDAG(pre_transformed(self.replayed(steps).schedule, self.tensors)) if steps else self

    def infer_bound_from_state(self, state: Any) -> State:
        """The same state, with the range of every loop filled in."""
        result = State(state, self)
        plans = plan_stages(Graph(result.schedule, self.tensors))
        for s, stage in enumerate(result.schedule.stages):
            if stage in plans:
                ranges = {loop.axis: ir.Range(loop.extent.to_expr()) for loop in plans[stage].loops}
                iters = tuple(dataclasses.replace(it, range=ranges[it.axis]) for it in result.stages[s].iters)
                result.stages[s] = dataclasses.replace(result.stages[s], iters=iters)
        return result

    def print_python_code_from_state(self, state: Any) -> str:
        """Python that gives `s`, a new schedule of the outputs, this state."""
        writer = CodeWriter(self._schedule)
        self.replayed(state.transform_steps, writer)
        return "\n".join(writer.lines) + "\n"

    @property
    def flop_ct(self) -> float:
        """The arithmetic operations in the computation, or -1 if an extent is symbolic."""
        return count_operations(self.ops, {})

    def workload_key(self) -> str:
        text = "\n".join(_definition(op, with_shape=False) for op in self.ops)
        shapes = [get_const_tuple(tensor.shape) for tensor in self.tensors]
        return json.dumps([hashlib.md5(text.encode(), usedforsecurity=False).hexdigest(), *shapes], default=brief)

    def __str__(self) -> str:
        return "".join(_definition(op, with_shape=True) + "\n" for op in self.ops)
