"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ir, te
from treadle.analysis.strides import DEFAULT_SIZE
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.ops import contraction, subscripts
from treadle.ops.elementwise import as_type
from treadle.ops.shapes import broadcast_to, expand_dims, squeeze
from treadle.te import sizes
from treadle.te.broadcast import broadcast_read, broadcast_shape, from_axes, stored_as
from treadle.te.promotion import product_type, working_type

__all__ = ["einsum", "matmul", "product", "scaled_sum"]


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
    return stored_as(total if bias is None else total + as_type(bias, working), dtype)


def matmul(a: te.Tensor, b: te.Tensor) -> te.Tensor:
    """A vector counts as one row on the left, and as one column on the right."""
    left, right = a if a.ndim != 1 else expand_dims(a, 0), b if b.ndim != 1 else expand_dims(b, 1)
    total, units = product("matmul", left, right, (False, False)), [at for at, x in ((-2, a), (-1, b)) if x.ndim == 1]
    return squeeze(total, units) if units else total


def scaled_sum(x: te.Tensor, alpha: float, y: te.Tensor | None, beta: float) -> te.Tensor:
    """`alpha * x + beta * y`, in the type and the shape of `x`. With a `beta` of 0, `y` is not read."""
    is_whole = not info(x.dtype).is_float and alpha % 1 == 0 and (y is None or beta % 1 == 0)
    dtype = working_type(x.dtype) if is_whole or info(x.dtype).is_float else "float64"

    def scaled(term: te.Tensor, factor: float) -> te.Tensor:
        wide = as_type(term, dtype)
        return wide if factor == 1 else wide * op.cast(dtype, int(factor) if is_whole else factor)

    result = scaled(x, alpha)
    return stored_as(result if y is None or beta == 0 else result + broadcast_to(scaled(y, beta), x.shape), x.dtype)


def einsum(equation: str, *operands: te.Tensor) -> te.Tensor:
    """In the type of the first operand. The order of contraction takes a symbolic size for a large one."""
    shapes, dtype = list(map(sizes.shape_of, operands)), operands[0].dtype
    labels = subscripts.parse(equation, [[1] * len(shape) for shape in shapes])
    extents: dict[str, Any] = dict(labels.sizes)
    for label, extent in (pair for own, shape in zip(labels.inputs, shapes) for pair in zip(own, shape)):
        if sizes.is_fixed(extents[label], 1):
            extents[label] = extent
        elif not sizes.is_fixed(extent, 1) and not sizes.same(extent, extents[label]):
            raise ArgumentError(f"einsum {equation!r}: axis {label!r} has the extents {extents[label]} and {extent}")
    typical = labels._replace(sizes={label: n if isinstance(n, int) else DEFAULT_SIZE for label, n in extents.items()})
    return stored_as(contraction.contracted(typical, [[x] for x in operands], working_type(dtype), extents)[0], dtype)
