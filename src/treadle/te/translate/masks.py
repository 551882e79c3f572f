"""Where a mask of indices makes the steps of a reduction pointless, as a causal mask does in attention."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from treadle import ir
from treadle.arith.linear import Linear
from treadle.ir.op import is_choice
from treadle.ir.traverse import contains, substitute
from treadle.te.reducer import is_float_sum
from treadle.te.tensor import ComputeOp
from treadle.te.translate.graph import Graph


class _Masked(NamedTuple):
    """An expression is `otherwise` wherever `condition` fails."""

    condition: ir.Expr
    otherwise: float


def _masked(graph: Graph, x: Any) -> _Masked | None:
    """The other operands are taken to be finite."""
    if type(x) is ir.ProducerLoad and isinstance(op := graph.stage_of(x.producer).op, ComputeOp):
        found = _masked(graph, op.body[x.producer.value_index])  # type: ignore[attr-defined]
        places = {axis.var: index.astype(axis.var.dtype) for axis, index in zip(op.axis, x.indices)}
        return found and found._replace(condition=substitute(found.condition, places))
    if is_choice(x) and type(fill := x.children()[2]) is ir.FloatImm and fill.value == -math.inf:
        return _Masked(x.children()[0], fill.value)
    if type(x) not in (ir.Sub, ir.Mul, ir.Div) and not ir.is_call(x, "tir.exp"):
        return None
    if (found := _masked(graph, x.children()[0])) is None:
        return None
    if type(x) is ir.Call:
        return found._replace(otherwise=0) if found.otherwise == -math.inf else None
    return found if found.otherwise == (-math.inf if type(x) is ir.Sub else 0) else None


def wanted_steps(graph: Graph, op: ComputeOp) -> list[Linear]:
    """Forms of the axes. A step where one is negative adds zero to a sum, or its result is replaced by the mask."""
    if (reduction := op.reduction) is None or len(reduction.source) > 1:
        return []
    found = _masked(graph, op.body[0])
    if found is None or contains(found.condition, ir.Reduce):
        found = _masked(graph, reduction.source[0])
        if found is None or found.otherwise != 0 or not is_float_sum(reduction.combiner.result[0]):
            return []
    return [form for form in graph.context.constraints(found.condition) if not form.is_data]
