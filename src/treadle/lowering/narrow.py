"""In the classic view, gives int32 to the int64 loops and indices that provably fit.

    for i: int64 in range(8): A[i * 4i64] = x    ->    for i: int32 in range(8): A[i * 4] = x

Expects flat, simplified accesses. An index is narrowed only if every part of it fits, so no value changes.
"""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.ir.dtype import integer_limits
from treadle.ir.traverse import Visit, post_order, pre_order, rewrite, substitute
from treadle.lowering.options import Options
from treadle.lowering.scoped import ScopedRewriter, function_context

_LEAST, _GREATEST = integer_limits("int32")


class _Narrower(ScopedRewriter):
    def _fits(self, x: ir.Expr) -> bool:
        low, high = self.context.bounds(self.context.linear(x))
        return bool(low >= _LEAST and high <= _GREATEST)

    def _narrowed(self, x: ir.Expr) -> ir.Expr:
        """`x` in int32, or else as it is."""
        done: dict[int, ir.Expr] = {}
        for part in post_order(x) if x.dtype == "int64" else ():
            if type(part) is ir.Cast and part.value.dtype == "int32":
                done[id(part)] = part.value
            elif part.dtype == "int64" and type(part) is ir.IntImm and self._fits(part):
                done[id(part)] = ir.IntImm("int32", part.value)
            elif isinstance(part, ir.BinaryOp) and id(part.a) in done and id(part.b) in done:
                if part.dtype == "int64" and self._fits(part):
                    done[id(part)] = part.with_children([done[id(part.a)], done[id(part.b)]])
        return done.get(id(x), x)

    def _step(self, item: Any) -> Any:
        if type(item) in (ir.Load, ir.Store):
            index = self._narrowed(item.index)
            return item if index is item.index else item.replace(index=index)
        if isinstance(item, ir.Compare) and item.a.dtype == "int64":
            sides = [self._narrowed(item.a), self._narrowed(item.b)]
            return item.with_children(sides) if sides[0].dtype == sides[1].dtype == "int32" else item
        return item

    def visit_Expr(self, root: Any) -> Any:
        return rewrite(root, self._step)

    visit_Store = visit_Expr

    def visit_For(self, loop: ir.For) -> Visit[ir.Stmt]:
        var = loop.loop_var
        if var.dtype == "int64" and loop.kind != ir.ForKind.THREAD_BINDING:
            begin, extent = self._narrowed(loop.min), self._narrowed(loop.extent)
            if begin.dtype == extent.dtype == "int32" and self._fits(loop.min + loop.extent):
                narrow = ir.Var(var.name, "int32")
                body = substitute(loop.body, {var: ir.Cast("int64", narrow)})
                loop = loop.replace(loop_var=narrow, min=begin, extent=extent, body=body)
        return super().visit_For(loop)


def narrow_indices(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    is_wide = any(getattr(item, "dtype", None) == "int64" for item in pre_order(func.body))
    return func.with_body(_Narrower(function_context(func))(func.body)) if is_wide else func
