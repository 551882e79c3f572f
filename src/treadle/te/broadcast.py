"""Elementwise operations on whole tensors, with NumPy's broadcasting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError
from treadle.ir.printer import brief
from treadle.te.declare import spatial_axis
from treadle.te.tensor import ComputeOp, Tensor


def broadcast_shape(tensors: Sequence[Tensor]) -> list[ir.Expr]:
    shape: list[ir.Expr] = [ir.ONE] * max(tensor.ndim for tensor in tensors)
    for tensor in tensors:
        for at, extent in enumerate(tensor.shape, len(shape) - tensor.ndim):
            if ir.is_const(shape[at], 1):
                shape[at] = extent
            elif not ir.is_const(extent, 1) and not Simplifier().equal(extent, shape[at]):
                shapes = " and ".join(f"{t.name} [{', '.join(map(brief, t.shape))}]" for t in tensors)
                raise ArgumentError(f"cannot broadcast {shapes}: extents must be equal or 1")
    return shape


def broadcast_read(operand: Any, indices: Sequence[Any]) -> Any:
    """A tensor's element at the trailing `indices`, with unit extents stretched. A scalar is itself."""
    if not isinstance(operand, Tensor):
        return operand
    own = indices[len(indices) - operand.ndim :]
    return operand(*(0 if ir.is_const(extent, 1) else index for extent, index in zip(operand.shape, own)))


def from_axes(name: str, tag: str, shape: Sequence[Any], element: Callable[[list[ir.Var]], Any]) -> Tensor:
    """A tensor over the axes `ax0, ax1, ...`."""
    axes = [spatial_axis(ir.as_expr(extent), f"ax{at}") for at, extent in enumerate(shape)]
    return ComputeOp(name, tag, {}, axes, [ir.as_expr(element([axis.var for axis in axes]))]).output(0)


def elementwise(name: str, combine: Callable[..., Any], *operands: Any) -> Any:
    """`combine` on each element of tensors and scalars. With no tensor among them the result is a scalar."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    if not tensors:
        return combine(*operands)
    tag = "broadcast" if len(tensors) > 1 else "elemwise"
    return from_axes(
        name, tag, broadcast_shape(tensors), lambda at: combine(*(broadcast_read(x, at) for x in operands))
    )
