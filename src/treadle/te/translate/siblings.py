"""The order of the stages at the root, and the proof that `compute_with` changes no result.

A guest runs inside its host's first few loops. That is allowed if those loops are alike, if no other stage
has to run between the two, and if the host reads only what the guest wrote in the very same iteration.
"""

from __future__ import annotations

import graphlib
import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.arith.linear import Linear
from treadle.te.extern import ExternOp
from treadle.te.relations import values_down
from treadle.te.serial import SerialOp
from treadle.te.stage import Attach, Stage
from treadle.te.translate.graph import Graph
from treadle.te.translate.plan import Plan, enter

Plans = Mapping[Stage, Plan]


def root_of(graph: Graph, stage: Stage) -> Stage:
    """The stage at the root in whose loops this one is computed."""
    while graph.placement(stage) == Attach.AT_AXIS:
        stage = graph.attachment(stage)[0]
    return graph.states.get(stage.op, stage)


def host_of(graph: Graph, stage: Stage) -> Stage:
    root = root_of(graph, stage)
    return root.sibling.host if root.sibling else root


def readings(graph: Graph, plans: Plans) -> Iterator[tuple[Stage, Stage, Any]]:
    """Each reader, what it reads, and the load; None for an extern, which may read any element."""
    for stage in graph.stages:
        if stage in plans:
            yield from ((stage, graph.stage_of(load.producer), load) for load, _ in plans[stage].reads())
        elif isinstance(stage.op, ExternOp | SerialOp):
            yield from ((stage, graph.stage_of(tensor), None) for tensor in stage.op.input_tensors)


def shared_depth(guest: Stage) -> int:
    assert guest.sibling is not None
    return guest.sibling.host.depth_inside(guest.sibling.loop)


def is_same_iteration(guest: Plan, host: Plan, indices: Sequence[ir.Expr]) -> bool:
    """Whether the guest finishes the element at the host's `indices` in the iteration that the host is in."""
    context, depth = host.context, shared_depth(guest.stage)
    with context.scope():
        enter(context, host.loops)
        for guard in host.guards:
            context.assume(guard.form)
        point: dict[ir.IterVar, Linear] = {
            axis: context.substitute(context.linear(index), host.values) - guest.starts[axis]
            for axis, index in zip(guest.roots, indices)
        }
        found = values_down(context, guest.stage.relations, guest.extents, point)
        gaps = [
            None if own.axis not in found else found[own.axis] - other.value
            for own, other in zip(guest.loops[:depth], host.loops)
            if not own.is_unit
        ]
        return all(gap is not None and context.proves(gap) and context.proves(-gap) for gap in gaps)


def _check_loops(graph: Graph, plans: Plans, stage: Stage) -> None:
    assert stage.sibling is not None
    other = stage.sibling.host
    request = f"it cannot be computed with {other.op.name}"
    for member in (stage, other):
        if member not in plans or plans[member].path:
            raise stage.refuse(f"{request}: {member.op.name} must be a te.compute at the root, and in use")
    if other.sibling is not None:
        raise stage.refuse(f"{request}, which is itself computed with {other.sibling.host.op.name}; name that one")
    guest, host, depth = plans[stage], plans[other], shared_depth(stage)
    if len(guest.loops) < depth:
        raise stage.refuse(f"{request}: it has {len(guest.loops)} loops, and would share {depth}")
    for own, theirs in zip(guest.loops[:depth], host.loops):
        if (own.extent - theirs.extent).value != 0 or own.extent.is_data or own.reduces != theirs.reduces:
            kinds = ["a reduction loop" if loop.reduces else "a spatial loop" for loop in (own, theirs)]
            raise stage.refuse(
                f"{request}: {own.var.name} is {kinds[0]} of {own.extent!r} steps, and {theirs.var.name} "
                f"{kinds[1]} of {theirs.extent!r}; split and reorder both stages alike"
            )
        if own.reduces and other.attr(theirs.axis).iter_type == ir.IterVar.Vectorized:
            raise stage.refuse(f"{request}: the reduction loop {theirs.var.name} is vectorised")
    if guest.mixes_axes or (guest.accumulator_depth is not None and guest.accumulator_depth < depth):
        raise stage.refuse(f"{request} inside its accumulator or a fused reduction; share fewer loops")


def _check_read(graph: Graph, plans: Plans, reader: Stage, source: Stage, load: Any) -> None:
    """A read between two stages that share loops, neither of them attached to the other."""
    guest = source if source.sibling else root_of(graph, reader)
    if not source.sibling or source.sibling.host is not reader:
        raise guest.refuse(
            f"it cannot be computed with {host_of(graph, guest).op.name}, because {reader.op.name} reads "
            f"{source.op.name}; only the stage whose loops they are may read the other"
        )
    depth = shared_depth(source)
    is_early = any(at < depth for other, at in plans[reader].reads() if other.producer.same_as(load.producer))
    if is_early or not is_same_iteration(plans[source], plans[reader], load.indices):
        raise guest.refuse(
            f"it cannot be computed with {reader.op.name}, which reads elements of it that another iteration "
            "of the shared loops finishes; share fewer loops, or use compute_at"
        )


def execution_order(graph: Graph, plans: Plans) -> list[Stage]:
    """The root stages that have loops of their own, each after all that it and its guests read."""
    roots = [stage for stage in graph.stages if graph.placement(stage) == Attach.ROOT and stage.sibling is None]
    guests = [stage for stage in graph.stages if stage.sibling is not None]
    if not guests:
        return roots
    for stage in guests:
        _check_loops(graph, plans, stage)
    position = {stage: at for at, stage in enumerate(roots)}
    sorter = graphlib.TopologicalSorter[int](dict.fromkeys(range(len(roots)), ()))
    for reader, source, load in readings(graph, plans):
        if host_of(graph, reader) is not host_of(graph, source):
            sorter.add(position[host_of(graph, reader)], position[host_of(graph, source)])
        elif root_of(graph, reader) is not root_of(graph, source):
            _check_read(graph, plans, reader, source, load)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = [roots[at] for at in error.args[1]]
        guest = next(stage for stage in guests if host_of(graph, stage) in cycle)
        between = next(stage for stage in cycle if stage is not host_of(graph, guest))
        raise guest.refuse(
            f"it cannot be computed with {host_of(graph, guest).op.name}: {between.op.name} must run between them"
        ) from None
    order, ready = list[Stage](), list[int]()
    while sorter.is_active():
        for at in sorter.get_ready():
            heapq.heappush(ready, at)
        order.append(roots[at := heapq.heappop(ready)])
        sorter.done(at)
    return order
