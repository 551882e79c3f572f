"""Groups of stages: which stages lie between two sets of tensors, and how groups nest."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from treadle.errors import ScheduleError
from treadle.te.scan import ScanOp
from treadle.te.stage import Attach, Group, Stage
from treadle.te.tensor import ComputeOp

#: For each stage, producers first, the stages that it reads.
Sources = Mapping[Stage, Sequence[Stage]]


def downstream(sources: Sources, starts: Collection[Stage], stop: Stage | None = None) -> set[Stage]:
    """The stages that depend on any of `starts`, other than through `stop`."""
    found: set[Stage] = set()
    for stage, read in sources.items():
        if stage is not stop and any(source in found or source in starts for source in read):
            found.add(stage)
    return found


def between(sources: Sources, outputs: Iterable[Stage], inputs: Collection[Stage], include_inputs: bool) -> set[Stage]:
    """The stages on a path from `inputs` to `outputs`."""
    after, found, todo = downstream(sources, inputs), set[Stage](), list(outputs)
    while todo:
        stage = todo.pop()
        if stage in inputs:
            found.update([stage] * include_inputs)
        elif stage in after and stage not in found:
            found.add(stage)
            todo.extend(sources[stage])
    return found


def recurrent(sources: Sources, scan: Stage) -> set[Stage]:
    """The stages that cannot run outside a scan's time loop: its updates, and all that depends on a step."""
    assert isinstance(scan.op, ScanOp)
    updates, states = ({tensor.op for tensor in role} for role in (scan.op.update, scan.op.state_placeholder))
    starts = {stage for stage in sources if stage.origin_op in updates | states}
    return downstream(sources, starts, stop=scan) | {stage for stage in starts if stage.origin_op in updates}


def with_feeders(sources: Sources, cell: Collection[Stage], may_join: Callable[[Stage], bool]) -> set[Stage]:
    """`cell`, and those computed stages that `may_join` and that nothing outside the result reads."""
    found, read_outside = set(cell), set[Stage]()
    for stage in reversed(list(sources)):
        if isinstance(stage.op, ComputeOp) and stage not in read_outside and may_join(stage):
            found.add(stage)
        if stage not in found:
            read_outside.update(sources[stage])
    return found


def enclose(stages: Sequence[Stage], members: Collection[Stage]) -> Group:
    """A new group of `members`, inside the least group that has them all and around any that it covers."""
    ordered = [stage for stage in stages if stage in members]
    if not ordered:
        raise ScheduleError("no stage lies between these inputs and outputs, so there is nothing to group")
    parent = next((g for g in ordered[0].enclosing() if all(g in stage.enclosing() for stage in ordered)), None)
    tops = {next(s for s in (stage, *stage.enclosing()) if s.group is parent) for stage in ordered}
    for stage in stages:
        if stage not in members and (cut := tops.intersection(stage.enclosing())):
            raise ScheduleError(
                f"the new group would take only part of {cut.pop().name}, leaving out {stage.name}; groups must nest"
            )
    group = Group(f"the group of {ordered[-1].name}")
    group.join(parent)
    for top in tops:
        top.join(group)
    for top in tops:  # the group moves as one, so no member stays attached outside it
        if top.attach_type == Attach.AT_AXIS and top.attach_stage and group not in top.attach_stage.enclosing():
            top.compute_root()
    return group
