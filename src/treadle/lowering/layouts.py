"""Gives the arguments' symbolic strides and offsets the values that they have in a compact array.

Where an argument may broadcast, the calls in which none does keep plain vectors:

    B[ramp(i * s, s, 8)] = x    ->    if n != 1: B[ramp(i, 1, 8)] = x
                                      else:      B[ramp(i * s, s, 8)] = x, with s = 0 if n == 1 else 1

Expects flat accesses. The stride of a last axis is 1 unless its extent is, so both copies do the same.
"""

from __future__ import annotations

from treadle import ir
from treadle.errors import TreadleError
from treadle.ir import op
from treadle.ir.traverse import find, substitute, variables
from treadle.lowering.options import Options
from treadle.lowering.scoped import function_context, size_variables


def _with_unit_strides(func: ir.PrimFunc) -> ir.PrimFunc:
    lasts = {
        buffer.strides[-1]: buffer.shape[-1]
        for buffer in func.buffer_map.values()
        if buffer.buffer_type == "auto_broadcast" and buffer.strides and isinstance(buffer.strides[-1], ir.Var)
    }
    used = variables(*(ramp.stride for ramp in find(func.body, ir.Ramp))) if lasts else set()
    units = {stride: ir.const(1, stride.dtype) for stride in lasts if isinstance(stride, ir.Var) and stride in used}
    if not units:
        return func
    is_plain = op.conjunction(ir.NE(lasts[stride], ir.const(1, lasts[stride].dtype)) for stride in units)
    return func.with_body(ir.IfThenElse(is_plain, substitute(func.body, units), func.body))


def bind_layouts(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    """Afterwards broadcasting is written in the indices, and no argument has strides, an offset or a special type."""
    func = _with_unit_strides(func)
    context, values, body = function_context(func), dict[ir.Var, ir.Expr](), func.body
    fixed = {*func.params, *size_variables(func)}
    for buffer in func.buffer_map.values():
        compact = buffer.replace(strides=()).actual_strides()
        for own, real, extent in ((buffer.elem_offset, ir.ZERO, ir.ZERO), *zip(buffer.strides, compact, buffer.shape)):
            if buffer.buffer_type == "auto_broadcast":
                real = op.if_then_else(extent.equal(1), 0, real)
            if isinstance(own, ir.Var) and own not in fixed and own not in values:
                values[own] = real.astype(own.dtype)
                continue
            agrees = context.simplify(op.logical_or(substitute(own, values).equal(real), extent.equal(1)))
            message = f"{buffer.name} is declared with strides or an offset that a contiguous array does not have"
            if ir.is_const(agrees, 0):
                raise TreadleError(message)
            body = body if ir.is_const(agrees, 1) else ir.AssertStmt(agrees, ir.StringImm(message), body)
    compacted = {
        param: buffer.replace(strides=(), elem_offset=ir.ZERO, buffer_type="")
        for param, buffer in func.buffer_map.items()
    }
    return func.replace(body=substitute(body, values), buffer_map=compacted)
