"""Replaces calls of operators as users' rules say.

    mylog(x)    ->    call_pure_extern("float32", "logf", x)

A rule sees scalars: a call on vectors is taken lane by lane. What it returns may use operators with rules of
their own; its own operator there has the built-in meaning. A function of the C library that a rule names is
really called, although one in a definition becomes the operator of the same name.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.errors import TreadleError
from treadle.ir import libm
from treadle.ir.dtype import info
from treadle.ir.intrinsics import EXTERNS
from treadle.ir.op_rules import Rule
from treadle.ir.traverse import post_order, rewrite, rewrite_pairs
from treadle.lowering.options import Options

Rules = Mapping[str, Sequence[Rule]]

#: Wraps a call of the C library from `apply_rules` until `restore_library_calls`.
_KEPT = "tir.kept_library_call"


def _is_library_call(call: ir.Call) -> bool:
    name = call.args[0] if call.op.name in EXTERNS and call.args else None
    return isinstance(name, ir.StringImm) and libm.family(name.value) is not None


def _lane_by_lane(call: ir.Call, rules: Rules) -> ir.Expr:
    kind = info(call.dtype)
    lanes = [ir.const(lane) for lane in range(kind.lanes)]
    parts = [
        ir.Call(kind.scalar, call.op, [x if info(x.dtype).lanes == 1 else ir.Shuffle([x], [lane]) for x in call.args])
        for lane in lanes
    ]
    results = [_lowered(part, rules) for part in parts]
    return call if results[0] is parts[0] else ir.Shuffle(results, lanes)


def _lowered(call: Any, rules: Rules) -> Any:
    if type(call) is not ir.Call or call.op.name not in rules:
        return call
    if info(call.dtype).lanes > 1:
        return _lane_by_lane(call, rules)
    name = call.op.name
    result = next((made for rule in rules[name] if (made := rule(call)) is not call), call)
    if isinstance(result, int | float):
        result = ir.const(result, call.dtype)
    if not isinstance(result, ir.Expr) or result.dtype != call.dtype:
        raise TreadleError(
            f"the rule for {name} must return an expression of type {call.dtype}, or the call itself to decline; "
            f"got {getattr(result, 'dtype', result)!r}"
        )
    finished, others = set(map(id, post_order(call))), {key: rules[key] for key in rules if key != name}

    def step(item: Any, original: Any) -> Any:
        if id(original) in finished or type(item) is not ir.Call:
            return item
        return ir.Call(item.dtype, _KEPT, [item]) if _is_library_call(item) else _lowered(item, others)

    return rewrite_pairs(result, step)


def apply_rules(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    return func.with_body(rewrite(func.body, lambda item: _lowered(item, options.rules))) if options.rules else func


def _restored(item: Any) -> Any:
    if not ir.is_call(item, _KEPT):
        return item
    typed: Any = item.args[0]
    call: Any = typed.value if type(typed) is ir.Cast else typed
    if call.op.name in EXTERNS:
        return typed
    name = libm.c_name(call.op.name.removeprefix("tir."), info(call.dtype).bits)
    return ir.Call(call.dtype, "tir.call_pure_extern", [name, *call.args]).astype(item.dtype)


def restore_library_calls(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    """Turn back into calls, now with the right types, those of a rule that typing has made operators."""
    return func.with_body(rewrite(func.body, _restored)) if options.rules else func
