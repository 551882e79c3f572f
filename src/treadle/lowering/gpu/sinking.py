"""Moves a loop of independent steps inward, to the statements that depend on it.

    for v in vthread(2):                      L = allocate([2 * 4])
      L = allocate([4])                       for k:
      for k:                             ->     S[t] = A[k, t]
        S[t] = A[k, t]                          for i: for v in unroll(2): L[v * 4 + i] += S[v * 4 + i]
        for i: L[i] += S[v * 4 + i]

Expects launches. Each step keeps the order of its own statements and gets its own copy of what it allocates, and a
statement that all steps would repeat runs once. Virtual threads and the lanes of vectorised loops are such steps.
"""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.analysis.threads import is_virtual, thread_tag
from treadle.ir import ForKind, op
from treadle.ir.traverse import is_pure, statements, substitute, variables
from treadle.lowering.gpu import forms
from treadle.lowering.gpu.variation import Variation
from treadle.lowering.options import Options


class _Sinker:
    def __init__(self, loop: ir.For) -> None:
        self.loop, self.var, self.steps = loop, loop.loop_var, forms.steps_of(loop)
        self.inside = {stmt.buffer_var for stmt in statements(loop.body) if type(stmt) is ir.Allocate}
        self.varies = Variation(loop.body, [self.var], self.inside)

    def _is_common(self, stmt: ir.Stmt) -> bool:
        """Whether one run serves all steps."""
        effects = (item for item in statements(stmt) if type(item) is ir.Evaluate and not forms.is_barrier(item))
        is_contained = all(var in self.inside or forms.is_shared(var) for var in forms.stored(stmt))
        return is_contained and not self.varies(stmt) and next(effects, None) is None

    def _around(self, stmt: ir.Stmt, guard: ir.Expr) -> ir.Stmt:
        var = self.var.fresh()
        return self.loop.replace(loop_var=var, body=substitute(ir.guarded(guard, stmt), {self.var: var}))

    def _widened(self, allocate: ir.Allocate, guard: ir.Expr) -> ir.Stmt:
        pointer, size = allocate.buffer_var, forms.size_of(allocate)
        if pointer in variables(allocate.body):
            return self._around(allocate, guard)
        body = forms.shifted(allocate.body, {pointer: (self.var - self.loop.min) * size})
        return allocate.replace(extents=[size * self.steps], body=self(body, guard))

    def __call__(self, stmt: Any, guard: ir.Expr) -> ir.Stmt:
        kind, own = type(stmt), forms.own_expressions(stmt)
        if self._is_common(stmt):
            cases = (substitute(guard, {self.var: self.loop.min + step}) for step in range(self.steps))
            return stmt if guard is ir.TRUE else ir.guarded(op.any_of(*cases), stmt)
        if kind is ir.Allocate and stmt.buffer_var in self.varies.names:
            return self._widened(stmt, guard)
        if kind is ir.IfThenElse and stmt.else_case is None and is_pure(stmt.condition):
            terms = op.conjuncts(stmt.condition)
            mine = op.conjunction([guard, *filter(self.varies, terms)])
            return ir.guarded(op.conjunction(t for t in terms if not self.varies(t)), self(stmt.then_case, mine))
        is_open = kind in (ir.SeqStmt, ir.Allocate, ir.AttrStmt, ir.IfThenElse, ir.LetStmt) or (
            kind is ir.For and stmt.kind != ForKind.VECTORIZED
        )
        if not is_open or self.varies(*own) or not all(map(is_pure, own)):
            return self._around(stmt, guard)
        return forms.map_statements(stmt, lambda child: self(child, guard))


def sunk(loop: ir.For) -> ir.Stmt:
    """A loop of constant extent, as copies of itself around the innermost statements that allow it."""
    return _Sinker(loop)(loop.body, ir.TRUE)


def sink_virtual_threads(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    def step(stmt: Any) -> ir.Stmt:
        stmt = forms.map_statements(stmt, step)
        if not is_virtual(thread_tag(stmt)):
            return stmt
        loop = stmt.replace(kind=ForKind.UNROLLED, thread_binding=None)
        return substitute(loop.body, {loop.loop_var: loop.min}) if ir.is_const(loop.extent, 1) else sunk(loop)

    return func.with_body(step(func.body))
