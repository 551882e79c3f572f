"""Walks over the IR. None of them recurses, so depth is no limit."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Generator, Iterator, Mapping
from types import GeneratorType
from typing import Any, ClassVar, TypeVar

from treadle.ir.buffer import Buffer, BufferRegion, MatchBufferRegion
from treadle.ir.expr import BufferLoad, Call, Expr, Load, ProducerLoad, Var
from treadle.ir.intrinsics import PURE
from treadle.ir.node import N, Node
from treadle.ir.stmt import AttrStmt, Block, BufferRealize, BufferStore, Prefetch, SeqStmt, Stmt, Store, joined

T = TypeVar("T")
#: A handler of a `Walker`: it yields a node to have it visited and is sent the result.
Visit = Generator[Any, Any, T]
#: Nodes with their results, by the id of the node.
Memo = dict[int, tuple[Any, Any]]

LOADS = (Load, BufferLoad, ProducerLoad)


def post_order(root: Node) -> list[Any]:
    """Each distinct node once, children first, left to right."""
    order, seen = [], {id(root)}
    stack = [(root, iter(root.children()))]
    while stack:
        parent, rest = stack[-1]
        for child in rest:
            if id(child) not in seen:
                seen.add(id(child))
                if below := child.children():
                    stack.append((child, iter(below)))
                    break
                order.append(child)
        else:
            order.append(parent)
            stack.pop()
    return order


def pre_order(root: Node, descend: Callable[[Any], bool] | None = None) -> Iterator[Any]:
    """Each distinct node once, parents first, going below only those that `descend` accepts."""
    seen, todo = set(), [root]
    while todo:
        item = todo.pop()
        if id(item) not in seen:
            seen.add(id(item))
            yield item
            if descend is None or descend(item):
                todo += item.children()[::-1]


def distinct_nodes(*roots: Node) -> list[Any]:
    """Each distinct node once, level by level, which is the quickest order."""
    found, seen = list(roots), set(map(id, roots))
    for item in found:
        for child in item.children():
            if (key := id(child)) not in seen:
                seen.add(key)
                found.append(child)
    return found


def statements(root: Stmt, descend: Callable[[Any], bool] = lambda _: True) -> Iterator[Any]:
    """The statements in `root`, in program order, without a look at any expression."""
    todo = [root]
    while todo:
        item = todo.pop()
        yield item
        if descend(item):
            todo.extend(reversed(item.statements()))


def find(root: Node, kind: type | tuple[type, ...]) -> list[Any]:
    return [item for item in post_order(root) if isinstance(item, kind)]


def contains(root: Node, *kinds: type) -> bool:
    """Whether a node of any of these kinds occurs in `root`."""
    return any(isinstance(item, kinds) for item in distinct_nodes(root))


def variables(*roots: Node) -> set[Var]:
    """The variables that are used as values."""
    return {item for item in distinct_nodes(*roots) if isinstance(item, Var)}


def is_pure(root: Node) -> bool:
    """Whether an expression reads no memory and calls nothing with an effect."""
    return not any(
        isinstance(item, LOADS) or (type(item) is Call and item.op.name not in PURE) for item in pre_order(root)
    )


def rebuilt(original: N, children: list[Any]) -> N:
    """`original` with these children: the very same node if none has changed."""
    same = all(map(operator.is_, original.children(), children))
    return original if same else original.with_children(children)


def rewrite(root: Node, step: Callable[[Any], Any], done: Memo | None = None) -> Any:
    """Apply `step` from the leaves up, once for each shared node. `done` keeps the results from call to call."""
    return rewrite_pairs(root, lambda item, _: step(item), done)


def rewrite_pairs(root: Node, step: Callable[[Any, Any], Any], done: Memo | None = None) -> Any:
    """As `rewrite`, but `step` also gets the node as it was."""
    done = {} if done is None else done
    stack = [] if id(root) in done else [(root, root.children(), iter(root.children()))]
    while stack:
        item, children, rest = stack[-1]
        for child in rest:
            if id(child) not in done:
                if below := child.children():
                    stack.append((child, below, iter(below)))
                    break
                done[id(child)] = child, step(child, child)
        else:
            stack.pop()
            new = [done[id(child)][1] for child in children]
            is_same = all(map(operator.is_, children, new))
            done[id(item)] = item, step(item if is_same else item.with_children(new), item)
    return done[id(root)][1]


def rewrite_statements(root: Stmt, edits: Mapping[int, Callable[[Any], Any]]) -> Any:
    """Apply edits to the statements with the given ids, innermost first.

    An edit may give a list of statements, which is spliced into the sequence around it.
    """

    def as_list(result: Any) -> list[Any]:
        return result if isinstance(result, list) else [result]

    changed: dict[int, Any] = {}
    for stmt in reversed(list(statements(root))):
        new: Any = stmt
        if changed and not changed.keys().isdisjoint(map(id, stmt.statements())):
            results = [as_list(changed.get(id(child), child)) for child in stmt.children()]
            if isinstance(stmt, SeqStmt):
                new = joined([item for result in results for item in result])
            else:
                new = stmt.with_children(list(map(joined, results)))
        if id(stmt) in edits:
            new = edits[id(stmt)](new)
        if new is not stmt:
            changed[id(stmt)] = new
    return joined(as_list(changed.get(id(root), root)))


def replace_nodes(root: Node, replacements: Mapping[int, Node]) -> Any:
    """Put other nodes in the place of those with the given ids."""
    done: dict[int, Any] = dict(replacements)
    for item in post_order(root) if replacements else ():
        if id(item) not in done:
            done[id(item)] = rebuilt(item, [done[id(child)] for child in item.children()])
    return done.get(id(root), root)


def substitute(root: Node, values: Mapping[Var, Any], buffers: Mapping[Buffer, Buffer] | None = None) -> Any:
    """Replace uses of variables, and of buffers along with their data pointers."""
    if not buffers and not root.children():
        return values.get(root, root) if isinstance(root, Var) else root
    swapped = buffers or {}
    values = {**{old.data: new.data for old, new in swapped.items()}, **values}

    def step(item: Any) -> Any:
        if isinstance(item, Var):
            return values.get(item, item)
        kind = type(item)
        if kind is Load or kind is Store:
            return item.replace(buffer_var=values[item.buffer_var]) if item.buffer_var in values else item
        if not swapped:
            return item
        if kind in (BufferLoad, BufferStore, BufferRegion, MatchBufferRegion, BufferRealize, Prefetch):
            return item.replace(buffer=swapped[item.buffer]) if item.buffer in swapped else item
        if kind is Block and any(buffer in swapped for buffer in item.alloc_buffers):
            return item.replace(alloc_buffers=[swapped.get(buffer, buffer) for buffer in item.alloc_buffers])
        if kind is AttrStmt and isinstance(item.node, Buffer) and item.node in swapped:
            return item.replace(node=swapped[item.node])
        return item

    return rewrite(root, step) if values else root


class Walker:
    """A traversal that carries context, written as if it recursed.

    A method named `visit_<class>` handles that class and its subclasses. It returns its result, or is a
    generator that yields the nodes it wants visited. Other nodes are rebuilt from their children.
    Results for expressions are remembered: a handler that changes what they would be opens `scope()`.
    """

    _handlers: ClassVar[dict[type, Callable[..., Any]]]

    def __init_subclass__(cls) -> None:
        cls._handlers = {}

    def __init__(self) -> None:
        self.memo: Memo = {}

    @contextlib.contextmanager
    def scope(self, inherit: bool = False) -> Iterator[None]:
        """Forget afterwards what is remembered inside; with `inherit`, start from what is known now."""
        outer, count = self.memo, len(self.memo)
        self.memo = outer if inherit else {}
        try:
            yield
        finally:
            while len(outer) > count:
                outer.popitem()
            self.memo = outer

    def visit_Node(self, item: Any) -> Any:
        children = item.children()
        return self._visit_children(item, children) if children else item

    def _visit_children(self, item: Node, children: Any) -> Visit[Node]:
        new = []
        for child in children:
            new.append((yield child))
        return rebuilt(item, new)

    def each(self, items: Any) -> Visit[list[Any]]:
        """Visit several nodes: `results = yield from self.each(nodes)`."""
        results = []
        for item in items:
            results.append((yield item))
        return results

    def _handler(self, kind: type) -> Callable[..., Any]:
        names = (f"visit_{base.__name__}" for base in kind.__mro__)
        self._handlers[kind] = next(getattr(type(self), name) for name in names if hasattr(self, name))
        return self._handlers[kind]

    def __call__(self, root: Node) -> Any:
        handlers = self._handlers
        stack: list[tuple[Any, Any]] = []
        item: Any = root
        try:
            while True:
                known = self.memo.get(id(item))
                if known is not None:
                    result = known[1]
                else:
                    result = (handlers.get(type(item)) or self._handler(type(item)))(self, item)
                    if type(result) is GeneratorType:
                        stack.append((result, item))
                        result = None
                while stack:
                    try:
                        item = stack[-1][0].send(result)
                        break
                    except StopIteration as finished:
                        result, item = finished.value, stack.pop()[1]
                        if isinstance(item, Expr):
                            self.memo[id(item)] = (item, result)
                else:
                    return result
        finally:
            while stack:  # an error is on its way: close the open scopes, innermost first
                stack.pop()[0].close()
