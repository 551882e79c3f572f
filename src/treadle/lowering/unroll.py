"""Writes unrolled loops out, simplifying each copy with its constant index.

for i in unroll(2): A[i * 4] = x    ->    A[0] = x; A[4] = x
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, NamedTuple

from treadle import ir
from treadle.arith.simplify import Simplifier
from treadle.errors import ScheduleError
from treadle.ir import ForKind
from treadle.ir.limits import MAX_UNROLLED_STATEMENTS
from treadle.ir.traverse import Visit, Walker, post_order, rebuilt, statements, variables
from treadle.lowering.options import Options
from treadle.lowering.scoped import size_variables
from treadle.lowering.simplify import Simplify, simplifier

#: What is guarded by a symbolic size is later copied for each kind of tail, so less of it is unrolled unasked.
MAX_GUARDED_STATEMENTS = 16
#: A loop stays rolled if its copies would hold more loops than this. LLVM takes many minutes over thousands.
MAX_COPIED_LOOPS = 512
#: Marks, until `unroll_loops`, a loop that is not to be written out.
_KEPT = "treadle.kept_rolled"
_PRAGMAS = {"pragma_auto_unroll_max_step": "auto_max_step", "pragma_unroll_explicit": "explicit_unroll"}


class _Sized(NamedTuple):
    stmt: ir.Stmt
    #: How many statements it is once unrolled, how deep its unrolled loops nest, and how many loops are left.
    size: int
    depth: int
    loops: int


class _Sizer(Walker):
    """Counts statements as unrolling would leave them, and marks the loops that a pragma or the context asks for."""

    def __init__(self, func: ir.PrimFunc, options: Options) -> None:
        super().__init__()
        self.sizes = size_variables(func)
        self.config, self.for_target = options.unroll, options.machine is not None

    def visit_Stmt(self, stmt: ir.Stmt) -> Visit[_Sized]:
        children, count, deepest, left = [], 0, 0, 0
        for child in stmt.children():
            new, size, depth, loops = (yield child) if isinstance(child, ir.Stmt) else (child, 0, 0, 0)
            children.append(new)
            count, deepest, left = count + size, max(deepest, depth), left + loops
        return _Sized(rebuilt(stmt, children), max(count, 1), deepest, left)

    def visit_AttrStmt(self, attr: ir.AttrStmt) -> Visit[_Sized]:
        if attr.attr_key not in _PRAGMAS:
            return (yield from self.visit_Stmt(attr))
        if not isinstance(attr.value, ir.IntImm):
            raise ScheduleError(f"{attr.attr_key} takes a constant integer, got {attr.value!r}")
        change: dict[str, Any] = {_PRAGMAS[attr.attr_key]: attr.value.value}
        outer, self.config = self.config, dataclasses.replace(self.config, **change)
        result = yield attr.body
        self.config = outer
        return result

    def _is_worth_unrolling(self, steps: int, body: _Sized) -> bool:
        config, total = self.config, steps * body.size
        is_small = total <= config.auto_max_step or steps <= config.auto_max_extent
        if not is_small or body.depth > config.auto_max_depth or total > MAX_UNROLLED_STATEMENTS:
            return False
        guards = (s.condition for s in statements(body.stmt) if type(s) is ir.IfThenElse)
        if self.for_target and total > MAX_GUARDED_STATEMENTS and not self.sizes.isdisjoint(variables(*guards)):
            return False
        return not any(
            type(s) is ir.For and s.kind not in (ForKind.UNROLLED, ForKind.VECTORIZED) for s in statements(body.stmt)
        )

    def visit_For(self, loop: ir.For) -> Visit[_Sized]:
        body = yield loop.body
        loop = rebuilt(loop, [loop.min, loop.extent, body.stmt])
        steps = loop.extent.value if isinstance(loop.extent, ir.IntImm) else None
        if loop.kind in (ForKind.UNROLLED, ForKind.VECTORIZED) and steps is None:
            raise ScheduleError(
                f"loop {loop.loop_var.name} cannot be {loop.kind.name.lower()}: "
                f"its extent {loop.extent!r} is not constant"
            )
        if loop.kind == ForKind.SERIAL and steps and self._is_worth_unrolling(steps, body):
            loop = loop.replace(kind=ForKind.UNROLLED)
        if loop.kind != ForKind.UNROLLED or not steps:
            return _Sized(loop, body.size, body.depth, body.loops + (loop.kind != ForKind.VECTORIZED and steps != 1))
        size = body.size * steps
        if not (self.config.explicit_unroll or self.for_target):  # a back end does not unroll by itself
            loop = loop.replace(annotations={**loop.annotations, _KEPT: True})
        elif size > MAX_UNROLLED_STATEMENTS:
            raise ScheduleError(
                f"unrolling loop {loop.loop_var.name} would make {size} statements, and the limit is "
                f"{MAX_UNROLLED_STATEMENTS}; split it and unroll the inner part"
            )
        elif self.for_target and steps > 1 and body.loops * steps > MAX_COPIED_LOOPS:
            return _Sized(loop.replace(kind=ForKind.SERIAL), body.size, body.depth, body.loops + 1)
        return _Sized(loop, size, body.depth + 1, body.loops * steps)


def mark_unrolled(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    """Act on the settings for unrolling, and refuse loops that cannot be unrolled or vectorised."""
    return func.with_body(_Sizer(func, options)(func.body).stmt)


def _invariants(loop: ir.For) -> set[int]:
    """The ids of the nodes in a loop that do not depend on its variable."""
    found = set[int]()
    for x in post_order(loop.body):
        if x is not loop.loop_var and found.issuperset(map(id, x.children())):
            found.add(id(x))
    return found


class _Unroller(Simplify):
    def __init__(self, context: Simplifier) -> None:
        super().__init__(context)
        self.invariants = functools.cache(_invariants)

    def visit_For(self, loop: ir.For) -> Visit[ir.Stmt]:
        if is_kept := _KEPT in loop.annotations:
            loop = loop.replace(annotations={key: value for key, value in loop.annotations.items() if key != _KEPT})
        if is_kept or loop.kind != ForKind.UNROLLED or not isinstance(loop.extent, ir.IntImm):
            return (yield from super().visit_For(loop))
        begin, copies = self.context.linear(loop.min), []
        for step in range(loop.extent.value):
            with self.context.copy_for(loop.loop_var, begin + step, self.invariants(loop)):
                copies.append((yield loop.body))
        return ir.sequence(copies)


def unroll_loops(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    return func.with_body(simplifier(func, options, _Unroller)(func.body))
