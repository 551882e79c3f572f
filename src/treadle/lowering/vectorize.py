"""Replaces each vectorised loop by statements on vectors.

    for j in vectorized(8): if j < n: C[o + j] = A[o + j] * s
    ->  C[ramp(o, 1, 8)] = A[ramp(o, 1, 8)] * broadcast(s, 8), under the mask ramp(0, 1, 8) < n

Expects flat accesses. The schedule has promised that the steps are independent, so running them together
changes no result. A loop whose body cannot run as lanes stays serial, as does, in the classic view, one
with a guard that depends on the lane. An unrolled loop around a vectorised one, reading across rows, loads
whole rows and transposes them in registers.
"""

from __future__ import annotations

import math
from typing import Any

from treadle import ir
from treadle.analysis.region import guarded_loads
from treadle.arith.linear import constant
from treadle.ir import ForKind
from treadle.ir.buffer import MODULE_SCOPE, scope_of
from treadle.ir.dtype import info, with_lanes
from treadle.ir.op import ceildiv
from treadle.ir.traverse import Visit, replace_nodes, rewrite, substitute
from treadle.lowering.lanes import Lanes, Memory, NotVectorizable, affine
from treadle.lowering.options import Options
from treadle.lowering.scoped import ScopedRewriter, function_context
from treadle.lowering.transpose import transposed

#: LLVM takes very long over vectors much wider than this, and they run no faster.
MAX_LANES = 64


class _Vectorizer(ScopedRewriter):
    def __init__(self, func: ir.PrimFunc, for_target: bool) -> None:
        super().__init__(function_context(func))
        self.for_target = for_target
        compact = (b for b in func.buffer_map.values() if not b.strides and ir.is_const(b.elem_offset, 0))
        self.memory = {buffer.data: Memory(self.context.linear(buffer.size()), False) for buffer in compact}

    def visit_Allocate(self, allocate: ir.Allocate) -> Visit[ir.Stmt]:
        size = math.prod(map(self.context.linear, allocate.extents), start=constant(1))
        self.memory[allocate.buffer_var] = Memory(size, scope_of(allocate.buffer_var) != MODULE_SCOPE)
        return allocate.replace(body=(yield allocate.body))

    def visit_For(self, loop: ir.For) -> Visit[ir.Stmt]:
        if loop.kind == ForKind.VECTORIZED:
            try:
                return self._vectorized(loop, {})
            except NotVectorizable:
                loop = loop.replace(kind=ForKind.SERIAL)
        if loop.kind == ForKind.UNROLLED and self.for_target and (tile := self._transposing(loop)) is not None:
            return tile
        outer = self.memory
        if loop.kind == ForKind.PARALLEL:
            self.memory = {var: Memory(known.size, False) for var, known in outer.items()}
        result = yield from super().visit_For(loop)
        self.memory = outer
        return result

    def _vectorized(self, loop: ir.For, vectors: dict[ir.Var, ir.Expr]) -> ir.Stmt:
        if not isinstance(loop.extent, ir.IntImm) or loop.extent.value < 2:
            raise NotVectorizable
        if not ir.is_const(loop.min, 0):
            loop = loop.replace(min=0, body=substitute(loop.body, {loop.loop_var: loop.loop_var + loop.min}))
        with self.context.loop(loop):
            lanes = Lanes(self.context, loop, self.memory, use_masks=self.for_target)
            lanes.vectors.update(vectors)
            return lanes(loop.body)

    def _transposing(self, outer: ir.For) -> ir.Stmt | None:
        inner: Any = outer.body
        if type(inner) is not ir.For or inner.kind != ForKind.VECTORIZED or type(inner.body) is not ir.Store:
            return None
        size = inner.extent.value if isinstance(inner.extent, ir.IntImm) else 0
        if size not in (2, 4, 8, 16) or not all(map(ir.is_const, (outer.min, inner.min, outer.extent), (0, 0, size))):
            return None
        bindings, columns, stand_ins = [], {}, {}
        for load, conditions in guarded_loads(inner.body.value):
            parts = (
                None if conditions or info(load.dtype).lanes > 1 else affine(self.context, load.index, inner.loop_var)
            )
            if parts is None or load.buffer_var is inner.body.buffer_var or not ir.is_const(load.predicate, 1):
                continue
            base, stride = parts
            if base.coefficient(outer.loop_var) == 1 and stride.value not in (0, 1) and not stride.uses(outer.loop_var):
                start = self.context.substitute(base, {outer.loop_var: constant(0)})
                ramps = (ir.Ramp((start + stride * row).to_expr("int64"), ir.ONE, size) for row in range(size))
                stand_ins[id(load)] = ir.Var("column", load.dtype)
                held, columns[stand_ins[id(load)]] = transposed(
                    [ir.Load(with_lanes(load.dtype, size), load.buffer_var, r) for r in ramps]
                )
                bindings += held
        if not bindings:
            return None
        inner, steps = replace_nodes(inner, stand_ins), []
        try:
            for step in range(size):
                copy = substitute(inner, {outer.loop_var: ir.const(step, outer.loop_var.dtype)})
                steps.append(self._vectorized(copy, {var: found[step] for var, found in columns.items()}))
        except NotVectorizable:
            return None
        body = ir.sequence(steps)
        for var, value in reversed(bindings):
            body = ir.LetStmt(var, value, body)
        return body


def limit_lanes(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    """Cut a vectorised loop of too many steps into a serial loop over vectors, or with no vectors make it serial."""

    def step(loop: Any) -> Any:
        if options.scalar and type(loop) is ir.For and loop.kind == ForKind.VECTORIZED:
            return loop.replace(kind=ForKind.SERIAL)
        if (
            type(loop) is not ir.For
            or loop.kind != ForKind.VECTORIZED
            or not isinstance(loop.extent, ir.IntImm)
            or loop.extent.value <= MAX_LANES
        ):
            return loop
        var, width = loop.loop_var, MAX_LANES // 2
        outer, lane = var.fresh(f"{var.name}.outer"), var.fresh(f"{var.name}.inner")
        body = ir.guarded(
            outer * width + lane < loop.extent, substitute(loop.body, {var: loop.min + outer * width + lane})
        )
        inner = loop.replace(loop_var=lane, min=0, extent=width, body=body)
        return ir.For(outer, 0, ceildiv(loop.extent, width), ForKind.SERIAL, inner)

    return func.with_body(rewrite(func.body, step))


def vectorize_loops(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    return func.with_body(_Vectorizer(func, options.machine is not None)(func.body))
