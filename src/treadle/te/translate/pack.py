"""Packing: a copy of what some loops read, laid out in the order in which they read it.

    for j0:                              for j0:
      for j1, k, j2:                       for k, j1, j2: P[j1, k, j2] = B[k, j]
        ... B[k, j] ...            ->      for j1, k, j2: ... P[j1, k, j2] ...

The copy walks the source in its own memory order and fills the panel a vector at a time. If the source is
contiguous along another loop than the panel, it goes by square tiles, which vectorising transposes in
registers.
"""

from __future__ import annotations

from collections.abc import Sequence

from treadle import ir
from treadle.analysis.strides import typical_stride
from treadle.arith.linear import constant
from treadle.ir import ForKind, op
from treadle.ir.dtype import info
from treadle.ir.traverse import find, substitute, variables
from treadle.te.translate.nest import Nest, renamed
from treadle.te.translate.plan import Loop, Panel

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
    used = variables(load)
    needed = plan.leaves_of(axis for axis in plan.roots if axis.var in used)
    dims = _dimensions(nest, panel, needed)
    shape = [loop.extent.to_expr(loop.var.dtype) for loop in dims]
    buffer = ir.decl_buffer(
        shape, load.dtype, f"{load.producer.name}.packed", strides=_strides(dims, load.dtype), scope="local"
    )
    at = [loop.var for loop in dims]
    lane = dims[-1] if dims and nest.kind(dims[-1]) == ForKind.VECTORIZED else None
    whole, masks = nest.by_first_lane((guard for guard in plan.guards if guard.leaves <= needed), lane)
    value = nest.resolved(load)
    padded = op.if_then_else(nest.condition(masks), value, ir.const(0, load.dtype))
    body = nest.block(buffer.name, whole, [(buffer, at)], [padded])
    if dims:
        body = renamed(_copy_loops(nest, dims, value, body), {var: var.fresh(f"{var.name}.pack") for var in at})
    # The read was proved in range only for when the stage's other loops run too.
    runs = op.conjunction(
        nest.context.not_negative(plan.extents[axis] - 1) for axis in plan.roots if axis.var not in used
    )
    nest.before.setdefault(panel.depth, []).append(ir.guarded(runs, body))
    nest.allocated.setdefault(panel.depth, []).append(buffer)
    nest.packed.update((id(other), ir.BufferLoad(buffer, at)) for other in panel.loads)
