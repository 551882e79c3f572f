"""Turns stores of vectors, which the classic view has, back into vectorised loops of scalars.

    B[ramp(o, 1, 4)] = A[ramp(o, 1, 4)] * broadcast(s, 4)
    ->  for lane in vectorized(4): B[o + lane] = A[o + lane] * s

On a GPU that is done to every vector, and on a CPU to very wide ones. Expects flat accesses. A store that reads
other elements of its own buffer works out all its lanes before it writes any.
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
from treadle.ir.traverse import Visit, Walker, find, rewrite, statements, substitute, variables
from treadle.lowering.gpu import forms
from treadle.lowering.options import Options

#: The time that LLVM takes over a wider vector grows much faster than its lanes.
MAX_CPU_LANES = 128


class _NotLanewise(Exception):
    """Holds an expression that has no value for a single lane."""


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
            raise _NotLanewise(x)
        if kind is ir.Cast:
            return ir.Cast(scalar, parts[0])
        return ir.Call(scalar, x.op, parts) if kind is ir.Call else x.with_children(parts)


def _widest(stmt: ir.Stmt) -> int:
    return max((info(x.dtype).lanes for root in forms.own_expressions(stmt) for x in find(root, ir.Expr)), default=1)


def _held(var: ir.Var) -> ir.Allocate:
    return forms.private_array(var.name, info(var.dtype).scalar, info(var.dtype).lanes)


def _lane_loop(store: ir.Store, named: dict[ir.Var, ir.Allocate]) -> ir.Stmt:
    lane = ir.Var("lane", "int32")
    value, index, mask = map(_Lane(lane, named), store.children())
    body = ir.guarded(mask, ir.Store(store.buffer_var, value, index))
    return ir.For(lane, 0, info(store.value.dtype).lanes, ForKind.VECTORIZED, body)


def _restored(body: ir.Stmt, kept_lanes: int) -> ir.Stmt:
    lets = (stmt.var for stmt in statements(body) if type(stmt) is ir.LetStmt)
    named = {var: _held(var) for var in lets if info(var.dtype).lanes > kept_lanes}

    def filled(var: ir.Var, value: ir.Expr, user: ir.Stmt) -> ir.Stmt:
        fill = ir.Store(named[var].buffer_var, value, ir.Ramp(ir.ZERO, ir.ONE, info(var.dtype).lanes))
        return named[var].replace(body=ir.sequence([_lane_loop(fill, named), user]))

    def step(stmt: Any) -> Any:
        if not isinstance(stmt, ir.Stmt) or _widest(stmt) <= kept_lanes:
            return stmt
        if type(stmt) is ir.LetStmt and stmt.var in named:
            return filled(stmt.var, stmt.value, stmt.body)
        if type(stmt) is not ir.Store:
            for root in (root for root in forms.own_expressions(stmt) if variables(root) & named.keys()):
                raise _NotLanewise(root)
            return stmt
        loads = (load for load in find(stmt, ir.Load) if load.buffer_var is stmt.buffer_var)
        if all(expr_deep_equal(load.index, stmt.index) for load in loads) or info(stmt.value.dtype).lanes == 1:
            return _lane_loop(stmt, named)
        var = ir.Var("lanes", stmt.value.dtype)
        named[var] = _held(var)
        return filled(var, stmt.value, _lane_loop(stmt.replace(value=var), named))

    return rewrite(body, step)


def restore_lane_loops(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    kept_lanes = MAX_CPU_LANES if options.gpu is None else 1
    if all(_widest(stmt) <= kept_lanes for stmt in statements(func.body)):
        return func
    try:
        return func.with_body(_restored(func.body, kept_lanes))
    except _NotLanewise as error:
        if options.gpu is None:  # a CPU's back end can still take the whole vector
            return func
        raise TreadleError(
            f"a GPU cannot work out {brief(error.args[0])} lane by lane; write it with scalars"
        ) from None
