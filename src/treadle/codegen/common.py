"""Small things that every back end needs."""

from __future__ import annotations

from treadle import ir

#: The kind and the message of each way to fail; fault 1 is the first.
Faults = list[tuple[str, str]]


def fault_number(faults: Faults, kind: str, message: str) -> int:
    """The number of a fault, which is added if it is new."""
    if (kind, message) not in faults:
        faults.append((kind, message))
    return faults.index((kind, message)) + 1


def is_contiguous(index: ir.Expr) -> bool:
    """Whether an index is a vector of neighbouring elements."""
    return type(index) is ir.Ramp and ir.is_const(index.stride, 1)


def first_lane(index: ir.Expr) -> ir.Expr:
    """Where a ramp starts. Any other index stays as it is."""
    return index.base if type(index) is ir.Ramp else index
