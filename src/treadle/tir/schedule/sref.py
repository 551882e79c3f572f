"""Stable references to the loops and blocks of a function that keeps being rebuilt."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from treadle import ir
from treadle.ir.node import Object
from treadle.tir.schedule.refusal import Refusal


class StmtSRef(Object):
    """One loop or block. `stmt` is its present form, or None once it is gone."""

    def __init__(self, stmt: Any = None) -> None:
        self.stmt = stmt
        self.parent: StmtSRef | None = None
        self.seq_index = -1
        self.children: list[StmtSRef] = []
        self.func_name = ""
        #: What stands in the parent's body: the loop, or the `BlockRealize` of the block.
        self.node: Any = stmt

    @staticmethod
    def inline_mark() -> StmtSRef:
        return _INLINE_MARK

    @staticmethod
    def root_mark() -> StmtSRef:
        return _ROOT_MARK

    @property
    def is_block(self) -> bool:
        return isinstance(self.stmt, ir.Block)

    @property
    def is_mark(self) -> bool:
        """Whether this is a sampled location that says "inline" or "stay"."""
        return self in (_INLINE_MARK, _ROOT_MARK)

    def ancestors(self) -> Iterator[StmtSRef]:
        at = self.parent
        while at is not None:
            yield at
            at = at.parent

    def is_under(self, other: StmtSRef) -> bool:
        return any(at is other for at in self.ancestors())

    @property
    def loops(self) -> list[StmtSRef]:
        """The loops between the scope and here, outermost first."""
        found = []
        for at in self.ancestors():
            if at.is_block:
                break
            found.append(at)
        return found[::-1]

    @property
    def loop_ranges(self) -> dict[ir.Var, ir.Range]:
        """The range of each of `loops`, by its variable."""
        return {at.stmt.loop_var: at.stmt.range for at in self.loops}

    @property
    def top(self) -> StmtSRef:
        """The outermost of `loops`, or this statement itself if there are none."""
        return (self.loops or [self])[0]

    @property
    def scope(self) -> StmtSRef:
        """The nearest enclosing block."""
        found = next((at for at in self.ancestors() if at.is_block), None)
        if found is None:
            raise Refusal("{0} has no block around it, and this primitive needs one", self.stmt)
        return found

    def descendants(self, into_blocks: bool = True) -> Iterator[StmtSRef]:
        """In program order."""
        todo = self.children[::-1]
        while todo:
            yield (at := todo.pop())
            if into_blocks or not at.is_block:
                todo.extend(reversed(at.children))

    def child_blocks(self) -> list[StmtSRef]:
        return [at for at in self.descendants(into_blocks=False) if at.is_block]


_INLINE_MARK, _ROOT_MARK = StmtSRef(), StmtSRef()
