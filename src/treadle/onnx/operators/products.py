"""Matrix products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle import topi
from treadle.graph.network import shape_of
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.onnx.node import Node
from treadle.ops import contraction, subscripts
from treadle.te import Tensor
from treadle.te.broadcast import stored_as
from treadle.te.promotion import working_type
from treadle.topi.reduction import as_type


def matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    """A vector counts as one row on the left, and as one column on the right."""
    left, right = a if a.ndim != 1 else topi.expand_dims(a, 0), b if b.ndim != 1 else topi.expand_dims(b, 1)
    product = stored_as(topi.matmul(left, right), a.dtype)
    return topi.squeeze(product, [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1])


def gemm(
    node: Node, a: Tensor, b: Tensor, c: Any = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Tensor:
    a = topi.transpose(a, [*range(a.ndim - 2), -1, -2]) if transA and a.ndim > 1 else a
    result = matmul(node, a, topi.transpose(b) if transB else b)
    is_whole = not info(a.dtype).is_float and alpha % 1 == 0 and (c is None or beta % 1 == 0)
    dtype = working_type(a.dtype) if is_whole or info(a.dtype).is_float else "float64"

    def scaled(x: Tensor, factor: float) -> Tensor:
        return (
            as_type(x, dtype)
            if factor == 1
            else as_type(x, dtype) * op.cast(dtype, int(factor) if is_whole else factor)
        )

    result = scaled(result, alpha)
    if c is not None and beta != 0:
        result = result + topi.broadcast_to(scaled(c, beta), result.shape)
    return stored_as(result, a.dtype)


def einsum(node: Node, *operands: Tensor, equation: str) -> Tensor:
    parsed, dtype = subscripts.parse(equation, list(map(shape_of, operands))), operands[0].dtype
    return stored_as(contraction.contracted(parsed, [[x] for x in operands], working_type(dtype))[0], dtype)


OPERATORS: dict[str, Callable[..., Any]] = {"Einsum": einsum, "Gemm": gemm, "MatMul": matmul}
