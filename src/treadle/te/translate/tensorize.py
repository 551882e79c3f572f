"""Puts a tensor intrinsic in the place of a stage's inner loops, once they are shown to compute the same.

    for i0, j0, k0:                          for i0, j0:
      for j1, k1:                      ->      reset(C[i0, j0 * 16 : +16])
        C[i, j] += A[i, k] * B[j, k]           for k0: update(C[...], A[i0, k0 * 64 : +64], B[...])

The intrinsic's own code is trusted to do what its declaration says.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.arith.interval import relax
from treadle.arith.linear import Linear, constant, leaf
from treadle.ir import op
from treadle.ir.dtype import INDEX_TYPES
from treadle.ir.printer import brief
from treadle.ir.traverse import is_pure, substitute, variables
from treadle.te.intrin import TensorComputeOp, TensorIntrin
from treadle.te.stage import Attach
from treadle.te.tensor import Tensor
from treadle.te.translate.nest import Nest
from treadle.te.translate.plan import enter
from treadle.te.translate.storage import Storage


class _Match:
    def __init__(self, nest: Nest, depth: int, intrin: TensorIntrin) -> None:
        self.nest, self.plan, self.context, self.intrin = nest, nest.plan, nest.context, intrin
        self.inner = {loop.var: loop.interval for loop in self.plan.loops[depth:]}
        self.points = math.prod((loop.extent for loop in self.plan.loops[depth:]), start=constant(1))
        self.own = {axis.var for axis in (*intrin.op.axis, *intrin.op.reduce_axis)}
        #: The values of the intrinsic's symbolic sizes and scalars, and where each of its tensors starts in whose.
        self.values: dict[ir.Var, ir.Expr] = {}
        self.slices: dict[Any, tuple[Any, list[Linear]]] = {}
        self.spans: list[Linear] = []

    def refuse(self, reason: str) -> Exception:
        return self.nest.stage.refuse(f"cannot tensorize with {self.intrin.name}: {reason}")

    def _axis_values(self, axes: Sequence[ir.IterVar], theirs: Sequence[ir.IterVar]) -> dict[ir.Var, Linear]:
        """Each axis as its value at the first inner step, plus the intrinsic's axis. They pair up from the last."""
        context, values = self.context, {}
        if len(theirs) > len(axes):
            raise self.refuse(f"it has {len(theirs)} axes where the stage has {len(axes)}")
        for axis, other in zip(axes, [*[None] * (len(axes) - len(theirs)), *theirs]):
            first = context.substitute(self.plan.values[axis.var], dict.fromkeys(self.inner, constant(0)))
            low, high = relax(context, self.plan.values[axis.var] - first, self.inner)
            if low is None or high is None or low.value != 0:
                raise self.refuse(f"the inner loops do not run over a box of {axis.var.name}")
            wanted = ir.ONE if other is None else other.range.extent
            if isinstance(wanted, ir.Var):
                wanted = self.values.setdefault(wanted, (high + 1).to_expr(wanted.dtype))
            if (context.linear(wanted) - high).value != 1:
                raise self.refuse(
                    f"the inner loops take {high + 1!r} steps of {axis.var.name}, and it takes {brief(wanted)}"
                )
            self.spans.append(high + 1)
            values[axis.var] = first if other is None else first + leaf(other.var) - context.linear(other.range.min)
        return values

    def _bind(self, load: Any, theirs: Any) -> None:
        spare = len(load.indices) - len(theirs.indices)
        forms = [*[constant(0)] * spare, *map(self.context.linear, theirs.indices)]
        origin = [self.context.linear(index) - form for index, form in zip(load.indices, forms)]
        tensor, known = self.slices.setdefault(theirs.producer.identity, (load.producer, origin))
        is_same = tensor.same_as(load.producer) and all((a - b).value == 0 for a, b in zip(origin, known))
        if spare < 0 or not is_same or any(start.variables & self.own for start in origin):
            raise self.refuse(f"the stage reads {brief(load)} where it reads {brief(theirs)}")

    def _compare(self, ours: ir.Expr, theirs: ir.Expr) -> None:
        todo: list[tuple[Any, Any]] = [(ours, theirs)]
        while todo:
            a, b = todo.pop()
            is_alike = type(a) is type(b) and a.dtype == b.dtype
            if isinstance(b, ir.Var) and b in set(self.intrin.scalar_params) and a.dtype == b.dtype:
                is_alike = self.own.isdisjoint(variables(a)) and ir.structural_equal(self.values.setdefault(b, a), a)
            elif is_alike and type(a) is ir.ProducerLoad:
                self._bind(a, b)
            elif is_alike and type(a) is ir.Reduce:
                is_alike = ir.structural_equal(a.combiner, b.combiner) and not a.init and not b.init
                todo += zip((*a.source, a.condition), (*b.source, b.condition))
            elif a.dtype == b.dtype and a.dtype in INDEX_TYPES and is_pure(a) and is_pure(b):
                is_alike = self.context.equal(a, substitute(b, self.values))
            elif is_alike and a.children():
                is_alike = len(a.children()) == len(b.children()) and getattr(a, "op", None) is getattr(b, "op", None)
                todo += zip(a.children(), b.children())
            else:
                is_alike = is_alike and (a is b or (not isinstance(a, ir.Var) and a.value == b.value))
            if not is_alike:
                raise self.refuse(f"the stage computes {brief(a)} where it computes {brief(b)}")

    def check(self) -> None:
        plan, theirs, context = self.plan, self.intrin.op, self.context
        if any(guard.form.variables & set(self.inner) for guard in plan.guards):
            raise self.refuse("a split leaves a partial tile, which it cannot compute; choose factors that divide")
        if plan.panels or plan.accumulator_depth is not None or len(plan.op.body) != len(theirs.body):
            raise self.refuse("the stage must have as many results as it has, and no pack, accumulator or epilogue")

        values = {
            **self._axis_values(plan.op.axis, theirs.axis),
            **self._axis_values(plan.reduce_roots, theirs.reduce_axis),
        }
        if (math.prod(self.spans, start=constant(1)) - self.points).value != 0:
            raise self.refuse("the inner loops skip elements; they must be the inner parts of the axes")
        point = {var: value.to_expr(var.dtype) for var, value in values.items()}
        for axis in (*theirs.axis, *theirs.reduce_axis):
            context.enter_loop(axis.var, *substitute(axis.range, self.values).children())
        for ours, other in zip(plan.op.body, theirs.body):
            self._compare(context.simplify(substitute(plan.graph.inlined(ours), point)), context.simplify(other))
        for tensor, result in zip(self.nest.stage.origin_op.outputs(), theirs.outputs()):
            self._bind(tensor(*(point[axis.var] for axis in plan.op.axis)), result(*theirs.axis))

    def take_call(self, call_op: TensorComputeOp) -> None:
        """A stage that is defined by calling the intrinsic has nothing to match: it names the slices itself."""
        nest, plan, call = self.nest, self.plan, call_op.call
        if plan.panels or plan.accumulator_depth is not None or plan.mixes_axes:
            raise self.refuse("the stage must have no pack or accumulator, and no reduction fused with a spatial axis")
        if nest.stage.is_tensorized:
            raise self.refuse("the stage calls it already, and cannot be tensorized again")
        if plan.graph.ops[nest.stage] is not nest.stage.op:
            raise self.refuse("the start of a slice depends on computed values, so its bounds cannot be checked")
        for tensor in call_op.inputs:
            if plan.graph.placement(plan.graph.stage_of(tensor)) == Attach.INLINE:
                raise self.refuse(f"it reads {tensor.name} from memory, so that cannot be inlined")
        self.values.update(zip(call.params, map(nest.resolved, call.values)))
        corner = [axis.var if at < call_op.schedulable_ndim else 0 for at, axis in enumerate(call_op.axis)]
        starts: list[Any] = [*call.starts, *(tensor(*corner) for tensor in nest.stage.origin_op.outputs())]
        for own, start in zip((*self.intrin.inputs, *self.intrin.op.outputs()), starts):
            self.slices[own.identity] = start.producer, [self.context.linear(nest.resolved(i)) for i in start.indices]

    def block(
        self, body: ir.Stmt, tensors: Sequence[Tensor], guards: Sequence[Linear], storage: Mapping[Hashable, Storage]
    ) -> ir.Stmt:
        """Some of the intrinsic's code, with the buffers of these of its tensors standing for their slices."""
        matches, intrin = [], self.intrin
        for tensor, buffer in zip((*intrin.inputs, *intrin.op.outputs()), intrin.buffers):
            if any(tensor.same_as(wanted) for wanted in tensors):
                source, origin = self.slices[tensor.identity]
                stored, start = storage[source.identity]
                shape = [*[ir.ONE] * (len(origin) - tensor.ndim), *(substitute(n, self.values) for n in tensor.shape)]
                region = [ir.Range.from_min_extent(a.to_expr() - b, n) for a, b, n in zip(origin, start, shape)]
                matches.append(ir.MatchBufferRegion(buffer, ir.BufferRegion(stored, region)))
        code = substitute(body, self.values)
        return ir.BlockRealize(
            (), self.nest.condition(guards), ir.Block((), (), (), intrin.name, code, None, (), matches)
        )


def tensorized(nest: Nest, depth: int, intrin: TensorIntrin, storage: Mapping[Hashable, Storage]) -> ir.Stmt:
    plan, match = nest.plan, _Match(nest, depth, intrin)
    if any(at > depth for at in nest.before):
        raise match.refuse("another stage is computed inside the loops that it replaces")
    with nest.context.scope():
        enter(nest.context, [*plan.path, *plan.loops[:depth]])
        if isinstance(plan.op, TensorComputeOp):
            match.take_call(plan.op)
        else:
            match.check()
    everything, guards = [*intrin.inputs, *intrin.op.outputs()], [guard.form for guard in plan.guards]
    outer = [loop for loop in plan.loops[:depth] if loop.reduces and not loop.is_unit]
    whole = match.block(intrin.body, everything, guards, storage)
    if not outer:
        return nest.main_nest(0, depth, whole)
    if intrin.reduce_update is None:
        raise match.refuse(f"the reduction loop {outer[0].var.name} is outside it, so it needs (body, reset, update)")
    update = match.block(intrin.reduce_update, everything, guards, storage)
    if intrin.reduce_init is None:
        return nest.main_nest(0, depth, ir.IfThenElse(op.conjunction(loop.var < 1 for loop in outer), whole, update))
    first = plan.loops.index(outer[0])
    reset = match.block(intrin.reduce_init, intrin.op.outputs(), nest.spatial_guards(), storage)
    init = nest.side_nest([loop for loop in plan.loops[first:depth] if not loop.reduces], reset, "init")
    return nest.initialised(first, init, nest.main_nest(first, depth, update))
