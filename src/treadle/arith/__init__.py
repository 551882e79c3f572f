"""Integer reasoning: simplification, bounds and proofs over index expressions."""

from treadle.arith.analyzer import Analyzer, ConstIntBound
from treadle.arith.int_set import IntervalSet, IntSet
from treadle.arith.iter_sum import IterMark, IterSplitExpr, IterSumExpr, detect_iter_map, estimate_region_lower_bound
from treadle.arith.modular import ModularSet
from treadle.arith.solve import deduce_bound, detect_clip_bound, detect_linear_equation

__all__ = [
    "Analyzer", "ConstIntBound", "IntSet", "IntervalSet", "IterMark", "IterSplitExpr", "IterSumExpr", "ModularSet",
    "deduce_bound", "detect_clip_bound", "detect_iter_map", "detect_linear_equation", "estimate_region_lower_bound",
]  # fmt: skip
