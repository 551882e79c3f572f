"""`lower`, `build` and `export_c`."""

from treadle.codegen.c import CExport
from treadle.driver.build_module import build, lower
from treadle.driver.export import export_c

__all__ = ["CExport", "build", "export_c", "lower"]
