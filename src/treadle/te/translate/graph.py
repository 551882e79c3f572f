"""What a schedule computes, apart from any loops: the stages that run, and the box that each covers."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.analysis.region import Extent, bounding_box, interval_of, sweep
from treadle.arith.interval import Interval
from treadle.arith.linear import constant
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError
from treadle.ir.traverse import Visit, Walker, rebuilt, substitute
from treadle.te.schedule import Schedule
from treadle.te.stage import Attach, Stage
from treadle.te.tensor import ComputeOp, PlaceholderOp, Tensor


def whole_box(context: Simplifier, shape: Sequence[ir.Expr]) -> list[Extent]:
    return [Extent(constant(0), context.linear(extent) - 1) for extent in shape]


def axis_ranges(context: Simplifier, op: ComputeOp, box: Sequence[Extent]) -> dict[ir.Var, Interval]:
    """The range of every axis of `op` while it computes `box`."""
    ranges = {axis.var: Interval(*extent) for axis, extent in zip(op.axis, box)}
    ranges.update((axis.var, interval_of(context, axis.range)) for axis in op.reduce_axis)
    return ranges


class Graph:
    """The stages of a schedule that are needed, producers first."""

    def __init__(self, schedule: Schedule, arguments: Sequence[Tensor]) -> None:
        self.schedule, self.context = schedule, Simplifier()
        for stage in schedule.stages:
            self.context.assume_sizes(stage.op.output_shape(0))
        #: Stages whose tensors the caller sees. They are computed in full, at the root.
        self.visible = {stage for stage in schedule.stages if stage.is_output}
        for tensor in arguments:
            if not isinstance(tensor.op, PlaceholderOp):
                self.visible.add(schedule[tensor])
        for stage in schedule.stages:  # these two need the whole tensor as well
            related = [*stage.buffer_mates, *([stage.sibling.host] if stage.sibling else ())]
            if strangers := [other.op.name for other in related if other not in schedule.stages]:
                raise stage.refuse(f"the stage {strangers[0]} belongs to another schedule")
            if stage.buffer_mates:
                self.visible.update((stage, *stage.buffer_mates))
            if stage.sibling:
                self.visible.add(stage)
        #: The box of each stage that any schedule may compute: all that is visible, or that is read.
        self.domain: dict[Stage, list[Extent]] = {}
        self._find_domains()
        self.stages = [stage for stage in schedule.stages if stage in self.domain]
        #: Each stage's operation; run-time checks may replace it.
        self.ops: dict[Stage, Any] = {stage: stage.op for stage in self.stages}
        given = {tensor.identity for tensor in arguments}
        for stage in self.stages:
            self._check_placement(stage)
            if isinstance(stage.op, PlaceholderOp) and stage.op.output(0).identity not in given:
                raise ArgumentError(f"the input {stage.op.name} is read but is not among the arguments; add it")

    def stage_of(self, tensor: Any) -> Stage:
        return self.schedule[tensor]

    def _find_domains(self) -> None:
        context = self.context
        touched: dict[Stage, list[list[Interval]]] = {}
        for stage in reversed(self.schedule.stages):
            shape = stage.op.output_shape(0)
            if stage in self.visible or (stage in touched and not isinstance(stage.op, ComputeOp)):
                self.domain[stage] = whole_box(context, shape)
            elif stage in touched:
                self.domain[stage] = bounding_box(context, shape, touched[stage], clip=True)
            else:
                continue
            if not isinstance(stage.op, ComputeOp):
                for tensor in stage.op.input_tensors:
                    touched.setdefault(self.stage_of(tensor), [])
                    self.visible.add(self.stage_of(tensor))
                continue
            ranges = axis_ranges(context, stage.op, self.domain[stage])
            for load, _ in stage.op.loads():
                reads = touched.setdefault(self.stage_of(load.producer), [])
                if not isinstance(load.producer.op, PlaceholderOp):
                    reads.append([sweep(context, context.linear(index), ranges) for index in load.indices])

    def _check_placement(self, stage: Stage) -> None:
        if stage.attach_type == Attach.ROOT or isinstance(stage.op, PlaceholderOp):
            return
        if not isinstance(stage.op, ComputeOp):
            raise stage.refuse("only a te.compute can be inlined or attached to a loop")
        if stage.is_output:
            raise stage.refuse("an output is computed in full, so it must stay at the root; call compute_root")
        if self.placement(stage) == Attach.INLINE:
            if stage.op.num_outputs > 1:
                raise stage.refuse("only a te.compute with one output can be inlined")
            if stage.op.reduction is not None:
                raise stage.refuse("a reduction cannot be inlined; use compute_at or Schedule.inline_reduction")

    def placement(self, stage: Stage) -> Attach:
        return placement(stage, self.visible)

    def inlined(self, root: Any, keep: Collection[Hashable] = ()) -> Any:
        """`root` with reads of inlined stages replaced by their bodies, but for the tensors in `keep`."""
        return _Inliner(self.schedule, self.visible, self.ops, keep)(root)


def placement(stage: Stage, visible: Collection[Stage]) -> Attach:
    return Attach.ROOT if stage in visible or isinstance(stage.op, PlaceholderOp) else stage.attach_type


def inline_reads(schedule: Schedule, visible: Collection[Stage], root: ir.Expr) -> ir.Expr:
    """`root` with reads of inlined stages replaced by their bodies."""
    return _Inliner(schedule, visible, {}, ())(root)


class _Inliner(Walker):
    def __init__(
        self, schedule: Schedule, visible: Collection[Stage], ops: Mapping[Stage, Any], keep: Collection[Hashable]
    ) -> None:
        super().__init__()
        self.schedule, self.visible, self.ops, self.keep = schedule, visible, ops, keep
        self.done: dict[Hashable, tuple[Any, ir.Expr]] = {}

    def visit_ProducerLoad(self, load: ir.ProducerLoad) -> Visit[ir.Expr]:
        indices = yield from self.each(load.indices)
        stage = self.schedule[load.producer]  # type: ignore[index]
        # Reads at one index share one node, or a chain of stages that each read twice would double each time.
        key = (
            load.producer.identity,
            *(index.value if type(index) is ir.IntImm else (id(index),) for index in indices),
        )
        if key not in self.done:
            value: ir.Expr = rebuilt(load, indices)
            if placement(stage, self.visible) == Attach.INLINE and load.producer.identity not in self.keep:
                op = self.ops.get(stage, stage.op)
                value = yield substitute(op.body[0], {a.var: i.astype(a.var.dtype) for a, i in zip(op.axis, indices)})
            self.done[key] = (indices, value)
        return self.done[key][1]
