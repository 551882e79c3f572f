"""The matrices of Winograd's minimal filtering."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyval

from treadle import ir, te
from treadle.errors import ArgumentError

__all__ = ["winograd_transform_matrices"]

_POINTS = (0, -1, 1, 0.5, -2, -0.5)


def const_matrix(values: np.ndarray, dtype: str, name: str) -> te.Tensor:
    """A tensor that reads nothing and picks each constant by its indices."""

    def element(i: Any, j: Any) -> ir.Expr:
        picked = ir.const(0, dtype)
        for (row, column), value in np.ndenumerate(values):
            picked = (
                ir.Select(te.all(i == row, j == column), ir.const(float(value), dtype), picked) if value else picked
            )
        return picked

    return te.compute(values.shape, element, name, attrs={"const_matrix": True})


def winograd_transform_matrices(tile_size: int, kernel_size: int, out_dtype: str) -> tuple[te.Tensor, ...]:
    """A, B and G, such that a tile of the correlation of d with g is Aᵀ((G·g) * (Bᵀ·d))."""
    alpha = tile_size + kernel_size - 1
    if not 4 <= alpha <= 7:
        raise ArgumentError(f"Winograd needs tile_size + kernel_size - 1 from 4 to 7, got {alpha}")
    points = np.array(_POINTS[: alpha - 1], float)
    bases = [polyfromroots(np.delete(points, at)) for at in range(alpha - 1)]
    bases[0] = bases[0] * np.sign(polyval(points[0], bases[0]))
    scales = np.array([polyval(point, basis) for point, basis in zip(points, bases)])

    def powers(count: int, divisors: Any) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True) / divisors, np.eye(count)[-1]])

    columns = np.column_stack([*(np.append(basis, 0) for basis in bases), polyfromroots(points)])
    matrices = powers(tile_size, 1), columns, powers(kernel_size, scales[:, None])
    return tuple(const_matrix(values, out_dtype, name) for values, name in zip(matrices, "ABG"))
