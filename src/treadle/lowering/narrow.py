"""Works out in 32 bits each part of an index or condition that provably fits.

    for i: int64 in range(8): A[i * 4i64 + j * n]    ->    for i: int32 in range(8): A[int64(i * 4) + j * n]

A GPU has no wider registers, and the classic view has int32 indices. Expects simplified IR, whose indices are
64 bits wide. An operation is narrowed only if its operands and its result fit, so no value changes.
"""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.analysis.interface import free_variables
from treadle.ir import op
from treadle.ir.dtype import integer_limits
from treadle.ir.traverse import Visit, pre_order, rewrite_pairs
from treadle.lowering.options import Options
from treadle.lowering.scoped import ScopedRewriter, function_context

_LEAST, _GREATEST = integer_limits("int32")
#: Their result fits wherever their operands do.
_BITWISE = ("tir.bitwise_and", "tir.bitwise_or", "tir.bitwise_xor")
_TRUNCATING: dict[type, type] = {ir.FloorDiv: ir.Div, ir.FloorMod: ir.Mod}


def _narrow(x: Any) -> Any:
    """A 64-bit value as it is in 32 bits, if it is a constant or a widening; otherwise unchanged."""
    if x.dtype != "int64":
        return x
    if type(x) is ir.IntImm and _LEAST <= x.value <= _GREATEST:
        return ir.IntImm("int32", x.value)
    return x.value if type(x) is ir.Cast and x.value.dtype == "int32" else x


def _narrow_index(index: Any) -> ir.Expr:
    if type(index) is ir.Ramp and ir.is_const(index.stride, 1):
        return ir.Ramp(_narrow(index.base), ir.ONE, index.lanes)
    return _narrow(index)


class _Narrower(ScopedRewriter):
    def __init__(self, func: ir.PrimFunc, for_gpu: bool) -> None:
        super().__init__(function_context(func))
        self.for_gpu = for_gpu
        self.narrowed: dict[ir.Var, ir.Expr] = {}
        for var in free_variables(func.body):
            if var.dtype == "int32":
                self.context.assume(self.context.linear(var) - _LEAST)
                self.context.assume(-self.context.linear(var) + _GREATEST)

    def _fits(self, *parts: ir.Expr) -> bool:
        low, high = self.context.bounds(sum(map(self.context.linear, parts[1:]), self.context.linear(parts[0])))
        return bool(low >= _LEAST and high <= _GREATEST)

    def _is_plain_division(self, x: ir.BinaryOp) -> bool:
        """Whether rounding toward zero does as well. A power of two is better left to a shift."""
        divisor = self.context.linear(x.b).value or 0
        is_odd = divisor > 0 and divisor.bit_count() > 1
        return is_odd and self.context.proves(self.context.sealed(self.context.linear(x.a), x.dtype))

    def _step(self, x: Any, original: Any) -> Any:
        kind = type(x)
        if isinstance(x, ir.Var):
            return self.narrowed.get(x, x)
        if kind is ir.Load or kind is ir.Store:
            return x.replace(index=_narrow_index(x.index))
        if kind is ir.Cast:
            return op.cast(x.dtype, _narrow(x.value))
        if ir.is_call(x, "tir.cp_async"):
            return x.with_children([_narrow(arg) for arg in x.args])
        if self.for_gpu and kind in _TRUNCATING and x.dtype == "int64" and self._is_plain_division(original):
            kind = _TRUNCATING[kind]
            x = kind(x.a, x.b)
        is_bitwise = kind is ir.Call and x.op.name in _BITWISE
        if (is_bitwise or isinstance(x, ir.BinaryOp)) and x.children()[0].dtype == "int64":
            a, b = map(_narrow, x.children())
            if a.dtype == b.dtype == "int32" and (is_bitwise or x.dtype == "bool" or self._fits(original)):
                return (ir.Call("int32", x.op, [a, b]) if is_bitwise else kind(a, b)).astype(x.dtype)
        return x

    def visit_Expr(self, root: Any) -> Any:
        return rewrite_pairs(root, self._step)

    visit_Store = visit_Expr

    def visit_For(self, loop: ir.For) -> Visit[ir.Stmt]:
        begin, extent = map(_narrow, (yield from self.each((loop.min, loop.extent))))
        var = loop.loop_var
        fits = all(self._fits(*parts) for parts in ([loop.min], [loop.extent], loop.range.children()))
        if var.dtype == "int64" and fits and (self.for_gpu or loop.kind != ir.ForKind.THREAD_BINDING):
            var = ir.Var(var.name, "int32")
        self.narrowed[loop.loop_var] = var.astype(loop.loop_var.dtype)
        with self.context.loop(loop):
            body = yield loop.body
        return loop.replace(loop_var=var, min=begin, extent=extent, body=body)


def narrow_indices(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    is_wide = any(getattr(item, "dtype", None) == "int64" for item in pre_order(func.body))
    return func.with_body(_Narrower(func, options.gpu is not None)(func.body)) if is_wide else func
