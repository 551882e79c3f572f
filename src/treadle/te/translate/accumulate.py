"""A reduction through a local accumulator.

    for k0:                              for k0:
      for k1:                              acc[i, j] = 0
        for i, j:                  ->      for k1:
          C[i, j] += A[..] * B[..]           for i, j: acc[i, j] += A[..] * B[..]
                                           C[i, j] = acc[i, j] if k0 == 0 else C[i, j] + acc[i, j]

The last store applies the epilogue, if a reduction has been inlined into the stage. Lanes of the
accumulator past a tail are computed from zeros and never stored, so updating it needs no mask. If the epilogue
needs the reduction only under a condition, the steps are skipped where that fails. A long epilogue is written for one
row of the tile only, and loops over a copy of the results.

Compensated, `k0` adds to scratch arrays by Kahan's method, and `C` is stored once, after it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir
from treadle.arith.linear import Linear
from treadle.ir import ForKind, op
from treadle.ir.intrinsics import BINARY_MATH, UNARY_MATH, isfinite
from treadle.ir.traverse import pre_order, replace_nodes, substitute, variables
from treadle.te.reducer import combine, condition_for_reduction, is_float_sum
from treadle.te.translate.nest import Nest, Place
from treadle.te.translate.plan import Loop

#: An epilogue of so many operations is long. So is one that calls a maths function.
LONG_EPILOGUE = 8
#: After so many steps, copying the results costs next to nothing.
LONG_BLOCK = 128
_MATH = {f"tir.{name}" for name in (*UNARY_MATH, *BINARY_MATH)}


def _is_long(epilogue: ir.Expr) -> bool:
    parts = pre_order(epilogue, lambda x: type(x) not in (ir.ProducerLoad, ir.Reduce))
    steps = [x for x in parts if isinstance(x, ir.BinaryOp | ir.Select | ir.Cast | ir.Call)]
    return len(steps) >= LONG_EPILOGUE or any(type(x) is ir.Call and x.op.name in _MATH for x in steps)


def _masked(value: ir.Expr, nest: Nest, lane: Loop, masks: Sequence[Linear]) -> ir.Expr:
    """`value`, with each part that could read memory for a lane past the tail giving zero there."""

    def is_risky(part: Any) -> bool:
        return (
            type(part) in (ir.ProducerLoad, ir.And, ir.Or)
            or op.is_choice(part)
            or ir.is_call(part, "tir.checked_index")
        )

    parts = [p for p in pre_order(value, lambda p: not is_risky(p)) if is_risky(p) and lane.var in variables(p)]
    wanted = nest.condition(masks)
    return replace_nodes(value, {id(part): op.if_then_else(wanted, part, ir.const(0, part.dtype)) for part in parts})


class _Accumulator:
    def __init__(self, nest: Nest, reduction: ir.Reduce) -> None:
        self.nest, self.plan, self.reduction = nest, nest.plan, reduction
        plan, stage = self.plan, nest.stage
        self.depth = plan.accumulator_depth or 0
        partial = plan.leaves_of(stage.accumulator.partial if stage.accumulator else ())
        inner = [loop for loop in plan.loops[self.depth :] if not loop.is_unit]
        self.outer = [loop for loop in plan.loops[: self.depth] if loop.reduces and not loop.is_unit]
        self.is_compensated = plan.is_compensated and plan.store_depth < self.depth
        self.spatial = [loop for loop in inner if not loop.reduces]
        self.partial = [loop for loop in inner if loop.reduces and loop.axis in partial and loop.extent.value != 0]
        self.dims = [loop for loop in inner if not loop.reduces or loop in self.partial]
        self._check(inner)
        shape = [loop.extent.to_expr(loop.var.dtype) for loop in self.dims]
        self.buffers = nest.accumulators(reduction, shape)
        self.places: list[Place] = [(buffer, [loop.var for loop in self.dims]) for buffer in self.buffers]
        #: Whether a declared initial value joins at the end, because the accumulator starts more than once.
        self.restarts = bool(self.outer or self.partial or self.is_compensated)

    def _check(self, inner: Sequence[Loop]) -> None:
        plan, stage = self.plan, self.nest.stage
        if plan.mixes_axes:
            raise stage.refuse("an accumulator cannot be used once a spatial and a reduction axis are fused")
        if self.outer or self.partial:
            stage.require_factoring("this accumulator")
        own = {loop.var for loop in plan.loops}
        for loop in plan.loops:
            if (
                loop.reduces
                and self.nest.kind(loop) == ForKind.VECTORIZED
                and not loop.is_unit
                and loop.extent.value != 0
                and loop not in self.partial
            ):
                raise stage.refuse(
                    f"the vectorised reduction loop {loop.var.name} must be a partial loop of the accumulator"
                )
        resuming = [] if self.is_compensated else self.outer
        for loop in (*self.partial, *resuming):
            if loop.extent.is_data or loop.extent.variables & own or (loop in self.partial and not loop.extent.value):
                raise stage.refuse(f"the accumulator needs a fixed extent for {loop.var.name}; split it by a constant")
        if resuming and plan.has_epilogue and [part.dtype for part in self.reduction.source] != [plan.op.body[0].dtype]:
            raise stage.refuse(
                f"its buffer cannot hold the running results between steps of {self.outer[0].var.name}; "
                "accumulate across the outermost reduction loop"
            )

    def _fill(self) -> list[ir.Stmt]:
        nest, reduction, guards = self.nest, self.reduction, self.plan.guards
        lanes = [loop for loop in self.spatial if nest.kind(loop) == ForKind.VECTORIZED]
        lane = lanes[-1] if lanes and not reduction.init and ir.is_const(reduction.condition, 1) else None
        whole, masks = nest.by_first_lane((guard for guard in guards if not guard.reduces), lane)
        start = reduction.init if reduction.init and not self.restarts else reduction.combiner.identity_element
        clear = nest.block(f"{nest.name}.init", whole, self.places, [nest.resolved(x) for x in start])
        source = nest.terms(reduction)
        if lane is not None and masks:
            source = [_masked(part, nest, lane, masks) for part in source]
        update = nest.update(
            reduction, self.places, source, [*whole, *(guard.form for guard in guards if guard.reduces)]
        )
        return [nest.side_nest(self.dims, clear, "init"), nest.main_nest(self.depth, len(self.plan.loops), update)]

    def _fold_partials(self) -> list[ir.Stmt]:
        """Combine the upper half of a partial dimension into its lower half until one entry is left."""
        nest, steps = self.nest, []
        remaining = list(self.dims)
        folded: dict[ir.Var, Any] = {}
        for loop in self.partial:
            count = loop.extent.const
            while count > 1:
                half = (count + 1) // 2
                low = [(buffer, [folded.get(var, var) for var in at]) for buffer, at in self.places]  # type: ignore[call-overload]
                running = [ir.BufferLoad(*place) for place in low]
                upper = [substitute(load, {loop.var: loop.var + half}) for load in running]
                body = nest.block(
                    f"{nest.name}.fold", nest.spatial_guards(), low, combine(self.reduction.combiner, running, upper)
                )
                full, loop.extent = loop.extent, Linear(None, count - half)
                body = substitute(body, {loop.var: ir.const(0, loop.var.dtype)}) if loop.is_unit else body
                steps.append(nest.side_nest(remaining, body, "fold"))
                loop.extent, count = full, half
            remaining.remove(loop)
            folded[loop.var] = ir.ZERO
        return steps

    def _folded(self) -> list[ir.Expr]:
        at = [ir.ZERO if loop in self.partial else loop.var for loop in self.dims]
        return [ir.BufferLoad(buffer, at) for buffer in self.buffers]

    def _totals(self, first: bool) -> list[ir.Expr]:
        nest, reduction, values = self.nest, self.reduction, self._folded()
        if not first:
            return combine(reduction.combiner, [ir.BufferLoad(*place) for place in nest.outputs], values)
        if reduction.init and self.restarts:
            return combine(reduction.combiner, [nest.resolved(x) for x in reduction.init], values)
        return values

    def _write(self, places: Sequence[Place], values: Sequence[ir.Expr], rolled: Sequence[Loop] = ()) -> ir.Stmt:
        store = self.nest.block(f"{self.nest.name}.store", self.nest.spatial_guards(), places, values)
        return self.nest.side_nest(self.spatial, store, "store", rolled)

    def _write_totals(
        self, places: Sequence[Place], finish: Callable[[list[ir.Expr]], list[ir.Expr]] = list
    ) -> ir.Stmt:
        first = self._write(places, finish(self._totals(True)))
        if not self.outer:
            return first
        is_first = op.conjunction(loop.var < 1 for loop in self.outer)
        return ir.IfThenElse(is_first, first, self._write(places, finish(self._totals(False))))

    def _rollable(self) -> list[Loop]:
        """The tile's loop over rows, unless those lie side by side and are to be transposed, or it is a GPU's."""
        nest, plan, kinds = self.nest, self.plan, list(map(self.nest.kind, self.spatial))
        if kinds[:1] != [ForKind.UNROLLED] or kinds[-1] != ForKind.VECTORIZED:
            return []
        is_apart = self.spatial[0].var not in variables(nest.outputs[0][1][-1])
        return self.spatial[:1] if is_apart and not any(loop.thread for loop in (*plan.path, *plan.loops)) else []

    def _copies(self) -> tuple[list[ir.Buffer], list[Place], list[ir.Expr]]:
        """Buffers in memory for the tile's results, which a rolled loop can index, with their places and values."""
        shape, at = [loop.extent.to_expr(loop.var.dtype) for loop in self.spatial], [loop.var for loop in self.spatial]
        held = [ir.decl_buffer(shape, own.dtype, f"{own.name}.done", scope="local") for own in self.buffers]
        return held, [(buffer, at) for buffer in held], [ir.BufferLoad(buffer, at) for buffer in held]

    def _finish(self) -> ir.Stmt:
        nest, plan = self.nest, self.plan
        if not (rolled := self._rollable()) or not _is_long(plan.graph.inlined(plan.op.body[0])):
            return self._write_totals(nest.outputs, nest.results)
        held, places, totals = self._copies()
        steps = [self._write_totals(places), self._write(nest.outputs, nest.results(totals), rolled)]
        return ir.scope_block(f"{nest.name}.finish", ir.sequence(steps), held)

    def _store_when_due(self) -> ir.Stmt:
        if not (self.outer and self.plan.has_epilogue):
            return self._finish()
        is_last = op.conjunction(loop.var >= (loop.extent - 1).to_expr(loop.var.dtype) for loop in self.outer)
        return ir.IfThenElse(is_last, self._finish(), self._write_totals(self.nest.outputs))

    def _tile(self, ending: ir.Stmt) -> ir.Stmt:
        body = ir.sequence([*self._fill(), *self._fold_partials(), ending])
        return ir.scope_block(f"{self.nest.name}.tile", body, self.buffers)

    def _compensated(self) -> ir.Stmt:
        nest, plan, reduction = self.nest, self.plan, self.reduction
        loops = [loop for loop in plan.loops[plan.store_depth :] if not loop.reduces and not loop.is_unit]
        shape, at = [loop.extent.to_expr(loop.var.dtype) for loop in loops], [loop.var for loop in loops]
        summed = [n for n, result in enumerate(reduction.combiner.result) if is_float_sum(result)]
        totals = [ir.decl_buffer(shape, part.dtype, f"{nest.name}.total") for part in reduction.source]
        errors = [ir.decl_buffer(shape, totals[n].dtype, f"{nest.name}.error") for n in summed]
        places, guards = [(buffer, at) for buffer in (*totals, *errors)], nest.spatial_guards()

        old: list[ir.Expr] = [ir.BufferLoad(buffer, at) for buffer in totals]
        rolled, (held, copies, copied) = self._rollable(), self._copies()
        inside = (loop.extent.value or LONG_BLOCK for loop in plan.loops[self.depth :] if loop.reduces)
        is_copied = bool(rolled) and math.prod(inside) >= LONG_BLOCK
        terms = copied if is_copied else self._folded()
        for n, error in zip(summed, errors):
            terms[n] = ir.Add(terms[n], ir.BufferLoad(error, at))
        new = combine(reduction.combiner, old, terms)
        for n in summed:
            lost = ir.Sub(terms[n], ir.Sub(new[n], old[n]))
            new.append(ir.Select(isfinite(new[n]), lost, ir.const(0, lost.dtype)))
        start = [nest.resolved(x) for x in reduction.init or reduction.combiner.identity_element]
        start += [ir.const(0, error.dtype) for error in errors]

        add = nest.side_nest(
            self.spatial, nest.block(f"{nest.name}.add", guards, places, new), "add", rolled * is_copied
        )
        if is_copied:
            add = ir.scope_block(f"{nest.name}.finish", ir.sequence([self._write(copies, self._folded()), add]), held)
        body = [
            nest.side_nest(loops, nest.block(f"{nest.name}.start", guards, places, start), "start", rolled),
            nest.main_nest(plan.store_depth, self.depth, self._tile(add)),
            nest.side_nest(
                loops, nest.block(f"{nest.name}.store", guards, nest.outputs, nest.results(old)), "store", rolled
            ),
        ]
        return ir.scope_block(f"{nest.name}.totals", ir.sequence(body), [*totals, *errors])

    def _where_needed(self, depth: int, steps: ir.Stmt) -> ir.Stmt:
        """The loops from `depth` in, under the epilogue's condition if that is the same for all of them."""
        plan, nest = self.plan, self.nest
        if (condition := condition_for_reduction(plan.op)) is None:
            return steps
        ranges = [(axis.var, axis.range) for axis in plan.op.axis if axis.var in variables(condition)]
        is_inside = [op.all_of(var >= own.min, var < own.min + own.extent) for var, own in ranges]
        is_needed = nest.resolved(op.if_then_else(op.conjunction(is_inside), condition, ir.FALSE))
        if not variables(is_needed).isdisjoint(loop.var for loop in plan.loops[depth:]):
            return steps
        fill = nest.block(f"{nest.name}.unneeded", nest.spatial_guards(), nest.outputs, plan.op.body[0].children()[2:])
        spatial = [loop for loop in plan.loops[depth:] if not loop.reduces]
        return ir.IfThenElse(is_needed, steps, nest.side_nest(spatial, fill, "unneeded"))

    def statement(self) -> ir.Stmt:
        depth = min(self.depth, self.plan.first_reduction_depth)
        if self.is_compensated:
            steps = self._compensated()
        else:
            steps = self.nest.main_nest(depth, self.depth, self._tile(self._store_when_due()))
        return self.nest.main_nest(0, depth, self._where_needed(depth, steps))


def accumulated(nest: Nest, reduction: ir.Reduce) -> ir.Stmt:
    return _Accumulator(nest, reduction).statement()
