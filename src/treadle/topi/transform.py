"""Operators that move elements without changing them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from treadle import ir, ops, te
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.ops import expand_dims, split, squeeze
from treadle.ops import permute_dims as transpose
from treadle.te.broadcast import from_axes

__all__ = ["concatenate", "expand_dims", "layout_transform", "reshape", "split", "squeeze", "take", "transpose"]


def reshape(a: te.Tensor, newshape: Any) -> te.Tensor:
    return ops.reshape(a, newshape)


def concatenate(a_tuple: Sequence[te.Tensor], axis: int = 0) -> te.Tensor:
    return ops.concat(a_tuple, axis)


def take(
    a: te.Tensor, indices: te.Tensor, axis: int | None = None, batch_dims: int = 0, mode: str = "clip"
) -> te.Tensor:
    return ops.take(a, indices, axis, batch_dims, mode)


def parse_layout(layout: str, rank: int | None = None) -> list[tuple[str, int]]:
    """The axes of a layout such as "NCHW8c": each one's letter, and its block size or 0."""
    axes = [(letter, int(size or 0)) for size, letter in re.findall(r"([1-9]\d*(?=[a-z])|(?=[A-Z]))([A-Za-z])", layout)]
    letters = [letter for letter, _ in axes]
    is_sound = "".join(f"{size or ''}{letter}" for letter, size in axes) == layout and len(set(letters)) == len(letters)
    if not is_sound or any(letter.upper() not in letters for letter in letters) or rank not in (None, len(axes)):
        raise ArgumentError(
            f'expected a layout like "NCHW" or "NCHW8c"{f" with {rank} axes" * bool(rank)}, got {layout!r}'
        )
    return axes


def layout_transform(array: te.Tensor, src_layout: str, dst_layout: str) -> te.Tensor:
    """Reorder, block or unblock axes, as from "NCHW" to "NCHW8c". A last partial block is filled with zeros."""
    source, target = dict(parse_layout(src_layout, array.ndim)), dict(parse_layout(dst_layout))
    if set(src_layout.upper()) - set("0123456789") != set(dst_layout.upper()) - set("0123456789"):
        raise ArgumentError(f"the layouts {src_layout} and {dst_layout} do not have the same axes")
    whole = {a: extent * source.get(a.lower(), 1) for a, extent in zip(source, array.shape) if a.isupper()}

    def element(indices: Sequence[Any]) -> ir.Expr:
        own = dict(zip(target, indices))
        point = {a: own[a] * target.get(a.lower(), 1) + own.get(a.lower(), 0) for a in whole}
        read = array(
            *(point[a.upper()] % size if size else point[a] // source.get(a.lower(), 1) for a, size in source.items())
        )
        ragged = [a for a in whole if not ir.is_const(whole[a] % target.get(a.lower(), 1), 0)]
        return te.if_then_else(op.conjunction(point[a] < whole[a] for a in ragged), read, op.cast(array.dtype, 0))

    shape = [size or op.ceildiv(whole[a], target.get(a.lower(), 1)) for a, size in target.items()]
    return from_axes("T_layout_trans", "injective", shape, element)
