"""Turns a read round: from what each point of a stage gives the element that it reads, to what each element gets.

    X[2 y + r]  gives  T[y, r]    ->    dX[j] = sum over t of T[j // 2 - t, j % 2 + 2 t]

The axes that the read does not use are summed first, so a product stays a plain product. Where the indices cannot be
solved for the axes, as when they depend on data, it is a scatter-add.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from treadle import ir
from treadle.arith.linear import Linear
from treadle.arith.simplify import Simplifier
from treadle.ir import op
from treadle.ir.traverse import find, substitute, variables
from treadle.te import reducer, sizes
from treadle.te.broadcast import from_axes
from treadle.te.declare import reduce_axis, spatial_axis
from treadle.te.gradients.derivatives import Share
from treadle.te.serial import ScatterOp
from treadle.te.tensor import ComputeOp, Tensor


def _under(conditions: Sequence[ir.Expr], value: ir.Expr) -> ir.Expr:
    return op.if_then_else(op.conjunction(conditions), value, ir.const(0, value.dtype))


def _stage(name: str, kept: Sequence[ir.IterVar], summed: Sequence[ir.IterVar], value: ir.Expr) -> Tensor:
    """Over new axes like the `kept` ones."""
    own = [spatial_axis(axis.range.extent, axis.var.name) for axis in kept]
    steps = [reduce_axis((0, axis.range.extent), axis.var.name) for axis in summed]
    value = substitute(
        value, {old.var: new.var.astype(old.var.dtype) for old, new in zip((*kept, *summed), (*own, *steps))}
    )
    return ComputeOp(name, "", {}, own, [reducer.sum(value, steps) if steps else value]).output(0)


class _Solution:
    """The axes that a read uses, in terms of the element's own and of `extra` ones, where `conditions` hold."""

    def __init__(self, axes: Sequence[ir.IterVar]) -> None:
        self.axes, self.context = {axis.var: axis for axis in axes}, Simplifier()
        for axis in axes:
            self.context.enter_loop(axis.var, ir.ZERO, axis.range.extent)
        self.values: dict[ir.Var, ir.Expr] = {}
        self.conditions: list[ir.Expr] = []
        self.extra: list[ir.IterVar] = []
        #: For each window of stride 1: the place less its offset, the axis that slides, the one within, and its step.
        self.windows: list[tuple[ir.Expr, ir.IterVar, ir.IterVar, int]] = []

    def steps(self, form: Linear) -> list[tuple[Any, ir.IterVar]] | None:
        """Each axis with its factor, unless the form is not linear in them."""
        found = []
        for axis in (own for var, own in self.axes.items() if form.uses(var)):
            part = form.where(lambda atom: axis.var in atom.variables)  # noqa: B023
            factor = self.context.substitute(part, {axis.var: Linear(None, 1)})
            if form.is_data or not factor.variables.isdisjoint(self.axes):
                return None
            if (part - factor * self.context.linear(axis.var)).value != 0:
                return None
            found.append((factor.value or factor.to_expr("int64"), axis))
        return None if form.is_data else found

    def _set(self, axis: ir.IterVar, value: ir.Expr) -> None:
        self.values[axis.var] = value
        self.conditions += value >= 0, value < axis.range.extent

    def _digits(self, place: ir.Expr, steps: list[tuple[Any, ir.IterVar]]) -> bool:
        """Where each axis steps over all that the smaller ones span."""
        order, span = list[tuple[Any, ir.IterVar]](), ir.as_expr(0)
        while len(order) < len(steps):
            left = [own for own in steps if all(own is not done for done in order)]
            least = next(
                (a for a in left if all(self.context.can_prove(op.less_equal(a[0], b[0])) for b in left)), None
            )
            if least is None or not self.context.can_prove(op.greater(least[0], span)):
                return False
            order.append(least)
            span = span + least[0] * (least[1].range.extent - 1)
        for factor, axis in reversed(order):
            self._set(axis, place // factor)
            place = place % factor
        self.conditions.append(place.equal(0))
        return True

    def _window(self, place: ir.Expr, steps: list[tuple[Any, ir.IterVar]]) -> bool:
        if len(steps) != 2 or not all(isinstance(factor, int) for factor, _ in steps):
            return False
        (gap, within), (stride, slides) = sorted(steps, key=lambda own: getattr(own[1].range.extent, "value", math.inf))
        self.extra.append(t := reduce_axis((0, op.ceildiv(within.range.extent, stride if gap == 1 else 1)), "t"))
        self._set(within, step := place % stride + t * stride if gap == 1 else t.var)
        self._set(slides, place // stride - t if gap == 1 else (place - step * gap) // stride)
        self.conditions += [] if gap == 1 else [((place - step * gap) % stride).equal(0)]
        self.windows += [(place, slides, within, gap)] if stride == 1 else []
        return True

    def add(self, form: Linear, place: ir.Expr) -> bool:
        """Takes in that `form` equals `place`."""
        if (steps := self.steps(form)) is None:
            return False
        rest = form.where(lambda atom: atom.variables.isdisjoint(self.axes)) + form.const
        place = place - rest.to_expr("int64") if rest.value is None else place - rest.const
        known = [own for own in steps if own[1].var in self.values]
        place -= sum(factor * self.values[axis.var] for factor, axis in known)
        steps = [own for own in steps if own[1].var not in self.values]
        flipped = [(factor, axis) for factor, axis in steps if isinstance(factor, int) and factor < 0]
        place -= sum(factor * (axis.range.extent - 1) for factor, axis in flipped)
        steps = [(abs(factor) if isinstance(factor, int) else factor, axis) for factor, axis in steps]
        count = len(self.windows)
        if not (self._digits(place, steps) or self._window(place, steps)):
            return False
        for _, axis in flipped:
            self.values[axis.var], self.windows = axis.range.extent - 1 - self.values[axis.var], self.windows[:count]
        return True


def _solved(load: Any, axes: Sequence[ir.IterVar], places: Sequence[ir.Var]) -> _Solution | None:
    """Neighbouring indices that are the digits of one number, as in a reshape, are solved together."""
    solution, index, place = _Solution(axes), None, ir.as_expr(0)
    for own, at, extent in zip(load.indices, places, load.producer.shape):
        index, place = (
            (own, at) if index is None else (index.astype("int64") * extent + own, place.astype("int64") * extent + at)
        )
        if solution.steps(form := solution.context.linear(index)) is not None:
            if not solution.add(form, place):
                return None
            index = None
    return solution if index is None and len(solution.values) == len(axes) else None


def _as_sliding_sum(
    share: Share, solution: _Solution, places: Sequence[ir.IterVar]
) -> tuple[ir.Expr, list[ir.IterVar]] | None:
    """A product's window of stride 1 turns into another, over the padded gradient. Gives a term and its axes."""
    windows, value = solution.windows, share.value
    if not windows or len(windows) < len(solution.extra) or share.conditions or type(value) is not ir.Mul:
        return None
    head: Any
    head, other = value.children()
    if not isinstance(getattr(head, "producer", None), Tensor) or not variables(other).isdisjoint(
        own[1].var for own in windows
    ):
        return None
    slid = {own[1].var for own in windows} | {own[2].var for own in windows}
    plain = {var: own for var, own in solution.values.items() if var not in slid}
    extents = {axis.var: axis.range.extent for axis in places}
    for var, found in plain.items():
        if not isinstance(found, ir.Var) or found not in extents:
            return None
        if not solution.context.equal(extents[found], solution.axes[var].range.extent):
            return None
    if len(plain) + len(windows) != len(places):
        return None
    shape, shifts, steps = list(head.producer.shape), dict[int, ir.Expr](), list[ir.IterVar]()
    for place, slides, within, gap in windows:
        used = [
            at for at, index in enumerate(head.indices) if not variables(index).isdisjoint((slides.var, within.var))
        ]
        own = [axis for axis in places if axis.var in variables(place)]
        if len(used) != 1 or head.indices[used[0]] is not slides.var or len(own) != 1:
            return None
        if not variables(start := solution.context.simplify(place - own[0].var)).isdisjoint(extents):
            return None
        steps.append(t := reduce_axis((0, within.range.extent), "t"))
        reach = (within.range.extent - 1) * gap
        shape[used[0]], shifts[used[0]] = own[0].range.extent + reach, start - reach
        plain |= {slides.var: own[0].var + t * gap, within.var: within.range.extent - 1 - t}

    def padded(i: Sequence[Any]) -> ir.Expr:
        at = [index + shifts.get(n, 0) for n, index in enumerate(i)]
        return _under(
            [test for n in shifts for test in (at[n] >= 0, at[n] < head.producer.shape[n])], head.producer(*at)
        )

    term = from_axes(f"{head.producer.name}.padded", "", shape, padded)(*head.indices) * other
    return substitute(term, {var: own.astype(var.dtype) for var, own in plain.items()}), steps


def _has_few_pixels(share: Share, used: Sequence[ir.IterVar]) -> bool:
    """Whether a value for each step of each window is less to store than a factor is to turn round."""
    counts = [
        [axis.range.extent for axis in used],
        *(load.producer.shape for load in find(share.value, ir.ProducerLoad)),
    ]
    own, *factors = map(sizes.count, counts)
    slides = len(used) > len(share.load.indices)
    return slides and len(factors) == 2 and isinstance(own, int) and isinstance(factors[1], int) and own <= factors[1]


def gathered(share: Share, prefix: Sequence[ir.IterVar], axes: Sequence[ir.IterVar]) -> Tensor:
    """The gradient that the share gives the tensor which it reads, over `prefix` and then that tensor's shape."""
    load = share.load.with_children(list(map(_Solution(axes).context.index, share.load.indices)))
    name = f"{load.producer.name}.grad"
    used = [axis for axis in axes if axis.var in variables(*load.indices)]
    unused = [axis for axis in axes if axis.var not in variables(*load.indices)]
    places = [spatial_axis(extent, f"ax{at}") for at, extent in enumerate(load.producer.shape)]
    solution, kept = _solved(load, used, [axis.var for axis in places]), [*prefix, *places]
    if (
        solution is not None
        and not _has_few_pixels(share, used)
        and (sliding := _as_sliding_sum(share, solution, places)) is not None
    ):
        return _stage(name, kept, [*unused, *sliding[1]], sliding[0])
    first = {var: at for at, index in reversed(list(enumerate(load.indices))) for var in variables(index)}
    if _has_few_pixels(share, used):  # the filter's axes come last, in its own order
        indices = find(share.value, ir.ProducerLoad)[1].indices
        first |= {var: load.producer.ndim + at for at, index in enumerate(indices) for var in variables(index)}
    used.sort(key=lambda axis: first[axis.var])
    given = _stage(name, [*prefix, *used], unused, _under(share.conditions, share.value))
    outer = [axis.var for axis in prefix]
    if solution is None:
        own = [spatial_axis(axis.range.extent, axis.var.name) for axis in (*prefix, *used)]
        fresh = {old.var: new.var.astype(old.var.dtype) for old, new in zip((*prefix, *used), own)}
        at = [substitute(index, fresh) for index in (*outer, *load.indices)]
        is_inside = op.conjunction(t for i, axis in zip(at, kept) for t in (i >= 0, i < axis.range.extent))
        body = [ir.const(0, given.dtype), is_inside if share.conditions else ir.TRUE, given(*own), *at]
        results = [spatial_axis(axis.range.extent, axis.var.name) for axis in kept]
        return ScatterOp(name, "", {}, (*results, *own), body, len(kept), "add").output(0)
    context = Simplifier()
    for axis in (*places, *solution.extra):
        context.enter_loop(axis.var, ir.ZERO, axis.range.extent)
    at = [context.simplify(solution.values[axis.var]) for axis in used]
    tests = [own for own in map(context.simplify, solution.conditions) if not ir.is_const(own, 1)]
    is_same = len(at) == len(places) and all(own is axis.var for own, axis in zip(at, places))
    if is_same and all(context.equal(a.range.extent, b.range.extent) for a, b in zip(used, places)):
        return given
    return _stage(name, kept, solution.extra, _under(tests, given(*outer, *at)))
