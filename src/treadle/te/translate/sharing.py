"""Tensors that live in one buffer, and the proof that none is overwritten before its last read."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.ir.traverse import find
from treadle.te.stage import Attach, Stage
from treadle.te.tensor import PlaceholderOp
from treadle.te.translate.graph import Graph
from treadle.te.translate.plan import Plan
from treadle.te.translate.siblings import Plans, host_of, is_same_iteration, readings, root_of, shared_depth


def sharing_groups(graph: Graph, bound: Mapping[Hashable, ir.Buffer]) -> list[list[Stage]]:
    """The stages that `share_buffer_with`, or a binding to one buffer, has put together."""
    groups = {stage: [stage] for stage in graph.stages}
    first_in: dict[ir.Var, Stage] = {}
    for stage in graph.stages:
        buffer = bound.get(stage.origin_op.output(0).identity)
        for other in (*stage.buffer_mates, *([first_in.setdefault(buffer.data, stage)] if buffer else ())):
            if groups[other] is not groups[stage]:
                groups.update(dict.fromkeys(joined := groups[other] + groups[stage], joined))
    return list({id(group): group for group in groups.values() if len(group) > 1}.values())


def _reads_in_place(plan: Plan, load: Any) -> bool:
    """Whether the stage reads each element just before it first writes that very element."""
    own = len(load.indices) == len(plan.op.axis) and all(
        plan.context.equal(index, axis.var) or ir.is_const(axis.range.extent, 1)
        for index, axis in zip(load.indices, plan.op.axis)
    )
    if plan.reduction is None:
        return own
    later = (*plan.reduction.source, plan.reduction.condition, *(axis.range for axis in plan.reduction.axis))
    reads = (part for x in later for part in find(plan.graph.inlined(x), ir.ProducerLoad))
    return own and plan.accumulator_depth is None and not any(x.producer.same_as(load.producer) for x in reads)


def check_sharing(
    graph: Graph, plans: Plans, order: Sequence[Stage], group: Sequence[Stage], returned: Collection[Hashable]
) -> None:
    """Refuse unless each tensor of the group is dead when the next is written. `returned` ones never die."""
    position = {stage: at for at, stage in enumerate(order)}

    def time(stage: Stage) -> tuple[int, bool]:
        is_input = isinstance(stage.op, PlaceholderOp)
        return -1 if is_input else position[host_of(graph, stage)], root_of(graph, stage).sibling is None

    for old, new in itertools.pairwise(sorted(group, key=time)):
        if isinstance(new.op, PlaceholderOp):
            continue
        request = f"it cannot share a buffer with {old.op.name}"
        if any(stage.attach_type != Attach.ROOT for stage in (old, new)):
            raise new.refuse(f"{request} unless both are computed at the root")
        if old.origin_op.output(0).identity in returned:
            raise new.refuse(f"{request}, a result that it would overwrite; take that out of the arguments")
        for reader, source, load in readings(graph, plans):
            is_safe = time(reader)[0] < time(new)[0] or (
                reader is new and load is not None and _reads_in_place(plans[new], load)
            )
            if source is old and not is_safe:
                raise new.refuse(f"{request}: it would overwrite values before {reader.op.name} has read them")
        if time(old)[0] == time(new)[0]:
            axes = [axis.var for axis in plans[new].op.axis]
            in_step = new.sibling is None and is_same_iteration(plans[old], plans[new], axes)
            if not in_step or plans[new].first_reduction_depth < shared_depth(old):
                raise new.refuse(f"{request}, which may write an element after it does; share fewer loops")
