"""Packing: a copy of what some loops read, laid out in the order in which they read it.

    for j0:                              for j0:
      for j1, k, j2:                       for k, j1, j2: P[j1, k, j2] = B[k, j]
        ... B[k, j] ...            ->      for j1, k, j2: ... P[j1, k, j2] ...

The copy walks the source in its own memory order and fills the panel a vector at a time. If the source is
contiguous along another loop than the panel, it goes by square tiles, which vectorising transposes in
registers.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.analysis.bounds import is_in_range
from treadle.analysis.strides import typical_stride
from treadle.arith.linear import Linear, constant
from treadle.ir import ForKind, op
from treadle.ir.dtype import info
from treadle.ir.traverse import find, rewrite, substitute, variables
from treadle.te.relations import Fuse, leaves_below
from treadle.te.tensor import PlaceholderOp
from treadle.te.translate.nest import Nest, renamed
from treadle.te.translate.plan import Loop, Panel
from treadle.te.translate.siblings import host_of

#: A last dimension up to this long is copied as one vector, and a longer one in pieces of this size.
COPY_LANES = 16
LINE_BYTES, CROWDING_BYTES = 64, 1024


def _dimensions(nest: Nest, panel: Panel, needed: set[ir.IterVar]) -> list[Loop]:
    plan, name = nest.plan, panel.pack.tensor.name
    dims = [loop for loop in plan.loops[panel.depth :] if loop.axis in needed and not loop.is_unit]
    if panel.pack.layout is not None:
        order = [plan.loops[nest.stage.position(axis)] for axis in panel.pack.layout]
        if missing := [loop.var.name for loop in dims if order.count(loop) != 1]:
            raise nest.stage.refuse(f"the layout of the panel of {name} must list {', '.join(missing)} once")
        dims.sort(key=order.index)
    if plan.is_ragged:
        raise nest.stage.refuse(f"cannot pack {name}: the range of a reduction depends on data or on another axis")
    return dims


def _unfused(nest: Nest, loop: Loop, used: Sequence[ir.IterVar]) -> tuple[list[Loop], list[Linear], Linear]:
    """The parts of a loop that a read of the axes `used` depends on, their values, and the loop's value by them."""
    plan, context, relations = nest.plan, nest.context, nest.stage.relations

    def parts(axis: ir.IterVar, value: Linear, weight: Linear) -> list[tuple[ir.IterVar, Linear, Linear]]:
        at = next((at for at, step in enumerate(relations) if isinstance(step, Fuse) and step.fused is axis), None)
        if at is None:
            return [(axis, value, weight)]
        step: Any = relations[at]
        size, wanted = plan.extents[step.inner], leaves_below(relations[:at], used)
        halves = (
            (step.outer, context.floordiv(value, size), weight * size),
            (step.inner, context.floormod(value, size), weight),
        )
        return [part for half in halves if half[0] in wanted for part in parts(*half)]

    found = parts(loop.axis, loop.value, constant(1))
    if (
        math.prod((plan.extents[axis] for axis, _, _ in found), start=constant(1)) - loop.extent
    ).value == 0 or nest.kind(loop) == ForKind.VECTORIZED:
        return [loop], [loop.value], loop.value
    own = [Loop(axis, ir.Var(axis.var.name, loop.var.dtype), plan.extents[axis], True) for axis, _, _ in found]
    return (
        own,
        [value for _, value, _ in found],
        Linear.total((part.value * w, 1) for part, (_, _, w) in zip(own, found)),
    )


def _in_parts(nest: Nest, rejoined: Mapping[ir.Var, Linear], dims: Sequence[Loop], root: Any) -> Any:
    """`root` with fused loops replaced by the parts that a panel keeps, and free of the sizes of their other parts."""
    context, root = nest.context, substitute(root, {var: own.to_expr(var.dtype) for var, own in rejoined.items()})
    if all(own.variables <= {loop.var for loop in dims} for own in rejoined.values()):
        return root
    with context.scope():
        for step in (own for own in nest.stage.relations if isinstance(own, Fuse)):
            context.assume(nest.plan.extents[step.inner] - 1)
        for loop in dims:
            context.confine(loop.var, constant(0), loop.extent - 1)
        return rewrite(root, lambda x: context.simplify(x) if type(x) in (ir.FloorDiv, ir.FloorMod) else x)


def _is_always_in_range(nest: Nest, load: ir.Expr, once: bool) -> bool:
    """Whether the read is of inputs or packed `once`, and safe even if one of the stage's other loops is empty."""
    context, reads = nest.context, find(nest.plan.graph.inlined(load), ir.ProducerLoad)
    with context.scope():
        for axis in nest.plan.roots_in(load):
            context.enter_loop(axis.var, axis.range.min, axis.range.extent)
        return all(
            (once or isinstance(read.producer.op, PlaceholderOp))
            and all(is_in_range(context, *pair) for pair in zip(read.indices, read.producer.shape))
            for read in reads
        )


def _outer_loops(nest: Nest, panel: Panel, parts: Sequence[ir.Expr]) -> list[Loop]:
    """For a panel that is filled once: the loops of other stages that `parts` vary with."""
    if not panel.pack.once:
        return []
    graph = nest.plan.graph
    for load in find(parts[0], ir.ProducerLoad):
        if host_of(graph, graph.stage_of(load.producer)) is host_of(graph, nest.stage):
            raise nest.stage.refuse(f"cannot pack {load.producer.name} once, since it is computed inside these loops")
    used = variables(*parts)
    return [loop for loop in nest.plan.path if loop.var in used]


def _strides(dims: Sequence[Loop], dtype: str) -> list[ir.Expr]:
    """Dense strides, but a line more wherever slices would otherwise fall into the same few cache sets."""
    strides, item = [constant(1)], info(dtype).bytes
    for loop in reversed(dims[1:]):
        dense = strides[0] * loop.extent
        strides.insert(
            0, dense + LINE_BYTES // item if dense.value and dense.value * item % CROWDING_BYTES == 0 else dense
        )
    return [stride.to_expr("int64") for stride in strides[: len(dims)]]


def _in_pieces(var: ir.Var, extent: ir.Expr, size: int, kind: ForKind, body: ir.Stmt) -> ir.Stmt:
    """A loop over `extent` as pieces of `size` steps, which go inside `body`'s own loops if those are lanes."""
    outer, inner = var.fresh(f"{var.name}.outer"), var.fresh(f"{var.name}.inner")
    value = outer * size + inner

    def guarded(stmt: ir.Stmt) -> ir.Stmt:
        if isinstance(stmt, ir.For):
            return stmt.replace(body=guarded(stmt.body))
        return ir.guarded(op.likely(value < extent), substitute(stmt, {var: value}))

    return ir.For(outer, 0, op.ceildiv(extent, size), ForKind.SERIAL, ir.For(inner, 0, size, kind, guarded(body)))


def _copy_loops(nest: Nest, dims: Sequence[Loop], value: ir.Expr, body: ir.Stmt) -> ir.Stmt:
    loads = find(value, ir.ProducerLoad)
    stride = {
        loop: max((abs(typical_stride(nest.context, load, loop.var)) for load in loads), default=0) for loop in dims
    }
    *others, last = dims
    others.sort(key=lambda loop: -stride[loop])
    lanes = last.extent.value or 0
    if nest.kind(last) == ForKind.VECTORIZED or 0 < lanes <= COPY_LANES:
        body = ir.For(last.var, 0, lanes, ForKind.VECTORIZED, body)
        if others and stride[others[-1]] == 1 < stride[last] and lanes in (2, 4, 8, 16):
            across = others.pop()
            body = _in_pieces(across.var, across.extent.to_expr(across.var.dtype), lanes, ForKind.UNROLLED, body)
    else:
        body = _in_pieces(last.var, last.extent.to_expr(last.var.dtype), COPY_LANES, ForKind.VECTORIZED, body)
    for loop in reversed(others):
        kind = (
            ForKind.UNROLLED
            if nest.kind(loop) == ForKind.UNROLLED and loop is others[-1] and stride[last] == 1
            else ForKind.SERIAL
        )
        body = ir.For(loop.var, 0, loop.extent.to_expr(loop.var.dtype), kind, body)
    return body


def add_panel(nest: Nest, panel: Panel) -> None:
    """Fill the panel at its depth, and have the stage read it."""
    plan, load = nest.plan, panel.loads[0]
    used = plan.roots_in(load)
    needed = plan.leaves_of(used)
    split = {loop: _unfused(nest, loop, used) for loop in _dimensions(nest, panel, needed)}
    dims = [part for parts, _, _ in split.values() for part in parts]
    position = [value.to_expr(loop.var.dtype) for loop, (_, values, _) in split.items() for value in values]
    rejoined = {loop.var: value for loop, (parts, _, value) in split.items() if parts != [loop]}
    around = [*(loop for loop in plan.loops[: panel.depth] if loop.axis in needed), *dims]
    lane = next((loop for loop in reversed(around) if nest.kind(loop) == ForKind.VECTORIZED), None)
    whole, masks = nest.by_first_lane((guard for guard in plan.guards if guard.leaves <= needed), lane)
    value = nest.resolved(load)
    outer = _outer_loops(nest, panel, [value, nest.condition([*whole, *masks])])
    dims, position = [*outer, *dims], [*(loop.var for loop in outer), *position]
    shape, at = [loop.extent.to_expr(loop.var.dtype) for loop in dims], [loop.var for loop in dims]
    name = f"{load.producer.name}.packed"
    buffer = ir.decl_buffer(shape, load.dtype, name, strides=_strides(dims, load.dtype), scope="local")
    padded = op.if_then_else(nest.condition(masks), value, ir.const(0, load.dtype))
    body, value = (
        _in_parts(nest, rejoined, dims, x) for x in (nest.block(name, whole, [(buffer, at)], [padded]), value)
    )
    if dims:
        body = renamed(_copy_loops(nest, dims, value, body), {var: var.fresh(f"{var.name}.pack") for var in at})
    # The read was proved in range only for when the stage's other loops run too.
    runs = op.conjunction(
        nest.context.not_negative(plan.extents[axis] - 1) for axis in plan.roots if axis not in set(used)
    )
    body = body if ir.is_const(runs, 1) or _is_always_in_range(nest, load, panel.pack.once) else ir.guarded(runs, body)
    if panel.pack.once:
        nest.early.append((body, buffer))
    else:
        nest.before.setdefault(panel.depth, []).append(body)
        nest.allocated.setdefault(panel.depth, []).append(buffer)
    nest.packed.update((id(other), ir.BufferLoad(buffer, position)) for other in panel.loads)
