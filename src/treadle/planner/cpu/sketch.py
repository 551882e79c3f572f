"""A CPU schedule whose dataflow is settled, and the filling in of each stage that is left.

The rules run in this order: `rewrites`, then inlining and epilogues from `dataflow`, then `fusion`, and last
rfactor for the reductions that stand alone.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from treadle import ir, te
from treadle.arith.linear import Linear
from treadle.ir.op import is_choice
from treadle.ir.traverse import is_pure, pre_order
from treadle.planner.cpu.candidates import Tiling, code_factor, options_for
from treadle.planner.cpu.costs import costs_for
from treadle.planner.cpu.fusion import Fusion, Group
from treadle.planner.cpu.rewrites import rewrite_stages
from treadle.planner.cpu.tiling import apply_tiling
from treadle.planner.dataflow import Dataflow
from treadle.planner.replay import INLINED, ROOT
from treadle.planner.spec import Spec
from treadle.planner.stage_profile import Share, StageProfile
from treadle.planner.state import State, fused
from treadle.te.tensor import ATTENDS
from treadle.te.translate.graph import Graph
from treadle.te.translate.plan import plan_stages


class Variant(NamedTuple):
    """Which choice to take among the rewrites, and among the groups: 0 for the expected best, 1 for the next."""

    rewrite: int = 0
    group: int = 0


class Sketch(NamedTuple):
    """A state, and the profile of each stage that is still to be tiled."""

    state: State
    profiles: dict[int, StageProfile]

    def filled(self, tilings: Sequence[Sequence[Any]]) -> State:
        """The whole state, given the roles and the decisions of each stage."""
        state = self.state.copy()
        for (stage_id, profile), tiling in zip(self.profiles.items(), tilings):
            apply_tiling(state, stage_id, profile, *tiling[:2])
        return state


def _only_pads(op: te.ComputeOp) -> bool:
    """Whether the stage is one read under a test of its indices, which costs nothing once the edges are peeled."""
    if not is_choice(op.body[0]):
        return False
    test, read, fill = op.body[0].children()
    return is_pure(test) and type(read) is ir.ProducerLoad and isinstance(fill, ir.IntImm | ir.FloatImm)


class _Flow(Dataflow):
    def pays_to_inline(self, origin: te.Operation, op: te.ComputeOp, repeats: float, work: float) -> bool:
        uses, costs = self.uses.get(origin, ()), costs_for(self.spec.machine)
        if origin in self.constant and work > 0 and any(use.host not in self.constant for use in uses):
            return False
        if origin in self.unpacking and len(uses) == 1:  # it is then packed, a panel at a time
            return True
        if _only_pads(op) and repeats <= costs.padding_repeats:
            return True
        feeds_reduction = any(self.state[use.host].op.reduce_axis for use in uses)
        if feeds_reduction and repeats > 1 + 1e-9:  # a plain view or cast can be packed; more would sit in the hot loop
            indices = [index for load, _ in op.loads() for index in load.indices]
            is_view = all(isinstance(index, ir.Var | ir.IntImm) for index in indices)
            if all(self.points[use.host] <= self.size(op.axis) for use in uses):  # each reader passes through it once
                is_view = all(isinstance(atom.expr, ir.Var) for i in indices for atom in self.context.linear(i).terms)
            return work <= 1 and is_view and not any(map(is_choice, pre_order(op.body[0])))
        return (repeats - 1) * work <= costs.store_work


def _form_group(state: State, host: te.Stage, group: Group) -> None:
    """Give the host one outermost loop over the tasks, and attach the members to it."""
    position = state.schedule.stages.index
    s = position(host)
    iters = list(state.stages[s].iters)
    outer = []
    for axis, size in group.tiles.items():
        task, iters[axis] = state.split(s, iters[axis], [size])
        outer.append(task)
    state.reorder(s, [*outer, *iters])
    task = fused(state, s, outer)
    task = state.parallel(s, task) if group.is_parallel else task
    for member in group.members:
        state.compute_at(position(member), s, task)


def _extent(size: Linear) -> ir.Expr:
    """With no cast around a wide size, which would hide it from the hints."""
    return size.to_expr("int64" if any(var.dtype == "int64" for var in size.variables) else "int32")


def _fuse_stages(flow: Dataflow, rank: int) -> dict[te.Operation, Share]:
    """Form the groups, and give the share of each of their stages."""
    state = flow.state
    schedule, groups = state.schedule, dict[te.Stage, Group]()
    fusion = Fusion(state, flow.stages(state, flow.visible), flow.stages(state, flow.constant), flow.spec)
    for host in reversed(schedule.stages):
        if host in fusion.free:
            options = fusion.groups(host)
            if (group := options[min(rank, len(options) - 1)]).members:
                fusion.free.difference_update(group.members)
                _form_group(state, host, groups.setdefault(host, group))
    plans = plan_stages(Graph(schedule, flow.spec.tensors)) if groups else {}
    shares = {}
    for host, group in groups.items():
        members = [member for member in group.members if member in plans]
        boxes = {m.origin_op: [_extent(extent.size) for extent in plans[m].box] for m in members}
        own = [ir.const(group.tiles[at]) if at in group.tiles else n for at, n in enumerate(host.op.output_shape(0))]
        threads = flow.spec.threads if group.is_parallel else 1
        for stage in (host, *members):
            extents = boxes.get(stage.origin_op, own)
            shares[stage.origin_op] = Share(extents, boxes, -(-group.tasks // threads), stage is host)
        for member in members:  # a state forgets the ranges of an attached stage
            s, ranges = schedule.stages.index(member), (ir.Range(_extent(loop.extent)) for loop in plans[member].loops)
            iters = tuple(dataclasses.replace(it, range=dom) for it, dom in zip(state.stages[s].iters, ranges))
            state.stages[s] = dataclasses.replace(state.stages[s], iters=iters)
    return shares


def _cycles(flow: Dataflow, state: State, *stages: int) -> float:
    spec = flow.spec
    return sum(
        options_for(flow.profile(state, s), spec.machine, spec.threads)[0].tiling.estimate.elapsed for s in stages
    )


def _factor_reductions(flow: Dataflow) -> None:
    """Rfactor the reductions that have too few results to share among threads."""
    threads = flow.spec.threads
    for s, stage in reversed(list(enumerate(flow.state.stages))):
        if (
            stage.compute_at != ROOT
            or stage.origin in flow.shares
            or stage.origin in flow.constant
            or not isinstance(stage.op, te.ComputeOp)
            or type(stage.op.body[0]) is not ir.Reduce
        ):
            continue
        profile = flow.profile(flow.state, s)
        if threads == 1 or not profile.can_factor or not profile.reduce:
            continue
        axis = profile.axes[profile.reduce[0]]
        if axis.extent < 64 * threads or profile.points(profile.spatial) > 16 * axis.extent:
            continue
        trial = flow.state.copy()
        whole = fused(trial, s, [stage.iters[at] for at in axis.members])
        parts = next((n for n in range(threads, 8 * threads + 1, threads) if axis.extent % n == 0), threads)
        trial.rfactor(s, trial.split(s, whole, [parts], inner_to_outer=False)[0], 0)
        if _cycles(flow, trial, s, s + 1) < costs_for(flow.spec.machine).factored * _cycles(flow, flow.state, s):
            flow.state = trial


def make_sketch(spec: Spec, variant: Variant = Variant()) -> Sketch:  # noqa: B008
    flow = _Flow(spec)
    rewrite_stages(flow.state, flow.constant, spec, variant.rewrite)
    flow.find_constants()
    flow.inline()
    flow.fuse_epilogues()
    flow.shares = _fuse_stages(flow, variant.group)
    _factor_reductions(flow)
    stages = enumerate(flow.state.stages)
    tiled = [s for s, stage in stages if stage.compute_at != INLINED and isinstance(stage.op, te.ComputeOp)]
    if any(ATTENDS in stage.origin.attrs for stage in flow.state.stages):
        for s in (s for s in tiled if flow.state.stages[s].op.reduce_axis):
            flow.state.call("skip_masked", s)
    return Sketch(flow.state, {s: flow.profile(flow.state, s) for s in tiled})


def best_tilings(sketch: Sketch, spec: Spec) -> list[Tiling]:
    """Code is weighed against the time of the whole kernel, so a stage that takes little of that gets little code."""
    costs, profiles = costs_for(spec.machine), sketch.profiles.values()
    listed = [options_for(profile, spec.machine, spec.threads) for profile in profiles]
    times = [
        options[0].tiling.estimate.elapsed * (costs.seldom if profile.is_seldom else 1)
        for profile, options in zip(profiles, listed)
    ]
    total = sum(time for profile, time in zip(profiles, times) if not profile.is_prepared)
    return [
        min(options, key=lambda x: x.score * code_factor(x.instructions * total / time, spec.machine)).tiling
        for options, time in zip(listed, times)
    ]
