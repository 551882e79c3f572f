"""IR as JSON, exact to the bit and with sharing kept."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from treadle.errors import ArgumentError
from treadle.ir.expr import TRUE, Op
from treadle.ir.node import Node
from treadle.ir.stmt import For, ForKind

FORMAT_VERSION = 1


def _nodes_in(value: Any) -> Iterator[Node]:
    if isinstance(value, Node):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _nodes_in(item)


def save_json(root: Any) -> str:
    """Write nodes, and containers of them. Each node comes after all that it refers to."""
    numbers: dict[int, int] = {}
    rows: list[list[Any]] = []

    def encode(value: Any) -> Any:
        if isinstance(value, Node):
            return {"node": numbers[id(value)]}
        if isinstance(value, float):
            return {"float": value.hex()}
        if isinstance(value, dict):
            return {"map": [encode(item) for item in value.items()]}
        return [encode(item) for item in value] if isinstance(value, tuple | list) else value

    todo = list(_nodes_in(root))[::-1]
    while todo:
        item = todo[-1]
        if id(item) not in numbers:
            values = [getattr(item, name) for name in item.fields]
            if missing := [part for part in _nodes_in(values) if id(part) not in numbers]:
                todo.extend(reversed(missing))
                continue
            numbers[id(item)] = len(rows)
            rows.append([type(item).__name__, *map(encode, values)])
        todo.pop()
    return json.dumps({"version": FORMAT_VERSION, "nodes": rows, "root": encode(root)}, separators=(",", ":"))


def load_json(text: str) -> Any:
    """Read what `save_json` wrote."""
    nodes: list[Any] = []

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(decode, value))
        if not isinstance(value, dict):
            return value
        if "node" in value:
            return nodes[value["node"]]
        return float.fromhex(value["float"]) if "float" in value else dict(map(decode, value["map"]))

    try:
        document = json.loads(text)
        if document["version"] != FORMAT_VERSION:
            raise ValueError(f"it has version {document['version']!r} and this release reads {FORMAT_VERSION}")
        for class_name, *values in document["nodes"]:
            made: Any = object.__new__(Node.classes[class_name])
            made.span = None
            for name, value in zip(made.fields, values, strict=True):
                setattr(made, name, decode(value))
            if isinstance(made, For):
                made.kind = ForKind(made.kind)
            if class_name == "IntImm" and made.dtype == "bool" and made.value:
                made = TRUE
            nodes.append(Op.get(made.name) if isinstance(made, Op) else made)
        return decode(document["root"])
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ArgumentError(f"this is not IR that save_json wrote: {type(error).__name__}: {error}") from error


def fingerprint(root: Any) -> str:
    """A digest that differs whenever any name or any bit of a constant does."""
    return hashlib.sha256(save_json(root).encode()).hexdigest()
