"""Integer reasoning: simplification, bounds and proofs over index expressions."""

from treadle.arith.analyzer import Analyzer, ConstIntBound, IntervalSet, ModularSet, detect_linear_equation

__all__ = ["Analyzer", "ConstIntBound", "IntervalSet", "ModularSet", "detect_linear_equation"]
