"""Calls that leave the IR: into Python, into LLVM's intrinsics, and back to the caller."""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.errors import ArgumentError, ArgumentTypeError

__all__ = ["call_llvm_intrin", "call_llvm_pure_intrin", "call_packed", "ret"]


def _packed_argument(value: Any) -> Any:
    if isinstance(value, float):
        return ir.const(value, "float64")
    if not isinstance(value, ir.Buffer):
        return value
    shape = ir.Call("handle", "tir.tvm_stack_make_shape", value.shape)
    strides = ir.Call("handle", "tir.tvm_stack_make_shape", value.strides) if value.strides else 0
    parts = [value.data, shape, strides, len(value.shape), ir.const(0, value.dtype), value.elem_offset]
    return ir.Call("handle", "tir.tvm_stack_make_array", parts)


def call_packed(name: str, *args: Any) -> ir.Expr:
    """Call the Python function that is registered as `name` when the kernel runs. The result is an int32.

    A buffer arrives as an `NDArray` over the kernel's memory, and a scalar as a Python number or string.
    """
    if not isinstance(name, str | ir.StringImm):
        raise ArgumentTypeError(f"call_packed takes the name of a registered function first, got {name!r}")
    return ir.Call("int32", "tir.tvm_call_packed", [name, *map(_packed_argument, args)])


def _intrinsic(operator: str, dtype: str, name: str, args: tuple[Any, ...]) -> ir.Expr:
    if not isinstance(name, str) or not name.startswith("llvm."):
        raise ArgumentError(f"the name of an LLVM intrinsic starts with 'llvm.', got {name!r}")
    if not args or not isinstance(args[0], int | ir.IntImm):
        raise ArgumentError(f"a constant count comes before the operands of {name}, such as const(1, 'uint32')")
    return ir.Call("int32" if dtype in ("", "void") else dtype, operator, [name, *args])


def call_llvm_intrin(dtype: str, name: str, *args: Any) -> ir.Expr:
    """Call an LLVM intrinsic. `args` are a constant count, then the operands, whose types choose the overload."""
    return _intrinsic("tir.call_llvm_intrin", dtype, name, args)


def call_llvm_pure_intrin(dtype: str, name: str, *args: Any) -> ir.Expr:
    """As `call_llvm_intrin`, for an intrinsic that has no side effects."""
    return _intrinsic("tir.call_llvm_pure_intrin", dtype, name, args)


def ret(val: Any) -> ir.Expr:
    """Leave the function, and give its caller this scalar."""
    value = ir.as_expr(val)
    return ir.Call(value.dtype, "tir.ret", [value])
