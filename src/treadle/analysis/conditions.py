"""The conditions under which a part of an expression is worked out.

Parts share the conditions that they have in common, so a chain of choices costs no more than its length.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from treadle import ir
from treadle.arith.simplify import Simplifier


class Conditions:
    """Those of `outer`, and then `last`. Iteration goes from the outermost in."""

    __slots__ = ("depth", "last", "outer")

    def __init__(self, outer: Conditions | None = None, last: ir.Expr = ir.TRUE) -> None:
        self.outer, self.last = outer, last
        self.depth: int = 0 if outer is None else outer.depth + 1

    def __len__(self) -> int:
        return self.depth

    def __iter__(self) -> Iterator[ir.Expr]:
        found, link = [], self
        while link.outer is not None:
            found.append(link.last)
            link = link.outer
        return reversed(found)


class Assumed(contextlib.AbstractContextManager["Assumed"]):
    """Has a simplifier assume one set of conditions after another, changing only what differs."""

    def __init__(self, context: Simplifier) -> None:
        self.context = context
        self._scopes: list[tuple[Conditions, contextlib.AbstractContextManager[None]]] = []

    def move_to(self, conditions: Conditions) -> None:
        scopes, missing = self._scopes, []
        while conditions.outer is not None and not (
            conditions.depth <= len(scopes) and scopes[conditions.depth - 1][0] is conditions
        ):
            missing.append(conditions)
            conditions = conditions.outer
        while len(scopes) > conditions.depth:
            scopes.pop()[1].__exit__(None, None, None)
        for link in reversed(missing):
            (scope := self.context.given(link.last)).__enter__()
            scopes.append((link, scope))

    def __exit__(self, *_: object) -> None:
        self.move_to(Conditions())
