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
from treadle.ir import ForKind, op
from treadle.ir.traverse import is_pure, pre_order, rewrite, statements, substitute, variables
from treadle.lowering.gpu import forms
from treadle.lowering.options import Options


def _names(*roots: ir.Node) -> set[ir.Var]:
    """The variables and buffers that some expressions read."""
    found = (getattr(item, "buffer_var", item) for root in roots for item in pre_order(root))
    return {item for item in found if isinstance(item, ir.Var)}


class _Sinker:
    def __init__(self, loop: ir.For) -> None:
        self.loop, self.var = loop, loop.loop_var
        self.inside = {stmt.buffer_var for stmt in statements(loop.body) if type(stmt) is ir.Allocate}
        #: What differs from step to step: variables, and the buffers of which each step needs its own.
        self.varying = {self.var} | {var for var in forms.handed_on(loop.body) & self.inside if forms.is_private(var)}
        count = 0
        while count < len(self.varying):
            count = len(self.varying)
            self._spread(loop.body, False)

    def _varies(self, *roots: ir.Node) -> bool:
        return not self.varying.isdisjoint(_names(*roots))

    def _spread(self, stmt: Any, is_steered: bool) -> None:
        varies = self._varies(*forms.own_expressions(stmt))
        if type(stmt) is ir.Store and stmt.buffer_var in self.inside:
            if forms.is_shared(stmt.buffer_var):  # it spans the steps, unless they would overwrite one another
                varies, is_steered = varies and not is_steered and not self._varies(stmt.index), False
            self.varying.update([stmt.buffer_var] * (varies or is_steered))
        elif type(stmt) in (ir.LetStmt, ir.For) and varies:
            self.varying.add(stmt.var if type(stmt) is ir.LetStmt else stmt.loop_var)
        for child in stmt.statements():
            self._spread(child, is_steered or (varies and type(stmt) is not ir.LetStmt))

    def _is_common(self, stmt: ir.Stmt) -> bool:
        """Whether one run serves all steps."""
        effects = (item for item in statements(stmt) if type(item) is ir.Evaluate and not forms.is_barrier(item))
        is_contained = all(var in self.inside or forms.is_shared(var) for var in forms.stored(stmt))
        return is_contained and not self._varies(stmt) and next(effects, None) is None

    def _around(self, stmt: ir.Stmt, guard: ir.Expr) -> ir.Stmt:
        var = self.var.fresh()
        return self.loop.replace(loop_var=var, body=substitute(ir.guarded(guard, stmt), {self.var: var}))

    def _widened(self, allocate: ir.Allocate, guard: ir.Expr) -> ir.Stmt:
        pointer, size = allocate.buffer_var, forms.size_of(allocate)
        if pointer in variables(allocate.body):
            return self._around(allocate, guard)

        def step(item: Any) -> Any:
            if type(item) not in (ir.Load, ir.Store) or item.buffer_var is not pointer:
                return item
            return item.replace(index=item.index + (self.var - self.loop.min) * size)

        return allocate.replace(extents=[size * self.steps], body=self(rewrite(allocate.body, step), guard))

    @property
    def steps(self) -> int:
        return int(self.loop.extent)  # type: ignore[call-overload]

    def __call__(self, stmt: Any, guard: ir.Expr) -> ir.Stmt:
        kind, own = type(stmt), forms.own_expressions(stmt)
        if self._is_common(stmt):
            cases = (substitute(guard, {self.var: self.loop.min + step}) for step in range(self.steps))
            return stmt if guard is ir.TRUE else ir.guarded(op.any_of(*cases), stmt)
        if kind is ir.Allocate and stmt.buffer_var in self.varying:
            return self._widened(stmt, guard)
        if kind is ir.IfThenElse and stmt.else_case is None and is_pure(stmt.condition):
            terms = op.conjuncts(stmt.condition)
            mine = op.conjunction([guard, *filter(self._varies, terms)])
            return ir.guarded(op.conjunction(t for t in terms if not self._varies(t)), self(stmt.then_case, mine))
        is_open = kind in (ir.SeqStmt, ir.Allocate, ir.AttrStmt, ir.IfThenElse, ir.LetStmt) or (
            kind is ir.For and stmt.kind != ForKind.VECTORIZED
        )
        if not is_open or self._varies(*own) or not all(map(is_pure, own)):
            return self._around(stmt, guard)
        return forms.map_statements(stmt, lambda child: self(child, guard))


def sunk(loop: ir.For) -> ir.Stmt:
    """A loop of constant extent, as copies of itself around the innermost statements that allow it."""
    return _Sinker(loop)(loop.body, ir.TRUE)


def sink_virtual_threads(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    def step(stmt: Any) -> ir.Stmt:
        stmt = forms.map_statements(stmt, step)
        if not forms.is_virtual(forms.tag_of(stmt)):
            return stmt
        loop = stmt.replace(kind=ForKind.UNROLLED, thread_binding=None)
        return substitute(loop.body, {loop.loop_var: loop.min}) if ir.is_const(loop.extent, 1) else sunk(loop)

    return func.with_body(step(func.body))
