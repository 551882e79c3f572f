"""The base of all IR nodes. A node class declares its fields once; traversal is derived from them."""

from __future__ import annotations

import dataclasses
import operator
import re
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform


class Span(NamedTuple):
    """A place in source text. Lines and columns count from 1."""

    source_name: str
    line: int
    end_line: int
    column: int
    end_column: int


class SourceName(str):
    @property
    def name(self) -> str:
        return str(self)


class Object:
    """Whatever the classic API hands out."""

    __slots__ = ()

    def same_as(self, other: object) -> bool:
        return self is other


class Node(Object):
    """Immutable by convention and compared by identity."""

    __slots__ = ("span",)
    span: Span | None

    fields: ClassVar[tuple[str, ...]] = ()
    #: The fields whose variables and buffers this node brings into scope.
    defines: ClassVar[tuple[str, ...]] = ()
    #: The fields that structural comparison passes over.
    cosmetic: ClassVar[tuple[str, ...]] = ()
    classes: ClassVar[dict[str, type[Node]]] = {}
    _arguments: ClassVar[tuple[str, ...]] = ()
    _child_fields: ClassVar[tuple[tuple[str, bool], ...]] = ()
    #: Where those fields stand among the arguments.
    _child_places: ClassVar[tuple[tuple[int, bool], ...]] = ()
    _read_arguments: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("treadle."):
            Node.classes[cls.__name__] = cls

    @property
    def identity(self) -> Hashable:
        """A key for tables, which never calls an overloaded `==`."""
        return id(self)

    def same_as(self, other: object) -> bool:
        return isinstance(other, Node) and self.identity == other.identity

    def children(self) -> Sequence[Any]:
        """The expressions, statements and ranges directly below. Buffers and defined names are not."""
        found: list[Node] = []
        for name, many in self._child_fields:
            value = getattr(self, name)
            if many:
                found.extend(value)
            elif value is not None:
                found.append(value)
        return found

    def with_children(self, new: Sequence[Any]) -> Self:
        """A copy with `new` in the place of `children()`."""
        values, at = list(self._read_arguments(self)), 0
        for place, many in self._child_places:
            if many:
                values[place] = new[at : (at := at + len(values[place]))]
            elif values[place] is not None:
                values[place] = new[at]
                at += 1
        return type(self)(*values)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        values = [changes.pop(f) if f in changes else getattr(self, f) for f in self._arguments]
        if changes:
            raise TypeError(f"{type(self).__name__} has no field {next(iter(changes))}")
        return type(self)(*values)

    def __repr__(self) -> str:
        from treadle.ir.printer import to_text

        return to_text(self)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickle recurses, so the first node that it meets hands it all that lies below, leaves first."""
        below = None
        if id(self) not in _being_pickled:
            below = _Descendants(dependencies(self)[:-1])
            _being_pickled.update(dict.fromkeys(map(id, below), below))
        return _blank, (type(self), below), self.__getstate__()


class _Descendants(list[Node]):
    """Lives as long as the pickler that has it, and so do its entries in `_being_pickled`."""


_being_pickled: weakref.WeakValueDictionary[int, _Descendants] = weakref.WeakValueDictionary()


_CONTAINERS = (tuple, list, dict)


def _blank(kind: type[Node], below: object) -> Node:
    return object.__new__(kind)


def _nodes_in(values: Iterable[Any]) -> list[Node]:
    found = []
    for value in values:
        if isinstance(value, Node):
            found.append(value)
        elif isinstance(value, _CONTAINERS):
            found += _nodes_in(value.items() if isinstance(value, dict) else value)
    return found


def dependencies(root: Any) -> list[Node]:
    """The nodes that a node or container reaches through any field, each after all that it refers to."""
    done: dict[int, Node] = {}
    stack: list[tuple[Any, Iterator[Node]]] = [(None, iter(_nodes_in([root])))]
    while stack:
        for item in stack[-1][1]:
            if id(item) not in done:
                stack.append((item, iter(_nodes_in([getattr(item, name) for name in item.fields]))))
                break
        else:
            if (item := stack.pop()[0]) is not None:
                done[id(item)] = item
    return list(done.values())


N = TypeVar("N", bound=Node)

_CHILD_TYPE = re.compile(r"\b(Expr|Stmt|Range|Block|BufferRegion|MatchBufferRegion|IterVar)\b")


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
def node(cls: type[N]) -> type[N]:
    """Turn annotated fields into slots and a constructor that ends with `span=None`."""
    cls.__annotations__["span"] = "Span | None"
    cls.span = None  # type: ignore[misc]
    made: Any = dataclasses.dataclass(eq=False, repr=False, slots=True, match_args=False)(cls)
    declared = [f for f in dataclasses.fields(made) if f.name != "span"]
    made.fields = tuple(f.name for f in declared)
    made._arguments = (*(f.name for f in declared if f.init), "span")
    made._child_fields = tuple(
        (f.name, str(f.type).startswith("Sequence"))
        for f in declared
        if _CHILD_TYPE.search(str(f.type)) and f.metadata.get("child", True)
    )
    made._child_places = tuple((made._arguments.index(name), many) for name, many in made._child_fields)
    made._read_arguments = operator.attrgetter(*made._arguments)
    if "children" not in vars(made):
        made.children = _children_getter([f for f in declared if f.name in dict(made._child_fields)])
    return made


def _children_getter(fields: list[dataclasses.Field[Any]]) -> Callable[[Any], Sequence[Any]]:
    """A quicker `children` where the fields allow one: it is the inner loop of every traversal."""
    if not fields:
        return lambda self: ()
    get = operator.attrgetter(*(f.name for f in fields))
    if len(fields) == 1 and str(fields[0].type).startswith("Sequence"):
        return lambda self: get(self)
    if any(str(f.type).startswith("Sequence") or "None" in str(f.type) for f in fields):
        return Node.children
    return (lambda self: get(self)) if len(fields) > 1 else lambda self: (get(self),)
