"""Asks the cache, a line at a time, for what a later iteration of a loop will read."""

from __future__ import annotations

from treadle import ir
from treadle.arith.interval import hull
from treadle.arith.linear import constant
from treadle.ir.dtype import info
from treadle.te.stage import Prefetch
from treadle.te.translate.nest import Nest
from treadle.te.translate.pack import LINE_BYTES

#: Up to this many requests are written out; more stay a loop.
MAX_UNROLLED = 16


def add_prefetch(nest: Nest, request: Prefetch) -> None:
    plan, context, tensor = nest.plan, nest.context, request.tensor
    depth = nest.stage.depth_inside(request.loop)
    reads = [load for load, _ in plan.reads() if load.producer.same_as(tensor)]
    if tensor.op is nest.stage.origin_op:
        reads = [tensor(*plan.op.axis)]
    if not reads:
        raise nest.stage.refuse(f"it cannot prefetch {tensor.name}, which it neither writes nor reads from memory")
    reads = [load for load in reads if not any(context.linear(index).is_data for index in load.indices)] or reads
    loop = plan.loops[depth - 1]
    later = {loop.var: loop.value + context.linear(request.offset)}
    indices, counts = [], list[tuple[ir.Var, int]]()
    for at, intervals in enumerate(zip(*(plan.touched(load.indices, len(plan.path) + depth) for load in reads))):
        low, high = hull(context, intervals)
        span = None if low is None or high is None else (high - low).value
        if low is None or span is None:  # no box of a fixed size, so only where the iteration starts
            first = context.substitute(context.linear(reads[0].indices[at]), plan.values)
            low, span = context.substitute(first, {inner.var: constant(0) for inner in plan.loops[depth:]}), 0
        if low.is_data:
            raise nest.stage.refuse(f"it cannot prefetch {tensor.name}, whose index depends on data")
        step = max(1, LINE_BYTES // info(tensor.dtype).bytes) if at == tensor.ndim - 1 else 1
        counts.append((ir.Var(f"{tensor.name}.line", "int32"), span // step + 1))
        indices.append(context.substitute(low, later).to_expr() + counts[-1][0] * step)
    address = ir.Call("handle", "tir.address_of", [tensor(*indices), False])
    body: ir.Stmt = ir.Evaluate(ir.Call("int32", "tir.prefetch", [address]))
    total = 1
    for var, count in reversed(counts):
        total *= count
        body = ir.For(var, 0, count, ir.ForKind.UNROLLED if total <= MAX_UNROLLED else ir.ForKind.SERIAL, body)
    nest.before.setdefault(depth, []).append(body)
