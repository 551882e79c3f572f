"""The matrices of Winograd's minimal filtering."""

from __future__ import annotations

from treadle import te
from treadle.te.winograd import const_matrix, transform_matrices

__all__ = ["winograd_transform_matrices"]


def winograd_transform_matrices(tile_size: int, kernel_size: int, out_dtype: str) -> tuple[te.Tensor, ...]:
    """A, B and G, such that a tile of the correlation of d with g is Aᵀ((G·g) * (Bᵀ·d))."""
    return tuple(const_matrix(m, out_dtype, name) for m, name in zip(transform_matrices(tile_size, kernel_size), "ABG"))
