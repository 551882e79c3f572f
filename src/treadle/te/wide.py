"""Moves index arithmetic that would overflow 32 bits to 64.

    A[i * 48000 // 44100]    ->    A[int64(i) * 48000 // 44100]    where i reaches 44740

Only what is made of variables and constants changes, where it is an index or guards that same index.
Arithmetic on data, or on its way to a result, wraps as its type says.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from treadle import ir
from treadle.arith.linear import Linear
from treadle.arith.simplify import TYPICAL_SIZE, Simplifier
from treadle.ir.traverse import post_order, rewrite_pairs


def counter_type(dtype: str, extents: Iterable[Linear]) -> str:
    """The type of a loop that is split or fused from axes of these extents, leaving room for a tail's overrun."""
    return "int64" if any(extent.const >= 2**30 for extent in extents) else dtype


def _reaches(parts: Sequence[Any], axes: Sequence[ir.IterVar]) -> dict[int, int]:
    """A quick limit on the size of each int32 part that is made of variables and constants, by its id."""
    found = {}
    for axis in axes:
        ends = [abs(end.value) if type(end) is ir.IntImm else TYPICAL_SIZE for end in axis.range.children()]
        found[id(axis.var)] = sum(ends)
    for x in (x for x in parts if getattr(x, "dtype", None) == "int32"):
        if isinstance(x, ir.Var | ir.IntImm):
            found.setdefault(id(x), abs(x.value) if type(x) is ir.IntImm else TYPICAL_SIZE)
        elif isinstance(x, ir.BinaryOp) and id(x.a) in found and id(x.b) in found:
            a, b = found[id(x.a)], found[id(x.b)]
            size = a * b if type(x) is ir.Mul else a + b if type(x) in (ir.Add, ir.Sub) else max(a, b)
            found[id(x)] = min(size, 2**31)
    return found


def with_wide_indices(body: ir.Expr, spatial: Sequence[ir.IterVar]) -> ir.Expr:
    parts = post_order(body)
    axes = [*spatial, *(axis for x in parts if type(x) is ir.Reduce for axis in x.axis)]
    reaches = _reaches(parts, axes)
    if max(reaches.values(), default=0) < 2**31:
        return body
    context = Simplifier()
    for axis in axes:
        context.enter_loop(axis.var, axis.range.min, axis.range.extent)
    #: Each part in 64 bits, and the parts that need to be.
    wide, overflowing = dict[int, ir.Expr](), set[int]()
    for x in (x for x in parts if id(x) in reaches and x.dtype == "int32"):
        children = x.children()
        wide[id(x)] = x.with_children([wide[id(child)] for child in children]) if children else x.astype("int64")
        if not overflowing.isdisjoint(map(id, children)) or (
            reaches[id(x)] >= 2**31 and context.may_wrap(context.linear(x), "int32")
        ):
            overflowing.add(id(x))

    indices = (index for x in parts if type(x) is ir.ProducerLoad for index in x.indices)
    shapes = {context.linear(x).shape for index in indices for x in post_order(index) if id(x) in overflowing}

    def is_index(x: ir.Expr) -> bool:
        return id(x) in overflowing and context.linear(x).shape in shapes

    def step(x: Any, original: Any) -> Any:
        if type(x) is ir.Cast and x.dtype == "int64" and is_index(original.value):
            return wide[id(original.value)]
        if not isinstance(x, ir.ProducerLoad | ir.Compare) or not any(map(is_index, original.children())):
            return x
        pairs = zip(x.children(), original.children())
        return x.with_children([wide[id(old)] if id(old) in wide else new.astype("int64") for new, old in pairs])

    return rewrite_pairs(body, step) if shapes else body
