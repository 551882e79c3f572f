"""Reductions over some axes of a tensor. Sums and products have NumPy's types."""

from treadle.ops import all, any, argmax, argmin, max, min, prod, sum

__all__ = ["all", "any", "argmax", "argmin", "max", "min", "prod", "sum"]
