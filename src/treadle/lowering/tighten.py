"""Ends each loop where the guards inside it would make all further steps do nothing.

    for i1 in range(16):                       for i1 in range(min(16, (n + 5) // 6 - i0 * 16)):
      for i2 in unroll(6):               ->      for i2 in unroll(6):
        if i0 * 96 + i1 * 6 + i2 < n: S            if i0 * 96 + i1 * 6 + i2 < n: S

Expects flat accesses. Guards stay; simplifying removes those that the new bounds imply. A step is dropped
only if every effect that outlives it is under a guard that fails, so no result changes.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from treadle import ir
from treadle.arith.linear import Linear
from treadle.ir.buffer import MODULE_SCOPE, scope_of
from treadle.ir.traverse import Visit, pre_order, rebuilt
from treadle.lowering.options import Options
from treadle.lowering.scoped import ScopedRewriter, function_context, turning_point

#: Forms that must not be negative for an effect to happen, by their terms.
Needs = dict[Any, Linear]
#: The needs of the writes to each buffer. None stands for every other effect.
Effects = dict[ir.Var | None, Needs]


def _either(a: Needs, b: Needs) -> Needs:
    return {shape: max(form, b[shape], key=lambda x: x.const) for shape, form in a.items() if shape in b}


def _all_of(forms: Iterable[Linear]) -> Needs:
    return {form.shape: form for form in sorted(forms, key=lambda x: -x.const) if form.terms and not form.is_data}


def _merged(parts: Iterable[Effects]) -> Effects:
    merged: Effects = {}
    for effects in parts:
        for buffer, needs in effects.items():
            merged[buffer] = _either(merged[buffer], needs) if buffer in merged else needs
    return merged


def _calls_out(*roots: ir.Expr) -> Effects:
    calls = (part for root in roots for part in pre_order(root) if type(part) is ir.Call)
    return {None: {}} if any(call.op.name in ("tir.call_extern", "tir.call_packed") for call in calls) else {}


class _Tightener(ScopedRewriter):
    """A visit gives the new statement and its effects."""

    def visit_Stmt(self, stmt: ir.Stmt) -> Visit[tuple[ir.Stmt, Effects]]:
        children = []
        for child in stmt.children():
            children.append((yield child)[0] if isinstance(child, ir.Stmt) else child)
        return rebuilt(stmt, children), {None: {}}

    def visit_Store(self, store: ir.Store) -> tuple[ir.Stmt, Effects]:
        return store, {store.buffer_var: {}, **_calls_out(store.value)}

    def visit_Evaluate(self, stmt: ir.Evaluate) -> tuple[ir.Stmt, Effects]:
        return stmt, {} if ir.is_call(stmt.value, "tir.prefetch") else {None: {}}

    def visit_SeqStmt(self, block: ir.SeqStmt) -> Visit[Any]:
        results = yield from self.each(block.seq)
        return rebuilt(block, [stmt for stmt, _ in results]), _merged(effects for _, effects in results)

    def visit_Allocate(self, allocate: ir.Allocate) -> Visit[tuple[ir.Stmt, Effects]]:
        body, effects = yield allocate.body
        dying = () if scope_of(allocate.buffer_var) == MODULE_SCOPE else {allocate.buffer_var}
        return allocate.replace(body=body), {key: needs for key, needs in effects.items() if key not in dying}

    def visit_LetStmt(self, let: ir.LetStmt) -> Visit[tuple[ir.Stmt, Effects]]:
        body, effects = yield let.body
        outside = {key: _all_of(f for f in needs.values() if not f.uses(let.var)) for key, needs in effects.items()}
        return let.replace(body=body), _merged(
            [outside, _calls_out(let.value), {None: {}} if let.var.dtype == "handle" else {}]
        )

    def visit_IfThenElse(self, branch: ir.IfThenElse) -> Visit[Any]:
        then, effects = yield branch.then_case
        facts = self.context.constraints(branch.condition)
        effects = {key: _all_of([*needs.values(), *facts]) for key, needs in effects.items()}
        otherwise, more = (None, {}) if branch.else_case is None else (yield branch.else_case)
        return ir.IfThenElse(branch.condition, then, otherwise), _merged([effects, more, _calls_out(branch.condition)])

    def visit_For(self, loop: ir.For) -> Visit[Any]:
        context, var = self.context, loop.loop_var
        with context.loop(loop):
            body, effects = yield loop.body
        first = begin = context.linear(loop.min)
        last = end = first + context.linear(loop.extent) - 1
        if effects and loop.kind in (ir.ForKind.SERIAL, ir.ForKind.PARALLEL) and not last.is_data:
            for form in functools.reduce(_either, effects.values()).values():
                if slope := form.coefficient(var):
                    turn = turning_point(context, form, var, slope)
                    if slope < 0:
                        end = context.minimum(end + 1, turn) - 1
                    else:
                        begin = context.maximum(begin, turn)

        def at_best(form: Linear) -> Linear:
            return context.substitute(form, {var: first if (form.coefficient(var) or 0) < 0 else last})

        outside = {
            key: _all_of(at_best(form) for form in needs.values() if form.coefficient(var) is not None)
            for key, needs in effects.items()
        }
        if begin is not first or end is not last:
            loop = loop.replace(min=begin.to_expr(var.dtype), extent=(end - begin + 1).to_expr(var.dtype))
        return loop.replace(body=body), outside


def tighten_loops(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    return func.with_body(_Tightener(function_context(func))(func.body)[0])
