"""Elementwise operations on whole tensors, with NumPy's broadcasting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir
from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.ir.printer import brief
from treadle.te import sizes
from treadle.te.declare import spatial_axis
from treadle.te.promotion import is_narrow, result_type, working_type
from treadle.te.tensor import STORAGE, ComputeOp, Tensor

IDENTITY_TEST = "`==` between two tensors tells only whether they are one tensor; topi.equal compares their elements"


def broadcast_shape(tensors: Sequence[Tensor]) -> list[ir.Expr]:
    shape: list[ir.Expr] = [ir.ONE] * max(tensor.ndim for tensor in tensors)
    for tensor in tensors:
        for at, extent in enumerate(tensor.shape, len(shape) - tensor.ndim):
            if (joint := sizes.broadcast(shape[at], extent)) is None:
                shapes = " and ".join(f"{t.name} [{', '.join(map(brief, t.shape))}]" for t in tensors)
                raise ArgumentError(f"cannot broadcast {shapes}: extents must be equal or 1")
            shape[at] = ir.as_expr(joint)
    return shape


def broadcast_read(operand: Any, indices: Sequence[Any]) -> Any:
    """A tensor's element at the trailing `indices`, with unit extents stretched. A scalar is itself."""
    if not isinstance(operand, Tensor):
        return operand
    own = indices[len(indices) - operand.ndim :]
    return operand(*map(sizes.broadcast_index, own, operand.shape))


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


def arithmetic(name: str, combine: Callable[..., Any], *operands: Any) -> Any:
    """`elementwise`, on operands that are first given one type which holds the values of all."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    if any(type(x) is bool for x in operands) and any(tensor.dtype != "bool" for tensor in tensors):
        raise ArgumentTypeError(f"{tensors[0].name} is combined with a Python bool. {IDENTITY_TEST}")
    reads = [x(*[0] * x.ndim) if isinstance(x, Tensor) else ir.as_expr(x) for x in operands]
    dtype = result_type(reads)
    # A narrow float holds few integers.
    working = dtype if all(x.dtype == dtype or _is_small(x) for x in reads) else working_type(dtype)
    result = elementwise(name, lambda *values: combine(*(op.promoted(working, x) for x in values)), *operands)
    if result.dtype != working or working == dtype:
        return result
    return stored_as(result, dtype) if tensors else result.astype(dtype)


def _is_small(x: ir.Expr) -> bool:
    return abs(x.value) <= 256 if type(x) is ir.IntImm else info(x.dtype).bits <= 8


def true_divide(a: Any, b: Any) -> Any:
    """As in NumPy, integers give float64."""
    if any(info(x.dtype if isinstance(x, Tensor) else ir.as_expr(x).dtype).is_float for x in (a, b)):
        return arithmetic("T_divide", op.div, a, b)
    return elementwise("T_divide", lambda x, y: op.cast("float64", x) / op.cast("float64", y), a, b)


def stored_as(tensor: Tensor, dtype: str) -> Tensor:
    """An operator's result in its own type. Unlike a cast, this need not round where the result is not stored."""
    if tensor.dtype == dtype:
        return tensor
    own = tensor.op
    if not isinstance(own, ComputeOp) or own.reduction is not None or own.num_outputs > 1:
        own = elementwise("T_cast", ir.as_expr, tensor).op
    notes = {STORAGE: ir.TRUE} if is_narrow(dtype) else {}
    return own.replace(body=[own.body[0].astype(dtype)], attrs={**own.attrs, **notes}).output(0)
