"""Gives layout-free placeholders the shape in which a state's loops read them.

for j0, k0, j1, k1:  ... B[k, j]      ->      B has the shape (j0, k0, j1, k1), and is read by those digits
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from treadle import ir, te
from treadle.ir.traverse import rewrite
from treadle.te.relations import Fuse, leaves_below
from treadle.te.tensor import producers_first
from treadle.te.translate.graph import Graph
from treadle.te.translate.plan import plan_stages

#: For each new dimension, the old one that it is a digit of, and its extent.
Layout = list[tuple[int, int]]
FREE = "layout_free_placeholders"


def _unfused(stage: te.Stage, axes: Sequence[ir.IterVar]) -> Iterator[ir.IterVar]:
    parts = {step.fused: (step.outer, step.inner) for step in stage.relations if isinstance(step, Fuse)}
    for axis in axes:
        yield from _unfused(stage, parts[axis]) if axis in parts else [axis]


def _layouts(schedule: te.Schedule, tensors: Sequence[te.Tensor]) -> dict[te.Tensor, Layout]:
    plans, found = plan_stages(Graph(schedule, tensors)), {}
    for stage in (own for own in plans if isinstance(own.op, te.ComputeOp) and FREE in own.op.attrs):
        op: Any = stage.op
        own = list(_unfused(stage, stage.leaf_iter_vars))
        loops = [(axis, plans[stage].extents[axis]) for axis in own]
        if (host := stage.attach_stage) is not None and stage.attach_ivar is not None:
            around = _unfused(host, host.leaf_iter_vars[: host.depth_inside(stage.attach_ivar)])
            loops = [*((mine, plans[host].extents[axis]) for mine, axis in zip(own, around)), *loops]
        derived = {axis.var: _derived(stage, axis) for axis in (*op.axis, *op.reduce_axis)}
        for load in (load for load, _ in op.loads() if any(map(load.producer.same_as, op.attrs[FREE]))):
            if all(isinstance(index, ir.Var) and index in derived for index in load.indices):
                found[load.producer] = [
                    (at, extent.value or 1)
                    for axis, extent in loops
                    for at, index in enumerate(load.indices)
                    if axis in derived[index]
                ]
    return {own: layout for own, layout in found.items() if len({at for at, _ in layout}) == own.ndim}


def _derived(stage: te.Stage, axis: ir.IterVar) -> set[ir.IterVar]:
    return set(leaves_below([step for step in stage.relations if not isinstance(step, Fuse)], [axis]))


def _digits(old: te.Tensor, layout: Layout) -> list[tuple[int, int, Any]]:
    """Each new dimension's old one, its weight there, and its extent. A first digit takes all that is left."""
    found = []
    for number, (at, extent) in enumerate(layout):
        weight = math.prod(later for other, later in layout[number + 1 :] if other == at)
        is_first = all(other != at for other, _ in layout[:number])
        found.append((at, weight, (old.shape[at] + (weight - 1)) // weight if is_first else extent))
    return found


def pre_transformed(schedule: te.Schedule, tensors: Sequence[te.Tensor]) -> list[te.Tensor]:
    """The same computation over the new placeholders, as its arguments."""
    digits: dict[Any, Any] = {old: _digits(old, layout) for old, layout in _layouts(schedule, tensors).items()}
    made: dict[Any, te.Tensor] = {
        old: te.placeholder([n for *_, n in own], old.dtype, old.name) for old, own in digits.items()
    }

    def step(item: Any) -> Any:
        if type(item) is not ir.ProducerLoad or item.producer not in made:
            return item
        own = digits.get(item.producer)
        return made[item.producer](
            *([item.indices[at] // weight % n for at, weight, n in own] if own else item.indices)
        )

    for op in producers_first(tensor.op for tensor in tensors):
        if isinstance(op, te.ComputeOp) and not made.keys().isdisjoint(op.input_tensors):
            attrs = {name: value for name, value in op.attrs.items() if name != FREE}
            new = op.replace(attrs=attrs, body=op.map_body(lambda body: rewrite(body, step)))
            made.update(zip(op.outputs(), new.outputs()))
    return [made.get(tensor, tensor) for tensor in tensors]
