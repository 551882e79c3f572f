"""Matches each call of another function of the module against what that function takes.

    call_function("f", array(A, [n, 4]), array(B, [n]))
    ->  assert the shapes are f's; call_linked("f", 0, f's two workspace sizes, array(A), array(B), f's sizes)

Expects flat accesses, and the callees lowered already. `plan_memory` fills in the 0, which is where the
callee's workspace starts in the caller's.
"""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.analysis.interface import Parameter, interface_of
from treadle.arith.simplify import Simplifier
from treadle.errors import TreadleError
from treadle.ir import op
from treadle.ir.printer import brief
from treadle.ir.traverse import find, rewrite, statements, substitute
from treadle.lowering.options import Options


def called_names(func: ir.PrimFunc) -> list[str]:
    return [call.args[0].value for call in find(func.body, ir.Call) if call.op.name == "tir.call_function"]


def _shape(name: str, parameter: Parameter, given: Any) -> list[ir.Expr]:
    """The extents of an argument, once its kind, dtype, rank and direction are found right."""
    if not ir.is_call(given, "tir.array"):
        if parameter.shape is None:
            return []
        raise TreadleError(f"{name} takes the array {parameter.describe()}, but is given the scalar {brief(given)}")
    data, dtype, is_written, *shape = given.args
    if parameter.shape is None or (dtype, len(shape)) != (parameter.dtype, len(parameter.shape)):
        passed = Parameter(data.name, data, dtype.value, tuple(shape))  # type: ignore[attr-defined,arg-type]
        raise TreadleError(f"{name} takes {parameter.describe()}, but is given {passed.describe()}")
    if parameter.is_written != bool(is_written):
        deed, role = ("writes", "an input") if parameter.is_written else ("never writes", "a result")
        raise TreadleError(f"{name} {deed} its argument {parameter.name}, but the call has {role} there")
    return shape


def _linked(call: Any, options: Options) -> ir.Stmt:
    name, args = call.args[0].value, list(call.args[1:])
    callee = options.callees[name]
    if any(inner.op.name == "tir.ret" for inner in find(callee.body, ir.Call)):
        raise TreadleError(f"{name} uses tir.ret, so only Python can call it; give its result through an argument")
    parameters, sizes, _ = interface_of(callee)
    if len(args) != len(parameters):
        listed = ", ".join(parameter.describe() for parameter in parameters)
        raise TreadleError(f"{name} takes {len(parameters)} arguments ({listed}), but is called with {len(args)}")
    shapes = [_shape(name, *pair) for pair in zip(parameters, args)]
    values = {p.var: arg.astype(p.dtype) for p, arg in zip(parameters, args) if p.shape is None}
    for parameter, shape in zip(parameters, shapes):
        for own, actual in zip(parameter.shape or (), shape):
            if isinstance(own, ir.Var):
                values.setdefault(own, actual.astype(own.dtype))
    needs = [substitute(size, values) for size in callee.attr("treadle.workspace")]
    passed = [values.get(parameter.var, arg) for parameter, arg in zip(parameters, args)]
    offset = ir.const(0, "int64")
    body: ir.Stmt = ir.Evaluate(
        ir.Call("int32", "tir.call_linked", [name, offset, *needs, *passed, *(values[size] for size in sizes)])
    )
    for parameter, shape in zip(parameters, shapes):
        pairs = zip(parameter.shape or (), shape)
        fits = Simplifier().simplify(op.conjunction(substitute(own, values).equal(actual) for own, actual in pairs))
        message = f"{name} takes {parameter.describe()}, but is given the shape [{', '.join(map(brief, shape))}]"
        if ir.is_const(fits, 0):
            raise TreadleError(message)
        body = body if ir.is_const(fits, 1) else ir.AssertStmt(fits, ir.StringImm(message), body)
    return body


def link_calls(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    def is_call(stmt: Any) -> bool:
        return type(stmt) is ir.Evaluate and ir.is_call(stmt.value, "tir.call_function")

    def step(item: Any) -> Any:
        return _linked(item.value, options) if is_call(item) else item

    return func.with_body(rewrite(func.body, step)) if any(map(is_call, statements(func.body))) else func
