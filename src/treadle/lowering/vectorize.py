"""Replaces each vectorised loop by statements on vectors.

    for j in vectorized(8): if j < n: C[o + j] = A[o + j] * s
    ->  C[ramp(o, 1, 8)] = A[ramp(o, 1, 8)] * broadcast(s, 8), under the mask ramp(0, 1, 8) < n

Expects flat accesses. The schedule has promised that the steps are independent, so running them together
changes no result. A loop whose body cannot run as lanes stays serial, as does, in the classic view, one
with a guard that depends on the lane.
"""

from __future__ import annotations

import math
from typing import Any

from treadle import ir
from treadle.arith.linear import constant
from treadle.ir import ForKind
from treadle.ir.buffer import MODULE_SCOPE, scope_of
from treadle.ir.dtype import info
from treadle.ir.limits import MAX_VECTOR_LANES
from treadle.ir.op import ceildiv
from treadle.ir.traverse import Visit, find, rewrite, substitute
from treadle.lowering.lanes import Lanes, Memory, NotVectorizable
from treadle.lowering.options import Options
from treadle.lowering.scoped import ScopedRewriter, function_context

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
                return self._vectorized(loop)
            except NotVectorizable:
                loop = loop.replace(kind=ForKind.SERIAL)
        outer = self.memory
        if loop.kind == ForKind.PARALLEL:
            self.memory = {var: Memory(known.size, False) for var, known in outer.items()}
        result = yield from super().visit_For(loop)
        self.memory = outer
        return result

    def _vectorized(self, loop: ir.For) -> ir.Stmt:
        if not isinstance(loop.extent, ir.IntImm) or not 2 <= loop.extent.value <= MAX_VECTOR_LANES:
            raise NotVectorizable
        if not ir.is_const(loop.min, 0):
            loop = loop.replace(min=0, body=substitute(loop.body, {loop.loop_var: loop.loop_var + loop.min}))
        with self.context.loop(loop):
            return Lanes(self.context, loop, self.memory, use_masks=self.for_target)(loop.body)


def _native_lanes(loop: ir.For, options: Options) -> int:
    assert options.machine is not None
    values = (getattr(x, "value", x) for x in find(loop.body, (ir.Load, ir.Store)))
    return options.machine.vector.lanes(max((info(value.dtype).bytes for value in values), default=4))


def limit_lanes(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    """Cut a vectorised loop of too many steps into a loop over vectors, or with no vectors make it serial."""

    def step(loop: Any) -> Any:
        if type(loop) is not ir.For or loop.kind != ForKind.VECTORIZED:
            return loop
        if options.scalar:
            return loop.replace(kind=ForKind.SERIAL)
        steps = loop.extent.value if isinstance(loop.extent, ir.IntImm) else 0
        # C compilers take a vector that is wider than a register apart, lane by lane, to compare it.
        width = _native_lanes(loop, options) if options.for_c else MAX_LANES // 2
        if steps <= (width if options.for_c else MAX_LANES):
            return loop
        var = loop.loop_var
        outer, lane = var.fresh(f"{var.name}.outer"), var.fresh(f"{var.name}.inner")
        body = ir.guarded(outer * width + lane < steps, substitute(loop.body, {var: loop.min + outer * width + lane}))
        inner = loop.replace(loop_var=lane, min=0, extent=width, body=body)
        return ir.For(outer, 0, ceildiv(steps, width), ForKind.SERIAL if steps > MAX_LANES else ForKind.UNROLLED, inner)

    return func.with_body(rewrite(func.body, step))


def vectorize_loops(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    return func.with_body(_Vectorizer(func, options.machine is not None)(func.body))
