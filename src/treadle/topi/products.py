"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ir, te
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError
from treadle.ir.dtype import info
from treadle.te.broadcast import broadcast_read, broadcast_shape, from_axes, stored_as
from treadle.te.promotion import product_type, working_type
from treadle.topi.reduction import as_type


def _product(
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
    if not Simplifier().equal(depth, other):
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

    product = from_axes(f"T_{name}", name, [*batch, rows, columns], element)
    if bias is not None and info(bias.dtype).is_float and not (out_dtype or info(dtype).is_float):
        return product + bias
    return stored_as(product if bias is None else product + as_type(bias, working), dtype)


def matmul(a: te.Tensor, b: te.Tensor, transp_a: bool = False, transp_b: bool = False) -> te.Tensor:
    return _product("matmul", a, b, (transp_a, transp_b))


def dense(data: te.Tensor, weight: te.Tensor, bias: te.Tensor | None = None, out_dtype: str | None = None) -> te.Tensor:
    """The weight is [out, in]."""
    return _product("dense", data, weight, (False, True), out_dtype, bias)


def batch_matmul(
    tensor_a: te.Tensor,
    tensor_b: te.Tensor,
    oshape: Any = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> te.Tensor:
    """By default the operands are [batch, m, k] and [batch, n, k]. `oshape` follows from them, and is ignored."""
    return _product("batch_matmul", tensor_a, tensor_b, (transpose_a, transpose_b), out_dtype)
