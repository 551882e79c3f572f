"""Elementwise operators on two tensors or scalars, with broadcasting."""

from __future__ import annotations

from typing import Any

from treadle.ir import intrinsics
from treadle.ops import (
    add,
    broadcast_to,
    equal,
    floor_divide,
    greater,
    greater_equal,
    less,
    less_equal,
    logical_and,
    logical_or,
    maximum,
    minimum,
    multiply,
    not_equal,
    subtract,
)  # fmt: skip
from treadle.ops import fmod as mod
from treadle.ops import remainder as floor_mod
from treadle.te.broadcast import arithmetic, true_divide

__all__ = [
    "add", "broadcast_to", "divide", "equal", "floor_divide", "floor_mod", "greater", "greater_equal", "less",
    "less_equal", "logical_and", "logical_or", "maximum", "minimum", "mod", "multiply", "not_equal", "power",
    "subtract",
]  # fmt: skip


def divide(lhs: Any, rhs: Any) -> Any:
    """Integers give float64, as in NumPy. `floor_divide` keeps them integers."""
    return true_divide(lhs, rhs)


def power(lhs: Any, rhs: Any) -> Any:
    return arithmetic("T_power", intrinsics.power, lhs, rhs)
