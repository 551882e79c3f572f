"""Structural equality and hashing: the same program, whatever its variables are called.

Floats match within 1e-9, so neither may key a cache; `serialize.fingerprint` is for that.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from treadle.errors import ArgumentError
from treadle.ir.buffer import Buffer, scope_of
from treadle.ir.expr import Expr, Producer, StringImm, Var, convert, is_array
from treadle.ir.node import Node
from treadle.ir.stmt import AttrStmt, For, Stmt

FLOAT_TOLERANCE = 1e-9

#: A chain of (earlier path, step).
_Path = tuple[Any, str] | None


class Difference(NamedTuple):
    """Where two programs first differ: the path, the two parts, and the statements that hold them."""

    path: str
    parts: tuple[Any, Any]
    statements: tuple[Any, Any]


@functools.cache
def _compared_fields(kind: Any) -> list[tuple[str, bool]]:
    """Each significant field with whether it defines variables; definitions come before their uses."""
    defines = {*kind.defines, *(("thread_binding",) if kind is For else ("node",) if kind is AttrStmt else ())}
    names = sorted((f for f in kind.fields if f not in kind.cosmetic), key=lambda f: (f not in defines, f == "dtype"))
    return [(name, name in defines) for name in names]


def _parts(item: Any) -> list[tuple[str, Any, bool]] | None:
    """The labelled parts of a node or container, or None for a plain value."""
    if isinstance(item, Node):
        kind: Any = type(item)
        return [(f".{name}", getattr(item, name), defines) for name, defines in _compared_fields(kind)]
    if isinstance(item, tuple | list):
        return [(f"[{at}]", part, False) for at, part in enumerate(item)]
    if isinstance(item, Mapping):
        if all(isinstance(key, str) for key in item):
            return [(f"[{key!r}]", item[key], False) for key in sorted(item)]
        return [(f"[{at}]", entry, False) for at, entry in enumerate(item.items())]
    return None


def _inherits_definition(parent: Any) -> bool:
    """A definition reaches a variable through containers only: `n` in a shape, but not in `n + 1`."""
    return not isinstance(parent, Node)


def _spell(path: _Path) -> str:
    steps = []
    while path is not None:
        path, step = path
        steps.append(step)
    return "<root>" + "".join(reversed(steps))


def _same_value(a: Any, b: Any) -> bool:
    if isinstance(a, float) and isinstance(b, float):
        return a == b or abs(a - b) < FLOAT_TOLERANCE or (math.isnan(a) and math.isnan(b))
    if is_array(a):
        return a.dtype == b.dtype and np.array_equal(a.numpy(), b.numpy(), equal_nan=True)
    return bool(a == b)


def _has_node_keys(item: Any) -> bool:
    return isinstance(item, Mapping) and not all(isinstance(key, str) for key in item)


def _in_order(table: Any, keys: list[Any]) -> Any:
    """`table` with these keys first."""
    return {key: table[key] for key in keys if key in table} | table


def first_difference(lhs: Any, rhs: Any, map_free_vars: bool = False, rename: bool = True) -> Difference | None:
    """Where two objects stop being structurally equal, if they do."""
    forward: dict[Any, Any] = {}
    backward: dict[Any, Any] = {}
    equal_pairs: set[tuple[int, int]] = set()
    roots = convert(lhs), convert(rhs)
    # `binds` is 2 where a statement introduces a name afresh, 1 where a buffer's shape may, else 0.
    todo: list[tuple[Any, Any, int, _Path, tuple[Any, Any]]] = [(*roots, 0, None, roots)]
    while todo:
        a, b, binds, path, holders = todo.pop()
        a, b = (x.value if isinstance(x, StringImm) else x for x in (a, b))
        same = type(a) is type(b)
        if same and isinstance(a, Var | Buffer):
            known = a in forward or b in backward
            if known and forward.get(a) is b and backward.get(b) is a:
                continue
            if not rename or (isinstance(a, Var) and not (binds or map_free_vars)):
                if a is b and not known:
                    continue
                same = False
            elif known and binds < 2:
                same = False
            elif known:
                equal_pairs.clear()
            forward[a], backward[b] = b, a
        elif same and isinstance(a, Producer):
            if a.same_as(b):
                continue
            same = False
        elif same and isinstance(a, Expr):
            if (id(a), id(b)) in equal_pairs:
                continue
            equal_pairs.add((id(a), id(b)))
        elif same and not binds and _has_node_keys(a):
            b = _in_order(b, [forward.get(key, key) for key in a])
        if isinstance(a, Stmt) and isinstance(b, Stmt):
            holders = (a, b)
        left, right = _parts(a) or [], _parts(b) or []
        if same:
            same = [p[0] for p in left] == [p[0] for p in right] if left or right else _same_value(a, b)
        if not same:
            return Difference(_spell(path), (a, b), holders)
        inherited = binds if _inherits_definition(a) else 0
        own = 1 if isinstance(a, Buffer | AttrStmt) else 2
        for (step, x, defines), (_, y, _) in zip(reversed(left), reversed(right)):
            todo.append((x, y, own if defines else inherited, (path, step), holders))
    return None


def structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> bool:
    return first_difference(lhs, rhs, map_free_vars) is None


def expr_deep_equal(lhs: Any, rhs: Any) -> bool:
    """Whether two expressions have the same form over the very same variables and buffers."""
    return first_difference(lhs, rhs, rename=False) is None


def assert_structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> None:
    """Raise a `ValueError` that gives the path to the first difference and marks it on both sides."""
    from treadle.ir.printer import marked_line

    found = first_difference(lhs, rhs, map_free_vars)
    if found is not None:
        left, right = map(marked_line, (lhs, rhs), found.statements, found.parts)
        raise ArgumentError(f"not structurally equal at {found.path}\nleft:\n{left}\nright:\n{right}")


def structural_hash(node: Any, map_free_vars: bool = False) -> int:
    """A number that is the same for structurally equal objects. Float values play no part in it."""
    done: dict[int, tuple[Any, int]] = {}
    names = 0
    results: list[int] = []
    # The last entry is None on the way down, and the parts' labels on the way up.
    todo: list[tuple[Any, int, list[str] | None]] = [(convert(node), 0, None)]
    while todo:
        item, binds, labels = todo.pop()
        item = item.value if isinstance(item, StringImm) else item
        if labels is not None:
            first = len(results) - len(labels)
            results[first:] = [hash((type(item).__name__, *labels, *results[first:]))]
            if isinstance(item, Expr | Buffer):
                done[id(item)] = (item, results[-1])
        elif isinstance(item, Var) and (binds == 2 or id(item) not in done):
            names += 1
            if id(item) in done:  # the name is bound anew, so what was built on it hashes differently
                done = {key: entry for key, entry in done.items() if isinstance(entry[0], Var | Buffer)}
            done[id(item)] = (item, hash((item.dtype, scope_of(item), names if binds or map_free_vars else id(item))))
            results.append(done[id(item)][1])
        elif id(item) in done:
            results.append(done[id(item)][1])
        elif is_array(item):
            results.append(hash(getattr(item, "shape", ())))
        elif not binds and _has_node_keys(item):
            results.append(0)
        elif isinstance(item, Producer) or (parts := _parts(item)) is None:
            results.append(0 if isinstance(item, float) else hash(item))
        else:
            todo.append((item, 0, [step for step, _, _ in parts]))
            inherited = binds if _inherits_definition(item) else 0
            own = 1 if isinstance(item, Buffer | AttrStmt) else 2
            todo.extend((part, own if defines else inherited, None) for _, part, defines in reversed(parts))
    return results[0]
