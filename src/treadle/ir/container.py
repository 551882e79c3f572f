"""Lists and dictionaries of IR values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from treadle.ir import expr

__all__ = ["Array", "Map", "convert"]


class Array(tuple[Any, ...]):
    """A tuple of IR values."""

    __slots__ = ()

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return repr(list(self))


class Map(dict[Any, Any]):
    """A dictionary of IR values."""

    __slots__ = ()

    def same_as(self, other: object) -> bool:
        return self is other


def convert(value: Any, span: Any = None) -> Any:
    """A Python value in IR form: a number becomes a constant, a list an `Array` and a dictionary a `Map`."""
    if isinstance(value, Array | Map):
        return value
    if isinstance(value, list | tuple):
        return Array(map(convert, value))
    if isinstance(value, Mapping):
        return Map((convert(key), convert(item)) for key, item in value.items())
    return expr.convert(value)
