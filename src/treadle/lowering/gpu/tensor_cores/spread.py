"""Spreads a marked product of tiles over a block's warps, as tensor core instructions.

    C = alloc_buffer((128, 128), "local")            for thread in threadIdx.x(warps * 32):
    for i, j: C[i, j] = 0                              C = alloc_buffer(this thread's sums, "local")
    for k0:                                            for each: C[each] = 0
      fetch AS, BS                              ->     for k0:
      pragma tensor_core = warps                         fetch AS, BS, with zeros past the end of the sum
      for i, j, k: C[i, j] += AS[i, k] * BS[k, j]        ldmatrix and mma
    for i, j: D[i, j] = f(C[i, j])                     for each: D[row(each), column(each)] = f(C[each])

Expects blocks without `init` or aliases. Only the order and the rounding of the sum change. Rows and columns
past a tail are worked out from whatever their tiles hold, and it is proved that nothing reads them. A tile that
`storage_align` has not padded is swizzled if its rows are whole lines.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle import ir
from treadle.analysis.access import Place, accesses, places
from treadle.analysis.threads import bound_loop, is_block, thread_tag
from treadle.ir import op
from treadle.ir.traverse import find, is_pure, rewrite, rewrite_statements, statements, substitute, variables
from treadle.lowering.gpu.tensor_cores.fragments import Fragments, can_swizzle, swizzled
from treadle.lowering.gpu.tensor_cores.match import Operand, match_product, only_store, refusal, stage_name, terms_of
from treadle.lowering.options import Options
from treadle.lowering.scoped import function_context
from treadle.target.gpu import WARP, Gpu
from treadle.target.tensor_cores import mma_rate

PRAGMA = "pragma_tensor_core"
_ACCESSES = (ir.BufferLoad, ir.BufferStore)


def _warps(stmt: Any) -> Any:
    """The value of the pragma, if the statement carries it."""
    if isinstance(stmt, ir.AttrStmt) and stmt.attr_key == PRAGMA:
        return stmt.value
    return stmt.annotations.get(PRAGMA) if isinstance(stmt, ir.For) else None


class _Spreader:
    def __init__(self, func: ir.PrimFunc, marked: ir.Stmt, gpu: Gpu) -> None:
        self.func, self.marked, self.context = func, marked, function_context(func)
        self.places = {id(stmt): place for stmt, place in places(func.body, Place(), True)}
        self.product = product = match_product(self.context, marked, self.places[id(marked)])
        self.warps: Any = getattr(_warps(marked), "value", None)
        if not mma_rate(gpu):
            raise self.refuse(f"that needs sm_80 or later, and the target is {gpu.arch}")
        if not isinstance(self.warps, int) or not 0 < self.warps * WARP <= gpu.max_threads_per_block:
            raise self.refuse(f"the pragma's value is the number of warps in a block, got {_warps(marked)!r}")
        if any(thread_tag(loop) and not is_block(thread_tag(loop)) for loop in self.places[id(marked)].loops):
            raise self.refuse(
                "the marked tile is a whole block's, so the loops around it can be bound only to blockIdx"
            )
        self.fragments = Fragments(product, self.warps)
        self.edits: dict[int, Callable[[Any], Any]] = {}
        #: The product's conditions: on the step of the sum, on the row or column, and on neither.
        self.in_sum: list[ir.Expr] = []
        self.in_tile: list[ir.Expr] = []
        self.uniform: list[ir.Expr] = []
        for term in product.conditions:
            row, column, depth = (loop.loop_var in variables(term) for loop in product.loops)
            if not is_pure(term) or (depth and (row or column)):
                raise self.refuse(f"the condition {term!r} is not that of a tail")
            (self.in_sum if depth else self.in_tile if row or column else self.uniform).append(term)

    def refuse(self, reason: str) -> Exception:
        return refusal(self.product.name, reason)

    def _fill_with_zeros(self, tile: Operand) -> None:
        """Have the fetch of a tile store zeros where the sum has ended, in place of skipping those elements."""
        context, buffer, depth = self.context, tile.buffer, self.product.loops[2].loop_var
        problem = self.refuse(f"the sum has a tail, so {buffer.name} must be fetched by one stage for this one alone")
        stores = [s for s in statements(self.func.body) if isinstance(s, ir.BufferStore) and s.buffer is buffer]
        uses = [access for access in accesses(self.func.body, into_blocks=True) if access.buffer is buffer]
        place = self.places[id(stores[0])] if len(stores) == 1 else None
        if place is None or place.realize is None or len(uses) != 2:
            raise problem
        if (nest := only_store(place.realize, self.places[id(place.realize)])) is None or nest.loops:
            raise problem
        step = nest.store.indices[tile.depth_axis] - tile.origin[tile.depth_axis].to_expr()
        wanted = context.simplify(substitute(op.conjunction(self.in_sum), {depth: step.astype(depth.dtype)}))
        with context.given(wanted):
            kept = [term for term in nest.conditions if not context.can_prove(term)]
        # What else limits the fetch must be the same in every step, or it could skip some of the zeros.
        around = {loop.loop_var for loop in self.places[id(self.marked)].loops}
        steps = variables(*self.in_sum) & around
        limits = [*kept, *terms_of(self.places[id(place.realize)].conditions), *(loop.range for loop in place.loops)]
        if steps & variables(*limits) or (variables(wanted) & around) - {loop.loop_var for loop in place.loops}:
            raise problem
        with context.scope():
            for loop in place.loops:
                context.enter_loop(loop.loop_var, loop.min, loop.extent)
            with context.given(op.conjunction(kept)):
                inside = nest.store.indices[tile.depth_axis] < buffer.shape[tile.depth_axis]
                kept += [] if context.can_prove(inside) else [inside]
        store = nest.store.replace(value=op.if_then_else(wanted, nest.store.value, ir.const(0, buffer.dtype)))
        fetch = ir.scope_block(nest.name, ir.guarded(op.conjunction(map(op.likely, kept)), store))
        self.edits[id(place.realize)] = lambda _: fetch

    def _spread(self, store: ir.BufferStore, place: Place, depth: int) -> None:
        """Have each thread do a store for the sums that it holds. `depth` loops stand outside the sums."""
        context, product, total = self.context, self.product, self.product.total
        name, axes = stage_name(store, place), (product.row_axis, product.column_axis)
        uses = [use for use in find(place.resolved(store), _ACCESSES) if use.buffer is total]
        at: Any = [[getattr(context.linear(use.indices[axis]).atom, "expr", None) for axis in axes] for use in uses]
        (row, column), own = at[0], set(at[0])
        top = next((loop for loop in place.loops[depth:] if loop.loop_var in own), None)
        nest = top and only_store(top, self.places[id(top)])
        if (
            not nest
            or len(own) != 2
            or {loop.loop_var for loop in nest.loops} != own
            or any(other[0] is not row or other[1] is not column for other in at)
            or any(map(thread_tag, (*place.loops[depth:], *nest.loops)))
        ):
            raise self.refuse(f"{name} must go over its tile by two plain loops, one for rows and one for columns")
        store, reads = nest.store, {load.buffer for load in find(nest.store, ir.BufferLoad)}
        if store.buffer is not total and (
            store.buffer.scope() == "local" or store.buffer in reads or not own <= variables(*store.indices)
        ):
            raise self.refuse(f"{name} must store one element for each sum, and not in local memory; inline it")
        guards = list(nest.conditions)
        for loop in nest.loops:
            var, extent = loop.loop_var, total.shape[axes[loop.loop_var is column]]
            guards += [] if ir.is_const(loop.min, 0) else [var >= loop.min]
            guards += [] if context.equal(loop.min + loop.extent, extent) else [var < loop.min + loop.extent]
        renamed = {loop.loop_var: var.astype(loop.loop_var.dtype) for loop, var in zip(product.loops, at[0])}
        if store.buffer is total and not reads:  # sums past a tail are updated too, so they start like the others
            with context.given(substitute(op.conjunction(self.in_tile), renamed)):
                guards = [guard for guard in guards if not context.can_prove(guard)]
        if total in reads:
            with context.given(op.conjunction([*terms_of(place.conditions), *guards])):
                if unmet := [term for term in self.in_tile if not context.can_prove(substitute(term, renamed))]:
                    raise self.refuse(f"{name} reads sums for which {unmet[0]!r} may not hold")

        def body(i: ir.Expr, j: ir.Expr, indices: list[ir.Expr]) -> ir.Stmt:
            def held(item: Any) -> Any:
                is_sum = isinstance(item, _ACCESSES) and item.buffer is total
                return item.replace(buffer=self.fragments.sums, indices=indices) if is_sum else item

            guarded = ir.guarded(op.conjunction(guards), rewrite(store, held))
            return ir.scope_block(name, substitute(guarded, {row: i.astype(row.dtype), column: j.astype(column.dtype)}))

        self.edits[id(top)] = lambda _: self.fragments.each(body, in_pairs=store.buffer is not total)

    def result(self) -> ir.PrimFunc:
        product, fragments = self.product, self.fragments
        blocks = (stmt for stmt in statements(self.func.body) if isinstance(stmt, ir.Block))
        if (owner := next((block for block in blocks if product.total in block.alloc_buffers), None)) is None:
            raise self.refuse(f"{product.total.name} must be allocated by this function")
        depth = len(self.places[id(owner)].loops)
        if any(map(thread_tag, self.places[id(self.marked)].loops[depth:])):
            raise self.refuse("compute it at the innermost loop that is bound to blockIdx")
        for stmt in statements(owner, lambda stmt: stmt is not self.marked):
            place = self.places[id(stmt)]
            parts = [part for part in stmt.children() if isinstance(part, ir.Expr)]
            loads = {load.buffer for part in parts for load in find(part, ir.BufferLoad)}
            if not isinstance(stmt, ir.BufferStore):
                if product.total in loads or product.total.data in variables(*parts):
                    raise self.refuse("its sums can be used only in the value of a store")
            elif product.total in (stmt.buffer, *loads):
                self._spread(stmt, place, depth)
            elif stmt.buffer.scope() != "local" and not any(map(thread_tag, place.loops[depth:])):
                raise self.refuse(
                    f"bind a loop of {stage_name(stmt, place)}, of {self.warps * WARP} steps, to threadIdx.x"
                )
        for loop in statements(owner):
            if isinstance(loop, ir.For) and thread_tag(loop):
                if thread_tag(loop) != "threadIdx.x" or not self.context.can_prove(loop.extent <= self.warps * WARP):
                    raise self.refuse(
                        f"its block has {self.warps * WARP} threads along threadIdx.x, "
                        f"but loop {loop.loop_var.name} binds {loop.extent!r} to {thread_tag(loop)}"
                    )
        tiles = {tile.buffer: tile for tile in (product.left, product.right)}
        if self.in_sum and len(tiles) == 1:
            raise self.refuse("the sum has a tail, so each factor needs a tile of its own")
        for tile in tiles.values() if self.in_sum else ():
            self._fill_with_zeros(tile)

        def in_threads(block: ir.Block) -> ir.Block:
            body = ir.scope_block(product.name, block.body, [fragments.sums])
            loop = bound_loop(fragments.thread, self.warps * WARP, "threadIdx.x", body)
            return block.replace(body=loop, alloc_buffers=[b for b in block.alloc_buffers if b is not product.total])

        self.edits[id(self.marked)] = lambda _: ir.guarded(op.conjunction(self.uniform), fragments.update())
        self.edits[id(owner)] = in_threads
        body = rewrite_statements(self.func.body, self.edits)
        return self.func.with_body(_with_swizzled(body, [buffer for buffer in tiles if can_swizzle(buffer)]))


def _with_swizzled(body: ir.Stmt, tiles: list[ir.Buffer]) -> ir.Stmt:
    flat = {tile: tile.replace(shape=[tile.size()]) for tile in tiles}

    def step(item: Any) -> Any:
        if isinstance(item, _ACCESSES) and item.buffer in flat:
            return item.replace(buffer=flat[item.buffer], indices=[swizzled(item.buffer, item.indices)])
        if isinstance(item, ir.BufferRegion) and item.buffer in flat:
            return ir.BufferRegion.whole(flat[item.buffer])
        if isinstance(item, ir.Block) and not flat.keys().isdisjoint(item.alloc_buffers):
            return item.replace(alloc_buffers=[flat.get(buffer, buffer) for buffer in item.alloc_buffers])
        return item

    return rewrite(body, step)


def lower_tensor_cores(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    while options.gpu and (marks := [stmt for stmt in statements(func.body) if _warps(stmt) is not None]):
        func = _Spreader(func, marks[0], options.gpu).result()
    return func
