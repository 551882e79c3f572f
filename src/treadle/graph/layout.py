"""Chooses the order in which each stage stores its axes.

    Y[k, y, x] = sum of X[c, y + r, x + s] * W[k, c, r, s]    ->    Y[y, x, k] = sum of X[y + r, x + s, c] * ...

A sum of products with constant weights stores last the axes that the weights vary with, since those are its
lanes. Any other stage follows what it reads. So channels stay innermost from the first convolution to the last,
and only an output is put back in order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ir, te
from treadle.graph.graph import Graph, replaced
from treadle.graph.stages import bytes_of, only_moves, ports_of, with_reads, with_sources
from treadle.ir.dtype import info
from treadle.ir.traverse import replace_nodes, substitute, variables
from treadle.te import sizes
from treadle.te.declare import spatial_axis
from treadle.te.reducer import summed_factors

#: Fewer lanes than this are not worth a change of layout.
MIN_LANES = 4


def _slides(op: te.ComputeOp, load: Any) -> bool:
    own, steps = ({axis.var for axis in axes} for axes in (op.axis, op.reduce_axis))
    return any(variables(i) & own and variables(i) & steps for i in load.indices)


def _filter_of(op: te.ComputeOp) -> Any:
    """In a convolution of two variables: the factor that does not slide, or a matrix that meets an image."""
    factors: Any = summed_factors(op) or ()
    if not factors or any(type(x) is not ir.ProducerLoad for x in factors):
        return None
    slides = [_slides(op, x) for x in factors]
    for at, x in enumerate(factors):
        if not slides[at] and (slides[1 - at] or len(x.indices) == 2 < len(factors[1 - at].indices)):
            return x
    return None


def _is_image(op: te.ComputeOp, load: Any) -> bool:
    """Whether a map reads all of an input along all of its own axes, which may lie in another order."""
    return (
        not op.reduce_axis and len(load.indices) == len(op.axis) == len(variables(load) & {a.var for a in op.axis}) > 2
    )


def _unfolded(graph: Graph, op: te.ComputeOp) -> te.ComputeOp | None:
    """A convolution whose filter is a variable, or is its result, as a plain product that takes the filter as it lies.

    Each window of the other factor is copied out in the filter's order, which pays if there are few.
    """
    if graph.weights_of(op) is not None or (still := _filter_of(op)) is None:
        return None
    factors: Any = summed_factors(op)
    sliding, axes = factors[factors[0] is still], {axis.var: axis for axis in (*op.axis, *op.reduce_axis)}
    largest = max(still, op.output(0)(*op.axis), key=lambda load: graph.typical(bytes_of(load.producer)))
    inner = [axes[i] for i in largest.indices if isinstance(i, ir.Var) and i in axes and i in variables(sliding)]
    order = [*(axis for var, axis in axes.items() if var in variables(sliding) and axis not in set(inner)), *inner]
    copied = graph.typical(sizes.count([*(axis.range.extent for axis in order), info(sliding.dtype).bytes]))
    if len(order) == len(sliding.indices) or copied > graph.typical(bytes_of(largest.producer)):
        return None
    own = [spatial_axis(axis.range.extent, axis.var.name) for axis in order]
    read = substitute(sliding, {old.var: new.var.astype(old.var.dtype) for old, new in zip(order, own)})
    windows = {id(sliding): te.ComputeOp(op.name, "", {}, own, [read]).output(0)(*order)}
    return op.replace(body=op.map_body(lambda body: replace_nodes(body, windows)))


def _windowed(stages: Sequence[te.Operation]) -> set[te.Operation]:
    """The stages that only move data on its way into the windows of a reduction."""
    found, read = set[te.Operation](), set[te.Operation]()
    for op in (op for op in reversed(stages) if isinstance(op, te.ComputeOp)):
        if op in read and only_moves(op):
            found.add(op)
        read.update(load.producer.op for load, _ in op.loads() if op in found or _slides(op, load))
    return found


def _innermost(graph: Graph, op: te.ComputeOp, moved: set[te.Operation], is_windowed: bool) -> Sequence[ir.IterVar]:
    if (weights := graph.weights_of(op)) is not None or (weights := _filter_of(op)) is not None:
        lanes = [axis for axis in op.axis if axis.var in variables(weights)]
        if any(graph.typical(axis.range.extent) >= MIN_LANES for axis in lanes):
            return lanes
    for load, _ in op.loads():
        is_image = isinstance(load.producer.op, te.PlaceholderOp) and _is_image(op, load)
        if load.indices and (load.producer.op in moved or is_image or is_windowed):
            if len(lanes := [axis for axis in op.axis if axis.var in variables(load.indices[-1])]) == 1:
                return lanes
    return ()


def _in_memory_order(op: te.ComputeOp, moved: set[te.Operation]) -> te.ComputeOp:
    """A reduction walks its axes in the order in which a reordered operand stores them."""
    body: Any = op.body[0]
    load = next((load for load, _ in op.loads() if load.producer.op in moved), None)
    if type(body) is not ir.Reduce or load is None:
        return op
    depth = {var: at for at, index in enumerate(load.indices) for var in variables(index)}
    order = sorted(body.axis, key=lambda axis: depth.get(axis.var, -1))
    return op.replace(body=op.map_body(lambda own: own.replace(axis=order)))


def choose_layouts(graph: Graph) -> None:
    new: dict[te.Operation, te.Operation] = {}
    orders: dict[te.Operation, list[int]] = {}
    moved: set[te.Operation] = set()
    final, windowed = {tensor.op for tensor in ports_of(graph)}, _windowed(stages := graph.stages())

    def read(load: Any) -> ir.Expr:
        order = orders.get(load.producer.op, range(len(load.indices)))
        return replaced(load.producer, new)(*(load.indices[at] for at in order))

    for old in stages:
        if not isinstance(old, te.ComputeOp):
            new[old] = with_reads(old, read) if isinstance(old, te.SerialOp) else with_sources(old, new)
            continue
        op = with_reads(old, read)
        last, unfolded = (
            set(() if old in final else _innermost(graph, op, moved, old in windowed)),
            _unfolded(graph, op),
        )
        if unfolded is not None and graph.typical(bytes_of(op.output(0))) > graph.typical(
            bytes_of(_filter_of(op).producer)
        ):
            last = set()
        op = unfolded or _in_memory_order(op, moved)
        orders[old] = sorted(range(len(op.axis)), key=lambda at: op.axis[at] in last)
        new[old] = op.replace(axis=[op.axis[at] for at in orders[old]])
        if orders[old] != sorted(orders[old]):
            moved.add(new[old])
    graph.redirect(new)
