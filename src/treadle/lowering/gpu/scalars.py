"""Turns stores of vectors, which the classic view has, back into vectorised loops of scalars.

    B[ramp(o, 1, 4)] = A[ramp(o, 1, 4)] * broadcast(s, 4)
    ->  for lane in vectorized(4): B[o + lane] = A[o + lane] * s

Expects launches. A store that reads other elements of its own buffer works out all its lanes before it writes any.
"""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.errors import TreadleError
from treadle.ir import ForKind, op
from treadle.ir.dtype import info
from treadle.ir.intrinsics import PURE
from treadle.ir.printer import brief
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import Visit, Walker, find, statements, substitute
from treadle.lowering.gpu import forms
from treadle.lowering.options import Options


class _Lane(Walker):
    """One lane of an expression."""

    def __init__(self, lane: ir.Expr, named: dict[ir.Var, ir.Allocate]) -> None:
        super().__init__()
        self.lane, self.named = lane, named

    def visit_Expr(self, x: Any) -> Visit[ir.Expr]:
        kind, (scalar, lanes) = type(x), (info(x.dtype).scalar, info(x.dtype).lanes)
        if kind is ir.Shuffle:
            parts = [_Lane(ir.const(at), self.named)(v) for v in x.vectors for at in range(info(v.dtype).lanes)]
            result = parts[int(x.indices[0])]
            for at, pick in enumerate(x.indices[1:], 1):
                result = op.if_then_else(self.lane.equal(at), parts[int(pick)], result)
            return result
        if isinstance(x, ir.Var) and x in self.named:
            return ir.Load(scalar, self.named[x].buffer_var, self.lane)
        if kind is ir.Let and info(x.var.dtype).lanes > 1:
            return (yield substitute(x.body, {x.var: x.value}))
        parts = yield from self.each(x.children())
        if lanes == 1 and all(new is old for new, old in zip(parts, x.children())):
            return x
        if kind is ir.Ramp:
            return parts[0] + parts[1] * self.lane
        if kind is ir.Broadcast:
            return parts[0]
        if kind is ir.Load:
            return op.if_then_else(parts[1], ir.Load(scalar, x.buffer_var, parts[0]), ir.const(0, scalar))
        is_regrouped = ir.is_call(x, "tir.reinterpret") and info(x.args[0].dtype).lanes != lanes
        if isinstance(x, ir.Var) or is_regrouped or (kind is ir.Call and lanes > 1 and x.op.name not in PURE):
            raise TreadleError(f"a GPU cannot work out {brief(x)} lane by lane; write it with scalars")
        if kind is ir.Cast:
            return ir.Cast(scalar, parts[0])
        return ir.Call(scalar, x.op, parts) if kind is ir.Call else x.with_children(parts)


def _has_vectors(stmt: ir.Stmt) -> bool:
    return any(info(x.dtype).lanes > 1 for root in forms.own_expressions(stmt) for x in find(root, ir.Expr))


def _restored(stmt: Any, named: dict[ir.Var, ir.Allocate]) -> ir.Stmt:
    if type(stmt) is ir.LetStmt and (kind := info(stmt.var.dtype)).lanes > 1:
        held = forms.private_array(stmt.var.name, kind.scalar, kind.lanes)
        fill = _restored(ir.Store(held.buffer_var, stmt.value, ir.Ramp(ir.ZERO, ir.ONE, kind.lanes)), named)
        return held.replace(body=ir.sequence([fill, _restored(stmt.body, {**named, stmt.var: held})]))
    if type(stmt) is not ir.Store or not _has_vectors(stmt):
        return forms.map_statements(stmt, lambda child: _restored(child, named))
    loads = (load for load in find(stmt, ir.Load) if load.buffer_var is stmt.buffer_var)
    if not all(expr_deep_equal(load.index, stmt.index) for load in loads) and info(stmt.value.dtype).lanes > 1:
        if not isinstance(stmt.value, ir.Var):
            var = ir.Var("lanes", stmt.value.dtype)
            return _restored(ir.LetStmt(var, stmt.value, stmt.replace(value=var)), named)
    lane = ir.Var("lane", "int32")
    value, index, mask = map(_Lane(lane, named), stmt.children())
    body = ir.guarded(mask, ir.Store(stmt.buffer_var, value, index))
    return ir.For(lane, 0, info(stmt.value.dtype).lanes, ForKind.VECTORIZED, body)


def restore_lane_loops(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    return func.with_body(_restored(func.body, {})) if any(map(_has_vectors, statements(func.body))) else func
