"""Makes a function safe to call, by keeping its accesses in range."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from treadle import ir
from treadle.analysis.access import Place, places
from treadle.analysis.bounds import checked, is_in_range, refuse_if_outside, size_check, stretched
from treadle.analysis.cover import enter
from treadle.analysis.region import guarded_loads
from treadle.ir.dtype import info
from treadle.ir.printer import brief
from treadle.ir.traverse import rewrite_pairs, statements, variables
from treadle.lowering.options import Options
from treadle.lowering.packed import protect_inputs
from treadle.lowering.scoped import function_context, size_variables


def _elements(body: ir.Stmt) -> Iterator[tuple[Any, Place]]:
    for stmt, place in places(body, Place(), into_blocks=True):
        for child in (child for child in stmt.children() if isinstance(child, ir.Expr)):
            yield from ((load, place.under(*conditions)) for load, conditions in guarded_loads(child))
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
    is_plain = isinstance(item, ir.Load | ir.Store) and ir.is_const(item.predicate, 1) and item.buffer_var in sizes
    return [(item.index, sizes[item.buffer_var])] if is_plain else []


def check_accesses(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    """Refuse accesses that are surely out of range and, if asked, check doubtful ones at run time.

    A function made from a stage schedule has had its definitions checked instead.
    """
    func = protect_inputs(func)
    if func.attr("from_legacy_te_schedule"):
        return func
    context, doubts = function_context(func), dict[int, dict[int, tuple[ir.Expr, str]]]()
    sizes = {
        b.data: b.size() * info(b.dtype).lanes
        for b in func.buffer_map.values()
        if not b.strides and ir.is_const(b.elem_offset, 0)
    }
    sizes.update(
        (s.buffer_var, s.extents[0] * info(s.dtype).lanes)
        for s in statements(func.body)
        if type(s) is ir.Allocate and len(s.extents) == 1
    )
    known = {*func.params, *size_variables(func)}
    first: list[ir.Stmt] = []
    for item, place in _elements(func.body):
        name = item.buffer.name if hasattr(item, "buffer") else item.buffer_var.name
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
            loops = []
            for loop in place.loops:
                begin, count = map(context.linear, place.resolved(loop.range).children())
                loops.append((loop.loop_var, begin, begin + count - 1))
            for end in ends:
                refuse_if_outside(context, what, end, extent, loops, place.conditions)
            if options.check_bounds:
                doubts.setdefault(id(item), {})[axis] = extent, what
            elif _broadcasts(item) and not place.conditions:
                first += [x for x in size_check(what, place.resolved(index), extent, loops) if variables(x) <= known]

    def step(item: Any, original: Any) -> Any:
        if id(original) not in doubts:
            return item
        indices = list(getattr(item, "indices", None) or [item.index])
        for axis, (extent, what) in doubts[id(original)].items():
            indices[axis] = checked(indices[axis], extent, what)
        return item.replace(indices=indices) if hasattr(item, "buffer") else item.replace(index=indices[0])

    if first:
        return func.with_body(ir.sequence([*first, func.body]))
    return func.with_body(rewrite_pairs(func.body, step)) if doubts else func
