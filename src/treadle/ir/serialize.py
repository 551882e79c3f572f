"""IR as JSON, exact to the bit and with sharing kept."""

from __future__ import annotations

import hashlib
import importlib
import json
from typing import Any

from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir.container import Array, Map
from treadle.ir.expr import TRUE, Op
from treadle.ir.node import Node, dependencies
from treadle.ir.stmt import For, ForKind

FORMAT_VERSION = 1


def save_json(root: Any) -> str:
    """Write nodes, and containers of them. Each node comes after all that it refers to."""
    nodes = dependencies(root)
    numbers = {id(item): number for number, item in enumerate(nodes)}

    def encode(value: Any) -> Any:
        if isinstance(value, Node):
            return {"node": numbers[id(value)]}
        if isinstance(value, float):
            return {"float": value.hex()}
        if isinstance(value, dict):
            return {"Map" if isinstance(value, Map) else "map": [encode(item) for item in value.items()]}
        if isinstance(value, tuple | list):
            items = [encode(item) for item in value]
            return {"Array": items} if isinstance(value, Array) else items
        if value is not None and not isinstance(value, int | str):
            raise ArgumentTypeError(f"save_json writes IR nodes, lists and dictionaries, got {type(value).__name__}")
        return value

    rows = [[type(item).__name__, *(encode(getattr(item, name)) for name in item.fields)] for item in nodes]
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
        if "Array" in value:
            return Array(map(decode, value["Array"]))
        if "Map" in value:
            return Map(map(decode, value["Map"]))
        return float.fromhex(value["float"]) if "float" in value else dict(map(decode, value["map"]))

    try:
        document = json.loads(text)
        if document["version"] != FORMAT_VERSION:
            raise ValueError(f"it has version {document['version']!r} and this release reads {FORMAT_VERSION}")
        for class_name, *values in document["nodes"]:
            if class_name not in Node.classes:
                importlib.import_module("treadle.te")  # tensors and their operations are nodes too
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
