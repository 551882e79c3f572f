"""Takes barriers out of the conditions that differ between threads, since every thread of a block must reach each.

    if t < n: A; barrier; B    ->    if t < n: A
                                     barrier
                                     if t < n: B

Expects launches with their barriers. A condition that reads memory is worked out once, where it stood, so each thread
runs the statements that it ran before. A barrier in a loop that threads leave at different times is refused.
"""

from __future__ import annotations

import itertools
from typing import Any

from treadle import ir
from treadle.errors import ScheduleError
from treadle.ir import op
from treadle.ir.traverse import is_pure, statements
from treadle.lowering.gpu import forms
from treadle.lowering.gpu.variation import Variation
from treadle.lowering.options import Options


def _waits(stmt: ir.Stmt) -> bool:
    return any(map(forms.is_barrier, statements(stmt)))


class _Lifter:
    def __init__(self, loops: list[ir.For], body: ir.Stmt) -> None:
        threads = [loop.loop_var for loop in forms.thread_loops(loops)]
        self.varies = Variation(
            body, threads, set(filter(forms.is_private, forms.stored(body) | forms.handed_on(body)))
        )

    def _branch(self, branch: ir.IfThenElse, guard: ir.Expr) -> ir.Stmt:
        condition = branch.condition
        if not self.varies(condition) and (guard is ir.TRUE or is_pure(condition)):
            return forms.map_statements(branch, lambda case: self(case, guard))
        if not is_pure(condition):
            self.varies.names.add(taken := ir.Var("taken", "bool"))
            inside = self._branch(branch.replace(condition=taken), guard)
            return ir.LetStmt(taken, op.logical_and(guard, condition), inside)
        cases = zip(branch.statements(), (condition, op.logical_not(condition)))
        return ir.sequence(self(case, op.logical_and(guard, holds)) for case, holds in cases)

    def __call__(self, stmt: Any, guard: ir.Expr) -> ir.Stmt:
        kind, own = type(stmt), forms.own_expressions(stmt)
        if not _waits(stmt):
            return ir.guarded(guard, stmt)
        if kind is ir.SeqStmt:
            runs = ((waits, list(run)) for waits, run in itertools.groupby(stmt.seq, _waits))
            return ir.sequence(
                self(part, guard) for waits, run in runs for part in (run if waits else [ir.sequence(run)])
            )
        if kind is ir.IfThenElse:
            return self._branch(stmt, guard)
        is_held_back = guard is not ir.TRUE and not all(map(is_pure, own))
        if kind in (ir.For, ir.While) and (self.varies(*own) or is_held_back):
            name = f"the loop {stmt.loop_var.name}" if kind is ir.For else "a while loop"
            raise ScheduleError(
                f"{forms.stage_name(stmt)}: the threads of a block must wait for one another inside {name}, but "
                "they do not all run it equally often; give it the same extent in all, with a condition inside, "
                "or fill the shared memory outside it"
            )
        if kind is ir.LetStmt and is_held_back and stmt.var.dtype != "handle":
            stmt = stmt.replace(value=op.if_then_else(guard, stmt.value, ir.const(0, stmt.var.dtype)))
            self._also_varies(stmt)
        elif kind is ir.AssertStmt:
            stmt = stmt.replace(condition=op.logical_or(op.logical_not(guard), stmt.condition))
        return forms.map_statements(stmt, lambda child: self(child, guard))

    def _also_varies(self, let: ir.LetStmt) -> None:
        self.varies = Variation(let.body, {*self.varies.names, let.var}, self.varies.inside)


def lift_barriers(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    return forms.map_kernels(func, lambda loops, body: _Lifter(loops, body)(body, ir.TRUE) if _waits(body) else body)
