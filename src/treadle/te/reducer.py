"""Reducers, and which of them may be applied in any order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir
from treadle.errors import ArgumentError, TreadleError
from treadle.ir import op
from treadle.ir.defining import call_definition
from treadle.ir.dtype import info
from treadle.ir.expr import as_exprs
from treadle.ir.intrinsics import extreme
from treadle.ir.operand import VARYING
from treadle.ir.traverse import is_pure, substitute, variables
from treadle.te.tensor import ComputeOp, as_list


def _is_axis(axis: Any) -> bool:
    return isinstance(axis, list | tuple) or (isinstance(axis, ir.IterVar) and axis.iter_type == axis.CommReduce)


def _typed(name: str, what: str, values: Any, dtypes: Sequence[str]) -> list[ir.Expr]:
    if len(as_list(values)) != len(dtypes):
        raise ArgumentError(f"{name} reduces {len(dtypes)} values, but its {what} has {len(as_list(values))}")
    return list(map(op.cast, dtypes, as_list(values)))


def comm_reducer(
    fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    """Make a reducer like `te.sum` from how it combines two values and from its identity for a dtype."""

    def reducer(expr: Any, axis: Any, where: Any = None, init: Any = None, *others: Any) -> Any:
        if not _is_axis(axis):
            operands = [x for x in (expr, axis, where, init, *others) if x is not None]
            return functools.reduce(
                fcombine, operands[1:], operands[0] if isinstance(expr, float) else ir.as_expr(expr)
            )
        axes = as_list(axis)
        if not all(isinstance(a, ir.IterVar) and _is_axis(a) for a in axes) or len(set(map(id, axes))) < len(axes):
            raise TreadleError(f"the axes of {name} must be distinct and come from te.reduce_axis, got {axis!r}")
        many = isinstance(expr, list | tuple)
        source = as_exprs(as_list(expr))
        if fcombine is op.add and not many and source[0].dtype == "bool":  # a sum of conditions counts them
            source = (source[0].astype("int64"),)
        dtypes = [part.dtype for part in source]
        lhs, rhs = ([ir.Var(f"{side}_{at}" if many else side, t) for at, t in enumerate(dtypes)] for side in "xy")
        for operand in (*lhs, *rhs):
            operand.origin = VARYING
        combined = call_definition(fcombine, *((lhs, rhs) if many else (lhs[0], rhs[0])))
        result = _typed(name, "combiner", combined, dtypes)
        combiner = ir.CommReducer(lhs, rhs, result, _typed(name, "identity", fidentity(*dtypes), dtypes))
        start = None if init is None else _typed(name, "init", init, dtypes)
        condition = ir.as_expr(True if where is None else where)
        if condition.dtype != "bool":
            raise TreadleError(f"`where` of {name} must be a bool, got {condition.dtype}")
        outputs = tuple(ir.Reduce(combiner, source, axes, condition, at, start) for at in range(len(source)))
        return outputs if len(outputs) > 1 else outputs[0]

    reducer.__name__ = name
    reducer.__doc__ = f"`{name}(expr, axis, where=None, init=None)` reduces; `{name}(a, b)` combines two values."
    return reducer


sum = comm_reducer(op.add, lambda dtype: ir.const(0, dtype), "sum")
min = comm_reducer(op.minimum, lambda dtype: extreme(dtype, 1), "min")
max = comm_reducer(op.maximum, lambda dtype: extreme(dtype, -1), "max")


def combine(combiner: ir.CommReducer, running: Sequence[ir.Expr], values: Sequence[ir.Expr]) -> list[ir.Expr]:
    """The next running values."""
    operands = dict(zip((*combiner.lhs, *combiner.rhs), (*running, *values)))
    return [substitute(result, operands) for result in combiner.result]


_ORDERLESS_CALLS = ("tir.bitwise_and", "tir.bitwise_or", "tir.bitwise_xor")


def _operation(result: Any, x: ir.Var, y: ir.Var) -> Any:
    """The class or operator name of `result`, if it is one operation on exactly `x` and `y`."""
    if {id(child) for child in result.children()} != {id(x), id(y)} or len(result.children()) != 2:
        return None
    return result.op.name if type(result) is ir.Call else type(result)


def allows_reordering(combiner: ir.CommReducer) -> bool:
    """Whether each element is combined by one operation that is known to be associative and commutative."""
    known = (ir.Add, ir.Mul, ir.Min, ir.Max, ir.And, ir.Or, *_ORDERLESS_CALLS)
    return all(_operation(*parts) in known for parts in zip(combiner.result, combiner.lhs, combiner.rhs))


def allows_factoring(combiner: ir.CommReducer) -> bool:
    """Whether partial results may be combined: any order will do, and the identity can be applied often."""
    if not allows_reordering(combiner):
        return False
    for result, x, y, identity in zip(combiner.result, combiner.lhs, combiner.rhs, combiner.identity_element):
        neutral = {ir.Add: 0, ir.Mul: 1, "tir.bitwise_xor": 0}.get(_operation(result, x, y))
        if neutral is not None and getattr(identity, "value", None) != neutral:
            return False
    return True


def is_float_sum(result: ir.Expr) -> bool:
    """For one result of a combiner that allows factoring."""
    return type(result) is ir.Add and info(result.dtype).is_float


def condition_for_reduction(stage: ComputeOp) -> ir.Expr | None:
    """The condition, if the stage gives its reduction where one holds and a constant elsewhere."""
    if not ir.is_call(stage.body[0], "tir.if_then_else"):
        return None
    condition, chosen, other = stage.body[0].children()
    return condition if type(chosen) is ir.Reduce and not other.children() else None


def plain_reduction(stage: ComputeOp) -> ir.Reduce | None:
    """The body of a compute operation, if that is a reduction of one value with no `init` and no `where`."""
    body = stage.body[0]
    if type(body) is not ir.Reduce or len(body.source) > 1 or body.init or not ir.is_const(body.condition, 1):
        return None
    return body


def summed_factors(stage: ComputeOp) -> tuple[Any, Any] | None:
    """The two factors, if a compute operation is nothing but a sum of their products over a fixed box from 0."""
    if (body := plain_reduction(stage)) is None:
        return None
    ranges, own = [axis.range for axis in body.axis], {axis.var for axis in (*stage.axis, *body.axis)}
    is_box = all(ir.is_const(dom.min, 0) and is_pure(dom) for dom in ranges) and own.isdisjoint(variables(*ranges))
    is_sum = type(body.combiner.result[0]) is ir.Add and allows_factoring(body.combiner)
    term = body.source[0]
    return (term.a, term.b) if is_box and is_sum and type(term) is ir.Mul else None
