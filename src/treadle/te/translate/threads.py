"""Stages whose loops are bound to GPU threads: what is refused, and reductions across threads.

for k0:                                   for k1 in threadIdx.x:
  for k1 in threadIdx.x:          ->        acc = 0
    B[i] += A[i, k0 * 32 + k1]              for k0: acc += A[i, k0 * 32 + k1]
                                            acc = the sum of all threads' acc
                                            if k1 == 0: B[i] = acc
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from treadle import ir
from treadle.analysis.threads import all_reduce, is_thread, is_virtual
from treadle.ir import op
from treadle.ir.intrinsics import PURE
from treadle.ir.traverse import find, substitute, variables
from treadle.te.commuting import commutes
from treadle.te.reducer import combine
from treadle.te.stage import Stage
from treadle.te.translate.nest import Nest, Place
from treadle.te.translate.plan import Guard, Loop, Plan, enter


def reducing_threads(plan: Plan) -> list[Loop]:
    return [loop for loop in plan.loops if loop.thread and loop.reduces]


def check_bindings(plan: Plan) -> None:
    stage, seen = plan.stage, dict[str, Loop]()
    for loop in (loop for loop in plan.loops if loop.thread):
        tag, thread = loop.thread, stage.attr(loop.axis).bind_thread
        what = f"loop {loop.var.name} is bound to {tag}"
        if not is_virtual(tag) and seen.setdefault(tag, loop) is not loop:
            raise stage.refuse(f"{what}, and so is {seen[tag].var.name}; fuse them, or use another thread axis")
        if loop.axis.iter_type == ir.IterVar.Ordered:
            raise stage.refuse(f"{what}, but the steps of a scan depend on one another")
        if loop.reduces and not is_thread(tag):
            raise stage.refuse(f"the reduction {what}, but only threadIdx can reduce; make it spatial with rfactor")
        if plan.mixes_axes:
            raise stage.refuse(f"{what}, which cannot be once a spatial and a reduction axis are fused")
        if loop.extent.terms and (is_thread(tag) or is_virtual(tag)):
            raise stage.refuse(f"{what}, which needs a constant extent, not {loop.extent!r}; split it by a constant")
        declared = None if thread is None else thread.dom
        if declared is not None and (plan.context.linear(declared.extent) - loop.extent).value:
            raise stage.refuse(f"{what}, declared with the extent {declared.extent!r}, but has {loop.extent!r} steps")


def _thread_var(plan: Plan, loop: Loop) -> ir.Var | None:
    threads = (stage.attr(loop.axis).bind_thread for stage in plan.graph.stages)
    return next((thread.var for thread in threads if thread is not None), None)


def check_store_predicate(plan: Plan) -> None:
    """Refuse a predicate unless some thread that holds each element is known to store it."""
    predicate, context = plan.stage.store_predicate, plan.context
    if predicate is None:
        return
    values = {loop.axis.var: loop.value for loop in (*plan.path, *plan.loops)} | plan.values
    for loop in (loop for loop in (*plan.path, *plan.loops) if loop.thread):
        named = (var for var in variables(predicate) if var.name == loop.thread or var is _thread_var(plan, loop))
        values.update(dict.fromkeys(named, loop.value))
    # Threads that reduce together hold the same result, so it is enough that the first or the last would store it.
    ends = [
        {loop.var: ir.const(last * (loop.extent.const - 1), loop.var.dtype) for loop in reducing_threads(plan)}
        for last in (0, 1)
    ]
    stores = substitute(predicate, {var: x.to_expr(var.dtype) for var, x in values.items()})
    with context.scope():
        enter(context, [*plan.path, *plan.loops])
        for guard in plan.guards:
            context.assume(guard.form)
        if not any(context.can_prove(substitute(stores, end)) for end in ends):
            raise plan.stage.refuse(
                f"its store predicate {predicate!r} could leave elements unwritten; "
                "put the condition into the definition, with te.if_then_else"
            )


def _can_overrun(plan: Plan, guards: Sequence[Guard], plans: Mapping[Stage, Plan]) -> bool:
    """Whether, under only these guards, the stage does nothing but arithmetic on floats from within on-chip tiles."""
    context, parts = plan.context, [plan.graph.inlined(body) for body in plan.op.body]
    if any(call.op.name not in PURE for part in parts for call in find(part, ir.Call)):
        return False
    with context.scope():
        enter(context, [*plan.path, *plan.loops])
        for guard in guards:
            context.assume(guard.form)
        for load, _ in plan.reads():
            source = None if plan.graph.is_input(load.producer.op) else plans.get(plan.graph.stage_of(load.producer))
            if (
                source is None
                or not source.path
                or source.scope not in ("shared", "local")
                or "float" not in load.dtype
            ):
                return False
            indices = (context.substitute(context.linear(index), plan.values) for index in load.indices)
            if not all(
                context.proves(at - x.low) and context.proves(x.high - at) for at, x in zip(indices, source.box)
            ):
                return False
    return True


def drop_idle_guards(plans: Mapping[Stage, Plan]) -> None:
    """Let a thread fill its whole local tile, past a tail too. Nothing uses those elements, and tests cost more."""
    for plan in plans.values():
        is_own = plan.scope == "local" and any(is_thread(loop.thread) for loop in plan.path)
        if is_own and plan.guards and not (plan.is_ragged or plan.panels or plan.stage.store_predicate is not None):
            guards = plan.guards_for(plan.box_limits)
            if len(guards) < len(plan.guards) and _can_overrun(plan, guards, plans):
                plan.guards = guards


def reduced_across_threads(nest: Nest, reduction: ir.Reduce) -> ir.Stmt:
    plan, stage = nest.plan, nest.stage
    threads, depth = reducing_threads(plan), plan.first_reduction_depth
    request = f"binding {threads[0].var.name} to {threads[0].thread}"
    if not commutes(reduction.combiner):
        raise stage.refuse(
            f"{request} combines partial results in any order, but its reducer is not known to be commutative and "
            "associative with a neutral identity; one that picks a position must break ties by that position"
        )
    if inner := [loop for loop in plan.loops[depth:] if not loop.reduces and (loop.thread or not loop.is_unit)]:
        raise stage.refuse(f"{request} needs the spatial loop {inner[0].var.name} outside the reduction; reorder them")
    if stage.accumulator is not None or depth < nest.borrowed:
        raise stage.refuse(f"{request} cannot be combined with accumulate, or with compute_with inside the reduction")
    combiner, guards = reduction.combiner, nest.spatial_guards()
    buffers = nest.accumulators(reduction, [ir.ONE])
    places: list[Place] = [(buffer, [ir.ZERO]) for buffer in buffers]
    update = nest.update(reduction, places, nest.terms(reduction), (guard.form for guard in plan.guards))

    totals: list[ir.Expr] = [ir.BufferLoad(*place) for place in places]
    if reduction.init:
        totals = combine(combiner, [nest.resolved(x) for x in reduction.init], totals)
    # Every thread has the result. Each keeps its own copy of a local one, and the first stores any other.
    is_first = op.conjunction(loop.var.equal(0) for loop in threads if nest.buffers[0].scope() != "local")
    store = nest.block(f"{nest.name}.store", guards, nest.outputs, nest.results(totals))
    nest.hoisted = threads
    steps = [
        nest.block(f"{nest.name}.init", (), places, [nest.resolved(x) for x in combiner.identity_element]),
        nest.main_nest(depth, len(plan.loops), update),
        all_reduce(nest.name, combiner, buffers, {loop.thread: loop.extent.const for loop in threads}),
        ir.guarded(is_first, store),
    ]
    nest.hoisted = []
    body: ir.Stmt = ir.scope_block(f"{nest.name}.threads", ir.sequence(steps), buffers)
    for loop in reversed(threads):
        body = nest.loop(loop, body)
    return nest.main_nest(0, depth, body)
