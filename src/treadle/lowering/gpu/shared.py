"""Moves the allocations of shared memory to the top of their launch, and drops attributes that have done their job.

    for k: S = allocate([64], "shared"); ...    ->    S = allocate([64], "shared"); for k: ...

Expects launches, in which sizes are constant. A buffer only lives longer, so no result changes.
"""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.ir.traverse import statements
from treadle.lowering.gpu import forms
from treadle.lowering.options import Options

#: On a pipelined loop: the buffers that were allocated inside it, and so carry nothing from step to step.
FRESH = "treadle.fresh"


def _lifted(loops: list[ir.For], body: ir.Stmt) -> ir.Stmt:
    found: dict[ir.Var, ir.Allocate] = {}

    def step(stmt: Any) -> ir.Stmt:
        if type(stmt) is ir.Allocate and forms.is_shared(stmt.buffer_var):
            found[stmt.buffer_var] = max(stmt, found.get(stmt.buffer_var, stmt), key=forms.size_of)
            return step(stmt.body)
        if type(stmt) is ir.AttrStmt and not stmt.attr_key.startswith("pragma_"):
            return step(stmt.body)
        if type(stmt) is ir.For and "pipeline" in stmt.annotations:
            inside = [inner.buffer_var for inner in statements(stmt) if type(inner) is ir.Allocate]
            stmt = stmt.replace(annotations={**stmt.annotations, FRESH: inside})
        return forms.map_statements(stmt, step)

    body = step(body)
    return forms.closed(list(found.values()), body)


def lift_shared(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    return forms.map_kernels(func, _lifted)
