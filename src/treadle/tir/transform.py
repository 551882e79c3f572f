"""Users' passes over single functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle.ir.function import IRModule, PrimFunc
from treadle.ir.transform import FunctionalPass, PassContext

__all__ = ["PrimFuncPass", "prim_func_pass"]


class PrimFuncPass(FunctionalPass):
    """What `prim_func_pass` makes: a pass that transforms each function of a module by itself."""

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        functions = list(mod.by_name.items())
        return IRModule({key: self._checked(self._pass_func(func, mod, context), PrimFunc) for key, func in functions})


def prim_func_pass(
    pass_func: Any = None, opt_level: int | None = None, name: str | None = None, required: Sequence[str] | None = None
) -> Any:
    """Make a pass of `f(func, mod, ctx)`, or of a class with `transform_function`. Also a decorator."""
    return PrimFuncPass.decorator("transform_function", pass_func, opt_level, name, required)
