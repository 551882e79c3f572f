"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ir, te
from treadle.errors import ArgumentError
from treadle.ir.dtype import info
from treadle.te import sizes
from treadle.te.arrays.views import expand_dims, squeeze
from treadle.te.broadcast import broadcast_read, broadcast_shape, from_axes, stored_as
from treadle.te.promotion import product_type, working_type


def product(
    name: str,
    a: te.Tensor,
    b: te.Tensor,
    flips: tuple[bool, bool],
    out_dtype: str | None = None,
    bias: te.Tensor | None = None,
) -> te.Tensor:
    """The product over the last two axes, transposed as `flips` say; the leading ones broadcast."""
    if min(a.ndim, b.ndim) < 2:
        raise ArgumentError(f"{name} needs matrices, got {a!r} and {b!r}")
    (rows, depth), (other, columns) = (x.shape[-2:][:: -1 if flip else 1] for x, flip in zip((a, b), flips))
    if not sizes.same(depth, other):
        raise ArgumentError(f"{name} sums over {depth!r} elements of {a.name} but {other!r} of {b.name}")
    batch = broadcast_shape([te.placeholder(x.shape[:-2], name=x.name) for x in (a, b)])
    dtype = out_dtype or product_type(a.dtype, b.dtype)
    k, working = te.reduce_axis((0, depth), "k"), working_type(dtype)

    def element(i: Sequence[Any]) -> ir.Expr:
        pairs = zip((a, b), ((i[-2], k), (k, i[-1])), flips)
        left, right = (
            broadcast_read(x, [*i[:-2], *own[:: -1 if flip else 1]]).astype(working) for x, own, flip in pairs
        )
        return (te.max if dtype == "bool" else te.sum)(left * right, axis=k)

    total = from_axes(f"T_{name}", name, [*batch, rows, columns], element)
    if bias is not None and info(bias.dtype).is_float and not (out_dtype or info(dtype).is_float):
        return total + bias
    return stored_as(
        total if bias is None else total + (bias if bias.dtype == working else bias.astype(working)), dtype
    )


def matmul(a: te.Tensor, b: te.Tensor) -> te.Tensor:
    """A vector counts as one row on the left, and as one column on the right."""
    left, right = a if a.ndim != 1 else expand_dims(a, 0), b if b.ndim != 1 else expand_dims(b, 1)
    total, units = product("matmul", left, right, (False, False)), [at for at, x in ((-2, a), (-1, b)) if x.ndim == 1]
    return squeeze(total, units) if units else total
