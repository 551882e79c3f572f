"""Moves guards out of the loops that they do not depend on.

    for j: if i < n and j < m: S    ->    if i < n: for j: if j < m: S

Only conditions that read no memory move, so evaluating them early cannot fail.
"""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.ir import op
from treadle.ir.traverse import Visit, Walker, is_pure, rebuilt, rewrite, variables
from treadle.lowering.options import Options


class _Hoister(Walker):
    def visit_Expr(self, x: ir.Expr) -> ir.Expr:
        return x

    def visit_For(self, loop: ir.For) -> Visit[ir.Stmt]:
        body, parts = (yield loop.body), []
        inner = body
        while isinstance(inner, ir.IfThenElse) and inner.else_case is None:
            parts += op.conjuncts(inner.condition)
            inner = inner.then_case
        moves = [is_pure(part) and loop.loop_var not in variables(part) for part in parts]
        if not any(moves) or loop.kind == ir.ForKind.THREAD_BINDING:
            return rebuilt(loop, [loop.min, loop.extent, body])
        outside, inside = (
            op.conjunction(p for p, moved in zip(parts, moves) if moved == side) for side in (True, False)
        )
        return ir.guarded(outside, loop.replace(body=ir.guarded(inside, inner)))


def hoist_guards(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    return func.with_body(_Hoister()(func.body))


def drop_likely(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    """Remove the marks that tell the guards of tails from the user's own conditions."""

    def step(item: Any) -> Any:
        return item.args[0] if ir.is_call(item, "tir.likely") else item

    return func if options.simple_mode else func.with_body(rewrite(func.body, step))
