"""Gives each call of a Python function the one form that a back end reads.

    tvm_call_packed("f", tvm_stack_make_array(A, shape, strides, rank, zero, offset), x)
    ->  call_packed("f", array(A, dtype, is_written, rank, offset, *shape, *strides), x)

A buffer that the block around the call only reads is lent read-only, so the kernel's caller may treat it as an input.
"""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.errors import TreadleError
from treadle.ir.dtype import info
from treadle.ir.printer import brief
from treadle.ir.traverse import pre_order, rewrite, statements

PACKED = ("tir.tvm_call_packed", "tir.call_packed")
_ARRAY, _SHAPE = "tir.tvm_stack_make_array", "tir.tvm_stack_make_shape"


def _protected(block: Any) -> Any:
    if type(block) is not ir.Block:
        return block
    inputs = {region.buffer.data for region in block.reads} - {region.buffer.data for region in block.writes}

    def step(item: Any) -> Any:
        if not (ir.is_call(item, _ARRAY) and item.args and item.args[0] in inputs):
            return item
        return item.with_children([ir.Call("handle", "tir.array", [item.args[0], "", False]), *item.args[1:]])

    is_innermost = not any(type(stmt) is ir.Block for stmt in statements(block.body))
    return block.replace(body=rewrite(block.body, step)) if inputs and is_innermost else block


def protect_inputs(func: ir.PrimFunc) -> ir.PrimFunc:
    """Mark the lent buffers that are only read. Expects blocks."""
    is_needed = any(ir.is_call(item, _ARRAY) for item in pre_order(func.body))
    return func.with_body(rewrite(func.body, _protected)) if is_needed else func


def _array(made: Any) -> ir.Expr:
    if len(made.args) != 6 or not ir.is_call(made.args[1], _SHAPE):
        raise TreadleError("tvm_stack_make_array takes a pointer, a shape, strides or 0, a rank, a zero and an offset")
    data, shape, strides, _, zero, offset = made.args
    steps = strides.args if ir.is_call(strides, _SHAPE) else ()
    if data.dtype != "handle" or len(steps) not in (0, len(shape.args)):
        raise TreadleError(f"an array needs a pointer, and one stride for each extent or none; got {brief(made)}")
    is_written = not ir.is_call(data, "tir.array")
    numbers = (x.astype("int64") for x in (offset, *shape.args, *steps))
    return ir.Call(
        "handle", "tir.array", [data if is_written else data.args[0], zero.dtype, is_written, len(shape.args), *numbers]
    )


def plain_packed_call(call: ir.Call) -> ir.Expr:
    if not call.args or not isinstance(call.args[0], ir.StringImm):
        raise TreadleError("the first argument of call_packed is the name of a registered function")
    if call.dtype == "handle" or any(info(x.dtype).lanes > 1 for x in (call, *call.args)):
        raise TreadleError(f"{call.args[0].value!r} can take only buffers and scalars, and give only a number")
    return ir.Call(call.dtype, "tir.call_packed", [_array(x) if ir.is_call(x, _ARRAY) else x for x in call.args])
