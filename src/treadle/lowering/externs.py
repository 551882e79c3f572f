"""Gives calls of the C maths library the meaning that <tgmath.h> does.

    call_extern("float32", "tanh", x)    ->    tanh(x), the operator, in float32

A call written with floats would otherwise reach a function that takes doubles. A function that is also an
operator becomes that operator, so it vectorises like one. Other external functions are called with the types
that the call has, which must be the same in every call. The halves and joins of vectors become shuffles.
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
from treadle.lowering.packed import PACKED, plain_packed_call


def _address(call: Any) -> ir.Expr:
    """`access_ptr` as an address, whose second operand says whether it may be written through."""
    marker, data, offset, _, mask = call.args
    kind = info(marker.dtype)
    element = ir.Load("int8" if kind.kind == "bool" else kind.scalar, data, offset * kind.lanes)
    return ir.Call("handle", "tir.address_of", [element, bool(int(mask) & ir.Buffer.WRITE)])


def _shuffled(call: ir.Call) -> ir.Expr:
    name, is_join = call.op.name, call.op.name == "tir.vectorcombine"
    lanes = sum(info(x.dtype).lanes for x in call.args)
    picks = range(lanes) if is_join else range(lanes // 2) if name == "tir.vectorlow" else range(lanes // 2, lanes)
    is_whole = len(call.args) == 1 + is_join and (is_join or lanes % 2 == 0)
    if not is_whole or any(with_lanes(x.dtype, len(picks)) != call.dtype for x in call.args):
        raise TreadleError(f"{name} cannot make a {call.dtype} of {' and '.join(x.dtype for x in call.args)}")
    return ir.Shuffle(call.args, [ir.const(at) for at in picks])


def _require_fit(x: Any) -> None:
    if type(x) is ir.Shuffle:
        lanes = sum(info(vector.dtype).lanes for vector in x.vectors)
        is_uniform = len({info(vector.dtype).scalar for vector in x.vectors}) == 1
        if not is_uniform or not all(isinstance(at, ir.IntImm) and 0 <= at.value < lanes for at in x.indices):
            raise TreadleError(f"a Shuffle takes vectors of one element type, and constant positions below {lanes}")
    elif ir.is_call(x, "tir.reinterpret"):
        sizes = {(info(y.dtype).bits * info(y.dtype).lanes, y.dtype == "handle") for y in (x, *x.args)}
        if len(x.args) != 1 or len(sizes) != 1:
            given = " and ".join(arg.dtype for arg in x.args)
            raise TreadleError(f"cannot reinterpret {given} as {x.dtype}: it takes one number of as many bits")


def _typed(call: Any) -> Any:
    _require_fit(call)
    if type(call) is ir.Call and call.op.name in PACKED:
        return plain_packed_call(call)
    if type(call) is ir.Call and call.op.name in ("tir.vectorlow", "tir.vectorhigh", "tir.vectorcombine"):
        return _shuffled(call)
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
