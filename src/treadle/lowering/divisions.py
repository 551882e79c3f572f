"""In a function of sizes, works out each division and choice of indices once, as far out as it can.

    for f: for k: A[f / n + k] = B[f / n]    ->    for f: let q = f / n: for k: A[q + k] = B[q]

Back ends leave such a division where it is, since it might trap. Expects spelled arithmetic, in which none can.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from treadle import ir
from treadle.ir.traverse import Visit, Walker, rebuilt, rewrite, variables
from treadle.lowering.options import Options
from treadle.lowering.scoped import size_variables

_ARITHMETIC = (ir.BinaryOp, ir.Select, ir.Cast, ir.Not)
_TYPES = ("int32", "int64", "bool")
_BITS = ("tir.shift_right", "tir.bitwise_and", "tir.bitwise_xor")


class _Hoister(Walker):
    def __init__(self, sizes: set[ir.Var]) -> None:
        super().__init__()
        #: The depth at which each usable variable is defined, and the divisions that wait at each depth.
        self.depths, self.waiting = dict.fromkeys(sizes, 0), [dict[int, tuple[ir.Var, ir.Expr]]()]
        #: A number for each form of plain integer arithmetic.
        self.forms: dict[Hashable, int] = {}
        #: The nodes of that kind that were met, with their numbers.
        self.numbers: dict[int, tuple[int, ir.Node]] = {}

    def _form(self, x: Any) -> Any:
        """None unless it is plain integer arithmetic."""
        if type(x) is ir.IntImm:
            return x.dtype, x.value
        if isinstance(x, ir.Var):
            return id(x) if x in self.depths else None
        if not (isinstance(x, _ARITHMETIC) or (type(x) is ir.Call and x.op.name in _BITS)) or x.dtype not in _TYPES:
            return None
        parts: list[Any] = [self.numbers.get(id(child)) for child in x.children()]
        return (x.op.name if type(x) is ir.Call else type(x), x.dtype, *[n for n, _ in parts]) if all(parts) else None

    def _step(self, x: Any) -> Any:
        if (form := self._form(x)) is None:
            return x
        number = self.forms.setdefault(form, len(self.forms))
        if type(x) in (ir.Div, ir.Mod, ir.Select) and x.dtype != "bool":
            depth = max(map(self.depths.__getitem__, variables(x)), default=0)
            if number not in self.waiting[depth]:
                self.waiting[depth][number] = ir.Var("rest" if type(x) is ir.Mod else "part", x.dtype), x
            x = self.waiting[depth][number][0]
            self.depths[x] = depth
        self.numbers[id(x)] = number, x
        return x

    def visit_Expr(self, root: ir.Expr) -> ir.Expr:
        return rewrite(root, self._step, self.memo)

    def defined(self, body: ir.Stmt) -> ir.Stmt:
        for var, value in reversed(self.waiting.pop().values()):
            body = ir.LetStmt(var, value, body)
        return body

    def visit_For(self, loop: ir.For) -> Visit[ir.Stmt]:
        bounds = yield from self.each((loop.min, loop.extent))
        self.depths[loop.loop_var] = len(self.waiting)
        self.waiting.append({})
        outer, self.numbers = self.numbers, dict(self.numbers)
        with self.scope(inherit=True):
            body = yield loop.body
        del self.depths[loop.loop_var]
        self.numbers = outer
        return rebuilt(loop, [*bounds, self.defined(body)])


def hoist_divisions(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    if not (sizes := size_variables(func) | {own for own in func.params if own.dtype in ("int32", "int64")}):
        return func
    hoister = _Hoister(sizes)
    return func.with_body(hoister.defined(hoister(func.body)))
