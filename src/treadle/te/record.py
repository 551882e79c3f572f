"""The stages of a schedule as plain containers of IR nodes, which `ir.save_json` can write."""

from __future__ import annotations

import dataclasses
from typing import Any

from treadle.te.relations import Fuse, Singleton, Split
from treadle.te.stage import Accumulator, Attach, Group, IterVarAttr, Pack, Prefetch, Sibling, Stage

FORMAT_VERSION = 1

_NOTES: dict[str, Any] = {
    kind.__name__: kind for kind in (Split, Fuse, Singleton, IterVarAttr, Accumulator, Pack, Prefetch, Sibling)
}


def to_record(stages: list[Stage], groups: list[Group]) -> dict[str, Any]:
    """Every container becomes its kind followed by its parts, and a stage its position."""
    position = {stage: at for at, stage in enumerate((*stages, *groups))}

    def encode(value: Any) -> Any:
        kind = type(value).__name__
        if isinstance(value, Stage):
            if value not in position:
                raise value.refuse("it belongs to another schedule, so one that refers to it cannot be saved")
            return "stage", position[value]
        if isinstance(value, Attach):
            return "attach", int(value)
        if isinstance(value, dict):
            return "dict", *map(encode, value.items())
        if isinstance(value, list | tuple):
            return kind, *map(encode, value)
        if kind in _NOTES:
            return kind, *(encode(getattr(value, field.name)) for field in dataclasses.fields(value))
        return value

    return {"version": FORMAT_VERSION, "count": len(stages), "stages": [encode(vars(stage)) for stage in position]}


def from_record(record: dict[str, Any]) -> tuple[list[Stage], list[Group]]:
    """The stages and the groups that `to_record` was given."""
    if record["version"] != FORMAT_VERSION:
        raise ValueError(f"its schedule has version {record['version']!r} and this release reads {FORMAT_VERSION}")
    count = record["count"]
    made: list[Any] = [object.__new__(Stage if at < count else Group) for at in range(len(record["stages"]))]
    containers: dict[str, Any] = {"dict": dict, "list": list, "tuple": tuple}
    constructors = {**_NOTES, "stage": made.__getitem__, "attach": Attach}

    def decode(value: Any) -> Any:
        if not isinstance(value, tuple):
            return value
        kind, parts = value[0], map(decode, value[1:])
        return containers[kind](parts) if kind in containers else constructors[kind](*parts)

    for stage, fields in zip(made, record["stages"]):
        vars(stage).update(decode(fields))
    return made[:count], made[count:]
