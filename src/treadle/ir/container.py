"""Lists and dictionaries of IR values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from treadle.ir import expr
from treadle.ir.node import Object

__all__ = ["Array", "Map", "String", "convert"]


class _Container(type):
    """The fields of nodes are plain tuples and dictionaries, which count as containers too."""

    def __instancecheck__(cls, value: Any) -> bool:
        if type(value) in ((tuple, list) if issubclass(cls, tuple) else (dict,)):
            return all(
                isinstance(item, Object | Array | Map) for item in (value.values() if type(value) is dict else value)
            )
        return super().__instancecheck__(value)


class Array(tuple[Any, ...], Object, metaclass=_Container):
    """A tuple of IR values."""

    __slots__ = ()
    type_key = "Array"

    def __repr__(self) -> str:
        return repr(list(self))


class Map(dict[Any, Any], Object, metaclass=_Container):
    """A dictionary of IR values."""

    __slots__ = ()
    type_key = "Map"


class String(str, Object):
    __slots__ = ()
    type_key = "runtime.String"


def convert(value: Any, span: Any = None) -> Any:
    """A Python value in IR form: a number becomes a constant, a list an `Array` and a dictionary a `Map`."""
    if type(value) in (Array, Map):
        return value
    if isinstance(value, list | tuple):
        return Array(map(convert, value))
    if isinstance(value, Mapping):
        return Map((convert(key), convert(item)) for key, item in value.items())
    return expr.convert(value)
