"""Simplifies every expression under the loops and conditions around it, and drops what cannot run.

    for i in range(1): if i < 4: A[i * 8 + 2 - 2] = x    ->    A[0] = x

Expects flat accesses. For a target, it also makes loop variables and indices 64-bit, so that no address
arithmetic overflows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle import ir
from treadle.arith.linear import Kind, Linear, constant, leaf
from treadle.arith.simplify import uniform
from treadle.ir.dtype import INDEX_TYPES
from treadle.ir.op import conjunction
from treadle.ir.traverse import Visit, is_pure, rebuilt
from treadle.lowering.options import Options
from treadle.lowering.scoped import ScopedRewriter, function_context

Body = Callable[[], Visit[ir.Stmt]]


MAX_GUARDED_STEPS = 1024


def _upper_limits(end: Linear) -> list[Linear]:
    """Forms whose least is `end`."""
    for atom, coefficient in end.terms.items():
        if atom.kind is (Kind.MIN if coefficient > 0 else Kind.MAX):
            rest = end - Linear({atom: coefficient})
            return [limit for arg in atom.args for limit in _upper_limits(rest + arg * coefficient)]
    return [end]


class Simplify(ScopedRewriter):
    def visit_Expr(self, x: ir.Expr) -> ir.Expr:
        return self.context.simplify(x)

    def visited(self, stmt: ir.Stmt) -> Visit[ir.Stmt]:
        return (yield stmt)

    def visit_For(self, loop: ir.For) -> Visit[ir.Stmt]:
        begin, extent = self.context.linear(loop.min), self.context.linear(loop.extent)
        longest = self.context.bounds(extent)[1]
        if loop.kind in (ir.ForKind.VECTORIZED, ir.ForKind.UNROLLED) and extent.terms and longest <= MAX_GUARDED_STEPS:
            # The extent of a tail: run the full length, under guards that later passes peel.
            limits = _upper_limits(begin + extent)
            wanted = conjunction(loop.loop_var < limit.to_expr(loop.loop_var.dtype) for limit in limits)
            loop, extent = loop.replace(body=ir.guarded(wanted, loop.body)), constant(max(longest, 0))
        return self.loop(loop, begin, extent, lambda: self.visited(loop.body))

    def loop(self, loop: ir.For, begin: Linear, extent: Linear, body: Body) -> Visit[ir.Stmt]:
        """`loop` over the given range, around what `body` makes inside it."""
        context, var = self.context, loop.loop_var
        if context.proves(-extent):
            return ir.NO_OP
        is_once = context.proves(-extent + 1) and (extent.value == 1 or context.index_type is not None)
        with context.scope():
            if is_once and loop.kind != ir.ForKind.THREAD_BINDING and not (begin.is_data or extent.is_data):
                runs = context.not_negative(extent - 1)
                context.bind(var, begin)
                context.assume(extent - 1)
                return ir.guarded(runs, (yield from body()))
            if context.index_type not in (None, var.dtype):
                var = ir.Var(var.name, str(context.index_type))
                context.bind(loop.loop_var, leaf(var))
            context.confine(var, begin, begin + extent - 1)
            inside = yield from body()
        if ir.is_no_op(inside):
            return ir.NO_OP
        return loop.replace(loop_var=var, min=begin.to_expr(var.dtype), extent=extent.to_expr(var.dtype), body=inside)

    def visit_IfThenElse(self, branch: ir.IfThenElse) -> Visit[ir.Stmt]:
        condition, otherwise = self.context.simplify(branch.condition), branch.else_case or ir.NO_OP
        if isinstance(condition, ir.IntImm):
            return (yield branch.then_case if condition.value else otherwise)
        with self.context.given(condition):
            then = yield branch.then_case
        if branch.else_case is not None:
            with self.context.given(ir.Not(condition)):
                otherwise = yield otherwise
        if not ir.is_no_op(otherwise):
            return ir.IfThenElse(condition, then, otherwise)
        return ir.IfThenElse(condition, then) if not ir.is_no_op(then) or not is_pure(condition) else ir.NO_OP

    def visit_LetStmt(self, let: ir.LetStmt) -> Visit[ir.Stmt]:
        value = self.context.simplify(let.value)
        if value.dtype not in INDEX_TYPES or not is_pure(value):
            return rebuilt(let, [value, (yield let.body)])
        with self.context.scope():
            self.context.bind(let.var, self.context.sealed(self.context.linear(value), value.dtype))
            return (yield let.body)

    def visit_Store(self, store: ir.Store) -> ir.Stmt:
        context = self.context
        if uniform(mask := context.simplify(store.predicate)) == 0:
            return ir.NO_OP
        return rebuilt(store, [context.simplify(store.value), context.index(store.index), mask])

    def visit_Allocate(self, allocate: ir.Allocate) -> Visit[ir.Stmt]:
        body = yield allocate.body
        parts: list[Any] = [*map(self.context.index, allocate.extents), self.context.simplify(allocate.condition), body]
        return ir.NO_OP if ir.is_no_op(body) else rebuilt(allocate, parts)


def simplifier(func: ir.PrimFunc, options: Options, kind: Any = Simplify) -> Any:
    """A `Simplify`, or a subclass of it, set up for this function."""
    return kind(function_context(func, None if options.machine is None else "int64"))


def simplify(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    return func.with_body(simplifier(func, options)(func.body))
