"""What programs read and write."""

from treadle.analysis.block_regions import get_block_access_region, get_block_read_write_region
from treadle.analysis.blocks import BlockAccess, BlockAccesses, block_accesses, blocks, contains

__all__ = [
    "BlockAccess", "BlockAccesses", "block_accesses", "blocks", "contains", "get_block_access_region",
    "get_block_read_write_region",
]  # fmt: skip
