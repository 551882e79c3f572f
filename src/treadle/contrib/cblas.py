"""A matmul that calls NumPy's BLAS as an extern operation. Treadle itself never uses it."""

from __future__ import annotations

from typing import Any

from treadle import te
from treadle.runtime.registry import register_func
from treadle.tir.foreign import call_packed

__all__ = ["matmul"]

_NAME = "tvm.contrib.cblas.matmul"


@register_func(_NAME)
def _multiply(a: Any, b: Any, out: Any, transa: int, transb: int) -> None:
    left, right = a.numpy(), b.numpy()
    out.copyfrom((left.T if transa else left) @ (right.T if transb else right))


def matmul(lhs: te.Tensor, rhs: te.Tensor, transa: bool = False, transb: bool = False) -> Any:
    shape = lhs.shape[1 if transa else 0], rhs.shape[0 if transb else 1]
    return te.extern(shape, [lhs, rhs], lambda ins, outs: call_packed(_NAME, *ins, *outs, transa, transb), name="C")
