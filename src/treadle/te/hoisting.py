"""Gives costly work that is the same along a row a stage of its own, so that it is done once for the row.

    Y[i, j] = X[i, j] / sqrt(V[i])    ->    H[i] = 1 / sqrt(V[i]);  Y[i, j] = X[i, j] * H[i]

Turning the division into a product is optional, since it rounds once more.
"""

from __future__ import annotations

import functools
from typing import Any

from treadle import ir
from treadle.ir import intrinsics, op
from treadle.ir.traverse import contains, post_order, pre_order, replace_nodes, rewrite, substitute, variables
from treadle.te.broadcast import elementwise
from treadle.te.declare import spatial_axis
from treadle.te.reducer import summed_factors
from treadle.te.tensor import ComputeOp

_MATH = {f"tir.{name}" for name in (*intrinsics.UNARY_MATH, *intrinsics.BINARY_MATH)}


def _is_real(x: Any) -> bool:
    return isinstance(x, ir.Expr) and x.dtype in ("float32", "float64")


def _is_costly(x: Any) -> bool:
    return _is_real(x) and (type(x) is ir.Div or (type(x) is ir.Call and x.op.name in _MATH))


def _moving(body: ir.Expr, var: ir.Var) -> set[int]:
    found = {id(var)}
    for item in post_order(body):
        if any(id(child) in found for child in item.children()):
            found.add(id(item))
    return found


def _with_wide_operands(stage: ComputeOp) -> list[ComputeOp]:
    """In a sum of products, a cast of an element that several results use becomes a stage, which can be packed."""
    made, reads = list[ComputeOp](), dict[int, ir.Expr]()
    for factor in summed_factors(stage) or ():
        if type(factor) is ir.Cast and type(load := factor.value) is ir.ProducerLoad:
            if any(axis.var not in variables(load) and not ir.is_const(axis.range.extent, 1) for axis in stage.axis):
                wide = elementwise(
                    f"{load.producer.name}.wide", functools.partial(op.cast, factor.dtype), load.producer
                )
                made.append(wide.op)
                reads[id(factor)] = wide(*load.indices)
    return [*made, stage.replace(body=[replace_nodes(stage.body[0], reads)])] if made else [stage]


def hoisted_stages(stage: ComputeOp, reciprocals: bool) -> list[ComputeOp]:
    """The new stages, and last the rest of `stage`. A row is its last axis of more than one step."""
    if stage.reduction is not None:
        return _with_wide_operands(stage)
    row = next((axis.var for axis in reversed(stage.axis) if not ir.is_const(axis.range.extent, 1)), None)
    body = stage.body[0]
    has_effects = any(type(x) is ir.Call and x.op.name not in intrinsics.PURE for x in pre_order(body))
    if row is None or stage.num_outputs > 1 or has_effects or contains(body, ir.Let):
        return [stage]

    def inverted(x: Any) -> Any:
        is_due = type(x) is ir.Div and _is_real(x) and row in variables(x.a) and row not in variables(x.b)
        return ir.Mul(x.a, ir.Div(ir.const(1, x.dtype), x.b)) if is_due and contains(x.b, ir.ProducerLoad) else x

    body = rewrite(body, inverted) if reciprocals else body
    moving, made, reads = _moving(body, row), list[ComputeOp](), dict[int, ir.Expr]()

    def is_open(x: Any) -> bool:
        """What is read under a condition stays under it."""
        return id(x) in moving and not (op.is_choice(x) or isinstance(x, ir.And | ir.Or))

    for part in pre_order(body, is_open):
        if id(part) not in moving and _is_real(part) and any(map(_is_costly, pre_order(part))):
            used = [axis for axis in stage.axis if axis.var in variables(part)]
            own = [spatial_axis(axis.range.extent, axis.var.name) for axis in used]
            value = substitute(part, {old.var: new.var for old, new in zip(used, own)})
            made.append(ComputeOp(f"{stage.name}.hoisted{len(made) or ''}", "", {}, own, [value]))
            reads[id(part)] = made[-1].output(0)(*used)
    return [*made, stage.replace(body=[replace_nodes(body, reads)])] if made else [stage]
