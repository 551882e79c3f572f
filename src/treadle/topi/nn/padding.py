"""Padding, and the geometry of a sliding window."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ir, te
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError
from treadle.ir import op


def pad(
    data: te.Tensor,
    pad_before: Sequence[Any],
    pad_after: Sequence[Any] | None = None,
    pad_value: Any = 0.0,
    name: str = "PadInput",
    tag: str = "injective,pad",
) -> te.Tensor:
    after = pad_before if pad_after is None else pad_after
    if not len(pad_before) == len(after) == data.ndim:
        raise ArgumentError(f"{data.name} has {data.ndim} dimensions, and the padding must give an amount for each")
    before, after = ([ir.as_expr(amount) for amount in side] for side in (pad_before, after))
    padded = [at for at in range(data.ndim) if not (ir.is_const(before[at], 0) and ir.is_const(after[at], 0))]

    def element(*i: Any) -> ir.Expr:
        inside = op.conjunction(
            test for at in padded for test in (i[at] >= before[at], i[at] < data.shape[at] + before[at])
        )
        return te.if_then_else(inside, data(*map(op.subtract, i, before)), op.cast(data.dtype, pad_value))

    return te.compute(
        [Simplifier().simplify(n + a + b) for n, a, b in zip(data.shape, before, after)], element, name, tag
    )


def pair(value: Any) -> tuple[Any, Any]:
    first, second = value if isinstance(value, Sequence) else (value, value)
    return first, second


def get_pad_tuple(padding: Any, kernel: Sequence[Any]) -> tuple[Any, ...]:
    """(top, left, bottom, right) from one amount, two, four, "VALID" or "SAME"."""
    if isinstance(padding, str):
        if padding not in ("VALID", "SAME"):
            raise ArgumentError(f'padding is amounts, "VALID" or "SAME", got {padding!r}')
        totals = [(int(size) - 1) * (padding == "SAME") for size in kernel]
        return *((total + 1) // 2 for total in totals), *(total // 2 for total in totals)
    if isinstance(padding, Sequence) and len(padding) not in (2, 4):
        raise ArgumentError(f"padding has one, two or four amounts, got {padding!r}")
    return tuple(padding) if isinstance(padding, Sequence) and len(padding) == 4 else pair(padding) * 2


def window_count(extent: Any, size: Any, stride: Any, dilation: Any) -> ir.Expr:
    """How many places a window has along an axis."""
    return Simplifier().simplify((ir.as_expr(extent) - (size - 1) * dilation - 1) // stride + 1)
