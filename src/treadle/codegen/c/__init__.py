"""The C back end: lowered functions as a source file and a header that need no runtime."""

from treadle.codegen.c.module import emit_module
from treadle.codegen.c.unit import CExport, Style

__all__ = ["CExport", "Style", "emit_module"]
