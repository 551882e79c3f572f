"""What both calling conventions do around a function's loops: name its arguments and find it scratch memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from treadle import ir
from treadle.analysis.interface import Parameter
from treadle.analysis.scratch import saturated
from treadle.arith.simplify import Simplifier
from treadle.codegen.c.unit import Function, Unit
from treadle.codegen.printer.expressions import Expressions
from treadle.codegen.printer.names import Names
from treadle.codegen.printer.text import Text, binary, element_type, scalar_type
from treadle.ir.printer import brief
from treadle.ir.traverse import Visit, substitute

ALIGNMENT = 64
Constants = Mapping[ir.Var, tuple[str, np.ndarray]]


def declaration(parameter: Parameter, name: str, qualifier: str = "") -> str:
    if parameter.shape is None:
        return f"{scalar_type(parameter.dtype)} {name}"
    return f"{'const ' * (not parameter.is_written)}{element_type(parameter.dtype)} *{qualifier}{name}"


class Entry(Expressions):
    """The scope of a public function. Constants, and the sizes that they fix, are no arguments of it."""

    def __init__(self, unit: Unit, function: Function, workspace: Sequence[ir.Expr], constants: Constants) -> None:
        super().__init__(
            unit.helpers, Names([*unit.names.taken, "memory", "status", "args", "num_args", "values", "messages"])
        )
        self.unit, self.function, self.workspace, interface = unit, function, workspace, function.interface
        self.fixed: dict[ir.Var, ir.Expr] = {}
        for parameter in (p for p in interface.parameters if p.var in constants):
            name, array = constants[parameter.var]
            self.values[parameter.var] = Text(name)
            pairs = zip(parameter.shape or (), array.shape)
            self.fixed.update((own, ir.const(extent, own.dtype)) for own, extent in pairs if isinstance(own, ir.Var))
        self.values.update((var, Text(str(int(extent)))) for var, extent in self.fixed.items())  # type: ignore[call-overload]
        self.parameters = [p for p in interface.parameters if p.var not in self.values]
        self.sizes = [var for var in interface.sizes if var not in self.values]
        self.values.update((p.var, Text(self.names.new(p.name))) for p in self.parameters)
        self.values.update((var, Text(self.names.new(var.name))) for var in self.sizes)
        self.wide.update(self.sizes)
        self.in_index = True

    def number(self, x: ir.Expr) -> Text:
        """An extent or a byte count. It is one expression, worked out in 64 bits."""
        return self(Simplifier(index_type="int64").index(substitute(x, self.fixed)))

    def spell_FloorDiv(self, x: ir.BinaryOp) -> Visit[Text]:
        """Simplifying a size brings back the floors that lowering had spelled out."""
        a, b, is_off = (yield x.a), (yield x.b), "(a % b != 0 && (a < 0) != (b < 0))"
        code = f"a / b - {is_off}" if type(x) is ir.FloorDiv else f"a % b + {is_off} * b"
        return self.helpers.formula(f"size_{type(x).__name__.lower()}", x.dtype, [x.dtype] * 2, f"b ? {code} : 0", a, b)

    spell_FloorMod = spell_FloorDiv

    def text(self, extent: ir.Expr) -> str:
        """An extent as a comment shows it."""
        names = {var: ir.Var(name.code, var.dtype) for var, name in self.values.items() if var.dtype != "handle"}
        return brief(substitute(extent, names))

    def named(self, dtype: str, value: Text) -> Text:
        return value

    def arguments(self) -> list[Text]:
        interface = self.function.interface
        return [self.values[var] for var in (*(p.var for p in interface.parameters), *interface.sizes)]

    def scratch_bytes(self, threads: object) -> Text:
        """The workspace for this many threads, with room to align it."""
        common, each = map(saturated, self.workspace)
        total = self.number(common + (ALIGNMENT - 1))
        if threads == 1:
            return self.number(common + each + (ALIGNMENT - 1))
        return (
            total
            if ir.is_const(each, 0)
            else binary("+", total, binary("*", Text(f"(int64_t){threads}"), self.number(each)))
        )

    def aligned(self, memory: str) -> Text:
        code = f"return (char *)memory + (-(uintptr_t)memory & {ALIGNMENT - 1});"
        return Text(f"{self.helpers.define('aligned', 'char *', 'void *memory', lambda: [code])}({memory})")

    def size_limits(self) -> list[tuple[ir.Var, str]]:
        """For each size, the test that it is one that the kernel cannot take."""
        return [
            (var, f"{self.values[var]} < 0" + f" || {self.values[var]} > INT32_MAX" * (var.dtype != "int64"))
            for var in self.sizes
        ]
