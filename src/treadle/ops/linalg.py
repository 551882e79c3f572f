"""Square matrices, along the last two axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ir, te
from treadle.errors import ArgumentError
from treadle.ops import reductions
from treadle.ops.elementwise import widened
from treadle.ops.fourier import Repeat
from treadle.te import Tensor, sizes
from treadle.te.broadcast import from_axes, stored_as


def _eliminated(x: Tensor, column: ir.Expr) -> Tensor:
    """One step of Gauss's method. The row that makes way for the pivot changes sign, which keeps the determinant."""
    zero = ir.const(0, x.dtype)
    sizes_below = from_axes(
        "T_sizes", "", x.shape[:-1], lambda i: ir.Select(i[-1] >= column, te.abs(x(*i, column)), zero - 1)
    )
    pivots = reductions.argmax(sizes_below, -1)

    def element(i: Sequence[Any]) -> ir.Expr:
        (*batch, row, at), pivot = i, pivots(*i[:-2])

        def swapped(place: Any) -> ir.Expr:
            return ir.Select(row.equal(pivot), -x(*batch, column, place), x(*batch, row, place))

        lead = x(*batch, pivot, column)
        below = swapped(at) - ir.Select(lead.equal(0), zero, swapped(column) / lead) * x(*batch, pivot, at)
        return ir.Select(row < column, x(*i), ir.Select(row > column, below, x(*batch, pivot, at)))

    return from_axes("T_eliminate", "", x.shape, element)


def det(x: Tensor, repeat: Repeat) -> Tensor:
    if x.ndim < 2 or not sizes.same(x.shape[-2], x.shape[-1]):
        raise ArgumentError(f"a determinant needs square matrices, got {x!r}")
    upper = repeat(x.shape[-1] - 1, widened(x), _eliminated)
    return stored_as(
        reductions.prod(from_axes("T_diagonal", "", x.shape[:-1], lambda i: upper(*i, i[-1])), -1), x.dtype
    )
