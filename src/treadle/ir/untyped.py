"""Expressions made only of Python floats and integers. They are float32 until they meet a float64.

    x64[i] * sin(0.1 * i)    ->    x64[i] * sin(float64(0.1) * float64(i))

A constant's `origin` is the value that it has in float64, and a cast's says that promotion made it.
"""

from __future__ import annotations

from typing import Any

from treadle.ir import expr as e
from treadle.ir.expr import Expr, FloatImm

_OPAQUE = ("tir.call_", "tir.reinterpret", "tir.nextafter")


def literal(value: float, exact: float) -> Expr:
    made = FloatImm("float32", value)
    made.origin = exact
    return made


def exact_value(x: Expr) -> float | None:
    return getattr(x, "origin", None) if type(x) is FloatImm else None


def _operands(x: Any) -> list[Any] | None:
    """The children that decide whether `x` is untyped, or None if it is not."""
    if isinstance(x, FloatImm | e.Cast):
        return [] if hasattr(x, "origin") else None
    if isinstance(x, e.BinaryOp | e.Select) or (type(x) is e.Call and not x.op.name.startswith(_OPAQUE)):
        return [child for child in x.children() if child.dtype == "float32"] or None
    return None


def _condition(test: Expr) -> Expr:
    if isinstance(test, e.And | e.Or | e.Not):
        return test.with_children([_condition(part) for part in test.children()])
    if isinstance(test, e.Compare) and test.a.dtype == "float32":
        sides = in_float64(test.a), in_float64(test.b)
        if all(side is not None for side in sides):
            return test.with_children(sides)
    return test


def in_float64(root: Expr) -> Expr | None:
    """A float32 expression as it would be in float64, if it is untyped."""
    done: dict[int, Expr] = {}
    todo: list[Any] = [root]
    while todo:
        x = todo[-1]
        if (operands := _operands(x)) is None:
            return None
        if missing := [operand for operand in operands if id(operand) not in done]:
            todo += missing
            continue
        todo.pop()
        if type(x) is FloatImm:
            done[id(x)] = FloatImm("float64", x.origin)
        elif type(x) is e.Cast:
            done[id(x)] = e.Cast("float64", x.value)
        else:
            children = [done[id(part)] if id(part) in done else _condition(part) for part in x.children()]
            done[id(x)] = e.Call("float64", x.op, children) if type(x) is e.Call else x.with_children(children)
    return done[id(root)]
