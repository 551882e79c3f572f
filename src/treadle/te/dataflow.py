"""The schedule steps that change what stages compute: caches, factored reductions, fused epilogues.

Each function returns new operations and changes nothing. Bodies always read a stage through its original
tensors, so rewriting one stage never touches its readers.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.analysis.bounds import is_in_range
from treadle.arith.linear import Linear, constant, leaf
from treadle.arith.simplify import Simplifier
from treadle.ir import IterVar, op
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import is_pure, rewrite, substitute, variables
from treadle.te.declare import spatial_axis
from treadle.te.intrin import TensorComputeOp
from treadle.te.relations import Values, extents_down, leaves_below, overrun, values_down, values_up
from treadle.te.stage import Stage
from treadle.te.tensor import ComputeOp, Tensor
from treadle.te.wide import counter_type


def compute_op(stage: Stage, request: str) -> ComputeOp:
    if isinstance(stage.op, TensorComputeOp):
        raise stage.refuse(f"{request} cannot rewrite a call of an intrinsic")
    if not isinstance(stage.op, ComputeOp):
        raise stage.refuse(f"{request} needs a te.compute stage")
    return stage.op


def redirected(reader: Any, source: Tensor, copy: Tensor) -> ComputeOp:
    """`reader`, reading `copy` in place of `source`."""

    def step(item: Any) -> Any:
        return copy(*item.indices) if type(item) is ir.ProducerLoad and item.producer.same_as(source) else item

    if isinstance(reader, TensorComputeOp):
        reader = reader.replace(call=rewrite(reader.call, step))
    return reader.replace(body=reader.map_body(lambda body: rewrite(body, step)))


def declared_extents(stage: Stage) -> tuple[Simplifier, Values]:
    """The extent of each of the stage's axes when it computes its whole shape."""
    definition, context = compute_op(stage, "a loop"), Simplifier()
    context.assume_sizes(definition.output_shape(0))
    roots = {axis: context.linear(axis.range.extent) for axis in (*definition.axis, *definition.reduce_axis)}
    return context, extents_down(context, stage.relations, roots)


def _in_terms_of(
    stage: Stage, context: Simplifier, extents: Values, new: dict[IterVar, IterVar]
) -> tuple[dict[ir.Var, ir.Expr], ir.Expr]:
    """The root axes as expressions of `new` axes, which stand for some leaves, and where those are in range."""
    values = values_up(context, stage.relations, extents, {old: leaf(axis.var) for old, axis in new.items()})
    roots = {
        axis.var: axis.range.min + value.to_expr(axis.var.dtype)
        for axis, value in values.items()
        if axis.dom is not None
    }
    loose = [axis for axis in overrun(context, stage.relations, extents) if axis in values]
    return roots, op.conjunction(context.not_negative(extents[axis] - 1 - values[axis]) for axis in loose)


def _axis_like(axis: IterVar, extents: Mapping[IterVar, Linear], name: str, iter_type: int) -> IterVar:
    dtype = counter_type(axis.var.dtype, extents.values())
    return IterVar(ir.Range(extents[axis].to_expr(dtype)), ir.Var(name, dtype), iter_type)


def _require_unmixed(stage: Stage, definition: ComputeOp, request: str) -> None:
    if mixed := leaves_below(stage.relations, definition.axis) & leaves_below(stage.relations, definition.reduce_axis):
        raise stage.refuse(
            f"{request} must come before a spatial and a reduction axis are fused, as in {mixed.pop().var.name}"
        )


def _cached_call(old: TensorComputeOp, scope: str) -> tuple[ComputeOp, ComputeOp]:
    """The intrinsic writes whole tiles, so its cache keeps the tensor's own layout."""
    axes = [spatial_axis(axis.range.extent, f"{axis.var.name}.c") for axis in old.axis]
    fresh = {axis.var: own.var.astype(axis.var.dtype) for axis, own in zip(old.axis, axes)}
    body = old.map_body(lambda own: substitute(own, fresh))
    cache = old.replace(name=f"{old.name}.{scope}", axis=axes, body=body, call=substitute(old.call, fresh))
    return cache, ComputeOp(old.name, old.tag, old.attrs, old.axis, [own(*old.axis) for own in cache.outputs()])


def write_cache(stage: Stage, scope: str) -> tuple[ComputeOp, ComputeOp]:
    """The cache, laid out by the stage's present spatial loops, and the copy out of it."""
    if isinstance(stage.op, TensorComputeOp):
        return _cached_call(stage.op, scope)
    old = compute_op(stage, "cache_write")
    _require_unmixed(stage, old, "cache_write")
    context, extents = declared_extents(stage)
    spatial = [axis for axis in stage.leaf_iter_vars if axis.iter_type == IterVar.DataPar]
    new = {axis: _axis_like(axis, extents, f"{axis.var.name}.c", IterVar.DataPar) for axis in spatial}
    roots, in_range = _in_terms_of(stage, context, extents, new)
    if not ir.is_const(in_range, 1) and old.reduction is not None and type(old.body[0]) is not ir.Reduce:
        raise stage.refuse("cache_write must come before a split with a tail, once a reduction is inlined here")

    def moved(body: Any) -> ir.Expr:
        body = substitute(body, roots)
        if type(body) is not ir.Reduce:
            return op.if_then_else(in_range, body, ir.const(0, body.dtype))
        start = [op.if_then_else(in_range, *pair) for pair in zip(body.init, body.combiner.identity_element)]
        axes = [_emptied(axis, in_range) for axis in body.axis]
        return body.replace(axis=axes, condition=op.logical_and(in_range, body.condition), init=start)

    cache = ComputeOp(f"{old.name}.{scope}", old.tag, old.attrs, list(new.values()), old.map_body(moved))
    at = values_down(context, stage.relations, extents, {axis: leaf(axis.var) for axis in old.axis})
    indices = [at[axis].to_expr(new[axis].var.dtype) for axis in spatial]
    return cache, old.replace(body=[output(*indices) for output in cache.outputs()])


def _emptied(axis: IterVar, unless: ir.Expr) -> IterVar:
    """A reduce axis whose bounds read no memory where `unless` fails."""
    if is_pure(axis.range):
        return axis
    dom = axis.range.with_children([op.if_then_else(unless, part, 0) for part in axis.range.children()])
    return axis.replace(dom=dom)


def factored(stage: Stage, axis: IterVar, factor_axis: int) -> tuple[ComputeOp, ComputeOp]:
    """The partial results, one for each step of `axis`, and the reduction over them."""
    old = compute_op(stage, "rfactor")
    stage.position(axis)
    reduction = old.body[0]
    if axis.iter_type != IterVar.CommReduce or type(reduction) is not ir.Reduce:
        raise stage.refuse(f"rfactor needs a reduction axis of a plain reduction, and {axis.var.name} is not one")
    stage.require_factoring("rfactor")
    _require_unmixed(stage, old, "rfactor")
    rank = len(old.axis)
    if not -rank - 1 <= factor_axis <= rank:
        raise stage.refuse(f"factor_axis must lie between {-rank - 1} and {rank}, got {factor_axis}")
    if variables(*(a.range for a in reduction.axis)) & {a.var for a in (*old.axis, *reduction.axis)}:
        raise stage.refuse("rfactor needs reduction ranges that do not depend on the stage's own axes")

    context, extents = declared_extents(stage)
    untouched = [a for a in reduction.axis if a is not axis and any(a is other for other in stage.leaf_iter_vars)]
    derived = [
        a for a in stage.leaf_iter_vars if a.iter_type == IterVar.CommReduce and not any(a is u for u in untouched)
    ]
    extents[axis] = context.maximum(extents[axis], constant(0))
    new = {a: _axis_like(a, extents, a.var.name, IterVar.DataPar if a is axis else a.iter_type) for a in derived}
    new |= {a: own.replace(var=a.var) for a, own in new.items() if a is not axis and own.var.dtype == a.var.dtype}
    roots, in_range = _in_terms_of(stage, context, extents, new)
    spatial = [spatial_axis(a.range.extent, a.var.name) for a in old.axis]
    roots.update((a.var, fresh.var) for a, fresh in zip(old.axis, spatial))
    place = factor_axis % (rank + 1)
    spatial.insert(place, new.pop(axis))
    partial = ir.Reduce(
        reduction.combiner,
        [substitute(part, roots) for part in reduction.source],
        [*untouched, *new.values()],
        op.logical_and(in_range, substitute(reduction.condition, roots)),
        0,
    )
    count = len(reduction.source)
    partials = ComputeOp(f"{old.name}.rf", old.tag, {}, spatial, [partial.replace(value_index=i) for i in range(count)])

    axes = [spatial_axis(a.range.extent, f"ax{at}") for at, a in enumerate(old.axis)]
    over = _axis_like(axis, extents, f"{axis.var.name}.v", IterVar.CommReduce)
    source = [output(*axes[:place], over, *axes[place:]) for output in partials.outputs()]
    start = [substitute(part, {a.var: fresh.var for a, fresh in zip(old.axis, axes)}) for part in reduction.init]
    body = old.map_body(lambda _: ir.Reduce(reduction.combiner, source, [over], None, 0, start))
    return partials, ComputeOp(f"{old.name}.repl", old.tag, {}, axes, body)


def why_not_inlinable(reduction: ComputeOp, origin: Sequence[Tensor], reader: ComputeOp) -> str:
    """What stops `reader` from taking over `reduction`, whose results it knows as `origin`; else ""."""
    if reduction.reduction is None or reader.reduction is not None or reader.num_outputs > 1:
        return f"{reduction.name} must be a reduction, and {reader.name} one tensor with no reduction of its own"
    reads = [load for load, _ in reader.loads() if load.producer.op is origin[0].op]
    if not reads or not all(expr_deep_equal(load.indices, reads[0].indices) for load in reads):
        return f"{reader.name} must read {reduction.name} at one index"
    context = Simplifier()
    for axis in reader.axis:
        context.enter_loop(axis.var, axis.range.min, axis.range.extent)
    if not all(is_in_range(context, index, extent) for index, extent in zip(reads[0].indices, origin[0].shape)):
        return f"the index at which {reader.name} reads {reduction.name} may be out of range"
    return ""


def with_reduction_inlined(producer: Stage, stage: Stage) -> ComputeOp:
    """The operation of `stage`, with the reduction of `producer` in place of the read of it."""
    reduction, reader = compute_op(producer, "inline_reduction"), compute_op(stage, "inline_reduction")
    if reason := why_not_inlinable(reduction, producer.origin_op.outputs(), reader):
        raise stage.refuse(f"inline_reduction is not possible: {reason}")
    elements: list[ir.Expr] = []

    def step(item: Any) -> Any:
        if type(item) is not ir.ProducerLoad or item.producer.op is not producer.origin_op:  # type: ignore[attr-defined]
            return item
        if not elements:
            at = {axis.var: index.astype(axis.var.dtype) for axis, index in zip(reduction.axis, item.indices)}
            elements.extend(reduction.map_body(lambda body: substitute(body, at)))
        return elements[item.producer.value_index]  # type: ignore[attr-defined]

    return reader.replace(body=[rewrite(reader.body[0], step)])
