"""The middle of the translation, for those who want to look: the inferred ranges, and the unflattened loops."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from treadle import ir
from treadle.arith.linear import Linear, constant, leaf
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError
from treadle.ir.stmt import ProducerRealize, ProducerStore
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import rewrite
from treadle.te.extern import ExternOp
from treadle.te.intrin import TensorComputeOp
from treadle.te.scan import ScanOp
from treadle.te.serial import SerialOp
from treadle.te.tensor import PlaceholderOp, Tensor
from treadle.te.translate.function import function_and_storage
from treadle.te.translate.graph import Graph
from treadle.te.translate.plan import Plan, plan_stages

if TYPE_CHECKING:
    from treadle.te.schedule import Schedule


def interface(schedule: Schedule) -> list[Tensor]:
    """The inputs and the outputs of a schedule."""
    scans = [stage.op for stage in schedule.stages if isinstance(stage.op, ScanOp)]
    states = {tensor.op for scan in scans for tensor in scan.state_placeholder}
    outer = (s for s in schedule.stages if s.is_output or (isinstance(s.op, PlaceholderOp) and s.op not in states))
    return [tensor for stage in outer for tensor in stage.origin_op.outputs()]


def _ranges(plan: Plan, named: dict[ir.Var, Linear]) -> dict[ir.IterVar, ir.Range]:
    """The ranges of a stage's axes. `named` gives the counters of loops by their axes, and gains this stage's."""
    context, found = plan.context, {}
    for axis in plan.stage.all_iter_vars:
        parts = (plan.starts.get(axis, constant(0)), plan.extents[axis])
        low, extent = (context.substitute(part, named) for part in parts)
        found[axis] = ir.Range.from_min_extent(low.to_expr(axis.var.dtype), extent.to_expr(axis.var.dtype))
        named.update((loop.var, leaf(axis.var) - low) for loop in plan.loops if loop.axis is axis)
        if (thread := plan.stage.attr(axis).bind_thread) is not None:
            found[thread] = ir.Range(found[axis].extent)
    return found


def infer_bound(sch: Schedule) -> dict[ir.IterVar, ir.Range]:
    """The range of every axis, in terms of the loops around it. A stage with no loops keeps its declared ranges."""
    graph = Graph(sch, interface(sch))
    plans = plan_stages(graph)
    found = {axis: axis.dom for stage in sch.stages for axis in stage.all_iter_vars if axis.dom is not None}
    named: dict[ir.Var, Linear] = {}
    for plan in plans.values():
        found.update(_ranges(plan, named))
    return ir.Map(found)


def schedule_ops(sch: Schedule, bounds: Mapping[ir.IterVar, ir.Range]) -> ir.Stmt:
    """The loops of a schedule, storing to tensors and not yet to buffers. `bounds` is what `InferBound` gave."""
    for axis, dom in infer_bound(sch).items():
        if axis in bounds and not expr_deep_equal(bounds[axis], dom):
            raise ArgumentError(f"the range of {axis.var.name} is not the one that InferBound gives; it cannot be set")
    for stage in sch.stages:
        if stage.is_tensorized or stage.sibling or isinstance(stage.op, ExternOp | SerialOp | TensorComputeOp):
            raise stage.refuse("ScheduleOps cannot show an extern, an intrinsic or compute_with; use lower")
    func, storage = function_and_storage(sch, interface(sch))
    tensors = {tensor.identity: tensor for stage in sch.stages for tensor in stage.origin_op.outputs()}
    owners = {buffer: (tensors[key], origin) for key, (buffer, origin) in reversed(storage.items())}

    def realized(buffer: ir.Buffer, body: ir.Stmt) -> ir.Stmt:
        if buffer not in owners:
            return ir.BufferRealize(buffer, list(map(ir.Range, buffer.shape)), ir.TRUE, body)
        tensor, origin = owners[buffer]
        box = list(map(ir.Range.from_min_extent, origin, buffer.shape))
        return ProducerRealize(tensor, box, ir.TRUE, body, sch[tensor].scope)

    def step(item: Any) -> Any:
        if type(item) in (ir.BufferLoad, ir.BufferStore) and item.buffer in owners:
            tensor, origin = owners[item.buffer]
            at = [Simplifier().simplify(index + start) for index, start in zip(item.indices, origin)]
            return tensor(*at) if type(item) is ir.BufferLoad else ProducerStore(tensor, item.value, at)
        if type(item) is not ir.BlockRealize:
            return item
        body = item.block.body
        for buffer in reversed(item.block.alloc_buffers):
            body = realized(buffer, body)
        return ir.guarded(item.predicate, body)

    body = rewrite(func.body, step)
    for buffer in {storage[tensor.identity][0]: None for op in sch.outputs for tensor in op.outputs()}:
        body = realized(buffer, body)
    return body
