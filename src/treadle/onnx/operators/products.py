"""Matrix products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle import topi
from treadle.graph.network import shape_of
from treadle.kernel import contraction, subscripts
from treadle.onnx.node import Node
from treadle.te import Tensor
from treadle.topi.reduction import as_type


def matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    """A vector counts as one row on the left, and as one column on the right."""
    product = topi.matmul(a if a.ndim != 1 else topi.expand_dims(a, 0), b if b.ndim != 1 else topi.expand_dims(b, 1))
    return topi.squeeze(product, [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1])


def gemm(
    node: Node, a: Tensor, b: Tensor, c: Any = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Tensor:
    a = topi.transpose(a, [*range(a.ndim - 2), -1, -2]) if transA and a.ndim > 1 else a
    result = matmul(node, a, topi.transpose(b) if transB else b)
    result = result if alpha == 1 else result * alpha
    if c is not None and beta != 0:
        result = result + topi.broadcast_to(c if beta == 1 else c * beta, result.shape)
    return as_type(result, a.dtype)


def einsum(node: Node, *operands: Tensor, equation: str) -> Tensor:
    return contraction.contracted(
        subscripts.parse(equation, list(map(shape_of, operands))), operands, operands[0].dtype
    )


OPERATORS: dict[str, Callable[..., Any]] = {"Einsum": einsum, "Gemm": gemm, "MatMul": matmul}
