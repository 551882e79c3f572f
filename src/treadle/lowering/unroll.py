"""Writes unrolled loops out, simplifying each copy with its constant index.

for i in unroll(2): A[i * 4] = x    ->    A[0] = x; A[4] = x
"""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.errors import ScheduleError
from treadle.ir import ForKind
from treadle.ir.traverse import Visit, Walker, rebuilt, statements
from treadle.lowering.options import Options
from treadle.lowering.simplify import Simplify, simplifier

#: The most statements that unrolling one nest may make.
MAX_UNROLLED_STATEMENTS = 1 << 15


class _Sizer(Walker):
    """Counts statements as unrolling would leave them, and marks the loops that a pragma asks for."""

    def __init__(self) -> None:
        super().__init__()
        self.auto_limit = 0

    def visit_Stmt(self, stmt: ir.Stmt) -> Visit[tuple[ir.Stmt, int]]:
        children, count = [], 0
        for child in stmt.children():
            new, size = (yield child) if isinstance(child, ir.Stmt) else (child, 0)
            children.append(new)
            count += size
        return rebuilt(stmt, children), max(count, 1)

    def visit_AttrStmt(self, attr: ir.AttrStmt) -> Visit[Any]:
        if attr.attr_key not in ("pragma_auto_unroll_max_step", "pragma_unroll_explicit"):
            return (yield from self.visit_Stmt(attr))
        outer = self.auto_limit
        if attr.attr_key == "pragma_auto_unroll_max_step" and isinstance(attr.value, ir.IntImm):
            self.auto_limit = attr.value.value
        result = yield attr.body
        self.auto_limit = outer
        return result

    def visit_For(self, loop: ir.For) -> Visit[tuple[ir.Stmt, int]]:
        body, size = yield loop.body
        loop = rebuilt(loop, [loop.min, loop.extent, body])
        steps = loop.extent.value if isinstance(loop.extent, ir.IntImm) else None
        if loop.kind in (ForKind.UNROLLED, ForKind.VECTORIZED) and steps is None:
            raise ScheduleError(
                f"loop {loop.loop_var.name} cannot be {loop.kind.name.lower()}: "
                f"its extent {loop.extent!r} is not constant"
            )
        if loop.kind == ForKind.SERIAL and steps and steps * size <= self.auto_limit:
            if not any(type(s) is ir.For and s.kind in (ForKind.SERIAL, ForKind.PARALLEL) for s in statements(body)):
                loop = loop.replace(kind=ForKind.UNROLLED)
        if loop.kind == ForKind.UNROLLED and steps:
            size *= steps
            if size > MAX_UNROLLED_STATEMENTS:
                raise ScheduleError(
                    f"unrolling loop {loop.loop_var.name} would make {size} statements, and the limit is "
                    f"{MAX_UNROLLED_STATEMENTS}; split it and unroll the inner part"
                )
        return loop, size


def mark_unrolled(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    """Act on `auto_unroll_max_step`, and refuse loops that cannot be unrolled or vectorised."""
    return func.with_body(_Sizer()(func.body)[0])


class _Unroller(Simplify):
    def visit_For(self, loop: ir.For) -> Visit[ir.Stmt]:
        if loop.kind != ForKind.UNROLLED or not isinstance(loop.extent, ir.IntImm):
            return (yield from super().visit_For(loop))
        begin, copies = self.context.linear(loop.min), []
        for step in range(loop.extent.value):
            with self.context.scope():
                self.context.bind(loop.loop_var, begin + step)
                copies.append((yield loop.body))
        return ir.sequence(copies)


def unroll_loops(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    return func.with_body(simplifier(func, options, _Unroller)(func.body))
