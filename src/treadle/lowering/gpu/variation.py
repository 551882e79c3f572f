"""Finds what differs between the threads, or the virtual threads, that run the same statements."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from treadle import ir
from treadle.ir.traverse import pre_order
from treadle.lowering.gpu import forms


class Variation:
    """`names` holds the variables that differ, and those of the buffers `inside` whose contents do."""

    def __init__(self, body: ir.Stmt, seeds: Iterable[ir.Var], inside: set[ir.Var]) -> None:
        self.inside = inside
        self.names = {*seeds, *filter(forms.is_private, forms.handed_on(body) & inside)}
        count = -1
        while count < len(self.names):
            count = len(self.names)
            self._spread(body, False)

    def __call__(self, *roots: ir.Node) -> bool:
        """Whether any of these may differ."""
        for item in (item for root in roots for item in pre_order(root)):
            name = getattr(item, "buffer_var", item)
            if (isinstance(name, ir.Var) and name in self.names) or ir.is_call(item, "tir.call_extern"):
                return True
        return False

    def _spread(self, stmt: Any, is_steered: bool) -> None:
        if type(stmt) is ir.Store and stmt.buffer_var not in self.inside - self.names:
            return
        varies = self(*forms.own_expressions(stmt))
        if type(stmt) is ir.Store:
            if forms.is_shared(stmt.buffer_var):  # one serves them all, unless they would overwrite one another
                varies, is_steered = varies and not is_steered and not self(stmt.index), False
            self.names.update([stmt.buffer_var] * (varies or is_steered))
        elif type(stmt) in (ir.LetStmt, ir.For) and varies:
            self.names.add(stmt.var if type(stmt) is ir.LetStmt else stmt.loop_var)
        for child in stmt.statements():
            self._spread(child, is_steered or (varies and type(stmt) is not ir.LetStmt))
