"""Bound inference: each stage's loops, and the box that it computes at the place where it is attached."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from treadle import ir
from treadle.analysis.region import Extent, guarded_loads, sweep
from treadle.analysis.threads import SHARED_SCOPES, is_block, scope_under, shares
from treadle.arith.interval import Interval, hull, span_of
from treadle.arith.linear import Linear, constant, leaf
from treadle.arith.simplify import Simplifier
from treadle.ir import IterVar
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import replace_nodes, variables
from treadle.te.intrin import TensorComputeOp
from treadle.te.matrices import PADDED
from treadle.te.reducer import condition_for_reduction
from treadle.te.relations import (
    Fuse,
    extents_down,
    leaves_below,
    overrun,
    oversized,
    values_down,
    values_up,
    whole_axes,
)
from treadle.te.scan import ScanOp
from treadle.te.stage import Attach, Pack, Stage
from treadle.te.tensor import ComputeOp, PlaceholderOp
from treadle.te.translate.graph import Graph
from treadle.te.wide import counter_type

#: The box of a gather may be as wide as its index's type. Past this size, it is cut down to the tensor's.
MAX_GATHERED = 256


@dataclass(eq=False)
class Loop:
    """One leaf of a stage. It runs from 0; a loop of one step is left out of the IR."""

    axis: IterVar
    var: ir.Var
    extent: Linear
    #: Set once the variable is in use, in case the extent turns out to be 1 later.
    is_kept: bool = False
    #: The tag of the GPU threads that it is bound to.
    thread: str = ""
    #: How many copies it keeps of the shared buffers filled in it, if more than one.
    pipeline: int = 0

    @property
    def is_unit(self) -> bool:
        return self.extent.value == 1 and not self.is_kept

    @property
    def value(self) -> Linear:
        return constant(0) if self.is_unit else leaf(self.var)

    @property
    def reduces(self) -> bool:
        return self.axis.iter_type == IterVar.CommReduce

    @property
    def interval(self) -> Interval:
        return Interval(constant(0), None if self.extent.is_data else self.extent - 1)


class Guard(NamedTuple):
    """A point is computed only where `form >= 0`. `leaves` are the loops of the axis that it protects."""

    form: Linear
    leaves: set[IterVar]
    reduces: bool


class Read(NamedTuple):
    """A read by `reader`, in terms of its axes, which happens inside `depth` of its own loops."""

    reader: Plan
    indices: Sequence[ir.Expr]
    depth: int


class Panel(NamedTuple):
    """Loads at one index that are to be packed inside `depth` of the stage's loops."""

    pack: Pack
    loads: list[Any]
    depth: int


class Plan:
    """The loops of one stage. `path` lists the loops of other stages around them."""

    def __init__(self, graph: Graph, stage: Stage, path: list[Loop], box: Sequence[Extent]) -> None:
        self.graph, self.stage, self.path, self.box = graph, stage, path, box
        self.context = context = graph.context
        self.scope = scope_under(stage.scope, (loop.thread for loop in path))
        packed = {pack.tensor.identity for pack in stage.packs}
        op: ComputeOp = graph.ops[stage]
        if isinstance(stage.op, ScanOp):  # it has loops, and computes nothing itself
            op = ComputeOp(op.name, op.tag, op.attrs, [stage.op.scan_axis], [ir.ZERO])
        self.op = op = op.replace(body=op.map_body(lambda body: graph.inlined(body, packed)))
        self.reduction = op.reduction
        #: The axes as the stage knows them, and the ranges that inlining has left the reduction's with.
        self.roots = stage.all_iter_vars[: len(op.axis) + len(op.reduce_axis)]
        self.reduce_roots = self.roots[len(op.axis) :]
        ranges = [graph.inlined(axis.range) for axis in op.reduce_axis]
        self.starts = dict(zip(self.roots, [*(e.low for e in box), *(context.linear(r.min) for r in ranges)]))
        sizes = [*(e.size for e in box), *(context.linear(r.extent) for r in ranges)]
        axes = {axis.var for axis in self.roots}
        #: Whether the range of a reduction depends on data or on another axis.
        self.is_ragged = any(x.is_data or not axes.isdisjoint(x.variables) for x in (*sizes, *self.starts.values()))
        if self.is_ragged and self.mixes_axes:
            raise stage.refuse("a reduction whose range varies cannot be fused with a spatial axis")
        bound = [axis for axis, attr in stage.iter_var_attrs.items() if attr.bind_thread is not None]
        if gone := [axis.var.name for axis in bound if not any(axis is own for own in stage.leaf_iter_vars)]:
            raise stage.refuse(f"loop {gone[0]} was bound to threads and then split or fused; bind its parts instead")
        self.extents = extents_down(context, stage.relations, dict(zip(self.roots, sizes)), bound)
        if fault := oversized(stage.relations, self.extents):
            raise stage.refuse(fault)
        self.loops = [self._loop(axis) for axis in stage.leaf_iter_vars]
        self.accumulator_depth = self._accumulator_depth()
        forced = self._keep_outer_reduction_loops_running()
        with context.scope():
            enter(context, self.loops)
            offsets = values_up(context, stage.relations, self.extents, {loop.axis: loop.value for loop in self.loops})
        self.fusions = self._name_fusions()
        self.values = self._axis_values(offsets)
        for loop in self.loops:
            loop.is_kept = bool(loop.extent.terms)
            loop.extent = context.substitute(loop.extent, self.values)
        limits = [
            (axis, self.extents[axis] - 1 - offsets[axis])
            for axis in (*overrun(context, stage.relations, self.extents), *forced)
        ]
        #: Those of the limits that keep it inside its box. The rest keep it inside its domain.
        self.box_limits = list(limits)
        for axis, own, (low, high) in zip(op.axis, box, graph.domain[stage]):
            if own.low.key != low.key or own.high.key != high.key:
                limits += [(axis, self.values[axis.var] - low), (axis, high - self.values[axis.var])]
        self.guards = self.guards_for(limits)
        self.panels = [panel for pack in stage.packs for panel in self._panels(pack)]

    def _loop(self, axis: IterVar) -> Loop:
        extent = self.extents[axis]
        dtype = counter_type(axis.var.dtype, self.extents.values())
        attr = self.stage.attr(axis)
        tag = "" if attr.bind_thread is None else attr.bind_thread.thread_tag
        extent = constant(0) if (extent.value or 0) < 0 else extent  # as a strided read by an empty stage gives
        return Loop(axis, ir.Var(axis.var.name, dtype), extent, thread=tag, pipeline=attr.pipeline)

    @property
    def first_reduction_depth(self) -> int:
        return next((at for at, loop in enumerate(self.loops) if loop.reduces), len(self.loops))

    @property
    def has_epilogue(self) -> bool:
        reduction, body = self.reduction, self.op.body
        return reduction is not None and (type(body[0]) is not ir.Reduce or len(body) != len(reduction.source))

    def _accumulator_depth(self) -> int | None:
        """How many loops stand outside the accumulator. An epilogue needs one, asked for or not."""
        if self.stage.accumulator is None:
            return self.first_reduction_depth if self.has_epilogue else None
        below = leaves_below(self.stage.relations, [self.stage.accumulator.across])
        return min(at for at, loop in enumerate(self.loops) if loop.axis in below)

    @property
    def is_compensated(self) -> bool:
        return self.stage.accumulator is not None and self.stage.accumulator.is_compensated

    @property
    def store_depth(self) -> int:
        """How many loops stand around the statement that stores a reduction's results."""
        if self.accumulator_depth is None:
            return self.first_reduction_depth
        return (
            min(self.accumulator_depth, self.first_reduction_depth) if self.is_compensated else self.accumulator_depth
        )

    def _keep_outer_reduction_loops_running(self) -> list[IterVar]:
        """Results are stored inside these loops, so even an empty reduction must enter them once."""
        outer = [loop for loop in self.loops[: self.store_depth] if loop.reduces]
        empty = [loop for loop in outer if not self.context.proves(loop.extent - 1)]
        for loop in empty:
            loop.extent = self.context.maximum(loop.extent, constant(1))
        return [root for root in self.reduce_roots if any(loop.axis in self.leaves_of([root]) for loop in empty)]

    def leaves_of(self, axes: Iterable[IterVar]) -> set[IterVar]:
        return leaves_below(self.stage.relations, list(axes))

    def roots_in(self, x: ir.Expr) -> list[IterVar]:
        """The axes that a part of the body varies with, also where it names them by their fusion."""
        used = set(variables(x))
        used.update(*(form.variables for axis, form in self.fusions.items() if axis.var in used))
        return [axis for axis in self.roots if axis.var in used]

    def _axis_values(self, offsets: dict[IterVar, Linear]) -> dict[ir.Var, Linear]:
        values: dict[ir.Var, Linear] = {}
        for axis in self.roots:  # a reduction's range may use the axes before it
            values[axis.var] = self.context.substitute(self.starts[axis] + offsets[axis], values)
        for axis, form in self.fusions.items():
            values[axis.var] = offsets[axis] if axis in offsets else self.context.substitute(form, values)
        return values

    def _name_fusions(self) -> dict[IterVar, Linear]:
        """Where a padded matrix is read at just the value of a fused axis, let that axis be the index.

        Taking the axis apart and putting it together again is more than the simplifier can always undo.
        """
        context, op = self.context, self.op
        loads = [load for load, _ in op.loads() if PADDED in load.producer.op.attrs]
        if not loads or self.reduction is not None or any(start.value != 0 for start in self.starts.values()):
            return {}
        forms = values_down(context, self.stage.relations, self.extents, {axis: leaf(axis.var) for axis in op.axis})
        fusions = {step.fused: forms[step.fused] for step in self.stage.relations if isinstance(step, Fuse)}
        names = {form.key: axis for axis, form in fusions.items() if len(form.terms) > 1}
        indices = {id(i): names.get(context.linear(i).key) for load in loads for i in load.indices}
        found = {key: axis for key, axis in indices.items() if axis is not None}
        swaps = {key: axis.var for key, axis in found.items()}
        self.op = op.replace(body=op.map_body(lambda body: replace_nodes(body, swaps)))
        return {axis: fusions[axis] for axis in found.values()}

    def guards_for(self, limits: Sequence[tuple[IterVar, Linear]]) -> list[Guard]:
        guards: dict[Any, Guard] = {}
        context = self.context
        for axis, limit in sorted(limits, key=lambda pair: pair[0].iter_type):
            form, leaves = context.substitute(limit, self.values), self.leaves_of([axis])
            with context.scope():
                # Only its own loops: the guard is also used where the others may be empty.
                enter(context, [loop for loop in self.loops if loop.axis in leaves])
                if not context.proves(form):
                    guards.setdefault(
                        (form.key, axis.iter_type), Guard(form, leaves, axis.iter_type == IterVar.CommReduce)
                    )
        return list(guards.values())

    def _panels(self, pack: Pack) -> list[Panel]:
        reduction, name = self.reduction, pack.tensor.name
        depth = 0 if pack.at is None else self.stage.depth_inside(pack.at)
        panels: list[Panel] = []
        conditional = set()
        for part in self.op.body if reduction is None else reduction.source:
            for load, conditions in guarded_loads(part):
                if load.producer.same_as(pack.tensor):
                    at = next(
                        (at for at, p in enumerate(panels) if expr_deep_equal(p.loads[0].indices, load.indices)),
                        len(panels),
                    )
                    panels += [Panel(pack, [], depth)] * (at == len(panels))
                    panels[at].loads.append(load)
                    if conditions or (reduction is not None and not ir.is_const(reduction.condition, 1)):
                        conditional.add(at)
        chosen = range(len(panels)) if pack.read is None else [pack.read]
        if not panels or not all(0 <= at < len(panels) for at in chosen):
            raise self.stage.refuse(
                f"cannot pack {name} as asked: the stage reads it at {len(panels)} distinct indices"
            )
        if conditional.intersection(chosen):
            raise self.stage.refuse(
                f"cannot pack {name}, which is read under a condition; put the condition in a stage of its own, "
                "inline that, and pack it"
            )
        return [panels[at] for at in chosen]

    def reads(self) -> Iterable[tuple[Any, int]]:
        """Every load, once all inlining is done, with the number of the stage's loops around it."""
        inner, reduction = len(self.loops), self.reduction
        parts: list[tuple[Any, int]] = [(body, inner) for body in self.op.body]
        if reduction is not None:
            outer = 0 if self.mixes_axes else self.store_depth
            parts = [(part, outer) for part in (self.op.body[0], *reduction.init)]
            early = [*(axis.range for axis in reduction.axis), condition_for_reduction(self.op)]
            parts += [(part, min(outer, self.first_reduction_depth)) for part in early if part is not None]
            parts += [(part, inner) for part in (*reduction.source, reduction.condition)]
        packed = {
            id(inside): panel.depth
            for panel in sorted(self.panels, key=lambda panel: -panel.depth)  # of two panels, the outer one counts
            for load in panel.loads
            for inside, _ in guarded_loads(load)
        }
        for part, depth in parts:
            for load, _ in guarded_loads(part, into_reductions=False):
                at = min(depth, packed.get(id(load), depth))
                yield from ((inner_load, at) for inner_load, _ in guarded_loads(self.graph.inlined(load)))

    @property
    def mixes_axes(self) -> bool:
        """Whether a spatial and a reduction axis have been fused."""
        return not self.leaves_of(self.op.axis).isdisjoint(self.leaves_of(self.reduce_roots))

    def touched(self, indices: Sequence[ir.Expr], fixed: int, spanned: Collection[Loop] = ()) -> list[Interval]:
        """The values of `indices` while the loops around the stage's body run: the `spanned`, and all after `fixed`."""
        context, relations = self.context, self.stage.relations
        still = {loop for loop in (*self.path, *self.loops)[:fixed] if loop not in spanned}
        outer, own_still = [x for x in self.path if x not in still], [x for x in self.loops if x in still]
        ranges = {loop.var: loop.interval for loop in outer}
        whole = whole_axes(relations, [loop.axis for loop in self.loops if loop not in still])
        # An axis that runs in full stands for its loops, which may overshoot it.
        running = [Loop(axis, axis.var.fresh(), self.extents[axis]) for axis in whole]
        running.sort(key=lambda loop: loop.reduces)
        with context.scope():
            enter(context, [*outer, *own_still, *running])
            known = {loop.axis: loop.value for loop in (*own_still, *running)}
            values = self._axis_values(values_up(context, relations, self.extents, known))
            for loop in running:
                loop.extent = context.substitute(loop.extent, values)
            ranges.update((loop.var, loop.interval) for loop in running)
            return [sweep(context, context.substitute(context.linear(index), values), ranges) for index in indices]


def enter(context: Simplifier, loops: Iterable[Loop]) -> None:
    for loop in loops:
        context.confine(loop.var, constant(0), loop.extent - 1)


def _attachment_path(graph: Graph, stage: Stage, plans: dict[Stage, Plan], reads: Sequence[Read]) -> list[Loop]:
    parent, axis = graph.attachment(stage)
    where = f"it is computed at {parent.op.name}'s loop {axis.var.name}"
    if parent not in plans:
        raise stage.refuse(f"{where}, but {parent.op.name} is inlined, or is not computed from it")
    path = plans[parent].path + plans[parent].loops[: parent.depth_inside(axis)]
    for read in reads:
        around = read.reader.path + read.reader.loops[: read.depth]
        if around[: len(path)] != path:
            shared = [a.var.name for a, b in zip(around, path) if a is b]
            advice = f"attach it at {shared[-1]} or further out" if shared else "call compute_root"
            packs = (panel for panel in read.reader.panels if panel.depth == read.depth)
            verb = "packs" if any(graph.stage_of(panel.pack.tensor) is stage for panel in packs) else "reads"
            raise stage.refuse(f"{where}, but {read.reader.op.name} {verb} it outside that loop; {advice}")
    return path


def _needed_box(graph: Graph, stage: Stage, path: list[Loop], reads: Sequence[Read]) -> list[Extent]:
    """What the readers need in one iteration of `path`. Its size is the same in every iteration.

    A shared stage serves all the threads of a block at once.
    """
    context, box = graph.context, []
    outer = {loop.var: loop.interval for loop in path}
    spanned = [loop for loop in path if shares(stage.scope, loop.thread)]
    touched = [read.reader.touched(read.indices, len(path), spanned) for read in reads]
    # A block's tile of a padded matrix keeps its padding, even if it is the only one along an axis.
    is_padded = PADDED in stage.op.attrs and all(is_block(loop.thread) for loop in path)
    for domain, intervals, indices in zip(graph.domain[stage], zip(*touched), zip(*(read.indices for read in reads))):
        low, high = hull(context, intervals)
        size = low and high and span_of(context, low, high, outer)
        if (
            low is None
            or size is None
            or size.is_data
            or context.proves(size - domain.size)
            or (is_padded and not low.terms)
        ):
            box.append(domain)
        elif context.bounds(size)[0] > MAX_GATHERED and any(context.linear(index).is_data for index in indices):
            low = context.maximum(low, domain.low)
            box.append(Extent(low, low + context.minimum(size, domain.size) - 1))
        else:
            box.append(Extent(low, low + size - 1))
    if isinstance(stage.op, TensorComputeOp):
        box[stage.op.schedulable_ndim :] = graph.domain[stage][stage.op.schedulable_ndim :]
    return box


def plan_stages(graph: Graph) -> dict[Stage, Plan]:
    """Plan every computed stage that is not inlined, readers before producers."""
    plans: dict[Stage, Plan] = {}
    reads: dict[Stage, list[Read]] = {}
    for stage in reversed(graph.stages):
        placement = graph.placement(stage)
        if placement == Attach.INLINE or not isinstance(stage.op, ComputeOp | ScanOp):
            continue
        is_needed = stage in reads or stage in graph.visible or stage in graph.scans
        if not is_needed and stage.attach_type != Attach.SCAN_UPDATE:  # read only in an index that inlining dropped
            continue
        path = _attachment_path(graph, stage, plans, reads.get(stage, ())) if placement == Attach.AT_AXIS else []
        with graph.context.scope():
            enter(graph.context, path)
            box = graph.domain[stage]
            if isinstance(stage.op, ScanOp):
                box = graph.domain[graph.stage_of(stage.op.update[0])][:1]
            elif stage.attach_type == Attach.SCAN_UPDATE:
                (now,) = plans[graph.cell_of[stage]].values.values()
                box = [Extent(now, now), *box[1:]]
            elif path:
                box = _needed_box(graph, stage, path, reads[stage])
            plan = plans[stage] = Plan(graph, stage, path, box)
        if stage.is_double_buffered and plan.scope in SHARED_SCOPES and any(loop.thread for loop in path):
            path[-1].pipeline = path[-1].pipeline or 2
        for load, depth in plan.reads():
            if not isinstance(load.producer.op, PlaceholderOp):
                reads.setdefault(graph.stage_of(load.producer), []).append(Read(plan, load.indices, depth))
    return plans
