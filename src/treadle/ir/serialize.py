"""IR as JSON, exact to the bit and with sharing kept."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable
from types import NoneType
from typing import Any

from treadle.errors import ArgumentError, ArgumentTypeError, TreadleError
from treadle.ir.buffer import MODULE_SCOPE, Buffer
from treadle.ir.container import Array, Map
from treadle.ir.dtype import info
from treadle.ir.expr import TRUE, Expr, FloatImm, IntImm, IterVar, Op
from treadle.ir.node import Node, dependencies
from treadle.ir.stmt import For, ForKind, Stmt

FORMAT_VERSION = 1
#: Functions that define further classes of node. They are called if a file names one that is not known yet.
NODE_DEFINERS: list[Callable[[], object]] = []


def _fields(item: Node, with_names: bool) -> list[object]:
    """The name of an operator, or of a module's buffer, is what it means."""
    keeps_name = with_names or isinstance(item, Op) or (isinstance(item, Buffer) and item.scope() == MODULE_SCOPE)
    return [getattr(item, field) if keeps_name or field != "name" else "" for field in item.fields]


def save_json(root: Any, *, with_names: bool = True) -> str:
    """Write nodes, and containers of them. Each node comes after all that it refers to."""
    nodes = dependencies(root)
    numbers = {id(item): number for number, item in enumerate(nodes)}

    def encode(value: Any) -> Any:
        if type(value) is str:
            return value
        if isinstance(value, Node):
            return {"node": numbers[id(value)]}
        if isinstance(value, float):
            return {"float": value.hex()}
        if isinstance(value, dict):
            return {"Map" if type(value) is Map else "map": [encode(item) for item in value.items()]}
        if isinstance(value, tuple | list):
            items = [encode(item) for item in value]
            return {"Array": items} if type(value) is Array else items
        if value is not None and not isinstance(value, int | str):
            raise ArgumentTypeError(f"save_json writes IR nodes, lists and dictionaries, got {type(value).__name__}")
        return value

    rows = [[type(item).__name__, *map(encode, _fields(item, with_names))] for item in nodes]
    return json.dumps({"version": FORMAT_VERSION, "nodes": rows, "root": encode(root)}, separators=(",", ":"))


_PLAIN: dict[str, Any] = {"str": str, "int": int, "float": float, "bool": int, "None": NoneType, "ForKind": int}


@functools.cache
def _test_for(declared: str) -> Callable[[Any], bool]:
    """Whether a value has the type that a field is declared with. A type that is not known here allows anything."""
    outer, _, inner = declared.removesuffix("]").partition("[")
    if outer in ("Sequence", "tuple") and declared.endswith("]") and "," not in inner.removesuffix(", ..."):
        each = _test_for(inner.removesuffix(", ..."))
        return lambda value: isinstance(value, tuple | list) and all(map(each, value))
    if len(options := declared.split(" | ")) > 1 and all(part.count("[") == part.count("]") for part in options):
        return lambda value: any(_test_for(option)(value) for option in options)
    if outer in ("Mapping", "dict"):
        key, item = map(_test_for, inner.split(", ", 1))
        return lambda value: isinstance(value, dict) and all(map(key, value)) and all(map(item, value.values()))
    kind: Any = _PLAIN.get(declared) or Node.classes.get(declared, object)
    return lambda value: isinstance(value, kind)


def _require_sound(made: Any) -> None:
    """Refuse a node that its class's constructor would not have made."""
    for field in dataclasses.fields(made) if dataclasses.is_dataclass(made) else ():
        if field.name != "span" and not _test_for(str(field.type))(getattr(made, field.name)):
            raise ValueError(f"the field {field.name} of a {type(made).__name__} must be of type {field.type}")
    if "dtype" in made.fields and made.dtype:
        info(made.dtype)
    if isinstance(made, IntImm | FloatImm) or (isinstance(made, Expr | Stmt | IterVar) and made.children()):
        if getattr(made.replace(), "dtype", None) != getattr(made, "dtype", None):
            raise ValueError(f"the type of a {type(made).__name__} does not follow from its operands")


def load_json(text: str) -> Any:
    """Read what `save_json` wrote."""
    nodes: list[Any] = []

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(decode, value))
        if not isinstance(value, dict):
            return value
        if "node" in value:
            if value["node"] < 0:
                raise ValueError(f"there is no node {value['node']}")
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
                for define in NODE_DEFINERS:
                    define()
            made: Any = object.__new__(Node.classes[class_name])
            made.span = None
            for name, value in zip(made.fields, values, strict=True):
                setattr(made, name, decode(value))
            _require_sound(made)
            if isinstance(made, For):
                made.kind = ForKind(made.kind)
            if class_name == "IntImm" and made.dtype == "bool" and made.value:
                made = TRUE
            nodes.append(Op.get(made.name) if isinstance(made, Op) else made)
        return decode(document["root"])
    except (TreadleError, ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ArgumentError(f"this is not IR that save_json wrote: {type(error).__name__}: {error}") from error


def fingerprint(root: Any, *, with_names: bool = True) -> str:
    """A digest that differs whenever any bit of a constant does, or if asked any name."""
    return hashlib.sha256(save_json(root, with_names=with_names).encode()).hexdigest()
