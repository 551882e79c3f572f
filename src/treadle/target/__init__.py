"""Targets and the machines that they describe."""

from treadle.target.target import Target, cuda

__all__ = ["Target", "cuda"]
