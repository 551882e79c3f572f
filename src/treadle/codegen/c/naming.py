"""Gives a name to what a run of stores repeats, so that an unrolled tile reads like one written by hand.

    acc[0] += A[i * 9 + k] * B[k * 16]             A_at = i * 9 + k; a = A[A_at]
    acc[1] += A[i * 9 + k] * B[k * 16 + 8]    ->   acc[0] += a * B[k * 16]; acc[1] += a * B[k * 16 + 8]

Only unconditional loads are named, and only from buffers that the run cannot change.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Collection, Sequence
from typing import Any

from treadle import ir
from treadle.analysis.region import guarded_loads
from treadle.arith.simplify import Simplifier
from treadle.codegen.common import first_lane
from treadle.ir.intrinsics import EXTERNS
from treadle.ir.traverse import contains, is_pure, pre_order, replace_nodes, rewrite

#: A statement, after the names that it is the first to need.
Step = tuple[list[tuple[ir.Var, ir.Expr]], ir.Store]


def _start(access: Any) -> ir.Expr | None:
    start = first_lane(access.index)
    return start if start.dtype == "int64" and is_pure(start) else None


def _named(run: Sequence[ir.Store], changing: Collection[ir.Var]) -> list[Step]:
    context = Simplifier()
    accesses: list[list[Any]] = [
        [*(x for x, conditions in guarded_loads(store) if not conditions), store] for store in run
    ]
    forms = {id(x): context.linear(start) for x in itertools.chain(*accesses) if (start := _start(x)) is not None}
    # Where the form has made a floor of a division, C could not spell it.
    forms = {key: form for key, form in forms.items() if not contains(form.to_expr("int64"), ir.FloorDiv, ir.FloorMod)}
    known = [[x for x in own if id(x) in forms] for own in accesses]

    def element(x: Any) -> Any:
        is_plain = type(x) is ir.Load and x.predicate is ir.TRUE and ir.is_const(getattr(x.index, "stride", ir.ONE), 1)
        return (x.buffer_var, x.dtype, forms[id(x)].key) if is_plain and x.buffer_var not in changing else None

    bases = collections.Counter(forms[id(x)].shape for x in itertools.chain(*known))
    elements = collections.Counter(map(element, itertools.chain(*known)))
    names: dict[Any, ir.Var] = {}
    steps = []
    for store, own in zip(run, known):
        lets, new = [], dict[int, Any]()
        for x in own:
            form, made = forms[id(x)], replace_nodes(x, new)
            if len(form.terms) > 1 and bases[form.shape] > 2:
                if form.shape not in names:
                    names[form.shape] = ir.Var(f"{x.buffer_var.name}.at", "int64")
                    lets.append((names[form.shape], (form - form.const).to_expr("int64")))
                start = names[form.shape] + form.const if form.const >= 0 else names[form.shape] - -form.const
                made = made.replace(index=x.index.replace(base=start) if type(x.index) is ir.Ramp else start)
            if (key := element(x)) is not None and elements[key] > 1:
                if key not in names:
                    names[key] = ir.Var(x.buffer_var.name, x.dtype)
                    lets.append((names[key], made))
                made = names[key]
            new[id(x)] = made
        steps.append((lets, replace_nodes(store, new)))
    return steps


def name_repeats(body: ir.Stmt, aliased: Collection[ir.Var]) -> ir.Stmt:
    """`aliased` are the pointers that may reach the same memory as another."""

    def is_simple(stmt: ir.Stmt) -> bool:
        if type(stmt) is not ir.Store or (stmt.predicate.dtype == "bool" and stmt.predicate is not ir.TRUE):
            return False
        return not any(type(x) is ir.Let or (type(x) is ir.Call and x.op.name in EXTERNS) for x in pre_order(stmt))

    def step(block: Any) -> Any:
        if type(block) is not ir.SeqStmt:
            return block
        parts: list[ir.Stmt] = []
        for simple, group in itertools.groupby(block.seq, is_simple):
            run: list[Any] = list(group)
            if simple and len(run) > 1:
                steps, run = _named(run, {*aliased, *(store.buffer_var for store in run)}), []
                for lets, store in reversed(steps):
                    run.insert(0, store)
                    for var, value in reversed(lets):
                        run = [ir.LetStmt(var, value, ir.sequence(run))]
            parts += run
        return ir.sequence(parts)

    return rewrite(body, step)
