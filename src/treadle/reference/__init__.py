"""Two slow, independent ways to know the right answer: an interpreter of IR and an evaluator of definitions."""

from treadle.reference.check import check_kernel, random_inputs
from treadle.reference.evaluator import evaluate
from treadle.reference.interpreter import interpret

__all__ = ["check_kernel", "evaluate", "interpret", "random_inputs"]
