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
_BITS = ("tir.shift_right", "tir.bitwise_and", "tir.bitwise_xor")


class _Hoister(Walker):
    def __init__(self, sizes: set[ir.Var]) -> None:
        super().__init__()
        #: The depth at which each usable variable is defined, and the divisions that wait at each depth.
        self.depths, self.waiting = dict.fromkeys(sizes, 0), [dict[int, tuple[ir.Var, ir.Expr]]()]
        #: A number for each form of plain integer arithmetic.
        self.forms: dict[Hashable, int] = {}

    def visit_Expr(self, root: ir.Expr) -> ir.Expr:
        numbers: dict[int, tuple[int, ir.Node]] = {}

        def step(x: Any) -> Any:
            if type(x) is ir.IntImm or (isinstance(x, ir.Var) and x in self.depths):
                form: tuple[Any, ...] = (x.dtype, x.value) if type(x) is ir.IntImm else id(x), 0
            elif (isinstance(x, _ARITHMETIC) or any(ir.is_call(x, name) for name in _BITS)) and x.dtype in (
                "int32",
                "int64",
                "bool",
            ):
                if not all(id(child) in numbers for child in x.children()):
                    return x
                form = (
                    x.op.name if type(x) is ir.Call else type(x),
                    x.dtype,
                    *(numbers[id(own)][0] for own in x.children()),
                )
            else:
                return x
            number = self.forms.setdefault(form, len(self.forms))
            if type(x) in (ir.Div, ir.Mod, ir.Select) and x.dtype != "bool":
                depth = max(map(self.depths.__getitem__, variables(x)), default=0)
                x = self.waiting[depth].setdefault(
                    number, (ir.Var("rest" if type(x) is ir.Mod else "part", x.dtype), x)
                )[0]
                self.depths[x] = depth
            numbers[id(x)] = number, x
            return x

        return rewrite(root, step)

    def defined(self, body: ir.Stmt) -> ir.Stmt:
        for var, value in reversed(self.waiting.pop().values()):
            body = ir.LetStmt(var, value, body)
        return body

    def visit_For(self, loop: ir.For) -> Visit[ir.Stmt]:
        bounds = yield from self.each((loop.min, loop.extent))
        self.depths[loop.loop_var] = len(self.waiting)
        self.waiting.append({})
        with self.scope():
            body = yield loop.body
        del self.depths[loop.loop_var]
        return rebuilt(loop, [*bounds, self.defined(body)])


def hoist_divisions(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    if not (sizes := size_variables(func) | {own for own in func.params if own.dtype in ("int32", "int64")}):
        return func
    hoister = _Hoister(sizes)
    return func.with_body(hoister.defined(hoister(func.body)))
