"""`from treadle.script import ir as I`, for `@I.ir_module`."""

from treadle.script.entry import ir_module

__all__ = ["ir_module"]
