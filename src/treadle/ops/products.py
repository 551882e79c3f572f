"""Matrix products."""

from __future__ import annotations

from typing import Any

from treadle import te
from treadle.analysis.strides import DEFAULT_SIZE
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.ops import contraction, subscripts
from treadle.ops.elementwise import as_type
from treadle.ops.shapes import broadcast_to
from treadle.te import sizes
from treadle.te.arrays.products import matmul, product
from treadle.te.broadcast import stored_as
from treadle.te.promotion import working_type

__all__ = ["einsum", "matmul", "product", "scaled_sum"]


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
