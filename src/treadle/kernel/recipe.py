"""What a kernel was built from: enough to build it again, or to print it as C."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from treadle import ir
from treadle.runtime.module import Module

if TYPE_CHECKING:
    from treadle.codegen.c import CExport


class Recipe(NamedTuple):
    #: The scheduled block IR as JSON, before any lowering. Its first arguments are the prepared constants.
    function: str
    target: str
    check_bounds: bool

    # The compiler is imported late, so that a kernel from a file or the cache does not pay for loading it.
    def build(self) -> Module:
        from treadle.driver.build_module import build

        module = ir.IRModule({"kernel": ir.load_json(self.function)})
        return build(module, target=self.target, check_bounds=self.check_bounds)

    def export_c(self, constants: Sequence[np.ndarray], folder: Any, **options: Any) -> CExport:
        from treadle.codegen.c import Style
        from treadle.driver.export import exported

        func = ir.load_json(self.function)
        return exported(func, None, self.target, None, self.check_bounds, Style(**options), folder, constants)
