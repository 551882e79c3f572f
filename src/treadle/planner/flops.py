"""Counts a computation's arithmetic. Indices, casts and calls themselves are free."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from treadle import ir, te
from treadle.arith.simplify import Simplifier
from treadle.ir.dtype import info
from treadle.ir.traverse import Visit, Walker, substitute


class _SymbolicExtent(Exception):
    pass


class _Counter(Walker):
    def __init__(self, op: te.ComputeOp, sizes: Mapping[ir.Var, int]) -> None:
        super().__init__()
        self.kind = info(op.body[0].dtype).kind
        self.sizes = {var: ir.const(value, var.dtype) for var, value in sizes.items()}

    def points(self, axes: Sequence[ir.IterVar]) -> int:
        extents = [Simplifier().linear(substitute(axis.range.extent, self.sizes)).value for axis in axes]
        if None in extents:
            raise _SymbolicExtent
        return math.prod(extent or 0 for extent in extents)

    def visit_Node(self, x: Any) -> Visit[int]:
        return sum((yield from self.each(x.children())))

    def visit_ProducerLoad(self, x: ir.ProducerLoad) -> int:
        return 0

    def visit_BinaryOp(self, x: ir.BinaryOp) -> Visit[int]:
        return (info(x.a.dtype).kind == self.kind) + (yield x.a) + (yield x.b)

    def visit_Select(self, x: ir.Select) -> Visit[int]:
        return (yield x.condition) + max((yield x.true_value), (yield x.false_value))

    def visit_Reduce(self, x: ir.Reduce) -> Visit[int]:
        return self.points(x.axis) * sum((yield from self.each([*x.source, *x.combiner.result])))


def count_operations(ops: Sequence[te.Operation], sizes: Mapping[ir.Var, int]) -> float:
    """The operations of all stages at the given symbolic sizes, or -1 if an extent stays unknown."""
    total = 0.0
    for op in ops:
        if "FLOP" in op.attrs:
            total += op.attrs["FLOP"].value
        elif isinstance(op, te.ComputeOp):
            counter = _Counter(op, sizes)
            try:
                total += counter.points(op.axis) * sum(map(counter, op.body[:1] if op.reduce_axis else op.body))
            except _SymbolicExtent:
                return -1
    return total
