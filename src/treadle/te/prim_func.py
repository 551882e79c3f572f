"""From tensors to a function of blocks, ready for `tir.Schedule`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from treadle import ir
from treadle.analysis.block_regions import with_inferred_regions
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir.traverse import is_pure, rewrite, substitute, variables
from treadle.te.extern import ExternOp
from treadle.te.reducer import combine
from treadle.te.tensor import ComputeOp, PlaceholderOp, Tensor, producers_first, requirements_of

_SERIAL = ir.ForKind.SERIAL


class _Builder:
    def __init__(self) -> None:
        self.buffers: dict[Hashable, ir.Buffer] = {}
        self.names: set[str] = {"root"}

    def buffer_of(self, tensor: Any) -> ir.Buffer:
        if tensor.identity not in self.buffers:
            self.buffers[tensor.identity] = ir.decl_buffer(tensor.shape, tensor.dtype, tensor.name)
        return self.buffers[tensor.identity]

    def unique(self, name: str) -> str:
        found = next(n for n in (name, *(f"{name}_{i}" for i in range(1, len(self.names) + 2))) if n not in self.names)
        self.names.add(found)
        return found

    def _on_buffers(self, x: Any, values: dict[ir.Var, Any]) -> Any:
        def step(item: Any) -> Any:
            return ir.BufferLoad(self.buffer_of(item.producer), item.indices) if type(item) is ir.ProducerLoad else item

        return rewrite(substitute(x, values), step)

    def _block(self, tensor: Tensor, op: ComputeOp, axes: Sequence[ir.IterVar], counters: Sequence[ir.Var]) -> ir.Stmt:
        own = {axis.var: axis.var.fresh() for axis in axes}
        body: Any = self._on_buffers(op.body[tensor.value_index], own)
        buffer, at, init = self.buffer_of(tensor), [own[axis.var] for axis in op.axis], None
        if type(body) is ir.Reduce and any(ir.is_const(axis.range.extent, 0) for axis in body.axis):
            body = (body.init or body.combiner.identity_element)[0]
        if type(body) is ir.Reduce:
            init = ir.BufferStore(buffer, (body.init or body.combiner.identity_element)[0], at)
            (value,) = combine(body.combiner, [ir.BufferLoad(buffer, at)], body.source)
            update = ir.guarded(body.condition, ir.BufferStore(buffer, value, at))
            # A range that varies cannot be an iterator's; its loops go inside the block.
            for axis in reversed(body.axis if len(axes) == len(op.axis) else ()):
                counter = axis.var.fresh()
                update = ir.For(
                    counter, axis.range.min, axis.range.extent, _SERIAL, substitute(update, {axis.var: counter})
                )
            body, init = (update, init) if len(axes) > len(op.axis) else (ir.sequence([init, update]), None)
        else:
            body = ir.BufferStore(buffer, Simplifier(expand=False).simplify(body), at)
        iterators = [axis.replace(var=own[axis.var]) for axis in axes]
        notes = {key: value for key, value in op.attrs.items() if not key.startswith("treadle.")}
        block = ir.Block(iterators, (), (), self.unique(tensor.name), body, init, annotations=notes)
        return ir.BlockRealize(counters, ir.TRUE, with_inferred_regions(block))

    def nest(self, op: ComputeOp) -> ir.Stmt:
        if op.reduction is not None and len(op.reduction.source) > 1:
            raise ArgumentError(f"{op.name} reduces a tuple, which a block cannot; use te.create_schedule for it")
        own = {axis.var for axis in (*op.axis, *op.reduce_axis)}
        is_regular = all(
            is_pure(a.range) and own.isdisjoint(variables(a.range)) and not ir.is_const(a.range.extent, 0)
            for a in op.reduce_axis
        )
        axes = [*op.axis, *(op.reduce_axis if is_regular else ())]
        counters = [ir.Var(f"i{at}", axis.var.dtype) for at, axis in enumerate(axes)]
        body = ir.sequence(self._block(tensor, op, axes, counters) for tensor in op.outputs())
        for counter, axis in zip(reversed(counters), reversed(axes)):
            body = ir.For(counter, axis.range.min, axis.range.extent, _SERIAL, body)
        return body


def create_prim_func(ops: Sequence[Tensor]) -> ir.PrimFunc:
    """A function of these tensors, with one block in plain loops for each computed one."""
    if not isinstance(ops, list | tuple) or not all(isinstance(tensor, Tensor) for tensor in ops):
        raise ArgumentTypeError(f"create_prim_func takes a list of tensors, got {ops!r}")
    builder, body, allocated = _Builder(), [], []
    listed = {tensor.identity: tensor for tensor in ops}
    if len(listed) < len(ops):
        raise ArgumentError("a tensor is listed twice among the arguments")
    needed = producers_first(tensor.op for tensor in ops)
    for op in needed:
        if type(op) not in (ComputeOp, ExternOp, PlaceholderOp):
            raise ArgumentTypeError(f"Unsupported Operation: {type(op).__name__}. Use te.create_schedule for {op.name}")
    for op in needed:
        hidden = [builder.buffer_of(tensor) for tensor in op.outputs() if tensor.identity not in listed]
        if isinstance(op, ComputeOp):
            body += [*requirements_of(op), builder.nest(op)]
        elif isinstance(op, ExternOp):
            realize = op.as_block(builder.buffer_of)
            body.append(realize.replace(block=realize.block.replace(name_hint=builder.unique(op.name))))
        elif hidden:
            raise ArgumentError(f"the input {op.name} is read but is not among the arguments; add it")
        allocated += hidden
    buffer_map = {ir.Var(f"var_{tensor.name}", "handle"): builder.buffer_of(tensor) for tensor in ops}
    return ir.PrimFunc(list(buffer_map), ir.scope_block("root", ir.sequence(body), allocated), None, buffer_map)
