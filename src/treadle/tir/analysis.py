"""The classic path to the analyses of blocks and expressions."""

from treadle.analysis.access import get_block_access_region, get_block_read_write_region
from treadle.ir.structural import expr_deep_equal

__all__ = [
    "expr_deep_equal", "get_block_access_region", "get_block_read_write_region",
]  # fmt: skip
