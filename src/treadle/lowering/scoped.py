"""The base of passes that need to know the loops and conditions around a statement."""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.arith.linear import Linear
from treadle.arith.simplify import Simplifier
from treadle.ir.traverse import Visit, Walker, rebuilt, variables


def function_context(func: ir.PrimFunc, index_type: str | None = None) -> Simplifier:
    """What holds throughout a function: the extents of its arguments are not negative."""
    context = Simplifier(index_type=index_type)
    for buffer in func.buffer_map.values():
        context.assume_sizes(buffer.shape)
    return context


def size_variables(func: ir.PrimFunc) -> set[ir.Var]:
    """The variables in the shapes of a function's arguments."""
    return variables(*(extent for buffer in func.buffer_map.values() for extent in buffer.shape))


def turning_point(context: Simplifier, form: Linear, var: ir.Var, slope: int) -> Linear:
    """The least `var` at which `form >= 0` fails if `slope`, its coefficient there, is negative, and else holds."""
    rest = form.where(lambda atom: atom.expr is not var) + form.const
    return context.floordiv(rest, -slope) + 1 if slope < 0 else context.ceildiv(-rest, slope)


class ScopedRewriter(Walker):
    """Rebuilds statements, keeping `context` up to date. Expressions are left alone by default."""

    def __init__(self, context: Simplifier) -> None:
        super().__init__()
        self.context = context

    def visit_Expr(self, x: Any) -> Any:
        return x

    def visit_For(self, loop: ir.For) -> Visit[ir.Stmt]:
        bounds = yield from self.each((loop.min, loop.extent))
        with self.context.loop(loop), self.scope(inherit=True):
            return rebuilt(loop, [*bounds, (yield loop.body)])

    def visit_IfThenElse(self, branch: ir.IfThenElse) -> Visit[ir.Stmt]:
        parts = [(yield branch.condition)]
        with self.context.given(branch.condition), self.scope(inherit=True):
            parts.append((yield branch.then_case))
        if branch.else_case is not None:
            with self.context.given(ir.Not(branch.condition)), self.scope(inherit=True):
                parts.append((yield branch.else_case))
        return rebuilt(branch, parts)

    def visit_SeqStmt(self, block: ir.SeqStmt) -> Visit[ir.Stmt]:
        return ir.sequence((yield from self.each(block.seq)))
