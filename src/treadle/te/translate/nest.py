"""The loop nest of one stage, with the statements of other stages at the loops they are attached to."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.analysis.threads import bound_loop, is_virtual
from treadle.arith.interval import relax
from treadle.arith.linear import Linear, constant
from treadle.ir import ForKind, IterVar, op
from treadle.ir.traverse import find, replace_nodes, rewrite, substitute
from treadle.te.reducer import combine
from treadle.te.translate.masks import wanted_steps
from treadle.te.translate.plan import Guard, Loop, Plan

_KINDS = {
    IterVar.Unrolled: ForKind.UNROLLED,
    IterVar.Vectorized: ForKind.VECTORIZED,
    IterVar.Parallelized: ForKind.PARALLEL,
}

#: An element to store to.
Place = tuple[ir.Buffer, Sequence[ir.Expr]]


class Nest:
    """The parts from which a stage's statement is built.

    Expressions are written over the stage's axes; `resolved` turns them into expressions over its loops.
    """

    def __init__(self, plan: Plan, buffers: Sequence[ir.Buffer], origin: Sequence[ir.Expr]) -> None:
        self.buffers, self.origin = buffers, origin
        self.plan, self.context, self.stage = plan, plan.context, plan.stage
        self.name = plan.stage.origin_op.name
        #: For each depth: the statements that come first there, and the buffers that live there.
        self.before: dict[int, list[ir.Stmt]] = {}
        self.allocated: dict[int, list[ir.Buffer]] = {}
        #: Statements for the root of the function, each with the buffer that it fills.
        self.early: list[tuple[ir.Stmt, ir.Buffer]] = []
        #: How many of the first loops are a sibling's. What belongs in them is left in `before` for it to take.
        self.borrowed = 0
        #: Loops that `loop` leaves out, because they are put further out.
        self.hoisted: Sequence[Loop] = ()
        #: For each packed load, the read of its panel.
        self.packed: dict[int, ir.Expr] = {}
        self.axis_values = {var: value.to_expr(var.dtype) for var, value in plan.values.items()}
        masks = wanted_steps(plan.graph, plan.op) if self.stage.skips_masked else ()
        self.wanted = [self.context.substitute(form, plan.values) for form in masks]
        position = [axis.var - start for axis, start in zip(plan.op.axis, origin)]
        self.outputs: list[Place] = [(buffer, [self.resolved(index) for index in position]) for buffer in buffers]

    def resolved(self, x: Any) -> Any:
        return substitute(self.plan.graph.inlined(x), self.axis_values)

    def unpacked(self, x: ir.Expr) -> ir.Expr:
        """`x`, reading panels in place of packed tensors."""
        return replace_nodes(x, self.packed)

    def kind(self, loop: Loop) -> ForKind:
        return _KINDS.get(self.stage.attr(loop.axis).iter_type, ForKind.SERIAL)

    def condition(self, forms: Iterable[Linear]) -> ir.Expr:
        return op.conjunction(op.likely(self.context.not_negative(form)) for form in forms)

    def spatial_guards(self) -> list[Linear]:
        return [guard.form for guard in self.plan.guards if not guard.reduces]

    def by_first_lane(self, guards: Iterable[Guard], lane: Loop | None) -> tuple[list[Linear], list[Linear]]:
        """Guards that hold if any lane is wanted, and the masks that then say which lanes are."""
        whole, masks = [], []
        for form in (guard.form for guard in guards):
            if lane is not None and (form.coefficient(lane.var) or 0) < 0:
                masks.append(form)
                form = self.context.substitute(form, {lane.var: constant(0)})
            whole.append(form)
        return whole, masks

    def block(self, name: str, guards: Iterable[Linear], places: Sequence[Place], values: Sequence[ir.Expr]) -> ir.Stmt:
        """Store `values`, all of which are worked out before any is stored."""
        held = [ir.Var(f"v_{buffer.name}", value.dtype) for (buffer, _), value in zip(places, values)]
        stored = values if len(values) == 1 else held
        body = ir.sequence(ir.BufferStore(buffer, value, at) for (buffer, at), value in zip(places, stored))
        for var, value in zip(reversed(held), reversed(values)) if len(values) > 1 else ():
            body = ir.LetStmt(var, value, body)
        writes = [ir.BufferRegion.point(*place) for place in places]
        return ir.BlockRealize((), self.condition(guards), ir.Block((), (), writes, name, body))

    def _extent(self, loop: Loop, enclosing: Sequence[Loop]) -> ir.Expr:
        inner = {other.var for other in self.plan.loops} - {other.var for other in enclosing}
        if late := loop.extent.variables & inner:
            raise self.stage.refuse(
                f"the range of {loop.var.name} depends on {min(v.name for v in late)}, which must stay outside it"
            )
        extent = loop.extent.to_expr(loop.var.dtype)
        if loop.extent.is_data:  # it reads memory, which a point past a tail must not
            valid = [guard.form for guard in self.plan.guards if guard.form.variables.isdisjoint(inner)]
            extent = op.if_then_else(self.condition(valid), extent, 0)
        return extent

    def loop(self, loop: Loop, body: ir.Stmt) -> ir.Stmt:
        attr, kind = self.stage.attr(loop.axis), self.kind(loop)
        if loop in self.hoisted or (loop.is_unit and is_virtual(loop.thread)):
            return body
        if loop.thread:  # even one of a single step, since it may be what launches the kernel
            extent = self._extent(loop, self.plan.loops[: self.plan.loops.index(loop)])
            return bound_loop(loop.var, extent, loop.thread, body)
        if kind in (ForKind.VECTORIZED, ForKind.UNROLLED) and loop.extent.terms:
            raise self.stage.refuse(
                f"loop {loop.var.name} has the extent {loop.extent!r}, so it cannot be {kind.name.lower()}; "
                "split it by a constant first"
            )
        if not loop.is_unit:
            extent = self._extent(loop, self.plan.loops[: self.plan.loops.index(loop)])
            notes: dict[str, Any] = {} if attr.tail == "peel" else {"tail": attr.tail}
            notes |= {"pipeline": loop.pipeline} if loop.pipeline > 1 else {}
            body = ir.For(loop.var, 0, extent, kind, body, None, notes)
        return body

    def side_nest(self, loops: Sequence[Loop], body: ir.Stmt, suffix: str, rolled: Sequence[Loop] = ()) -> ir.Stmt:
        """A second nest over some of the loops, under new names and with nothing attached. `rolled` ones are serial."""
        for loop in reversed(loops):
            body = self.loop(loop, body)
            body = body.replace(kind=ForKind.SERIAL) if loop in rolled else body
        return renamed(body, {loop.var: loop.var.fresh(f"{loop.var.name}.{suffix}") for loop in loops})

    def main_nest(self, begin: int, end: int, body: ir.Stmt) -> ir.Stmt:
        """The loops from depth `begin` to `end` around `body`, with what is attached inside them."""
        for depth in range(end, max(begin, self.borrowed), -1):
            loop = self.plan.loops[depth - 1]
            body = self.with_pragmas([loop], self.loop(loop, self._if_wanted(depth, self.opened(depth, body))))
        return body

    def _if_wanted(self, depth: int, step: ir.Stmt) -> ir.Stmt:
        """A step of the loop that ends at `depth`, which is left out if a mask hides all of it."""
        plan, loop = self.plan, self.plan.loops[depth - 1]
        if not (self.wanted and loop.reduces and depth > plan.store_depth and self.kind(loop) == ForKind.SERIAL):
            return step
        inner = {own.var: own.interval for own in plan.loops[depth:]}
        ends = (relax(self.context, form, inner).high for form in self.wanted)
        return ir.guarded(op.conjunction(self.context.not_negative(end) for end in ends if end is not None), step)

    def with_pragmas(self, loops: Sequence[Loop], body: ir.Stmt) -> ir.Stmt:
        """`body` under the pragmas of these loops."""
        for loop in reversed(loops):
            attr = self.stage.attr(loop.axis)
            for key, value in zip(reversed(attr.pragma_keys), reversed(attr.pragma_values)):
                body = ir.AttrStmt(loop.var.name, f"pragma_{key.value}", value, body)
        return body

    def opened(self, depth: int, body: ir.Stmt) -> ir.Stmt:
        """`body` after the statements attached at `depth`, inside the scope of their buffers."""
        body = ir.sequence([*self.before.get(depth, ()), body])
        return ir.scope_block(f"{self.name}.scope", body, self.allocated[depth]) if depth in self.allocated else body

    def elementwise(self) -> ir.Stmt:
        values = [self.resolved(self.unpacked(body)) for body in self.plan.op.body]
        store = self.block(self.name, self.spatial_guards(), self.outputs, values)
        return self.main_nest(0, len(self.plan.loops), store)

    def accumulators(self, reduction: ir.Reduce, shape: Sequence[ir.Expr]) -> list[ir.Buffer]:
        """A local buffer for each running value of the reduction."""
        is_tuple = len(reduction.source) > 1
        return [
            ir.decl_buffer(shape, part.dtype, f"{self.name}.acc" + f".v{at}" * is_tuple, scope="local")
            for at, part in enumerate(reduction.source)
        ]

    def terms(self, reduction: ir.Reduce) -> list[ir.Expr]:
        """What one step of the reduction takes in."""
        return [self.resolved(self.unpacked(part)) for part in reduction.source]

    def results(self, totals: Sequence[ir.Expr]) -> list[ir.Expr]:
        """What the stage stores once its reduction has come to `totals`: those, or its epilogue of them."""
        return [
            self.resolved(replace_nodes(body, {id(part): totals[part.value_index] for part in find(body, ir.Reduce)}))
            for body in self.plan.op.body
        ]

    def update(
        self, reduction: ir.Reduce, places: Sequence[Place], source: Sequence[ir.Expr], guards: Iterable[Linear]
    ) -> ir.Stmt:
        """One step of the reduction."""
        values = combine(reduction.combiner, [ir.BufferLoad(*place) for place in places], source)
        step: Any = self.block(self.name, guards, places, values)
        return step.replace(predicate=op.logical_and(step.predicate, self.resolved(reduction.condition)))

    def reduction_in_place(self, reduction: ir.Reduce) -> ir.Stmt:
        """Initialise the outputs just outside the first reduction loop, then update them."""
        plan = self.plan
        elements = {part.value_index: place for part, place in zip(plan.op.body, self.outputs)}  # type: ignore[attr-defined]
        places = [elements[at] for at in range(len(reduction.source))]
        start = reduction.init or reduction.combiner.identity_element
        update = self.update(reduction, places, self.terms(reduction), (guard.form for guard in plan.guards))
        depth = 0 if plan.mixes_axes else plan.first_reduction_depth
        if plan.mixes_axes:
            init = self._initialise_box([buffer for buffer, _ in places], start)
        else:
            store = self.block(f"{self.name}.init", self.spatial_guards(), places, [self.resolved(x) for x in start])
            init = self.side_nest([loop for loop in plan.loops[depth:] if not loop.reduces], store, "init")
        return self.initialised(depth, init, self.main_nest(depth, len(plan.loops), update))

    def initialised(self, depth: int, init: ir.Stmt, steps: ir.Stmt) -> ir.Stmt:
        """The first `depth` loops around the start of a reduction and its steps."""
        if depth < self.borrowed:
            self.before.setdefault(depth, []).append(init)
            return steps
        return self.main_nest(0, depth, ir.sequence([init, steps]))

    def take_in(self, guest: Nest, statement: ir.Stmt) -> dict[ir.Var, ir.Expr]:
        """Put a stage that has borrowed some of these loops into them, and give the values of its variables."""
        guest.before.setdefault(guest.borrowed, []).append(statement)
        for depth in range(guest.borrowed + 1):
            self.before.setdefault(depth, []).extend(guest.before.get(depth, ()))
            if depth in guest.allocated:
                self.allocated.setdefault(depth, []).extend(guest.allocated[depth])
        pairs = zip(guest.plan.loops[: guest.borrowed], self.plan.loops)
        return {own.var: host.value.to_expr(own.var.dtype) for own, host in pairs}

    def _initialise_box(self, buffers: Sequence[ir.Buffer], start: Sequence[ir.Expr]) -> ir.Stmt:
        """Plain loops over the stage's box, for when no scheduled loop is purely spatial."""
        plan, context = self.plan, self.context
        counters = [axis.var.fresh(f"{axis.var.name}.init") for axis in plan.op.axis]
        points = [extent.low + context.linear(var) for extent, var in zip(plan.box, counters)]
        guards = [
            form for at, (low, high) in zip(points, plan.graph.domain[self.stage]) for form in (at - low, high - at)
        ]
        values = {axis.var: at.to_expr(axis.var.dtype) for axis, at in zip(plan.op.axis, points)}
        first = [substitute(plan.graph.inlined(x), values) for x in start]
        position = [
            (at - context.linear(low)).to_expr(var.dtype) for at, low, var in zip(points, self.origin, counters)
        ]
        body = self.block(f"{self.name}.init", guards, [(buffer, position) for buffer in buffers], first)
        for var, extent in zip(reversed(counters), reversed(plan.box)):
            body = ir.For(var, 0, extent.size.to_expr(var.dtype), ForKind.SERIAL, body)
        return body


def renamed(body: ir.Stmt, new: Mapping[ir.Var, ir.Var]) -> ir.Stmt:
    """`body` with other variables for some of its loops."""

    def step(item: Any) -> Any:
        if type(item) is ir.For and item.loop_var in new:
            return item.replace(loop_var=new[item.loop_var])
        return new.get(item, item) if isinstance(item, ir.Var) else item

    return rewrite(body, step) if new else body
