"""Folds constants, drops axes of one step, and reads through views.

    V[b, h, s, d] = X[b, s, 32 * h + d];  Y[...] = ... V[0, h, i, k]    ->    Y[...] = ... X[i, 32 * h + k]

A view is read through only where that leaves plain strides, with no division. An index that depends on data
still meets the extent that it was written against, so that it is checked as before. Afterwards each output is
a stage of its own that nothing reads.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from treadle import ir, te
from treadle.arith.simplify import Simplifier
from treadle.graph.network import Network, is_view, shape_of, simplifier_in, with_reads
from treadle.ir.traverse import is_pure, substitute
from treadle.te.broadcast import from_axes
from treadle.te.tensor import producers_first


def _wide(items: Sequence[Any], shape: Sequence[int]) -> list[Any]:
    return [item for item, extent in zip(items, shape) if extent != 1]


def _without_unit_axes(op: te.ComputeOp) -> te.ComputeOp:
    body: Any = op.body[0]
    units = [axis for axis in op.axis if ir.is_const(axis.range.extent, 1)]
    if type(body) is ir.Reduce:
        kept = [axis for axis in body.axis if not ir.is_const(axis.range.extent, 1)] or body.axis[:1]
        units += set(body.axis) - set(kept)
        body = body.replace(axis=kept)
    body = substitute(body, {axis.var: axis.range.min.astype(axis.var.dtype) for axis in units})
    return op.replace(axis=_wide(op.axis, shape_of(op.output(0))), body=[body])


class _Normalizer:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.new: dict[te.Operation, te.Tensor] = {}
        #: The new tensors that depend on no input, and the arrays of those that had to be worked out.
        self.fixed: set[te.Operation] = set()
        self.folded: dict[te.Operation, te.Tensor] = {}

    def _stored(self, tensor: te.Tensor) -> te.Tensor:
        if tensor.op in self.fixed and tensor.op not in self.folded:
            self.folded[tensor.op] = self.network.constant(self.network.value(tensor))
            self.fixed.add(self.folded[tensor.op].op)
        return self.folded.get(tensor.op, tensor)

    def _read(self, context: Simplifier, load: Any) -> ir.Expr:
        source, shape = self.new[load.producer.op], shape_of(load.producer)
        if not all(map(is_pure, load.indices)):
            stored = self._stored(source)
            if not all(is_pure(index) for index, extent in zip(load.indices, shape) if extent == 1):
                return from_axes(source.name, "", shape, lambda i: stored(*_wide(i, shape)))(*load.indices)
            return stored(*_wide(load.indices, shape))
        at, op = _wide(load.indices, shape), source.op
        if isinstance(op, te.ComputeOp) and isinstance(op.body[0], ir.IntImm | ir.FloatImm):
            return op.body[0]
        if isinstance(op, te.ComputeOp) and is_view(op):
            inner = substitute(op.body[0], {axis.var: i.astype(axis.var.dtype) for axis, i in zip(op.axis, at)})
            if all(isinstance(atom.expr, ir.Var) for i in inner.indices for atom in context.linear(i).terms):
                return inner.producer(*map(context.index, inner.indices))
        if op in self.fixed and not at:
            return ir.const(self.network.value(source).item(), source.dtype)
        return self._stored(source)(*map(context.index, at))

    def stage(self, op: te.ComputeOp, name: str) -> te.Tensor:
        op = _without_unit_axes(op)
        read = functools.partial(self._read, simplifier_in(op))
        return with_reads(op, read).replace(name=name, tag="").output(0)

    def add(self, op: te.Operation) -> None:
        network, shape = self.network, shape_of(op.output(0))
        if isinstance(op, te.ComputeOp):
            new = self.stage(op, network.labels.get(op, op.name))
            is_fixed = all(tensor.op in self.fixed for tensor in new.op.input_tensors)
        elif is_fixed := op in network.constants:
            new = network.constant(network.constants[op].squeeze())
            self.folded[new.op] = new
        else:
            new = te.placeholder(_wide(shape, shape), op.output_dtype(0), op.name)
        self.new[op] = new
        if is_fixed:
            self.fixed.add(new.op)


def normalize(network: Network) -> None:
    normalizer = _Normalizer(network)
    for op in producers_first(tensor.op for tensor in (*network.inputs.values(), *network.outputs)):
        normalizer.add(op)
    for at, (name, tensor) in enumerate(zip(network.output_names, network.outputs, strict=True)):
        copy: Any = from_axes(name, "", tensor.shape, lambda i: tensor(*i)).op  # noqa: B023
        network.outputs[at], normalizer.new[copy] = copy.output(0), normalizer.stage(copy, f"Output {name}")
    network.redirect(normalizer.new)
