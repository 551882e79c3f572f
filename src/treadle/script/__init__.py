"""The script language: loops and blocks written in Python's syntax, which is parsed and never run."""

from treadle.script import ir, tir
from treadle.script.entry import from_source, ir_module

__all__ = ["from_source", "ir", "ir_module", "tir"]
