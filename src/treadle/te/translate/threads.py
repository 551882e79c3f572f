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
from treadle.ir.traverse import find, replace_nodes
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
    buffers = [
        ir.decl_buffer([1], part.dtype, f"{nest.name}.acc" + f".v{at}" * (len(reduction.source) > 1), scope="local")
        for at, part in enumerate(reduction.source)
    ]
    places: list[Place] = [(buffer, [ir.ZERO]) for buffer in buffers]
    source = [nest.resolved(nest.unpacked(part)) for part in reduction.source]
    update = nest.update(reduction, places, source, (guard.form for guard in plan.guards))

    totals: list[ir.Expr] = [ir.BufferLoad(*place) for place in places]
    if reduction.init:
        totals = combine(combiner, [nest.resolved(x) for x in reduction.init], totals)
    values = [
        nest.resolved(replace_nodes(body, {id(part): totals[part.value_index] for part in find(body, ir.Reduce)}))
        for body in plan.op.body
    ]
    # Every thread has the result. Each keeps its own copy of a local one, and the first stores any other.
    is_first = op.conjunction(loop.var.equal(0) for loop in threads if nest.buffers[0].scope() != "local")
    store = nest.block(f"{nest.name}.store", guards, nest.outputs, values)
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
