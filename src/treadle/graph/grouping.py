"""Cuts a graph into groups of stages, each of which stores the results of its last and becomes one kernel.

It goes from the outputs back. A stage joins the group that holds all its readers, with two exceptions: a group
continues one sum of products, and only padding, views and constants may come before that sum, since it reads each
element many times. So a group is a product with its epilogue and any reductions over its rows, as in softmax.

Then a group joins its only reader if it has no reduction and feeds no product, or if the result between them is much
larger than all else that they touch, as the scores of attention are; other groups that lie between the two join as
well. How a group's stages share their loops is the planner's choice.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from treadle import te
from treadle.graph.choices import BULGES
from treadle.graph.graph import Graph
from treadle.graph.stages import bytes_of, only_moves
from treadle.te.reducer import summed_factors

MAX_STAGES = 32
#: A result of fewer bytes never joins two groups.
MIN_BULGE_BYTES = 1 << 17

Group = list[Any]


def is_product(op: te.Operation) -> bool:
    return isinstance(op, te.ComputeOp) and summed_factors(op) is not None


def _anchors(graph: Graph, stages: Sequence[te.Operation], readers: Mapping[Any, Sequence[Any]]) -> dict[Any, Any]:
    """The product that each stage continues. Where several meet, it is the largest that nothing else reads."""
    anchors: dict[Any, Any] = {}

    def rank(op: Any) -> tuple[bool, int]:
        axes = (*anchors[op].axis, *anchors[op].reduce_axis)
        return len(readers[op]) == 1, math.prod(graph.typical(axis.range.extent) for axis in axes)

    for op in stages:
        if is_product(op):
            anchors[op] = op
        elif sources := [tensor.op for tensor in op.input_tensors if tensor.op in anchors]:
            anchors[op] = anchors[max(sources, key=rank)]
    return anchors


def _bulges(graph: Graph, group: Group, reader: Group, bulge: float) -> bool:
    inside = {*group, *reader}
    around = {reader[0].output(0), *(tensor for op in inside for tensor in op.input_tensors if tensor.op not in inside)}
    around.update(op.output(0) for op in inside if graph.is_fixed(op.output(0)))
    size, *others = (graph.typical(bytes_of(tensor)) for tensor in (group[0].output(0), *around))
    is_enlarged = any(graph.typical(bytes_of(op.output(0))) * BULGES[0] < size for op in filter(is_product, group))
    return size >= max(MIN_BULGE_BYTES, bulge * max(others)) and len(inside) <= MAX_STAGES and not is_enlarged


def group_stages(
    graph: Graph, stages: Sequence[te.Operation], stored: Collection[te.Operation], bulge: float
) -> list[Group]:
    """The groups in an order to run them in, each with its producers first. All of `stored` end a group.

    A result is not stored if it has `bulge` times the bytes of any other array around it.
    """
    readers: dict[Any, list[te.Operation]] = {op: [] for op in stages}
    for op in stages:
        for tensor in op.input_tensors:
            readers.get(tensor.op, []).append(op)
    anchors, position = _anchors(graph, stages, readers), {op: at for at, op in enumerate(stages)}
    home: dict[te.Operation, Group] = {}
    groups: list[Group] = []
    leads_to_product: set[te.Operation] = set()

    def reading(op: te.Operation) -> list[Group]:
        """The groups that read it, the last first, or none if it must be stored."""
        found = {id(home[reader]): home[reader] for reader in readers[op] if op not in stored}
        return sorted(found.values(), key=lambda group: -position[group[0]])

    def only_reader(op: te.Operation) -> Group | None:
        return found[0] if len(found := reading(op)) == 1 else None

    for op in reversed(stages):
        group, is_operand = only_reader(op), not leads_to_product.isdisjoint(readers[op])
        if group is None or len(group) == MAX_STAGES:
            joins = False
        elif is_operand:
            joins = only_moves(op) or graph.is_fixed(op.output(0))
        else:
            joins = op not in anchors or anchors[op] is anchors[group[0]]
        if group is None or not joins:
            groups.append(group := [])
        group.append(op)
        home[op] = group
        if is_product(op) or (joins and is_operand):
            leads_to_product.add(op)
    for group in groups:
        reader, *between = reading(group[0]) or [[]]
        if not reader or any(only_reader(own[0]) is not reader or any(map(is_product, own)) for own in between):
            continue
        is_map = not between and all(isinstance(op, te.ComputeOp) and not op.reduce_axis for op in group)
        is_loose = is_map and leads_to_product.isdisjoint(readers[group[0]]) and len(group + reader) <= MAX_STAGES
        if is_loose or _bulges(graph, group, sum(between, reader), bulge):
            for own in (*between, group):
                reader += own
                home.update(dict.fromkeys(own, reader))
                own.clear()
    return [sorted(group, key=position.__getitem__) for group in reversed(groups) if group]
