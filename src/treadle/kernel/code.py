"""One kernel's code without its constants, and what it was built from: enough to build it again, or to print it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from treadle import ir
from treadle.runtime.module import Module

if TYPE_CHECKING:
    from treadle.lowering.options import Options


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


class Code(NamedTuple):
    module: Module
    recipe: Recipe
    explanation: str


def for_export(recipes: Mapping[str, Recipe], scalar: bool) -> tuple[dict[str, ir.PrimFunc], Options]:
    """The function of each recipe under the name that it has here, and the options to lower them to C with."""
    from treadle.driver.build_module import functions_of
    from treadle.lowering.options import Options

    functions = {name: ir.load_json(own.function).with_attr("global_symbol", name) for name, own in recipes.items()}
    listed: Sequence[Recipe] = list(recipes.values())
    wanted = Options(check_bounds=all(own.check_bounds for own in listed), scalar=scalar, for_c=True)
    return functions_of(ir.IRModule(functions), None, listed[0].target if listed else None, "", None, wanted)
