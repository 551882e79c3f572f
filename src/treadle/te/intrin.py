"""Tensor intrinsics: a small computation, and the user's own code that carries it out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir.node import Node, node
from treadle.te.tensor import ComputeOp, Operation, PlaceholderOp, Tensor


@node
class TensorIntrin(Node):
    """`body` does all of `op`. For a reduction, `reduce_init` clears the result and `reduce_update` adds to it."""

    name: str
    op: ComputeOp
    inputs: Sequence[Tensor]
    buffers: Sequence[ir.Buffer]
    scalar_params: Sequence[ir.Var]
    body: ir.Stmt
    reduce_init: ir.Stmt | None
    reduce_update: ir.Stmt | None

    def __repr__(self) -> str:
        return f"TensorIntrin({self.name})"


def decl_tensor_intrin(
    op: Operation,
    fcompute: Callable[..., Any],
    name: str = "tensor_intrin",
    binds: Mapping[Tensor, ir.Buffer] | None = None,
    scalar_params: Sequence[ir.Var] | None = None,
    default_buffer_params: Mapping[str, Any] | None = None,
) -> TensorIntrin:
    """Describe code for `Stage.tensorize`.

    `fcompute(ins, outs)` gets a buffer for each tensor of `op`, and gives the statement, or for a reduction
    `(body, reset, update)`. The buffers are bound to slices, so declare them with `offset_factor=1`, and with
    symbolic strides unless the slices are contiguous.
    """
    if not isinstance(op, ComputeOp):
        raise ArgumentTypeError(f"decl_tensor_intrin takes the op of a te.compute, as in C.op; got {op!r}")
    if computed := [tensor.name for tensor in op.input_tensors if not isinstance(tensor.op, PlaceholderOp)]:
        raise ArgumentError(f"the op of an intrinsic may read only placeholders, and {computed[0]} is computed")
    bound, count = {tensor.identity: buffer for tensor, buffer in (binds or {}).items()}, len(op.input_tensors)
    buffers = [
        bound.get(t.identity) or ir.decl_buffer(t.shape, t.dtype, t.name, **(default_buffer_params or {}))
        for t in (*op.input_tensors, *op.outputs())
    ]
    made = fcompute(buffers[:count], buffers[count:], *([scalar_params] if scalar_params else []))
    parts = list(made) if isinstance(made, list | tuple) else [made]
    if not 1 <= len(parts) <= 3 or parts[0] is None or not all(isinstance(p, ir.Stmt | ir.Expr | None) for p in parts):
        raise ArgumentError(f"the function of {name} must give a statement, or (body, reset, update); got {made!r}")
    reset, update = (None if part is None else ir.stmt_seq(part) for part in (*parts, None, None)[1:3])
    return TensorIntrin(
        name,
        op,
        tuple(op.input_tensors),
        tuple(buffers),
        tuple(scalar_params or ()),
        ir.stmt_seq(parts[0]),
        reset,
        update,
    )
