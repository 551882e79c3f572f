"""`gradient`: from an output back through its stages."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from treadle import ir
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.ir.traverse import is_pure, replace_nodes, substitute, variables
from treadle.te import reducer, sizes
from treadle.te.broadcast import from_axes
from treadle.te.declare import reduce_axis, spatial_axis
from treadle.te.gradients.accesses import gathered
from treadle.te.gradients.derivatives import Share, shares
from treadle.te.serial import OrderOp, PrefixOp, ScatterOp, SortOp, sort_key
from treadle.te.tensor import ComputeOp, Tensor, as_list, producers_first

#: The shares of a stage's reads, with the axes that they are over.
Shares = Iterator[tuple[Share, Sequence[ir.IterVar]]]


def _from_zero(own: ComputeOp, body: ir.Reduce) -> ir.Reduce:
    """The same reduction over a box from 0. A range that depends on the stage's axes becomes a condition."""
    steps, values, tests = list[ir.IterVar](), dict[ir.Var, ir.Expr](), list[ir.Expr]()
    for axis in body.axis:
        start, extent = (substitute(x, values) for x in (axis.range.min, axis.range.extent))
        if not is_pure(axis.range):
            raise ArgumentError(f"{own.name} reduces over a range that depends on data, which has no gradient")
        ends = [extent]
        for outer in (x for x in (*own.axis, *steps) if x.var in variables(extent)):
            ends = [
                substitute(n, {outer.var: at.astype(outer.var.dtype)})
                for n in ends
                for at in (ir.ZERO, outer.range.extent - 1)
            ]
        steps.append(reduce_axis((0, Simplifier().simplify(functools.reduce(op.maximum, ends))), axis.var.name))
        values[axis.var] = (start + steps[-1].var).astype(axis.var.dtype)
        tests += [steps[-1].var < extent] if len(ends) > 1 else []
    condition = op.conjunction([*tests, substitute(body.condition, values)])
    return body.replace(axis=steps, source=[substitute(body.source[0], values)], condition=condition)


def _term_seed(own: ComputeOp, body: ir.Reduce, seed: ir.Expr) -> tuple[ir.Expr, tuple[ir.Expr, ...]]:
    """The gradient of a reduction's term, and where it has one. Terms that tie for an extreme share it evenly."""
    fold, (term,), point = body.combiner.result[0], body.source, [axis.var for axis in own.axis]
    is_plain = {*map(id, fold.children())} == {id(body.combiner.lhs[0]), id(body.combiner.rhs[0])}

    def folded(by: Callable[..., Any], value: ir.Expr) -> ir.Expr:
        return own.replace(name=f"{own.name}.terms", attrs={}, body=[by(value, body.axis, body.condition)]).output(0)(
            *point
        )

    if is_plain and type(fold) is ir.Add:
        return seed, ()
    if is_plain and type(fold) in (ir.Min, ir.Max):
        is_best = term.equal(folded(reducer.max if type(fold) is ir.Max else reducer.min, term))
        return seed / folded(reducer.sum, is_best.astype(seed.dtype)), (is_best,)
    if is_plain and type(fold) is ir.Mul:
        factor = ir.Select(term.equal(0), ir.const(1, term.dtype), term)
        others = folded(reducer.comm_reducer(op.multiply, lambda _: 1), factor) / factor
        return seed * others, (folded(reducer.sum, term.equal(0).astype("int32")).equal(term.equal(0).astype("int32")),)
    raise ArgumentError(f"{own.name} has a reducer that is no sum, product, maximum or minimum, which has no gradient")


def _of_compute(tensor: Tensor, seed: Callable[..., ir.Expr], is_wanted: Callable[[Any], bool]) -> Shares:
    own: Any = tensor.op
    body, point = own.body[tensor.value_index], [axis.var for axis in own.axis]
    if own.reduction is None:
        # A costly value is read, not worked out again.
        known = {id(body): tensor(*point)} if type(body) in (ir.Call, ir.Div) and not op.is_choice(body) else {}
        for share in shares(body, seed(*point), is_wanted, own.name):
            yield share._replace(value=replace_nodes(share.value, known)), own.axis
        return
    if type(body) is not ir.Reduce or len(body.source) > 1 or body.init:
        raise ArgumentError(f"{own.name} is a reduction of tuples or with an initial value, which has no gradient")
    body = _from_zero(own, body)
    start, tests = _term_seed(own, body, seed(*point))
    tests = tests if ir.is_const(body.condition, 1) else (body.condition, *tests)
    yield from ((share, [*own.axis, *body.axis]) for share in shares(body.source[0], start, is_wanted, own.name, tests))


def _later_totals(head: Tensor, at: int) -> Tensor:
    """Along an axis, the sum of each element and those after it."""
    axes = [spatial_axis(extent, f"ax{n}") for n, extent in enumerate(head.shape)]

    def turned(i: Sequence[Any]) -> list[Any]:
        return [*i[:at], head.shape[at] - 1 - i[at], *i[at + 1 :]]

    totals = PrefixOp(head.name, "", {}, axes, [head(*turned(axes))], head.ndim, at, "add").output(0)
    return from_axes(head.name, "", head.shape, lambda i: totals(*turned(i)))


def _by_places(own: OrderOp) -> Tensor:
    """The same values, each read from the place that a sort finds for it."""
    last, body = own.axis[-1], own.body[0]
    axes = [*own.axis[:-1], spatial_axis(last.range.extent, "rank"), last]
    places = SortOp(own.name, "", {}, axes, [sort_key(body, own.descending), ir.TRUE], own.rank).output(0)
    value = substitute(body, {last.var: places(*own.axis).astype(last.var.dtype)})
    return ComputeOp(own.name, "", {}, own.axis, [value]).output(0)


def _shares_of(tensor: Tensor, head: Tensor, prefix: Sequence[ir.IterVar], is_wanted: Callable[[Any], bool]) -> Shares:
    own, seed = tensor.op, functools.partial(head, *(axis.var for axis in prefix))
    if type(own) is ComputeOp:
        yield from _of_compute(tensor, seed, is_wanted)
    elif type(own) is OrderOp:
        yield from _of_compute(_by_places(own), seed, is_wanted)
    elif type(own) is PrefixOp and own.fold == "add":
        later = _later_totals(head, len(prefix) + own.along)(*prefix, *own.axis)
        yield from ((share, own.axis) for share in shares(own.body[0], later, is_wanted, own.name))
    elif type(own) is ScatterOp and own.fold == "add":
        (start, condition, value, *place), axes, steps = own.body, own.axis[: own.rank], own.axis[own.rank :]
        tests = () if ir.is_const(condition, 1) else (condition,)
        yield from ((share, axes) for share in shares(start, seed(*axes), is_wanted, own.name))
        yield from ((share, steps) for share in shares(value, seed(*place), is_wanted, own.name, tests))
    else:
        kind = f"{type(own).__name__} by {own.fold!r}" if hasattr(own, "fold") else type(own).__name__
        raise ArgumentError(f"{own.name} is a {kind}, which has no gradient")


def _alike(found: Shares) -> list[tuple[Share, Sequence[ir.IterVar]]]:
    """Reads of one element under the same conditions become one."""
    joined, context = dict[Any, tuple[Share, Sequence[ir.IterVar]]](), Simplifier()
    for share, axes in found:
        places = (context.linear(index).key for index in share.load.indices)
        if (key := (share.load.producer, *places, *map(id, (*share.conditions, *axes)))) in joined:
            share = share._replace(value=joined[key][0].value + share.value)
        joined[key] = share, axes
    return list(joined.values())


def _total(parts: Sequence[Tensor]) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    return from_axes(
        parts[0].name, "", parts[0].shape, lambda i: functools.reduce(op.add, [ir.as_expr(own(*i)) for own in parts])
    )


def _identity(output: Tensor) -> Tensor:
    def element(i: Sequence[Any]) -> ir.Expr:
        return op.conjunction(a.equal(b) for a, b in zip(i, i[output.ndim :])).astype(output.dtype)

    return from_axes("identity", "", [*output.shape, *output.shape], element)


def gradient(output: Tensor, inputs: Tensor | Sequence[Tensor], head: Tensor | None = None) -> list[Tensor]:
    """For each input, `head` times the Jacobian of `output`, with the shape `prefix + input.shape`.

    `head` has the shape `prefix + output.shape`. By default it is the identity, which gives the Jacobian itself.
    """
    wanted = as_list(inputs)
    for own in (output, *wanted, *([] if head is None else [head])):
        if not isinstance(own, Tensor) or not info(own.dtype).is_float:
            raise ArgumentTypeError(
                f"a gradient is of and by tensors of floats, and {getattr(own, 'name', own)!r} is none"
            )
    head = _identity(output) if head is None else head if head.dtype == output.dtype else head.astype(output.dtype)
    if (rank := head.ndim - output.ndim) < 0 or not sizes.same_shapes(head.shape[rank:], output.shape):
        raise ArgumentError(f"the shape of the head {head!r} must end in that of the output {output!r}")
    prefix = [spatial_axis(extent, f"p{at}") for at, extent in enumerate(head.shape[:rank])]
    stages, moving, parts = producers_first([output.op]), set(wanted), {output: [head]}
    for stage in (own for own in stages if not moving.isdisjoint(own.input_tensors)):
        moving.update(own for own in stage.outputs() if info(own.dtype).is_float)
    for stage in (own for own in reversed(stages) if not moving.isdisjoint(own.input_tensors)):
        for tensor in (own for own in stage.outputs() if own in parts):
            parts[tensor] = [total := _total(parts[tensor])]
            for share, axes in _alike(_shares_of(tensor, total, prefix, moving.__contains__)):
                parts.setdefault(share.load.producer, []).append(gathered(share, prefix, axes))

    def result(own: Tensor) -> Tensor:
        """It is a stage of its own, so that it can be an argument."""
        found, shape = _total(parts[own]) if own in parts else None, [*head.shape[:rank], *own.shape]
        if found is not None and found is not head:
            return found
        return from_axes(
            f"{own.name}.grad", "", shape, lambda i: ir.const(0, own.dtype) if found is None else found(*i)
        )

    return list(map(result, wanted))
