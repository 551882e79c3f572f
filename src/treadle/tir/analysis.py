"""The classic path to the analyses of functions, blocks and expressions."""

from treadle.analysis.ancestors import detect_buffer_access_lca
from treadle.analysis.block_regions import get_block_access_region, get_block_read_write_region
from treadle.analysis.verify import verify_gpu_code, verify_memory, verify_ssa
from treadle.ir.structural import expr_deep_equal

__all__ = [
    "detect_buffer_access_lca", "expr_deep_equal", "get_block_access_region", "get_block_read_write_region",
    "verify_gpu_code", "verify_memory", "verify_ssa",
]  # fmt: skip
