"""Comparisons that explain their failures."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle import arith, ir
from treadle.errors import ArgumentError


def assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7) -> None:
    """The same shape, and close values."""
    np.testing.assert_equal(np.shape(actual), np.shape(desired), "the shapes differ")
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol)


def assert_prim_expr_equal(lhs: Any, rhs: Any) -> None:
    """The difference simplifies to zero."""
    gap = arith.Analyzer().simplify(ir.as_expr(lhs) - rhs)
    if not ir.is_const(gap, 0):
        raise ArgumentError(f"{lhs} and {rhs} are not equal: they differ by {gap}")
