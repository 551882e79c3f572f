"""A reduction over a sliding box, as one reduction along each side of the box.

    Y[y, x] = max of X[2y + r, 2x + s] over r and s
    ->  T[y, w] = max of X[2y + r, w] over r;  Y[y, x] = max of T[y, 2x + s] over s

Neighbouring windows then share their columns. Only the order of the reduction changes.
"""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.arith.simplify import Simplifier
from treadle.errors import ScheduleError
from treadle.ir.traverse import substitute, variables
from treadle.te.declare import spatial_axis
from treadle.te.reducer import allows_factoring, plain_reduction
from treadle.te.tensor import ComputeOp


def last_window(stage: ComputeOp) -> tuple[int, ir.IterVar, ir.IterVar] | None:
    """The last dimension of the read in which windows overlap, and the spatial and the reduce axis that index it."""
    if (body := plain_reduction(stage)) is None or len(body.axis) < 2:
        return None
    load, context = body.source[0], Simplifier()
    is_box = all(
        ir.is_const(axis.range.min, 0) and type(axis.range.extent) is ir.IntImm and axis.range.extent.value > 1
        for axis in body.axis
    )
    if type(load) is not ir.ProducerLoad or not is_box or not allows_factoring(body.combiner):
        return None
    for at in reversed(range(len(load.indices))):
        form, others = context.linear(load.indices[at]), variables(*load.indices[:at], *load.indices[at + 1 :])
        pair = [axis for axis in (*stage.axis, *body.axis) if form.uses(axis.var)]
        if len(pair) == len(form.terms) == 2 and pair[0] in set(stage.axis) and pair[1] in set(body.axis):
            stride, gap = (form.coefficient(axis.var) or 0 for axis in pair)
            if (
                gap == 1
                and 0 < stride < (context.linear(pair[1].range.extent).value or 0)
                and others.isdisjoint(axis.var for axis in pair)
            ):
                return at, pair[0], pair[1]
    return None


def separated_stages(stage: ComputeOp) -> list[ComputeOp]:
    """The reduction over all but the last side of the box, and then that over the last."""
    if (found := last_window(stage)) is None:
        raise ScheduleError(f"stage {stage.name}: separate needs a plain reduction of one read over overlapping boxes")
    at, pixel, step = found
    body: Any = stage.body[0]
    load = body.source[0]
    own = [spatial_axis(load.producer.shape[at] if a is pixel else a.range.extent, a.var.name) for a in stage.axis]
    values = {old.var: new.var for old, new in zip(stage.axis, own)}
    indices = [values[pixel.var] if n == at else substitute(index, values) for n, index in enumerate(load.indices)]
    rest = [axis for axis in body.axis if axis is not step]
    strips = ComputeOp(f"{stage.name}.strips", "", {}, own, [body.replace(source=[load.producer(*indices)], axis=rest)])
    read = strips.output(0)(*(load.indices[at] if axis is pixel else axis.var for axis in stage.axis))
    return [strips, stage.replace(body=[body.replace(source=[read], axis=[step])])]
