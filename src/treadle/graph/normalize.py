"""Folds constants, drops axes of one step, reads through views, and computes equal stages once.

    V[b, h, s, d] = X[b, s, 32 * h + d];  Y[...] = ... V[0, h, i, k]    ->    Y[...] = ... X[i, 32 * h + k]

A view is read through only where that leaves plain strides, with no division. An index that depends on data
still meets the extent that it was written against, so that it is checked as before. Afterwards sizes that are
known to be equal are written alike, and each port is a stage of its own that no kernel reads.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any

from treadle import ir, te
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError
from treadle.graph.control import ControlOp
from treadle.graph.graph import Graph, replaced
from treadle.graph.stages import bytes_of, is_view, simplifier_in, with_reads, with_sizes
from treadle.ir.traverse import is_pure, post_order, substitute, variables
from treadle.te import sizes
from treadle.te.broadcast import from_axes
from treadle.te.tensor import producers_first

#: A constant of up to this many bytes is folded even if it is larger than its sources.
SMALL_BYTES = 1 << 16
#: Constants of up to this many bytes are one if they are equal.
COMPARED_BYTES = 64


def _wide(items: Sequence[Any], shape: Sequence[sizes.Size]) -> list[Any]:
    return [item for item, extent in zip(items, shape) if not sizes.is_fixed(extent, 1)]


def _without_unit_axes(op: te.ComputeOp) -> te.ComputeOp:
    kept = [axis for axis in op.reduce_axis if not ir.is_const(axis.range.extent, 1)] or op.reduce_axis[:1]
    spatial = _wide(op.axis, op.output_shape(0))
    units = {*op.axis, *op.reduce_axis} - {*spatial, *kept}
    values = {axis.var: axis.range.min.astype(axis.var.dtype) for axis in units}

    def changed(body: Any) -> ir.Expr:
        return substitute(body.replace(axis=kept) if type(body) is ir.Reduce else body, values)

    return op.replace(axis=spatial, body=op.map_body(changed))


def _squeezed(tensor: te.Tensor) -> te.ComputeOp:
    view: Any = from_axes(tensor.name, "", tensor.shape, lambda i: tensor(*i)).op
    return _without_unit_axes(view)


def _identity(op: te.ComputeOp | te.SerialOp) -> Hashable:
    """Equal for stages that give the same, whatever their names."""
    numbers: dict[int, int] = {}
    rows: list[object] = []
    reduction = op.reduction
    bound = [axis.var for axis in (*op.axis, *op.reduce_axis)]
    folds = [] if reduction is None else [*reduction.combiner.result, *reduction.combiner.identity_element]
    bound += [] if reduction is None else [*reduction.combiner.lhs, *reduction.combiner.rhs]
    places = {id(var): at for at, var in enumerate(bound)}
    roots: list[ir.Node] = [*op.axis, *op.body, *folds]
    for root in roots:
        for x in (x for x in post_order(root) if id(x) not in numbers):
            own: Any = getattr(x, "value_index", None)
            if isinstance(x, ir.Var):
                own = places.get(id(x), id(x))
            elif isinstance(x, ir.IntImm | ir.FloatImm | ir.StringImm):
                own = repr(x.value)
            elif isinstance(x, ir.ProducerLoad | ir.Call):
                own = x.op.name if isinstance(x, ir.Call) else x.producer.identity
            numbers[id(x)] = len(rows)
            rows.append((type(x), getattr(x, "dtype", ""), own, *(numbers[id(child)] for child in x.children())))
        rows.append(numbers[id(root)])
    return type(op), *rows, *op.attrs, *(getattr(op, name) for name in op.fields[5:])


class _Normalizer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.new: dict[te.Operation, te.Operation] = {}
        #: The first of each set of equal stages, or of equal small constants.
        self.first: dict[Hashable, te.Operation] = {}
        self.folded: dict[te.Tensor, te.Tensor] = {}

    def _stored(self, tensor: te.Tensor) -> te.Tensor:
        """Folding what is larger than its sources would undo quantisation."""
        graph = self.graph
        if tensor not in self.folded and tensor.op not in graph.constants and graph.is_fixed(tensor):
            sources = sum(bytes_of(op.output(0)) for op in producers_first([tensor.op]) if op in graph.constants)
            is_folded = bytes_of(tensor) <= max(sources, SMALL_BYTES)
            self.folded[tensor] = (
                graph.deferred(tensor.shape, tensor.dtype, graph.loader(tensor)) if is_folded else tensor
            )
        return self.folded.get(tensor, tensor)

    def _has_plain_strides(self, context: Simplifier, load: Any) -> bool:
        terms = (atom for index in load.indices for atom in context.linear(index).terms)
        return all(isinstance(atom.expr, ir.Var) or atom.variables <= self.graph.sizes.keys() for atom in terms)

    def _is_uniform(self, body: ir.Expr) -> bool:
        """Whether it is a constant or a size, whatever the point."""
        value = body.value if type(body) is ir.Cast else body
        is_size = value.dtype == "int64" and is_pure(value) and variables(value) <= self.graph.sizes.keys()
        return is_size or isinstance(body, ir.IntImm | ir.FloatImm)

    def _read(self, context: Simplifier, load: Any) -> ir.Expr:
        source, shape = replaced(load.producer, self.new), sizes.shape_of(load.producer)
        if not all(map(is_pure, load.indices)):
            stored = self._stored(source)
            if not all(is_pure(index) for index, extent in zip(load.indices, shape) if sizes.is_fixed(extent, 1)):
                return from_axes(source.name, "", shape, lambda i: stored(*_wide(i, shape)))(*load.indices)
            return stored(*_wide(load.indices, shape))
        if any(sizes.is_fixed(extent, 0) for extent in shape):  # only an empty loop can hold this read
            return ir.const(0, load.dtype)
        at, op = _wide(load.indices, shape), source.op
        if isinstance(op, te.ComputeOp) and self._is_uniform(body := op.body[source.value_index]):
            return body
        if isinstance(op, te.ComputeOp) and is_view(op):
            inner = substitute(op.body[0], {axis.var: i.astype(axis.var.dtype) for axis, i in zip(op.axis, at)})
            if self._has_plain_strides(context, inner):
                return inner.producer(*map(context.index, inner.indices))
        if not at and self.graph.is_fixed(source):
            return ir.const(self.graph.value(source).item(), source.dtype)
        return self._stored(source)(*map(context.index, at))

    def stage(self, op: te.ComputeOp | te.SerialOp, name: str) -> Any:
        own: Any = op
        own = with_sizes(own, self.graph.sizes, lambda size: ir.as_expr(sizes.simple(size)))
        own = _without_unit_axes(own) if isinstance(own, te.ComputeOp) else own
        return with_reads(own, functools.partial(self._read, simplifier_in(own))).replace(name=name, tag="")

    def port(self, tensor: te.Tensor, name: str) -> te.Tensor:
        copy: Any = from_axes(name, "", tensor.shape, lambda i: tensor(*i)).op
        return self.stage(copy, name).output(0)

    def add(self, op: Any) -> None:
        graph, shape = self.graph, _wide(own := sizes.shape_of(op.output(0)), own)
        if op in graph.constants:
            load = graph.constants[op]
            new = graph.deferred(shape, op.output_dtype(0), lambda: load().reshape(shape))
            content = load().tobytes() if bytes_of(new) <= COMPARED_BYTES else op
            self.new[op] = self.first.setdefault((new.dtype, *shape, content), new.op)
        elif isinstance(op, te.PlaceholderOp):
            self.new[op] = te.placeholder(shape, op.dtype, op.name).op
        elif isinstance(op, ControlOp):
            results = [te.placeholder(_wide(own := sizes.shape_of(t), own), t.dtype) for t in op.results]
            self.new[op] = op.replace(inputs=[self.port(t, op.name) for t in op.inputs], results=results)
        elif not isinstance(op, te.ComputeOp | te.SerialOp):
            raise ArgumentError(f"a graph cannot hold {op.name}, which is a {type(op).__name__}")
        else:
            stage = self.stage(op, graph.labels.get(op, op.name))
            first = self.first.setdefault(_identity(stage), stage)
            self.new[op] = first if isinstance(op, te.ComputeOp) else _squeezed(first.output(0))


def normalize(graph: Graph) -> None:
    normalizer = _Normalizer(graph)
    for op in producers_first(tensor.op for tensor in (*graph.inputs.values(), *graph.roots)):
        normalizer.add(op)
    graph.outputs = [
        normalizer.port(t, f"Output {name}") for name, t in zip(graph.output_names, graph.outputs, strict=True)
    ]
    graph.measures = [
        own._replace(tensor=normalizer.port(own.tensor, "Size")) if own.sizes else own for own in graph.measures
    ]
    graph.redirect(normalizer.new)
