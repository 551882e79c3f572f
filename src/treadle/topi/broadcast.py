"""Elementwise operators on two tensors or scalars, with broadcasting."""

from __future__ import annotations

from typing import Any

from treadle.ir import op
from treadle.te.broadcast import elementwise


def add(lhs: Any, rhs: Any) -> Any:
    return elementwise("T_add", op.add, lhs, rhs)
