"""What a schedule computes, apart from any loops: the stages that run, and the box that each covers."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from treadle import ir
from treadle.analysis.region import Extent, bounding_box, interval_of, sweep
from treadle.arith.interval import Interval
from treadle.arith.linear import constant
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError
from treadle.ir.traverse import Visit, Walker, rebuilt, substitute
from treadle.te.groups import recurrent, with_feeders
from treadle.te.intrin import TensorComputeOp
from treadle.te.matrices import PADDED
from treadle.te.scan import ScanOp
from treadle.te.serial import SerialOp
from treadle.te.stage import Attach, Stage
from treadle.te.tensor import ComputeOp, PlaceholderOp, Tensor
from treadle.te.translate.copies import limit_copies

if TYPE_CHECKING:
    from treadle.te.schedule import Schedule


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
        #: The scans in use; for each of their state placeholders, and each stage in a time loop, the scan's stage.
        self.scans = {stage: stage.op for stage in schedule.stages if isinstance(stage.op, ScanOp)}
        self.states = {t.op: stage for stage, scan in self.scans.items() for t in scan.state_placeholder}
        self.cell_of: dict[Stage, Stage] = {}
        #: The inits that only their scan needs, and that are therefore computed straight into its result.
        self.direct_inits: set[Stage] = set()
        if self.scans:
            self._find_cells(arguments)
        #: The box of each stage that any schedule may compute: all that is visible, or that is read.
        self.domain: dict[Stage, list[Extent]] = {}
        self._find_domains()
        self.stages = [stage for stage in schedule.stages if stage in self.domain]
        #: Each stage's operation; run-time checks may replace it.
        self.ops: dict[Stage, Any] = {stage: stage.op for stage in self.stages}
        self.scans = {stage: scan for stage, scan in self.scans.items() if stage in self.domain}
        given = {tensor.identity for tensor in arguments}
        for stage in self.stages:
            self._check_placement(stage)
            if self.is_input(stage.op) and stage.op.output(0).identity not in given:
                raise ArgumentError(f"the input {stage.op.name} is read but is not among the arguments; add it")
        limit_copies(stage for stage in self.stages if placement(stage, self.visible) == Attach.INLINE)

    def stage_of(self, tensor: Any) -> Stage:
        return self.schedule[tensor]

    def is_input(self, op: Any) -> bool:
        """Whether the caller supplies the operation's tensor."""
        return isinstance(op, PlaceholderOp) and op not in self.states

    def _find_cells(self, arguments: Sequence[Tensor]) -> None:
        sources = self.schedule.sources()
        for tensor in arguments:
            if tensor.op in self.states:
                name = self.states[tensor.op].name
                raise ArgumentError(f"{tensor.name} is a state of {name}, not an argument; pass the result of {name}")
        for scan in self.scans.values():
            inits = [self.stage_of(tensor) for tensor in scan.init]
            for init in inits:
                is_private = inits.count(init) == sum(init in read for read in sources.values()) == 1
                if is_private and isinstance(init.op, ComputeOp) and init.op.num_outputs == 1:
                    self.direct_inits.update({init} - self.visible - {self.stage_of(t) for t in scan.update})
            self.visible.update(inits)
        for stage, scan in self.scans.items():
            cell, group = recurrent(sources, stage), self.stage_of(scan.update[0]).enclosing()
            for member in (member for member in sources if member in cell):
                if member in self.visible or not isinstance(member.op, ComputeOp):
                    raise member.refuse(
                        f"it depends on a step of {scan.name}, so it must be a te.compute that only serves the "
                        f"updates; elsewhere, use the result of {scan.name}"
                    )
            own = next(g for g in group if g.is_cell)
            cell = with_feeders(sources, cell, lambda s: own in s.enclosing() and s not in self.visible)  # noqa: B023
            self.cell_of.update(dict.fromkeys(cell, stage))

    def _scan_domains(self, scan: ScanOp) -> None:
        """The updates cover the steps of the time loop, and an init no more steps than there are."""
        context = self.context
        first, last = context.linear(scan.init[0].shape[0]), context.linear(scan.update[0].shape[0]) - 1
        for init, update in zip(scan.init, scan.update):
            self.domain[self.stage_of(update)] = [Extent(first, last), *whole_box(context, update.shape[1:])]
            if self.stage_of(init) in self.direct_inits:
                steps = Extent(constant(0), context.minimum(first - 1, last))
                self.domain[self.stage_of(init)] = [steps, *whole_box(context, init.shape[1:])]

    def _find_domains(self) -> None:
        context = self.context
        touched: dict[Stage, list[list[Interval]]] = {}
        #: Stages that are inlined into a serial operation, which may read any element.
        in_serial: set[Stage] = set()
        for stage in reversed(self.schedule.stages):
            shape = stage.op.output_shape(0)
            if stage in self.domain:  # a scan has set it
                pass
            elif stage in self.direct_inits:  # of a scan that nothing needs
                continue
            elif (
                stage in self.visible
                or stage in in_serial
                or (stage in touched and (not isinstance(stage.op, ComputeOp) or PADDED in stage.op.attrs))
            ):
                self.domain[stage] = whole_box(context, shape)
            elif stage in touched:
                self.domain[stage] = bounding_box(context, shape, touched[stage], clip=True)
                if isinstance(stage.op, TensorComputeOp):  # its intrinsic fills the last dimensions whole
                    named = stage.op.schedulable_ndim
                    self.domain[stage][named:] = whole_box(context, shape[named:])
            else:
                continue
            if isinstance(stage.op, ScanOp):
                self._scan_domains(stage.op)
                continue
            inlines = isinstance(stage.op, SerialOp) or (stage in in_serial and stage not in self.visible)
            if inlines or not isinstance(stage.op, ComputeOp):
                for source in map(self.stage_of, stage.op.input_tensors):
                    touched.setdefault(source, [])
                    (in_serial if inlines and source.attach_type == Attach.INLINED else self.visible).add(source)
                continue
            ranges = axis_ranges(context, stage.op, self.domain[stage])
            for load, _ in stage.op.loads():
                reads = touched.setdefault(self.stage_of(load.producer), [])
                if not isinstance(load.producer.op, PlaceholderOp):
                    reads.append([sweep(context, context.linear(index), ranges) for index in load.indices])

    def _check_placement(self, stage: Stage) -> None:
        if self.scans and (stage.sibling or stage.buffer_mates):
            raise stage.refuse("compute_with and share_buffer_with cannot be used in a schedule that has a scan")
        if self._holder(stage).attach_type == Attach.ROOT or isinstance(stage.op, PlaceholderOp):
            return
        if not isinstance(stage.op, ComputeOp):
            raise stage.refuse("only a te.compute can be inlined or attached to a loop")
        if stage.is_output:
            raise stage.refuse("an output is computed in full, so it must stay at the root; call compute_root")
        if self.placement(stage) == Attach.INLINE:
            if isinstance(stage.op, TensorComputeOp):
                raise stage.refuse("a call of an intrinsic cannot be inlined")
            if stage.op.reduction is not None:
                raise stage.refuse("a reduction cannot be inlined; use compute_at or Schedule.inline_reduction")

    def placement(self, stage: Stage) -> Attach:
        """Where the stage runs: at the root, inlined, or at the axis that `attachment` gives."""
        own = placement(stage, self.visible)
        if own == Attach.INLINE or stage in self.visible or isinstance(stage.op, PlaceholderOp):
            return own
        is_attached = stage in self.cell_of or self._holder(stage).attach_type != Attach.ROOT
        return Attach.AT_AXIS if is_attached else Attach.ROOT

    def _holder(self, stage: Stage) -> Stage:
        """The stage itself or, if it was left at the root, the first group of the user's around it that was not."""
        groups = itertools.takewhile(lambda g: not g.is_cell or stage not in self.cell_of, stage.enclosing())
        return next((s for s in (stage, *(g for g in groups if not g.is_cell)) if s.attach_type != Attach.ROOT), stage)

    def attachment(self, stage: Stage) -> tuple[Stage, ir.IterVar]:
        """The stage and the axis at which an attached stage is computed."""
        holder = self._holder(stage)
        if holder.attach_stage is not None and holder.attach_ivar is not None:
            return holder.attach_stage, holder.attach_ivar
        return self.cell_of[stage], self.cell_of[stage].leaf_iter_vars[-1]

    def inlined(self, root: Any, keep: Collection[Hashable] = ()) -> Any:
        """`root` with reads of inlined stages replaced by their bodies, but for the tensors in `keep`."""
        return _Inliner(self.schedule, self.visible, self.ops, keep)(root)


def placement(stage: Stage, visible: Collection[Stage]) -> Attach:
    if stage in visible or isinstance(stage.op, PlaceholderOp):
        return Attach.ROOT
    return Attach.INLINE if stage.attach_type == Attach.INLINED else stage.attach_type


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
                body = op.body[load.producer.value_index]  # type: ignore[attr-defined]
                value = yield substitute(body, {a.var: i.astype(a.var.dtype) for a, i in zip(op.axis, indices)})
            self.done[key] = (indices, value)
        return self.done[key][1]
