"""Binds the strides of arguments that may broadcast, and keeps plain vectors for the calls in which none does.

    B[ramp(i * s, s, 8)] = x    ->    if n != 1: B[ramp(i, 1, 8)] = x
                                      else:      B[ramp(i * s, s, 8)] = x, with s = 0 if n == 1 else 1

Expects flat accesses. The stride of a last axis is 1 unless its extent is, so both copies do the same.
"""

from __future__ import annotations

from treadle import ir
from treadle.ir.op import conjunction
from treadle.ir.traverse import find, substitute, variables
from treadle.lowering.checks import bind_layouts
from treadle.lowering.options import Options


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
    is_plain = conjunction(ir.NE(lasts[stride], ir.const(1, lasts[stride].dtype)) for stride in units)
    return func.with_body(ir.IfThenElse(is_plain, substitute(func.body, units), func.body))


def bind_plain_layouts(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    """Afterwards broadcasting is written in the indices, and no argument has a special type."""
    func = bind_layouts(_with_unit_strides(func), options)
    return func.replace(buffer_map={param: buffer.replace(buffer_type="") for param, buffer in func.buffer_map.items()})
