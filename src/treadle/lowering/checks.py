"""Makes a function safe to call, by keeping its accesses in range."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from treadle import ir
from treadle.analysis.access import Place, places
from treadle.analysis.bounds import (
    UNCHECKED,
    checked,
    early_check,
    is_in_range,
    refuse_if_outside,
    size_assertion,
    size_check,
    stretched,
)
from treadle.analysis.cover import enter
from treadle.analysis.region import guarded_loads
from treadle.ir.dtype import info
from treadle.ir.op import conjunction
from treadle.ir.printer import brief
from treadle.ir.traverse import is_pure, pre_order, rewrite_pairs, statements, variables
from treadle.lowering.options import Options
from treadle.lowering.packed import protect_inputs
from treadle.lowering.scoped import function_context, size_variables


def _elements(body: ir.Stmt) -> Iterator[tuple[Any, Place]]:
    for stmt, place in places(body, Place(), into_blocks=True):
        for child in (child for child in stmt.children() if isinstance(child, ir.Expr)):
            loads = list(guarded_loads(child))
            if ir.is_call(child, "tir.prefetch"):  # any address will do
                loads = [found for found in loads if found[0] is not child.children()[0].children()[0]]
            yield from ((load, place.under(*conditions)) for load, conditions in loads)
        if isinstance(stmt, ir.BufferStore | ir.Store):
            yield stmt, place


def _broadcasts(item: Any) -> bool:
    return isinstance(item, ir.BufferLoad | ir.BufferStore) and item.buffer.buffer_type == "auto_broadcast"


def _limits(item: Any, sizes: Mapping[ir.Var, ir.Expr]) -> list[tuple[ir.Expr, ir.Expr]]:
    """Each index of an access with the extent that it must stay below, where that is known."""
    if isinstance(item, ir.BufferLoad | ir.BufferStore):
        extents = item.buffer.shape
        if _broadcasts(item):
            extents = list(map(stretched, extents))
        return list(zip(item.indices, extents))
    is_plain = isinstance(item, ir.Load | ir.Store) and item.buffer_var in sizes
    return [(item.index, sizes[item.buffer_var])] if is_plain else []


def check_accesses(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    """Refuse accesses that are surely out of range and, if asked, check doubtful ones at run time.

    A check that needs only sizes is made once, before all else. A function made from a stage schedule has had its
    definitions checked instead, as far as it does not say otherwise.
    """
    func, unchecked = protect_inputs(func), "all"
    if func.attr("from_legacy_te_schedule"):
        unchecked = getattr(note := func.attr(UNCHECKED), "value", note)
        if not (unchecked and options.check_bounds):
            return func
    context, doubts = function_context(func), dict[int, dict[int, tuple[ir.Expr, str]]]()
    sizes = {
        b.data: math.prod((n.astype("int64") for n in b.shape), start=ir.const(info(b.dtype).lanes, "int64"))
        for b in func.buffer_map.values()
        if ir.is_const(b.elem_offset, 0) or isinstance(b.elem_offset, ir.Var)
    }
    sizes.update(
        (s.buffer_var, s.extents[0] * info(s.dtype).lanes)
        for s in statements(func.body)
        if type(s) is ir.Allocate and len(s.extents) == 1
    )
    layouts = variables(*(part for b in func.buffer_map.values() for part in (*b.strides, b.elem_offset)))
    known = {*func.params, *size_variables(func), *layouts}
    first: list[ir.Stmt] = []
    may_stop_early = any(type(x) is ir.While or ir.is_call(x, "tir.ret") for x in pre_order(func.body))
    for item, place in _elements(func.body):
        if unchecked == "foreign" and not (place.realize and UNCHECKED in place.realize.block.annotations):
            continue
        name = item.buffer.name if hasattr(item, "buffer") else item.buffer_var.name
        is_masked = not ir.is_const(getattr(item, "predicate", ir.TRUE), 1)
        for axis, (index, extent) in enumerate(_limits(item, sizes)):
            ends = [index.base, index.base + index.stride * (index.lanes - 1)] if type(index) is ir.Ramp else [index]
            ends = [place.resolved(end) for end in ends if info(end.dtype).lanes == 1]
            with context.scope():
                enter(context, place)
                if ends and all(is_in_range(context, end, extent) for end in ends):
                    continue
            what = (
                f"the access {name}[{brief(index)}] on axis {axis}"
                if hasattr(item, "buffer")
                else f"the access {name}[{brief(index)}]"
            )
            if is_masked:
                if options.check_bounds:
                    doubts.setdefault(id(item), {})[axis] = extent, what
                continue
            loops = []
            for loop in place.loops:
                begin, count = map(context.linear, place.resolved(loop.range).children())
                loops.append((loop.loop_var, begin, begin + count - 1))
            for end in ends:
                refuse_if_outside(context, what, end, extent, loops, place.conditions)
            if options.check_bounds:
                condition, early = conjunction(place.conditions), list[Any]()
                inputs = [*ends, extent, condition, *(end.to_expr() for _, *pair in loops for end in pair)]
                is_closed = all(map(is_pure, inputs)) and variables(*inputs) <= known | {var for var, _, _ in loops}
                if ends and is_closed and condition.dtype == "bool" and not may_stop_early:
                    early = [
                        size_assertion(context, what, end, extent, loops, condition)
                        if options.gpu
                        else early_check(context, checked(end, extent, what), loops, condition)
                        for end in ends
                    ]
                if early and None not in early:
                    first += early
                else:
                    doubts.setdefault(id(item), {})[axis] = extent, what
            elif _broadcasts(item) and not place.conditions:
                first += [x for x in size_check(what, place.resolved(index), extent, loops) if variables(x) <= known]

    def step(item: Any, original: Any) -> Any:
        if id(original) not in doubts:
            return item
        indices = list(getattr(item, "indices", None) or [item.index])
        for axis, (extent, what) in doubts[id(original)].items():
            indices[axis] = checked(indices[axis], extent, what, getattr(item, "predicate", ir.TRUE))
        return item.replace(indices=indices) if hasattr(item, "buffer") else item.replace(index=indices[0])

    body = rewrite_pairs(func.body, step) if doubts else func.body
    return func.with_body(ir.sequence([*first, body])) if first or doubts else func
