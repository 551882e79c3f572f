"""Operators as plain tensor expressions. They have no schedules of their own."""

from treadle.topi import nn
from treadle.topi.broadcast import add
from treadle.topi.reduction import max, min, sum

__all__ = [
    "add", "max", "min", "nn", "sum",
]  # fmt: skip
