"""The `treadle` command."""

from treadle.cli.app import main

__all__ = ["main"]
