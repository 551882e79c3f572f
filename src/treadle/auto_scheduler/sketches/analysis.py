"""What the sketch rules ask of a state: who reads whom and how, and what earlier steps have done."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from treadle import ir, te
from treadle.ir.op import is_choice
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import LOADS, pre_order, variables
from treadle.planner.replay import ANNOTATIONS, INLINED, REDUCE, ROOT, Replay, Stage
from treadle.planner.steps import INSERTING
from treadle.te.commuting import commutes

#: Attributes of an operation that list some of its axes by name.
CONSTANT_INDICES = "auto_scheduler_simplify_const_tensor_indices"
NO_SPLIT = "auto_scheduler_no_split_at_inner"
ALWAYS_UNROLL = "auto_scheduler_always_unroll_inner"
_DIVISIONS = (ir.Div, ir.Mod, ir.FloorDiv, ir.FloorMod)


def _simple_axis(index: Any, op: te.ComputeOp) -> int | None:
    """For an index `axis ± constant` the axis's position, for a constant -1, and otherwise None."""
    if isinstance(index, ir.Add | ir.Sub) and isinstance(index.b, ir.IntImm):
        index = index.a
    elif isinstance(index, ir.Add) and isinstance(index.a, ir.IntImm):
        index = index.b
    return (
        -1 if isinstance(index, ir.IntImm) else next((at for at, axis in enumerate(op.axis) if axis.var is index), None)
    )


def _axes_in_order(load: Any, op: te.ComputeOp) -> list[int] | None:
    """The reader's axes that a simple read uses, if it uses them in order and none twice."""
    found = [_simple_axis(index, op) for index in load.indices]
    used = [at for at in found if at is not None and at >= 0]
    return used if None not in found and used == sorted(set(used)) else None


def _points(axes: Sequence[ir.IterVar]) -> float:
    return math.prod(extent.value if isinstance(extent := axis.range.extent, ir.IntImm) else math.inf for axis in axes)


def is_tiled(stage: Stage) -> bool:
    return len(stage.iters) != len(stage.op.axis) + len(stage.op.reduce_axis)


class Analysis:
    def __init__(self, replay: Replay) -> None:
        self.replay, self.stages = replay, replay.stages
        number = {stage.origin: s for s, stage in enumerate(self.stages)}
        #: For each stage, its loads of each producer.
        self.reads: list[dict[int, list[Any]]] = [{} for _ in self.stages]
        self.readers: list[list[int]] = [[] for _ in self.stages]
        for s, stage in enumerate(self.stages):
            for tensor in stage.op.input_tensors:
                self.reads[s].setdefault(number[tensor.op], [])
            for load, _ in stage.op.loads() if isinstance(stage.op, te.ComputeOp) else ():
                self.reads[s][number[load.producer.op]].append(load)
            for producer in self.reads[s]:
                self.readers[producer].append(s)

    def is_compute(self, s: int) -> bool:
        return isinstance(self.stages[s].op, te.ComputeOp)

    def reduces(self, s: int) -> bool:
        return self.is_compute(s) and bool(self.stages[s].op.reduce_axis)

    def commutes(self, s: int) -> bool:
        """Whether the stage is a reduction whose partial results threads may combine."""
        return self.reduces(s) and commutes(self.stages[s].op.reduction.combiner)

    def listed(self, s: int, attribute: str) -> list[str]:
        return list(self.stages[s].op.attrs.get(attribute, ()))

    def is_strictly_inlineable(self, s: int) -> bool:
        op, loads = self.stages[s].op, [load for found in self.reads[s].values() for load in found]
        is_costly = any(is_choice(part) or ir.is_call(part, "tir.exp") for body in op.body for part in pre_order(body))
        return not loads or (not is_costly and all(_axes_in_order(load, op) is not None for load in loads))

    def needs_tiling(self, s: int) -> bool:
        op = self.stages[s].op
        if not self.is_compute(s) or CONSTANT_INDICES in op.attrs:
            return False
        moving = {axis.var for axis in op.axis if not ir.is_const(axis.range.extent, 1)}
        return sum(not moving <= variables(*loads) for loads in self.reads[s].values()) >= (1 if self.reduces(s) else 2)

    def can_cache(self, s: int, reader: int) -> bool:
        """Whether a tile of `reader` reads a tile of the first output of `s`: no gather, no wrap at a symbolic size."""
        loads = [load for load in self.reads[reader].get(s, ()) if load.producer.value_index == 0]
        parts = (part for load in loads for index in load.indices for part in pre_order(index))
        return bool(loads) and not any(
            isinstance(part, LOADS) or (isinstance(part, _DIVISIONS) and not isinstance(part.b, ir.IntImm))
            for part in parts
        )

    def _through_inlined(self, s: int, edges: Any) -> list[int]:
        found = {
            far
            for near in edges[s]
            for far in (self._through_inlined(near, edges) if self.stages[near].compute_at == INLINED else [near])
        }
        return sorted(found)

    def consumers(self, s: int) -> list[int]:
        return self._through_inlined(s, self.readers)

    def producers(self, s: int) -> list[int]:
        return self._through_inlined(s, self.reads)

    def matches_elementwise(self, s: int, target: int) -> bool:
        while s != target:
            if len(self.readers[s]) != 1 or not self.is_compute(s) or not self.is_compute(reader := self.readers[s][0]):
                return False
            op, shape = self.stages[reader].op, self.stages[s].op.output_shape(0)
            if len(shape) != len(op.axis) or not all(map(expr_deep_equal, shape, op.output_shape(0))):
                return False
            if any(_axes_in_order(load, op) != list(range(len(shape))) for load in self.reads[reader][s]):
                return False
            s = reader
        return True

    def fusible_consumer(self, s: int) -> int | None:
        found = self.consumers(s)
        if len(found) != 1 or not self.matches_elementwise(s, found[0]):
            return None
        is_cache = self.stages[found[0]].op.name.endswith(".shared")
        return None if is_cache or (self.reduces(s) and self.reduces(found[0])) else found[0]

    def host(self, s: int) -> int | None:
        found = self.consumers(s)
        if len(found) > 1:
            found = list(
                {c if self.stages[c].compute_at == ROOT else (self.replay.attachment(c) or [c])[0] for c in found}
            )
        return found[0] if len(found) == 1 else None

    def common_outer_loops(self, s: int, target: int) -> int:
        def on_edge(producer: int, reader: int) -> int:
            op, loads = self.stages[reader].op, self.reads[reader][producer]
            extents = enumerate(zip(self.stages[producer].op.output_shape(0), op.output_shape(0)))
            same = [
                expr_deep_equal(*pair) and all(_simple_axis(load.indices[at], op) == at for load in loads)
                for at, pair in extents
            ]
            return [*same, False].index(False)

        least: dict[int, float] = {s: math.inf}
        for reader in range(s + 1, target + 1):
            if paths := [
                min(least[p], on_edge(p, reader)) for p in self.reads[reader] if p in least and self.is_compute(reader)
            ]:
                least[reader] = min(paths)
        return int(least.get(target, 0))

    def sizes(self, s: int) -> tuple[float, float]:
        """The products of a stage's spatial and of its reduce extents."""
        op = self.stages[s].op
        return (_points(op.axis), _points(op.reduce_axis)) if self.is_compute(s) else (1, 1)

    def has_step(self, kind: str, s: int) -> bool:
        """Whether a cache or rfactor step was recorded for what is now stage `s`."""
        for step in reversed(self.replay.steps):
            if step.kind == kind and step.stage_id == s:
                return True
            s -= step.kind in INSERTING and step.stage_id < s
        return False

    def has_cross_thread_reduction(self, s: int) -> bool:
        guests = [other for other in range(len(self.stages)) if (self.replay.attachment(other) or [-1])[0] == s]
        loops = (it for at in (s, *guests) for it in self.stages[at].iters)
        return any(it.iter_kind == REDUCE and ANNOTATIONS[it.annotation] == "threadIdx.x" for it in loops)
