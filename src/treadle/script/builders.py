"""The `T.` functions that give values: expressions, types and buffers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from treadle import ir
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError
from treadle.ir import intrinsics, op
from treadle.ir.buffer import pointer_to
from treadle.ir.dtype import canonical, info
from treadle.ir.limits import MAX_RANK
from treadle.ir.printer import ITER_TYPE_NAMES
from treadle.ir.structural import expr_deep_equal


class Unnamed(NamedTuple):
    """A variable or buffer that gets its name from the assignment or parameter that it is part of."""

    make: Callable[[str], Any]


class Function(NamedTuple):
    """A lambda: its parameter names, and its value for given arguments."""

    names: Sequence[str]
    call: Callable[..., Any]


def is_type_name(name: str) -> bool:
    try:
        return name == "boolean" or (name not in ("int", "uint", "float") and bool(info(name)))
    except ArgumentError:
        return False


def typed(name: str, *args: Any) -> Any:
    """`T.float32(x)` converts, `T.int32()` declares, and `T.handle("float32", scope)` declares a pointer."""
    dtype = "bool" if name == "boolean" else name
    if not args or (dtype == "handle" and not isinstance(args[0], int | ir.IntImm)):
        return Unnamed(lambda var: pointer_to(var, *args) if args else ir.Var(var, dtype))
    (value,) = args
    if isinstance(value, str) and value.lstrip("+-") in ("inf", "nan"):
        value = float(value)
    value = value.value if isinstance(value, ir.IntImm | ir.FloatImm) else value
    return ir.const(value, dtype) if isinstance(value, int | float) else op.cast(dtype, value)


def buffer(
    shape: Any,
    dtype: str = "float32",
    data: ir.Var | None = None,
    strides: Sequence[Any] | None = None,
    elem_offset: Any = None,
    scope: str = "global",
    align: Any = -1,
    offset_factor: Any = 0,
    buffer_type: str = "default",
    type: str | None = None,
) -> Unnamed:
    buffer_type = {None: buffer_type, "auto": "auto_broadcast"}.get(type, str(type))
    if data is not None and not (isinstance(data, ir.Var) and data.dtype == "handle"):
        raise ArgumentError(f"a buffer's data must be a pointer, got {data!r}")
    if not isinstance(scope, str) or not isinstance(dtype, str):
        raise ArgumentError("a buffer's dtype and scope must be strings")
    if isinstance(shape, tuple | list) and len(shape) > MAX_RANK:
        raise ArgumentError(f"the buffer has {len(shape)} dimensions; the limit is {MAX_RANK}")
    options = (data, strides, elem_offset, scope, int(align), int(offset_factor), buffer_type)
    return Unnamed(lambda name: ir.decl_buffer(shape, dtype, name, *options))


def as_range(begin: Any, end: Any) -> ir.Range:
    """The range up to `end`. One written as `a, a + n` has exactly the extent `n`."""
    first, last = ir.as_expr(begin), ir.as_expr(end)
    if not (info(first.dtype).is_integer and info(last.dtype).is_integer):
        raise ArgumentError(f"a range needs integers, got {first.dtype} and {last.dtype}")
    if ir.is_const(first, 0):
        return ir.Range.from_min_extent(first.astype(last.dtype), last)
    if type(last) is ir.Add and expr_deep_equal(last.a, first):
        return ir.Range.from_min_extent(first, last.b)
    first, last = op.promote(first, last)
    return ir.Range.from_min_extent(first, Simplifier(expand=False).simplify(last - first))


def _iter_var(var: ir.Var, dom: Any, iter_type: str, thread_tag: str = "") -> ir.IterVar:
    if iter_type not in ITER_TYPE_NAMES:
        raise ArgumentError(f"unknown iterator type {iter_type!r}; choose from {', '.join(ITER_TYPE_NAMES)}")
    return ir.IterVar(
        as_range(*dom) if isinstance(dom, tuple) else dom, var, ITER_TYPE_NAMES.index(iter_type), thread_tag
    )


def _comm_reducer(lambda_io: Function, identities: Sequence[Any]) -> ir.CommReducer:
    operands = [ir.Var(name, "int32") for name in lambda_io.names]
    result, half = lambda_io.call(*operands), len(operands) // 2
    return ir.CommReducer(
        operands[:half], operands[half:], result if isinstance(result, tuple) else [result], identities
    )


def _literal(cls: type[ir.BinaryOp], promoting: Callable[[Any, Any], ir.Expr]) -> Callable[[Any, Any], ir.Expr]:
    """One node for operands of one type. Mixed types, and captured Python numbers, promote and fold."""

    def build(a: Any, b: Any) -> ir.Expr:
        if isinstance(a, ir.Expr) and isinstance(b, ir.Expr) and a.dtype == b.dtype:
            return cls(a, b)
        return promoting(*(x.value if isinstance(x, ir.FloatImm) and x.dtype == "float32" else x for x in (a, b)))

    return build


#: By the name of the operator's class in `ast`.
ARITHMETIC: dict[str, Callable[[Any, Any], ir.Expr]] = {
    "Add": _literal(ir.Add, op.add),
    "Sub": _literal(ir.Sub, op.subtract),
    "Mult": _literal(ir.Mul, op.multiply),
    "Div": _literal(ir.Div, op.div),
    "FloorDiv": _literal(ir.FloorDiv, op.floordiv),
    "Mod": _literal(ir.FloorMod, op.floormod),
    "Eq": _literal(ir.EQ, op.equal),
    "NotEq": _literal(ir.NE, op.not_equal),
    "Lt": _literal(ir.LT, op.less),
    "LtE": _literal(ir.LE, op.less_equal),
    "Gt": _literal(ir.GT, op.greater),
    "GtE": _literal(ir.GE, op.greater_equal),
    "And": _literal(ir.And, op.logical_and),
    "Or": _literal(ir.Or, op.logical_or),
    "BitAnd": op.bitwise_and,
    "BitOr": op.bitwise_or,
    "BitXor": op.bitwise_xor,
    "LShift": op.shift_left,
    "RShift": op.shift_right,
}

#: Functions that make exactly the node that they name, or fold as their `tir` counterparts do.
BUILDERS: dict[str, Callable[..., Any]] = {
    "min": _literal(ir.Min, op.minimum),
    "max": _literal(ir.Max, op.maximum),
    "Mod": ir.Mod,
    "cast": lambda value, dtype: ir.Cast(dtype, value),
    "Cast": ir.Cast,
    "Select": lambda cond, if_body, else_body: ir.Select(cond, if_body, else_body),
    "Shuffle": ir.Shuffle,
    "ramp": ir.Ramp,
    "broadcast": ir.Broadcast,
    "let": ir.Let,
    "load": lambda dtype, var, index, predicate=None: ir.Load(dtype, pointer(var), index, predicate),
    **{name: getattr(op, name) for name in ("floordiv", "floormod", "truncdiv", "truncmod", "ceildiv")},
    **{name: getattr(intrinsics, name) for name in ("abs", "min_value", "max_value")},
    "iter_var": _iter_var,
    "comm_reducer": _comm_reducer,
    "var": lambda dtype: Unnamed(lambda name: ir.Var(name, dtype)),
    "size_var": lambda dtype="int32": Unnamed(lambda name: ir.SizeVar(name, dtype)),
    "buffer_var": lambda dtype, storage_scope: Unnamed(lambda name: pointer_to(name, dtype, storage_scope)),
    "Buffer": buffer,
    "buffer_decl": buffer,
}

#: Operators whose type follows from their arguments, so that `dtype=` may be left out.
_INFERRED: dict[str, Callable[..., ir.Expr]] = {
    **{
        name: getattr(intrinsics, name)
        for name in (*intrinsics.UNARY_MATH, *intrinsics.BINARY_MATH[1:], *intrinsics.ROUNDING)
    },
    **{name: getattr(intrinsics, name) for name in ("power", "isnan", "isinf", "isfinite", "popcount", "clz")},
    **{name: getattr(intrinsics, name) for name in ("call_extern", "call_pure_extern", "call_intrin")},
    **{name: getattr(op, name) for name in (*intrinsics.BITWISE, "if_then_else", "likely")},
    "pow": intrinsics.power,
    "fabs": intrinsics.abs,
}


def pointer(var: Any) -> ir.Var:
    if not isinstance(var, ir.Var) or var.dtype != "handle":
        raise ArgumentError(f"expected a pointer such as A.data, got {var!r}")
    return var


def operator_call(name: str, args: Sequence[Any], keywords: dict[str, Any]) -> ir.Expr:
    """`T.name(...)` for a name that is no special form."""
    is_known = intrinsics.is_operator(f"tir.{name}") or f"tir.{name}" in ir.Op.known
    if set(keywords) == {"dtype"} and is_known:
        return ir.Call(canonical(keywords["dtype"]), f"tir.{name}", args)
    if name in _INFERRED:
        return _INFERRED[name](*args, **keywords)
    if is_known:
        raise ArgumentError(f"T.{name} takes its arguments by position, and dtype= for the type of its result")
    raise ArgumentError(f"T.{name} is not a function that gives a value")
