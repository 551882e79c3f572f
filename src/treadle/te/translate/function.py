"""Puts the stages' nests together into one function."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from treadle import ir
from treadle.analysis.bounds import UNCHECKED
from treadle.analysis.region import guarded_loads
from treadle.ir.traverse import rewrite, statements, substitute
from treadle.te.extern import ExternOp
from treadle.te.intrin import TensorComputeOp
from treadle.te.scan import ScanOp
from treadle.te.serial import SerialOp
from treadle.te.serial_loops import serial_block
from treadle.te.stage import Stage
from treadle.te.tensor import PlaceholderOp, Tensor
from treadle.te.translate.accumulate import accumulated
from treadle.te.translate.checks import check_reads
from treadle.te.translate.graph import Graph
from treadle.te.translate.nest import Nest
from treadle.te.translate.pack import add_panel
from treadle.te.translate.plan import Plan, plan_stages
from treadle.te.translate.prefetch import add_prefetch
from treadle.te.translate.scans import check_steps, time_loop
from treadle.te.translate.sharing import check_sharing, sharing_groups
from treadle.te.translate.siblings import Plans, execution_order, host_of, shared_depth
from treadle.te.translate.storage import (
    Storage,
    own_storage,
    parameters,
    scan_storage,
    shape_checks,
    share_storage,
    unowned,
    whole_storage,
)
from treadle.te.translate.tensorize import tensorized
from treadle.te.translate.threads import (
    check_bindings,
    check_store_predicate,
    drop_idle_guards,
    reduced_across_threads,
    reducing_threads,
)

if TYPE_CHECKING:
    from treadle.te.schedule import Schedule


def _statement(nest: Nest, storage: Mapping[Hashable, Storage]) -> ir.Stmt:
    plan = nest.plan
    check_bindings(plan)
    check_store_predicate(plan)
    if isinstance(nest.stage.op, ScanOp):
        return time_loop(nest, nest.stage.op)
    for request in nest.stage.prefetches:
        add_prefetch(nest, request)
    if isinstance(plan.op, TensorComputeOp):
        depth = len(plan.loops) - len(nest.stage.fixed_axes)
        return tensorized(nest, depth, plan.op.intrin, storage)
    for depth, attr in enumerate(nest.stage.attr(loop.axis) for loop in plan.loops):
        if attr.iter_type == ir.IterVar.Tensorized and attr.tensor_intrin is not None:
            code = tensorized(nest, depth, attr.tensor_intrin, storage)
            return nest.with_pragmas(plan.loops[depth:], code)
    for panel in plan.panels:
        add_panel(nest, panel)
    if plan.reduction is None:
        return nest.elementwise()
    if reducing_threads(plan):
        return reduced_across_threads(nest, plan.reduction)
    in_place = plan.accumulator_depth is None
    return nest.reduction_in_place(plan.reduction) if in_place else accumulated(nest, plan.reduction)


def _in_place_pairs(plans: Sequence[Plan], params: Sequence[Any]) -> list[tuple[int, int]]:
    """The (output, input) arguments that may be one array: each element is last read as it is written."""
    position = {param.identity: at for at, param in enumerate(params) if isinstance(param, Tensor)}
    last_reader: dict[Hashable, Plan | None] = {}
    for plan in plans:
        inputs = [load for load, _ in plan.reads() if isinstance(load.producer.op, PlaceholderOp)]
        last_reader.update((load.producer.identity, plan) for load in inputs)
        for load in inputs:
            own_element = len(load.indices) == len(plan.op.axis) and all(
                index is axis.var or (ir.is_const(index, 0) and ir.is_const(axis.range.extent, 1))
                for index, axis in zip(load.indices, plan.op.axis)
            )
            if not own_element or plan.reduction is not None or plan.op.num_outputs > 1:
                last_reader[load.producer.identity] = None
    pairs = []
    for key, reader in last_reader.items():
        output = None if reader is None else position.get(reader.stage.origin_op.output(0).identity)
        # A reader attached inside the output's loops may run after some of the output is written.
        nested = any(plan.path and any(load.producer.identity == key for load, _ in plan.reads()) for plan in plans)
        if output is not None and key in position and not nested:
            pairs.append((output, position[key]))
    return pairs


def _with_buffers(body: ir.Stmt, storage: Mapping[Hashable, Storage]) -> ir.Stmt:
    """Turn reads of tensors into reads of buffers, and note each block's reads."""

    def step(item: Any) -> Any:
        if type(item) is ir.ProducerLoad:
            buffer, origin = storage[item.producer.identity]
            return ir.BufferLoad(buffer, [index - start for index, start in zip(item.indices, origin)])
        if type(item) is ir.Block and item.writes and not item.reads:
            values = [stmt.value for stmt in statements(item.body) if isinstance(stmt, ir.BufferStore | ir.LetStmt)]
            loads = {id(load): load for value in values for load, _ in guarded_loads(value)}
            return item.replace(reads=[ir.BufferRegion.point(load.buffer, load.indices) for load in loads.values()])
        return item

    return rewrite(body, step)


def _root_statements(
    graph: Graph, plans: Plans, storage: dict[Hashable, Storage]
) -> tuple[dict[Stage, ir.Stmt], list[ir.Buffer]]:
    """The statement of each root stage that has loops of its own, and the buffers that live at the root."""
    nests, fresh, allocated = {}, {}, list[ir.Buffer]()
    for stage in graph.stages:
        tensors = stage.origin_op.outputs()
        own = {
            t.identity: own_storage(plans[stage], t) if stage in plans else whole_storage(t)
            for t in tensors
            if t.identity not in storage and (stage in plans or isinstance(stage.op, ExternOp | SerialOp))
        }
        storage.update(own)
        fresh[stage] = [buffer for buffer, _ in own.values()]
        if stage in plans:
            nests[stage] = Nest(
                plans[stage], [storage[t.identity][0] for t in tensors], storage[tensors[0].identity][1]
            )
    hosts = {stage.sibling.host for stage in nests if stage.sibling}
    roots: dict[Stage, ir.Stmt] = {}
    borrowed: dict[ir.Var, ir.Expr] = {}
    for stage in sorted(graph.stages, key=lambda stage: stage in hosts):
        nest = nests.get(stage)
        if nest is not None and nest.plan.path:
            host = nests[graph.attachment(stage)[0]]
            depth = len(nest.plan.path) - len(host.plan.path)
            host.before.setdefault(depth, []).append(nest.opened(0, _statement(nest, storage)))
            host.allocated.setdefault(depth, []).extend(fresh[stage])
            continue
        allocated += fresh[stage]
        if nest is not None and stage.sibling is not None:
            nest.borrowed = shared_depth(stage)
            borrowed.update(nests[stage.sibling.host].take_in(nest, _statement(nest, storage)))
        elif nest is not None:
            roots[stage] = nest.opened(0, _statement(nest, storage))
        elif isinstance(stage.op, ExternOp):
            call = stage.op.as_block(lambda tensor: storage[tensor.identity][0])
            roots[stage] = call.replace(block=call.block.replace(annotations={**stage.op.attrs, UNCHECKED: True}))
        elif isinstance(stage.op, SerialOp):
            inlined = stage.op.replace(body=stage.op.map_body(graph.inlined))
            storage[inlined.output(0).identity] = storage[stage.op.output(0).identity]
            roots[stage] = serial_block(inlined, lambda tensor: storage[tensor.identity][0])
    for stage, nest in nests.items():
        for fill, buffer in nest.early:
            roots[host_of(graph, stage)] = ir.sequence([fill, roots[host_of(graph, stage)]])
            allocated.append(buffer)
    return {stage: substitute(_with_buffers(body, storage), borrowed) for stage, body in roots.items()}, allocated


def schedule_to_function(
    schedule: Schedule,
    args: Sequence[Any],
    binds: Mapping[Tensor, ir.Buffer] | None = None,
    check_bounds: bool = False,
    strided: Mapping[Tensor, Collection[int]] | None = None,
) -> ir.PrimFunc:
    """The block IR of a schedule, as a function of `args`. The axes in `strided` are going to broadcast."""
    return function_and_storage(schedule, args, binds, check_bounds, strided)[0]


def function_and_storage(
    schedule: Schedule,
    args: Sequence[Any],
    binds: Mapping[Tensor, ir.Buffer] | None = None,
    check_bounds: bool = False,
    strided: Mapping[Tensor, Collection[int]] | None = None,
) -> tuple[ir.PrimFunc, dict[Hashable, Storage]]:
    """That function, and where it keeps each tensor."""
    params, storage = parameters(args, binds)
    graph = Graph(schedule, [tensor for tensor in (*args, *(binds or ())) if isinstance(tensor, Tensor)])
    bound = {t: range(t.ndim) for t, buffer in (binds or {}).items() if buffer.buffer_type == "auto_broadcast"}
    stretches = {t.identity: {at: t.shape[at] for at in axes} for t, axes in [*bound.items(), *(strided or {}).items()]}
    early, is_in_doubt = check_reads(graph, check_bounds, stretches)
    body = [*shape_checks(binds or {}), *early]
    plans = dict(reversed(plan_stages(graph).items()))
    check_steps(graph, plans)
    drop_idle_guards(plans)
    order = execution_order(graph, plans)
    groups = sharing_groups(graph, {key: buffer for key, (buffer, _) in storage.items()})
    outputs = [at for at, arg in enumerate(args) if isinstance(arg, Tensor) and not isinstance(arg.op, PlaceholderOp)]
    if groups and graph.scans:
        raise groups[0][0].refuse("tensors cannot be bound to one buffer in a schedule that has a scan")
    for group in groups:
        check_sharing(graph, plans, order, group, {args[at].identity for at in outputs})
    share_storage(groups, storage)
    scan_storage(graph, storage)
    held = unowned(graph, params, storage)
    roots, allocated = _root_statements(graph, plans, storage)
    body = [_with_buffers(ir.sequence(body), storage), *(roots[stage] for stage in order if stage in roots)]
    root = ir.scope_block("root", ir.sequence(body), [*held, *allocated])
    is_plain = not groups and not any(
        isinstance(s.op, ExternOp | ScanOp | SerialOp | TensorComputeOp) or s.is_tensorized or s.sibling
        for s in graph.stages
    )
    in_place = _in_place_pairs(list(plans.values()), args) if is_plain else []
    attrs: dict[str, Any] = {"treadle.outputs": outputs, "treadle.in_place": in_place}
    if is_in_doubt or any(isinstance(stage.op, ExternOp | SerialOp) for stage in graph.stages):
        attrs[UNCHECKED] = "foreign" if check_bounds else "all"
    return ir.PrimFunc(params, root, attrs=attrs), storage
