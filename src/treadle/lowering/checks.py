"""Makes a function safe to call: its accesses in range, and its buffers laid out as the arrays will be."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from treadle import ir
from treadle.analysis.access import Place, accesses, places
from treadle.analysis.bounds import checked, is_in_range, refuse_if_outside, size_check, stretched
from treadle.analysis.cover import enter
from treadle.analysis.region import guarded_loads
from treadle.arith.iter_map import detect_affine
from treadle.errors import TreadleError
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.ir.printer import brief
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import rewrite_pairs, statements, substitute, variables
from treadle.lowering.options import Options
from treadle.lowering.packed import protect_inputs
from treadle.lowering.scoped import function_context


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
    known = {*func.params, *variables(*(extent for b in func.buffer_map.values() for extent in b.shape))}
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


def find_in_place_pairs(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    """Note which outputs may be the very same array as an input: one store, once an element, reads it there."""
    if func.attr("from_legacy_te_schedule") or not func.buffer_map:
        return func
    context, found = function_context(func), list(accesses(func.body, into_blocks=True))
    position = {func.buffer_map[param]: at for at, param in enumerate(func.params) if param in func.buffer_map}
    pairs = []
    for output in position if all(access.region is not None for access in found) else ():
        at = [n for n, access in enumerate(found) if access.buffer is output]
        if len(at) != 1 or not (write := found[at[0]]).is_write:
            continue
        indices, loops = (
            [dom.min for dom in write.region or ()],
            {loop.loop_var: loop.range for loop in write.place.loops},
        )
        pieces = detect_affine(context, indices, loops, op.conjunction(write.place.conditions))
        if (
            pieces is None
            or not all(isinstance(index, ir.Var) for index in indices)
            or not variables(*indices).issuperset(loops)
        ):
            continue
        for source in (b for b in position if b is not output and expr_deep_equal(b.shape, output.shape)):
            reads = [(n, access) for n, access in enumerate(found) if access.buffer is source]
            if all(
                n < at[0]
                and not a.is_write
                and a.place.loops == write.place.loops
                and expr_deep_equal(a.region, write.region)
                for n, a in reads
            ):
                pairs.append((position[output], position[source]))
    return func.with_attr("treadle.in_place", pairs)


def bind_layouts(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    """Arrays are compact and start at their pointer, so give symbolic strides and offsets those values."""
    context, values, body = function_context(func), dict[ir.Var, ir.Expr](), func.body
    fixed = {*func.params, *variables(*(extent for buffer in func.buffer_map.values() for extent in buffer.shape))}
    for buffer in func.buffer_map.values():
        compact = buffer.replace(strides=()).actual_strides()
        for own, real, extent in ((buffer.elem_offset, ir.ZERO, ir.ZERO), *zip(buffer.strides, compact, buffer.shape)):
            if buffer.buffer_type == "auto_broadcast":
                real = op.if_then_else(extent.equal(1), 0, real)
            if isinstance(own, ir.Var) and own not in fixed and own not in values:
                values[own] = real.astype(own.dtype)
                continue
            agrees = context.simplify(op.logical_or(substitute(own, values).equal(real), extent.equal(1)))
            message = f"{buffer.name} is declared with strides or an offset that a contiguous array does not have"
            if ir.is_const(agrees, 0):
                raise TreadleError(message)
            body = body if ir.is_const(agrees, 1) else ir.AssertStmt(agrees, ir.StringImm(message), body)
    compacted = {param: buffer.replace(strides=(), elem_offset=ir.ZERO) for param, buffer in func.buffer_map.items()}
    return func.replace(body=substitute(body, values), buffer_map=compacted)
