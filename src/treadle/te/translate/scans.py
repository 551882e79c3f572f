"""A scan's time loop, and the proof that each step reads only steps that are finished.

    S[0, i] = init[0, i]
    for t in 1..T:
      cell[i] = f(S[t - 1, i])
      S[t, i] = g(cell[i])

A state, its update and the result are one buffer. So is the init, unless something else needs it: then it is
copied in.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping

from treadle import ir
from treadle.analysis.threads import bound_loop, thread_tag
from treadle.arith.linear import leaf
from treadle.arith.simplify import Simplifier
from treadle.ir import op
from treadle.ir.printer import brief
from treadle.ir.traverse import statements, variables
from treadle.te.scan import ScanOp
from treadle.te.stage import Stage
from treadle.te.tensor import Tensor
from treadle.te.translate.checks import axis_loops, conditional_reads
from treadle.te.translate.graph import Graph
from treadle.te.translate.nest import Nest
from treadle.te.translate.plan import Plan, enter


def _check_reads(plan: Plan, scan: ScanOp, clock: Plan) -> None:
    context, stage, now = plan.context, plan.stage, clock.values[scan.scan_axis.var]
    states, updates = ({tensor.identity for tensor in role} for role in (scan.state_placeholder, scan.update))
    loops = axis_loops(plan.graph, stage, plan.op)
    for load, conditions, depth in conditional_reads(plan.op.replace(body=plan.op.map_body(plan.graph.inlined))):
        is_state = load.producer.identity in states
        if not is_state and load.producer.identity not in updates:
            continue
        if plan.path[: len(clock.loops)] != clock.loops:
            raise stage.refuse(f"it reads {load.producer.name}, so it must stay inside all loops of {scan.name}")
        with context.scope():
            enter(context, plan.path)
            for loop in loops[:depth]:
                context.confine(*loop)
            for axis, (low, high) in zip(plan.op.axis, plan.box):
                context.assume(leaf(axis.var) - low)
                context.assume(high - leaf(axis.var))
            with context.given(op.conjunction(conditions)):
                step = context.linear(load.indices[0])
                limits = [now - 1 - step] if is_state else [now - step, step - clock.box[0].low]
                if all(map(context.proves, limits)):
                    continue
        if is_state:
            raise stage.refuse(
                f"its read {brief(load)} is not known to be of an earlier step of {scan.name}; "
                "index the state by t - 1 or less, and inline a stage that is read at several steps"
            )
        raise stage.refuse(f"its read {brief(load)} may be of a step that {scan.name} has not updated; read the state")


def check_steps(graph: Graph, plans: Mapping[Stage, Plan]) -> None:
    """Refuse a read of a step that is not finished when it happens."""
    for stage, scan in graph.scans.items():
        for member, plan in plans.items():
            if graph.cell_of.get(member) is stage:
                _check_reads(plan, scan, plans[stage])


def aliases(graph: Graph) -> dict[Hashable, Tensor]:
    """For each tensor that lives in the buffer of a scan's result, that result."""
    found = {}
    for scan in graph.scans.values():
        for result, init, *others in zip(scan.outputs(), scan.init, scan.update, scan.state_placeholder):
            in_place = [init] * (graph.stage_of(init) in graph.direct_inits)
            found.update({tensor.identity: result for tensor in (*in_place, *others)})
    return found


def _copied_in(init: Tensor, buffer: ir.Buffer) -> ir.Stmt:
    extents = [op.minimum(init.shape[0], buffer.shape[0]), *init.shape[1:]]
    at = [ir.Var(f"ax{dim}", extent.dtype) for dim, extent in enumerate(extents)]
    store = ir.BufferStore(buffer, init(*at), at)
    block = ir.Block((), (), [ir.BufferRegion.point(buffer, at)], f"{buffer.name}.init", store)
    body: ir.Stmt = ir.BlockRealize((), ir.TRUE, block)
    for var, extent in zip(reversed(at), reversed(extents)):
        body = ir.For(var, 0, extent, ir.ForKind.SERIAL, body)
    return body


def _launched(stage: Stage, body: ir.Stmt) -> ir.Stmt:
    """`body` inside the threads of `env_threads`, so that all steps run in one kernel."""
    loops = [stmt for stmt in statements(body) if type(stmt) is ir.For]
    for axis in reversed(stage.launch_threads):
        tag = axis.thread_tag
        extents = [axis.dom.extent] if axis.dom else [loop.extent for loop in loops if thread_tag(loop) == tag]
        if not extents or not variables(*extents).isdisjoint(loop.loop_var for loop in loops):
            raise stage.refuse(f"it launches {tag}, so a loop of a fixed extent in its steps must be bound to that")
        body = bound_loop(axis.var.fresh(), Simplifier().simplify(functools.reduce(op.maximum, extents)), tag, body)
    return body


def time_loop(nest: Nest, scan: ScanOp) -> ir.Stmt:
    """The scan's loops around the stages attached to them, after the inits that must be copied."""
    graph, depth = nest.plan.graph, len(nest.plan.loops)
    copies = [
        _copied_in(init, buffer)
        for init, buffer in zip(scan.init, nest.buffers)
        if graph.stage_of(init) not in graph.direct_inits
    ]
    step = ir.guarded(nest.condition(nest.spatial_guards()), nest.opened(depth, ir.NO_OP))
    nest.before.pop(depth, None)
    nest.allocated.pop(depth, None)
    return ir.sequence([*copies, _launched(nest.stage, nest.main_nest(0, depth, step))])
