"""What a module takes from outside: the code of the pragmas `import_c` and `import_llvm`, and external functions."""

from __future__ import annotations

from collections.abc import Iterable

from treadle import ir
from treadle.errors import ArgumentError
from treadle.ir.intrinsics import EXTERNS
from treadle.ir.traverse import find, statements


def imported(functions: Iterable[ir.PrimFunc], pragma: str) -> list[str]:
    """Each distinct value of the pragma."""
    found = {}
    for stmt in (stmt for func in functions for stmt in statements(func.body)):
        if type(stmt) is ir.AttrStmt and stmt.attr_key == f"pragma_{pragma}":
            if not isinstance(stmt.value, ir.StringImm):
                raise ArgumentError(f"the pragma {pragma} takes the code as a string, got {stmt.value!r}")
            found[stmt.value.value] = True
    return list(found)


def external_names(functions: Iterable[ir.PrimFunc]) -> list[str]:
    """The name in each call of an external function."""
    return [call.args[0].value for func in functions for call in find(func.body, ir.Call) if call.op.name in EXTERNS]
