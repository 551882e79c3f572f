"""Matrix products."""

from __future__ import annotations

from typing import Any

from treadle import ops
from treadle.onnx.node import Node, Operator
from treadle.ops.linalg import det
from treadle.te import Tensor
from treadle.te.broadcast import stored_as


def gemm(
    node: Node, a: Tensor, b: Tensor, c: Any = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Tensor:
    left = ops.permute_dims(a, [*range(a.ndim - 2), -1, -2]) if transA and a.ndim > 1 else a
    product = stored_as(ops.matmul(left, ops.permute_dims(b) if transB else b), a.dtype)
    return ops.scaled_sum(product, alpha, c, beta)


OPERATORS: dict[str, Operator] = {
    "Det": lambda node, x: det(x, node.repeat),
    "Einsum": lambda node, *operands, equation: ops.einsum(equation, *operands),
    "Gemm": gemm,
    "MatMul": lambda node, a, b: stored_as(ops.matmul(a, b), a.dtype),
}
