"""Gives calls of the C maths library the meaning that <tgmath.h> does.

    call_extern("float32", "tanh", x)    ->    tanh(x), the operator, in float32

A call written with floats would otherwise reach a function that takes doubles. A function that is also an
operator becomes that operator, so it vectorises like one. Other external functions are called with the types
that the call has, which must be the same in every call.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from treadle import ir
from treadle.errors import TreadleError
from treadle.ir import libm
from treadle.ir.dtype import info, with_lanes
from treadle.ir.intrinsics import EXTERNS, PURE
from treadle.ir.traverse import find, rewrite
from treadle.lowering.options import Options


def _address(call: Any) -> ir.Expr:
    """`access_ptr` as an address, whose second operand says whether it may be written through."""
    marker, data, offset, _, mask = call.args
    kind = info(marker.dtype)
    element = ir.Load("int8" if kind.kind == "bool" else kind.scalar, data, offset * kind.lanes)
    return ir.Call("handle", "tir.address_of", [element, bool(int(mask) & ir.Buffer.WRITE)])


def _typed(call: Any) -> Any:
    if ir.is_call(call, "tir.tvm_access_ptr"):
        return _address(call)
    if ir.is_call(call, "tir.address_of") and type(call.args[0]) is ir.Cast:  # a bool, which is stored as a byte
        return call.with_children([call.args[0].value, *call.args[1:]])
    if type(call) is not ir.Call or call.op.name not in EXTERNS:
        return call
    if not call.args or not isinstance(call.args[0], ir.StringImm):
        raise TreadleError("the first argument of an external call is the function's name")
    name, args = call.args[0].value, call.args[1:]
    if (base := libm.family(name)) is None:
        return call
    wanted = libm.PARAMETERS[base]
    if len(args) != len(wanted):
        raise TreadleError(f"the C function {name} takes {len(wanted)} arguments, got {len(args)}")
    reals = [info(x.dtype) for x, kind in zip((call, *args), "r" + wanted) if kind == "r"]
    bits = 32 if name != base or all(kind.is_float and kind.bits <= 32 for kind in reals) else 64
    real, integer = (with_lanes(scalar, reals[0].lanes) for scalar in (f"float{bits}", "int32"))
    args = [arg.astype(real if kind == "r" else integer) for arg, kind in zip(args, wanted)]
    if f"tir.{base}" in PURE:
        return ir.Call(real, f"tir.{base}", args).astype(call.dtype)
    return ir.Call(real, "tir.call_pure_extern", [libm.c_name(base, bits), *args]).astype(call.dtype)


def type_library_calls(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    return func.with_body(rewrite(func.body, _typed))


def require_one_prototype(functions: Iterable[ir.PrimFunc]) -> None:
    seen: dict[str, str] = {}
    for call in (call for func in functions for call in find(func.body, ir.Call) if call.op.name in EXTERNS):
        name, types = call.args[0].value, [info(x.dtype).scalar for x in (call, *call.args[1:])]
        prototype = f"{types[0]} {name}({', '.join(types[1:])})"
        if seen.setdefault(name, prototype) != prototype:
            raise TreadleError(f"a C function has one prototype, but there are calls of {seen[name]} and {prototype}")
