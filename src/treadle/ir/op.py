"""Operators on expressions. Unlike node constructors, these promote types and fold constants."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Container, Iterable
from typing import Any

from treadle.errors import ArgumentError, TreadleError
from treadle.ir import expr as e
from treadle.ir.defining import is_defining
from treadle.ir.dtype import INDEX_TYPES, canonical, info, with_lanes, wrap
from treadle.ir.expr import Call, Expr, FloatImm, IntImm, as_expr, const, is_call, is_const
from treadle.ir.fold import fold_binary, fold_cast
from treadle.ir.untyped import exact_value, in_float64, literal


def cast(dtype: str, value: Any) -> Expr:
    """Convert to `dtype`. A scalar is broadcast to a vector type."""
    dtype, given = canonical(dtype), value
    value = as_expr(value)
    if value.dtype == dtype:
        return value
    if "handle" in (dtype, value.dtype):
        raise TreadleError(f"cannot cast {value!r} from {value.dtype} to {dtype}")
    kind = info(dtype)
    if kind.lanes > 1 and info(value.dtype).lanes == 1:
        return e.Broadcast(cast(kind.scalar, given), kind.lanes)
    if isinstance(given, float) and kind.is_float:
        return FloatImm(dtype, given)  # a Python float loses no digits on its way to float64
    if (value.dtype, dtype) == ("float32", "float64") and is_defining():
        return promoted(dtype, value)
    return fold_cast(dtype, value) if isinstance(value, IntImm | FloatImm) else e.Cast(dtype, value)


def promoted(dtype: str, given: Any) -> Expr:
    """A conversion that the user did not write, which leaves an untyped expression free to become float64."""
    value = as_expr(given)
    if (value.dtype, dtype) == ("float32", "float64"):
        if (wide := in_float64(value)) is not None:
            return wide
        return fold_cast(dtype, value) if type(value) is FloatImm else e.Cast(dtype, value)
    made = value if value.dtype == dtype else cast(dtype, given)
    if dtype == "float32" and not info(value.dtype).is_float:
        made.origin = float(value.value) if type(value) is IntImm else True
    return made


@functools.cache
def common_type(left: str, right: str) -> str:
    """Floats beat integers, then wide beats narrow, then unsigned beats signed."""
    a, b = info(left), info(right)
    if "handle" in (left, right) or (a.lanes != b.lanes and min(a.lanes, b.lanes) > 1):
        raise TreadleError(f"cannot combine values of types {left} and {right}")
    if {a.scalar, b.scalar} == {"float16", "bfloat16"}:
        return with_lanes("float32", max(a.lanes, b.lanes))
    winner = max(a, b, key=lambda t: (t.is_float, t.bits, t.kind == "uint"))
    return with_lanes(winner.scalar, max(a.lanes, b.lanes))


def _beside(given: Any, other: Any) -> Expr:
    """A Python number beside a vector takes its element type, if that can hold it."""
    if type(given) in (int, float) and isinstance(other, Expr) and (kind := info(other.dtype)).lanes > 1:
        if kind.is_float or (kind.is_integer and type(given) is int and wrap(given, kind.scalar) == given):
            return const(given, kind.scalar)
    return as_expr(given)


def promote(left: Any, right: Any) -> tuple[Expr, Expr]:
    a, b = _beside(left, right), _beside(right, left)
    if a.dtype == b.dtype:
        return a, b
    dtype = common_type(a.dtype, b.dtype)
    a, b = (promoted(dtype, given if isinstance(given, float) else x) for given, x in ((left, a), (right, b)))
    return a, b


def _equals(x: Expr, value: int) -> bool:
    return isinstance(x, IntImm | FloatImm) and x.value == value and exact_value(x) in (None, value)


def _build(cls: type[e.BinaryOp], a: Expr, b: Expr) -> Expr:
    folded = fold_binary(cls, a, b)
    return cls(a, b) if folded is None else folded


def _adds_nothing(given: Any, sign: int) -> bool:
    """Whether this is an integer zero, as `sum` starts from, or the float zero of that sign: -0.0 + 0.0 is 0.0."""
    x = as_expr(given)
    return _equals(x, 0) and (type(x) is not FloatImm or math.copysign(1, x.value) == sign)


def add(left: Any, right: Any) -> Expr:
    a, b = promote(left, right)
    if type(a) is not FloatImm and _adds_nothing(right, -1):
        return a
    return b if type(b) is not FloatImm and _adds_nothing(left, -1) else _build(e.Add, a, b)


def subtract(left: Any, right: Any) -> Expr:
    a, b = promote(left, right)
    return a if _adds_nothing(right, 1) else _build(e.Sub, a, b)


def multiply(left: Any, right: Any) -> Expr:
    a, b = promote(left, right)
    # A float times zero is left alone: it may be NaN.
    if _equals(b, 1) or is_const(a, 0):
        return a
    return b if _equals(a, 1) or is_const(b, 0) else _build(e.Mul, a, b)


def negative(value: Any) -> Expr:
    a = as_expr(value)
    if isinstance(a, FloatImm):
        return FloatImm(a.dtype, -a.value) if (exact := exact_value(a)) is None else literal(-a.value, -exact)
    return multiply(a, promoted(a.dtype, -1))


def _integers(name: str, left: Any, right: Any) -> tuple[Expr, Expr]:
    a, b = promote(left, right)
    if info(a.dtype).is_float:
        raise TreadleError(f"{name} needs integers, got {a.dtype}: {a!r} and {b!r}")
    return a, b


def _divide(cls: type[e.BinaryOp], a: Expr, b: Expr) -> Expr:
    if is_const(b, 0):
        raise TreadleError(f"{a!r} is divided by the constant zero")
    if cls in (e.Mod, e.FloorMod):
        if a.dtype in INDEX_TYPES and (is_const(a, 0) or is_const(b, 1)):
            return const(0, a.dtype)
    elif _equals(b, 1) or is_const(a, 0):
        return a
    return _build(cls, a, b)


def div(a: Any, b: Any) -> Expr:
    """Division; integers round toward zero."""
    return _divide(e.Div, *promote(a, b))


def true_divide(left: Any, right: Any) -> Expr:
    a, b = as_expr(left), as_expr(right)
    if not (info(a.dtype).is_float or info(b.dtype).is_float):
        raise TreadleError(
            f"`/` between the integers {a!r} and {b!r} is ambiguous; "
            "write `//`, te.truncdiv, or cast one side to a float"
        )
    return div(left, right)


def truncdiv(a: Any, b: Any) -> Expr:
    return _divide(e.Div, *_integers("truncdiv", a, b))


def truncmod(a: Any, b: Any) -> Expr:
    return _divide(e.Mod, *promote(a, b))


def floordiv(a: Any, b: Any) -> Expr:
    return _divide(e.FloorDiv, *_integers("floor division", a, b))


def floormod(a: Any, b: Any) -> Expr:
    return _divide(e.FloorMod, *_integers("`%`", a, b))


def ceildiv(a: Any, b: Any) -> Expr:
    return floordiv(add(a, subtract(b, 1)), b)


def _plain(cls: type[e.BinaryOp]) -> Callable[[Any, Any], Expr]:
    def build(left: Any, right: Any) -> Expr:
        a, b = promote(left, right)
        return a if a is b and cls in (e.Min, e.Max) else _build(cls, a, b)

    return build


minimum, maximum = _plain(e.Min), _plain(e.Max)
equal, not_equal = _plain(e.EQ), _plain(e.NE)
less, less_equal, greater, greater_equal = _plain(e.LT), _plain(e.LE), _plain(e.GT), _plain(e.GE)


def _logical(cls: type[e.BinaryOp], neutral: int) -> Callable[[Any, Any], Expr]:
    def build(left: Any, right: Any) -> Expr:
        e.require_bool(cls.__name__, as_expr(left), as_expr(right))
        a, b = promote(left, right)
        if isinstance(a, IntImm):
            return b if a.value == neutral else a
        if isinstance(b, IntImm):
            return a if b.value == neutral else b
        return cls(a, b)

    return build


logical_and, logical_or = _logical(e.And, 1), _logical(e.Or, 0)


def logical_not(value: Any) -> Expr:
    a = as_expr(value)
    return const(not a.value) if isinstance(a, IntImm) else e.Not(a)


def conjunction(conditions: Iterable[Any]) -> Expr:
    return functools.reduce(logical_and, conditions, e.TRUE)


def conjuncts(condition: Expr) -> list[Expr]:
    """The conditions that `and` joins, left to right."""
    found, todo = [], [condition]
    while todo:
        part = todo.pop()
        if isinstance(part, e.And):
            todo += (part.b, part.a)
        elif not is_const(part, 1):
            found.append(part)
    return found


def all_of(*conditions: Any) -> Expr:
    if not conditions:
        raise ArgumentError("all() needs at least one condition")
    return conjunction(conditions)


def any_of(*conditions: Any) -> Expr:
    if not conditions:
        raise ArgumentError("any() needs at least one condition")
    return functools.reduce(logical_or, conditions, e.FALSE)


def _bitwise(name: str, fold: Callable[[int, int], int]) -> Callable[[Any, Any], Expr]:
    def build(left: Any, right: Any) -> Expr:
        a, b = _integers(name, left, right)
        if a.dtype in INDEX_TYPES and isinstance(b, IntImm):
            if name.startswith("shift"):
                if not 0 <= b.value < info(a.dtype).bits:
                    raise TreadleError(f"cannot shift an {a.dtype} by {b.value} bits")
                if b.value == 0:
                    return a
            if isinstance(a, IntImm):
                return IntImm(a.dtype, wrap(fold(a.value, b.value), a.dtype))
        return Call(a.dtype, f"tir.{name}", (a, b))

    return build


bitwise_and = _bitwise("bitwise_and", operator.and_)
bitwise_or = _bitwise("bitwise_or", operator.or_)
bitwise_xor = _bitwise("bitwise_xor", operator.xor)
shift_left = _bitwise("shift_left", operator.lshift)
shift_right = _bitwise("shift_right", operator.rshift)


def bitwise_not(value: Any) -> Expr:
    a, _ = _integers("`~`", value, value)
    return Call(a.dtype, "tir.bitwise_not", (a,))


def if_then_else(cond: Any, t: Any, f: Any) -> Expr:
    """`t` where `cond` holds, else `f`. Only the chosen one reads memory."""
    condition = as_expr(cond)
    if condition.dtype != "bool":
        raise TreadleError(f"if_then_else needs a scalar bool, got {condition!r} of type {condition.dtype}")
    a, b = promote(t, f)
    if isinstance(condition, IntImm):
        return a if condition.value else b
    return Call(a.dtype, "tir.if_then_else", (condition, a, b))


def likely(cond: Any) -> Expr:
    """Marks a guard that holds in all but the last iterations."""
    condition = as_expr(cond)
    return condition if isinstance(condition, IntImm) else Call(condition.dtype, "tir.likely", (condition,))


def is_choice(x: object) -> bool:
    """Whether `x` has the three children condition, true value and false value."""
    return type(x) is e.Select or is_call(x, "tir.if_then_else")


#: A back end writes a longer chain of choices flat: compilers limit how deep blocks nest, or slow down.
MAX_NESTED_CHOICES = 16
#: A test, the outcome of it that ends the chain, and the value then.
Case = tuple[Expr, bool, Expr]


def choice_chain(x: Any, known: Container[int]) -> tuple[list[Case], Expr]:
    """The cases of choices on scalar tests that each lie in an arm of the one before, and the value if none applies.

    The chain ends at a node whose id is `known`.
    """

    def continues(arm: Any) -> bool:
        return is_choice(arm) and arm.children()[0].dtype == "bool" and id(arm) not in known

    cases: list[Case] = []
    while continues(x):
        condition, a, b = x.children()
        outcome = continues(b) or not continues(a)
        cases.append((condition, outcome, a if outcome else b))
        x = b if outcome else a
    return cases, x


def guarded_children(x: Any) -> list[tuple[Any, Expr | None]]:
    """Each child of an expression, with the condition (if any) under which alone it may read memory."""
    children = x.children()
    if is_choice(x):
        condition, a, b = children
        return [(condition, None), (a, condition), (b, e.Not(condition))]
    if type(x) is e.And or type(x) is e.Or:
        return [(x.a, None), (x.b, x.a if type(x) is e.And else e.Not(x.a))]
    if type(x) is e.Reduce and not is_const(x.condition, 1):
        return [(child, x.condition if at < len(x.source) else None) for at, child in enumerate(children)]
    return [(child, None) for child in children]
