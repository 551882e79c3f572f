"""Turns products of dequantised operands into products of their codes.

    sum of (a - p) s * (b - q) t    ->    (sum of a b - q * sum of a - p * sum of (b - q)) * (s t)

The integers are exact. Where the scales change along the sum, or only the weights are codes, `blocks` takes over.
"""

from __future__ import annotations

import math
from typing import Any

from treadle import ir, te
from treadle.graph.blocks import blocked_product
from treadle.graph.coded import Coded, Finder, table
from treadle.graph.graph import Graph
from treadle.graph.stages import with_sources
from treadle.te import sizes
from treadle.te.reducer import summed_factors

#: The most terms whose sum is sure to fit an int32.
MAX_TERMS = 2**31 // 255**2


def _without_zero(finder: Finder, op: te.ComputeOp, own: Coded) -> Coded:
    """Constant codes take their zero in, if they still fit a byte."""
    if type(own.zero) is not ir.IntImm or not own.zero.value or (span := finder.span(own.code)) is None:
        return own
    if not all(-128 <= end - own.zero.value < 128 for end in span):
        return own
    source, zero = own.code.producer, own.zero
    moved = te.compute(source.shape, lambda *i: (source(*i).astype("int32") - zero).astype("int8"), op.name)
    return Coded(moved(*own.code.indices), ir.ZERO, own.scale)


def _integer_product(finder: Finder, op: te.ComputeOp, a: Coded, b: Coded) -> te.ComputeOp:
    a, b = (_without_zero(finder, op, own) for own in (a, b))
    (x, y), steps = (own.code.astype("int32") for own in (a, b)), op.reduce_axis
    total: Any = op.replace(body=[te.sum(x * y, steps)]).output(0)(*(axis.var for axis in op.axis))
    for zero, term in ((b.zero, x), (a.zero, y - b.zero)):
        if not ir.is_const(zero, 0):
            total -= zero * table(op.name, op.axis, te.sum(term, steps))
    if a.scale is not None and b.scale is not None:
        total = total.astype("float32") * table(op.name, op.axis, a.scale * b.scale)
    return op.replace(body=[total])


def _rewritten(finder: Finder, op: te.ComputeOp, is_strict: bool) -> te.ComputeOp | None:
    if (factors := summed_factors(op)) is None:
        return None
    a, b = map(finder.read, factors)
    if a and b and (a.grid_variables | b.grid_variables).isdisjoint(axis.var for axis in op.reduce_axis):
        terms = math.prod(axis.range.extent.astype("int64") for axis in op.reduce_axis)
        if a.scale is None or (not is_strict and sizes.holds(terms <= MAX_TERMS)):
            return _integer_product(finder, op, a, b)
    for data, coded, weights in ((factors[0], a, b), (factors[1], b, a)):
        if weights and weights.scale is not None and finder.graph.is_fixed(weights.code.producer):
            return blocked_product(finder, op, data, None if is_strict else coded, weights)
    return None


def multiply_codes(graph: Graph, is_strict: bool) -> None:
    stages = graph.stages()
    if not any(tensor.dtype in ("int8", "uint8") for op in stages for tensor in op.input_tensors):
        return
    finder, new, labels = Finder(graph), dict[te.Operation, te.Operation](), dict[te.Operation, str]()
    for old in stages:
        op, name = with_sources(old, new), graph.labels.get(old, old.name)
        if isinstance(op, te.ComputeOp):
            finder.add(op, name)
            op = _rewritten(finder, op.replace(name=name), is_strict) or op
        new[old], labels[op] = op, name
    graph.redirect(new)
    graph.labels = labels
