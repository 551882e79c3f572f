"""What can be told of a vector's mask from its form."""

from __future__ import annotations

from typing import Any

from treadle import ir


def leading_lanes(mask: Any) -> int | None:
    """How many lanes a mask turns on, if that is a constant run from the first."""
    is_run = (
        type(mask) is ir.LT
        and type(mask.a) is ir.Ramp
        and ir.is_const(mask.a.base, 0)
        and ir.is_const(mask.a.stride, 1)
    )
    if (
        is_run
        and type(mask.b) is ir.Broadcast
        and type(mask.b.value) is ir.IntImm
        and 0 < mask.b.value.value <= mask.a.lanes
    ):
        return mask.b.value.value
    return None
