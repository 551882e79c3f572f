"""Refuses inlining that would multiply an expression beyond the limit, before any of it is written out."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from treadle.ir.limits import MAX_INLINED_COPIES
from treadle.ir.traverse import variables
from treadle.te.stage import Stage


def _copies(op: Any, below: Mapping[Hashable, int]) -> int:
    """The bodies that one read of `op` turns into. Reads that can share their copies count once."""
    axes, groups, first = {axis.var for axis in op.axis}, dict[Hashable, int](), dict[Hashable, Any]()
    for at, (load, conditions) in enumerate(op.loads()):
        if count := below.get(load.producer.identity):
            place = tuple(map(id, load.indices))
            is_new = any(index.children() and not axes.isdisjoint(variables(index)) for index in load.indices)
            earlier = first.setdefault((load.producer.identity, place), conditions)
            group = at if earlier and earlier is not conditions else place if is_new else None
            groups[group] = max(groups.get(group, 0), count)
    return 1 + sum(groups.values())


def limit_copies(inlined: Iterable[Stage]) -> None:
    """`inlined` lists producers first."""
    counts: dict[Hashable, int] = {}
    for stage in inlined:
        count = counts[stage.origin_op.output(0).identity] = _copies(stage.op, counts) if counts else 1
        if count > MAX_INLINED_COPIES:
            raise stage.refuse(
                f"inlining it and the stages before it would make {count} copies of their bodies for each read, and "
                f"the limit is {MAX_INLINED_COPIES}; leave some of them at the root"
            )
