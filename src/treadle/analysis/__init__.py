"""What programs read and write."""

from treadle.ir.traverse import contains

__all__ = ["contains"]
