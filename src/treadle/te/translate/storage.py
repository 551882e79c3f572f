"""Which buffer holds each tensor: an argument's, a bound one, a shared one, a scan's, or one of its own."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.analysis.strides import aligned_strides
from treadle.arith.linear import constant
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir import op
from treadle.ir.buffer import MODULE_SCOPE
from treadle.te.stage import Stage
from treadle.te.tensor import Tensor
from treadle.te.translate.graph import Graph
from treadle.te.translate.plan import Plan
from treadle.te.translate.scans import aliases

#: A tensor's buffer, and the index of the tensor that the buffer starts at.
Storage = tuple[ir.Buffer, Sequence[ir.Expr]]


def own_storage(plan: Plan, tensor: Tensor) -> Storage:
    """A new buffer for the box that the stage computes, laid out as its schedule asks."""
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


def _whole(buffer: ir.Buffer) -> Storage:
    return buffer, [ir.ZERO] * len(buffer.shape)


def whole_storage(tensor: Tensor) -> Storage:
    """A new, compact buffer for all of the tensor."""
    return _whole(ir.decl_buffer(tensor.shape, tensor.dtype, tensor.name))


def shape_checks(binds: Mapping[Tensor, ir.Buffer]) -> list[ir.Stmt]:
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
            arg = storage.setdefault(arg.identity, whole_storage(arg))[0]
        params.append(arg)
    return params, storage


def share_storage(groups: Sequence[Sequence[Stage]], storage: dict[Hashable, Storage]) -> None:
    """Give each group the buffer that one of its tensors has already, or else a new one."""
    for group in groups:
        tensors = [stage.origin_op.output(0) for stage in group]
        given = {storage[t.identity][0].data: storage[t.identity] for t in tensors if t.identity in storage}
        if len(given) > 1:
            names = " and ".join(buffer.name for buffer, _ in given.values())
            raise group[0].refuse(f"{names} are arguments or bound buffers of their own, so they cannot be shared")
        shared = next(iter(given.values()), None) or whole_storage(tensors[0])
        for tensor in tensors:
            storage.setdefault(tensor.identity, shared)


def scan_storage(graph: Graph, storage: dict[Hashable, Storage]) -> None:
    """Give the results of scans buffers, and put their states, updates and inits in those."""
    for key, result in aliases(graph).items():
        storage[key] = storage.setdefault(result.identity, whole_storage(result))


def unowned(graph: Graph, params: Sequence[Any], storage: Mapping[Hashable, Storage]) -> list[ir.Buffer]:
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
