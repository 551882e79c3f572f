"""Puts the stages' nests together into one function."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from treadle import ir
from treadle.analysis.region import guarded_loads
from treadle.analysis.strides import aligned_strides
from treadle.arith.linear import constant
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir import op
from treadle.ir.buffer import MODULE_SCOPE
from treadle.ir.traverse import rewrite, statements, substitute, variables
from treadle.te.extern import ExternOp
from treadle.te.intrin import TensorComputeOp
from treadle.te.scan import ScanOp
from treadle.te.stage import Stage
from treadle.te.tensor import PlaceholderOp, Tensor
from treadle.te.translate.accumulate import accumulated
from treadle.te.translate.checks import check_reads
from treadle.te.translate.graph import Graph
from treadle.te.translate.nest import Nest
from treadle.te.translate.pack import add_panel
from treadle.te.translate.plan import Loop, Plan, enter, plan_stages
from treadle.te.translate.prefetch import add_prefetch
from treadle.te.translate.scans import aliases, check_steps, time_loop
from treadle.te.translate.sharing import check_sharing, sharing_groups
from treadle.te.translate.siblings import Plans, execution_order, host_of, shared_depth
from treadle.te.translate.tensorize import tensorized
from treadle.te.translate.threads import check_bindings, drop_idle_guards, reduced_across_threads, reducing_threads

if TYPE_CHECKING:
    from treadle.te.schedule import Schedule

#: A tensor's buffer, and the index of the tensor that the buffer starts at.
Storage = tuple[ir.Buffer, Sequence[ir.Expr]]


def _own_storage(plan: Plan, tensor: Tensor) -> Storage:
    sizes = [plan.context.maximum(extent.size, constant(0)) for extent in plan.box]
    shape = [size.to_expr(axis.var.dtype) for size, axis in zip(sizes, plan.op.axis)]
    attrs = [plan.stage.attr(axis) for axis in plan.op.axis]
    order = sorted(range(len(shape)), key=lambda at: attrs[at].storage_rank)
    strides = aligned_strides([shape[at] for at in order], [attrs[at].dim_align for at in order])
    if order != sorted(order):
        if any(size.terms for size in sizes):
            raise plan.stage.refuse("storage_order needs a buffer of constant size; compute it at a loop over tiles")
        laid_out = strides or ir.decl_buffer([shape[at] for at in order]).actual_strides()
        strides = [laid_out[order.index(at)] for at in range(len(shape))]
    buffer = ir.decl_buffer(shape, tensor.dtype, tensor.name, strides=strides, scope=plan.scope)
    return buffer, [extent.low.to_expr(axis.var.dtype) for extent, axis in zip(plan.box, plan.op.axis)]


def _thread_var(plan: Plan, loop: Loop) -> ir.Var | None:
    threads = (stage.attr(loop.axis).bind_thread for stage in plan.graph.stages)
    return next((thread.var for thread in threads if thread is not None), None)


def _check_store_predicate(plan: Plan) -> None:
    predicate, context = plan.stage.store_predicate, plan.context
    if predicate is None:
        return
    values = {loop.axis.var: loop.value for loop in (*plan.path, *plan.loops)} | plan.values
    for loop in (loop for loop in (*plan.path, *plan.loops) if loop.thread):
        named = (var for var in variables(predicate) if var.name == loop.thread or var is _thread_var(plan, loop))
        values.update(dict.fromkeys(named, loop.value))
    # Threads that reduce together hold the same result, so it is enough that the first or the last would store it.
    ends = [
        {loop.var: ir.const(last * (loop.extent.const - 1), loop.var.dtype) for loop in reducing_threads(plan)}
        for last in (0, 1)
    ]
    stores = substitute(predicate, {var: x.to_expr(var.dtype) for var, x in values.items()})
    with context.scope():
        enter(context, [*plan.path, *plan.loops])
        for guard in plan.guards:
            context.assume(guard.form)
        if not any(context.can_prove(substitute(stores, end)) for end in ends):
            raise plan.stage.refuse(
                f"its store predicate {predicate!r} could leave elements unwritten; "
                "put the condition into the definition, with te.if_then_else"
            )


def _statement(nest: Nest, storage: Mapping[Hashable, Storage]) -> ir.Stmt:
    plan = nest.plan
    check_bindings(plan)
    _check_store_predicate(plan)
    if isinstance(nest.stage.op, ScanOp):
        return time_loop(nest, nest.stage.op)
    for request in nest.stage.prefetches:
        add_prefetch(nest, request)
    if isinstance(plan.op, TensorComputeOp):
        depth = len(plan.loops) - len(nest.stage.fixed_axes)
        return tensorized(nest, depth, plan.op.intrin, lambda tensor: storage[tensor.identity])
    for depth, attr in enumerate(nest.stage.attr(loop.axis) for loop in plan.loops):
        if attr.iter_type == ir.IterVar.Tensorized and attr.tensor_intrin is not None:
            code = tensorized(nest, depth, attr.tensor_intrin, lambda tensor: storage[tensor.identity])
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


def _whole(buffer: ir.Buffer) -> Storage:
    return buffer, [ir.ZERO] * len(buffer.shape)


def _shape_checks(binds: Mapping[Tensor, ir.Buffer]) -> list[ir.Stmt]:
    """Refuse a buffer that does not fit its tensor, or if that is open, assert that it does."""
    checks: list[ir.Stmt] = []
    for tensor, buffer in binds.items():
        message = f"{tensor.name}, a {tensor.dtype} {tensor!r}, cannot be bound to {buffer!r}"
        stretches = buffer.buffer_type == "auto_broadcast"
        fits = (
            op.logical_or(own.equal(wanted), op.logical_and(stretches, own.equal(1)))
            for own, wanted in zip(buffer.shape, tensor.shape)
        )
        condition = Simplifier().simplify(op.conjunction(fits))
        if (buffer.dtype, len(buffer.shape)) != (tensor.dtype, tensor.ndim) or ir.is_const(condition, 0):
            raise ArgumentError(message)
        checks += [ir.AssertStmt(condition, ir.StringImm(message), ir.NO_OP)] * (not ir.is_const(condition, 1))
    return checks


def parameters(
    args: Sequence[Any], binds: Mapping[Tensor, ir.Buffer] | None
) -> tuple[list[Any], dict[Hashable, Storage]]:
    """The function's parameters, and the storage of the tensors among them."""
    bound = {tensor.identity: buffer for tensor, buffer in (binds or {}).items()}
    storage: dict[Hashable, Storage] = {key: _whole(buffer) for key, buffer in bound.items()}
    params, seen = [], set()
    for arg in args:
        if not isinstance(arg, Tensor | ir.Buffer | ir.Var):
            raise ArgumentTypeError(f"an argument is a tensor, a buffer or a variable, got {arg!r}")
        if arg.identity in seen:
            raise ArgumentError(f"{arg.name} is listed twice among the arguments")
        seen.add(arg.identity)
        if isinstance(arg, Tensor):
            own = ir.decl_buffer(arg.shape, arg.dtype, arg.name)
            arg = storage.setdefault(arg.identity, _whole(own))[0]
        params.append(arg)
    return params, storage


def _share_storage(groups: Sequence[Sequence[Stage]], storage: dict[Hashable, Storage]) -> None:
    """Give each group the buffer that one of its tensors has already, or else a new one."""
    for group in groups:
        tensors = [stage.origin_op.output(0) for stage in group]
        given = {storage[t.identity][0].data: storage[t.identity] for t in tensors if t.identity in storage}
        if len(given) > 1:
            names = " and ".join(buffer.name for buffer, _ in given.values())
            raise group[0].refuse(f"{names} are arguments or bound buffers of their own, so they cannot be shared")
        first = tensors[0]
        shared = next(iter(given.values()), None) or _whole(ir.decl_buffer(first.shape, first.dtype, first.name))
        for tensor in tensors:
            storage.setdefault(tensor.identity, shared)


def _scan_storage(graph: Graph, storage: dict[Hashable, Storage]) -> None:
    """Give the results of scans buffers, and put their states, updates and inits in those."""
    for key, result in aliases(graph).items():
        own = _whole(ir.decl_buffer(result.shape, result.dtype, result.name))
        storage[key] = storage.setdefault(result.identity, own)


def _unowned(graph: Graph, params: Sequence[Any], storage: Mapping[Hashable, Storage]) -> list[ir.Buffer]:
    """The buffers so far that no caller passes, and that the function must therefore hold."""
    passed = {getattr(param, "data", param) for param in params}
    found = {buffer.data: buffer for buffer, _ in storage.values() if buffer.data not in passed}
    for tensor in (stage.op.output(0) for stage in graph.stages if graph.is_input(stage.op)):
        buffer = storage[tensor.identity][0]
        if buffer.data in found and buffer.scope() != MODULE_SCOPE:
            raise ArgumentError(
                f"the input {tensor.name} is bound to {buffer.name}, which is not among the arguments; add it, "
                f'or declare it with scope="{MODULE_SCOPE}"'
            )
    return list(found.values())


def _root_statements(
    graph: Graph, plans: Plans, storage: dict[Hashable, Storage]
) -> tuple[dict[Stage, ir.Stmt], list[ir.Buffer]]:
    """The statement of each root stage that has loops of its own, and the buffers that live at the root."""
    nests, fresh, allocated = {}, {}, list[ir.Buffer]()
    for stage in graph.stages:
        tensors = stage.origin_op.outputs()
        own = {
            t.identity: _own_storage(plans[stage], t)
            if stage in plans
            else _whole(ir.decl_buffer(t.shape, t.dtype, t.name))
            for t in tensors
            if t.identity not in storage and (stage in plans or isinstance(stage.op, ExternOp))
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
            roots[stage] = stage.op.as_block(lambda tensor: storage[tensor.identity][0])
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
    body = [*_shape_checks(binds or {}), *check_reads(graph, check_bounds, stretches)]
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
    _share_storage(groups, storage)
    _scan_storage(graph, storage)
    held = _unowned(graph, params, storage)
    roots, allocated = _root_statements(graph, plans, storage)
    body = [_with_buffers(ir.sequence(body), storage), *(roots[stage] for stage in order if stage in roots)]
    root = ir.scope_block("root", ir.sequence(body), [*held, *allocated])
    is_tensorized = any(attr.tensor_intrin for stage in graph.stages for attr in stage.iter_var_attrs.values())
    is_plain = not (
        groups
        or is_tensorized
        or any(isinstance(s.op, ExternOp | ScanOp | TensorComputeOp) or s.sibling for s in graph.stages)
    )
    in_place = _in_place_pairs(list(plans.values()), args) if is_plain else []
    return ir.PrimFunc(params, root, attrs={"treadle.outputs": outputs, "treadle.in_place": in_place}), storage
