"""Rewrites for a graph that is run step by step: caches that grow in place, and outputs of the last position only.

    present = concat(past, new)    ->    cache[length + k] = new[k];  present = cache[: length + count]

A step writes only past the length that it was given, so one that fails leaves the cache as it was.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from treadle import ir, te
from treadle.arith.simplify import Simplifier
from treadle.graph.graph import Graph, Measure
from treadle.graph.grouping import is_product
from treadle.graph.stages import is_view, with_reads, with_sources
from treadle.ir.op import is_choice
from treadle.ir.traverse import find, substitute, variables
from treadle.runtime.plan import NO_ROOM
from treadle.te import sizes
from treadle.te.broadcast import from_axes
from treadle.te.declare import spatial_axis
from treadle.te.serial import UpdateOp
from treadle.te.tensor import APPENDS


class Growth(NamedTuple):
    """The cache is an input with room to spare along `axis`. The other two name an empty input and an empty output,
    whose first extents are its length before the step and after it.
    """

    axis: int
    before: str
    after: str


def _is_same_place(load: Any, op: te.ComputeOp) -> bool:
    return len(load.indices) == len(op.axis) and all(i is axis.var for i, axis in zip(load.indices, op.axis))


def _parts(op: te.ComputeOp) -> Sequence[Any]:
    """The test and the arms of a choice. Python turns `i < size` around, since a size is of a subclass."""
    test, *arms = op.body[0].children()
    return ir.LT(test.b, test.a) if type(test) is ir.GT else test, *arms


def _appending(past: te.Tensor, present: te.Tensor) -> tuple[te.ComputeOp, int] | None:
    """The stage behind `present` and the axis, if it is `past` up to some place along an open axis."""
    op: Any = present.op
    while is_view(op) and _is_same_place(source := op.body[0], op):
        if not all(map(sizes.is_same, op.output_shape(0), source.producer.shape)):
            return None
        op = source.producer.op
    if not isinstance(op, te.ComputeOp) or len(op.body) > 1 or not is_choice(op.body[0]):
        return None
    test, old, rest = _parts(op)
    if type(test) is not ir.LT or type(old) is not ir.ProducerLoad or not old.producer.same_as(past):
        return None
    at = next((at for at, axis in enumerate(op.axis) if variables(test.a) == {axis.var}), None)
    if at is None or not isinstance(past.shape[at], ir.Var) or not _is_same_place(old, op):
        return None
    is_plain = sizes.is_same(test.a, op.axis[at].var) and op.axis[at].var not in variables(test.b)
    reads_past = any(load.producer.same_as(past) for load in find(rest, ir.ProducerLoad))
    return (
        (op, at)
        if is_plain and (APPENDS in op.attrs or (sizes.is_same(test.b, past.shape[at]) and not reads_past))
        else None
    )


def _updated(op: te.ComputeOp, at: int, cache: te.Tensor, count: sizes.Size) -> te.Tensor:
    (test, _, rest), steps = _parts(op), list(op.axis)
    steps[at] = spatial_axis(ir.as_expr(count), "k")
    place = [axis.var if n != at else test.children()[1] + axis.var for n, axis in enumerate(steps)]
    own = [spatial_axis(extent, f"ax{n}") for n, extent in enumerate(cache.shape)]
    (context := Simplifier()).enter_loop(steps[at].var, ir.ZERO, ir.as_expr(count))
    value = context.simplify(substitute(rest, {op.axis[at].var: place[at].astype(op.axis[at].var.dtype)}))
    return UpdateOp(
        op.name, "", {}, (*own, *steps), [cache(*own), ir.TRUE, value, *place], cache.ndim, "replace"
    ).output(0)


def _start_of(tensor: te.Tensor, shape: Sequence[Any]) -> te.Operation:
    return from_axes("T_filled", "", shape, lambda i: tensor(*i)).op


def _rebuild(graph: Graph, new: dict[te.Operation, te.Operation], change: Callable[[Any, Any], te.Operation]) -> None:
    """`change` gets each stage as it was, and with its reads brought up to date."""
    labels = {}
    for old in graph.stages():
        name = graph.labels.get(old, old.name)
        new[old] = change(old, with_sources(old, new).replace(name=name))
        labels[new[old]] = name
    graph.redirect(new)
    graph.labels = labels


def grow_in_place(graph: Graph, pairs: Mapping[str, str]) -> dict[str, Growth]:
    """`pairs` has an output for some inputs. Where that only appends to it, it is an output no more."""
    grown, new, caches = dict[str, Growth](), dict[te.Operation, te.Operation](), dict[te.Operation, Any]()
    rooms, outputs = dict[Any, ir.Var](), dict(zip(graph.output_names, graph.outputs))
    graph.assumptions.label = ""
    for name, result in pairs.items():
        if (found := _appending(past := graph.inputs[name], outputs[result])) is None or found[0] in caches:
            continue
        (op, at), length = found, found[0].output_shape(0)[found[1]]
        before: Any = past.shape[at]
        count = op.attrs.get(APPENDS, sizes.simple(length - before))
        if not sizes.is_same(length, before + count):
            graph.assumptions.assume(length.equal(before + count), "a step must go on from the length of the state")
        key = before, graph.assumptions.form(length).key
        if key not in rooms:
            rooms[key] = graph.size(f"capacity{len(rooms) or ''}", 2 * graph.typical(length))
            graph.assumptions.assume(length <= rooms[key], NO_ROOM)
        names = [f"{side}{list(rooms).index(key) or ''}" for side in ("state.length", "state.next_length")]
        graph.inputs.setdefault(names[0], te.placeholder([before, 0], "uint8", names[0]))
        outputs.setdefault(names[1], te.compute([length, 0], lambda *_: ir.const(0, "uint8")))
        cache = graph.inputs[name] = te.placeholder(
            [*past.shape[:at], rooms[key], *past.shape[at + 1 :]], past.dtype, name
        )
        new[past.op], caches[op], grown[name] = _start_of(cache, past.shape), (at, cache, count), Growth(at, *names)

    def change(old: te.Operation, op: Any) -> te.Operation:
        return _start_of(_updated(op, *caches[old]), op.output_shape(0)) if old in caches else op

    graph.output_names, graph.outputs = list(outputs), list(outputs.values())
    _rebuild(graph, new, change)
    results, gone = dict(zip(graph.output_names, graph.outputs)), {pairs[name] for name in grown}
    graph.measures += (Measure(new[op].input_tensors[0], {}) for op in caches)
    graph.output_names = [name for name in results if name not in gone]
    graph.outputs = [results[name] for name in graph.output_names]
    return grown


def _last_of(graph: Graph, tensor: te.Tensor, at: int) -> te.Tensor:
    """Its last step along an axis, if it has one. The work is left out as far back as the first product."""
    op: Any = tensor.op
    extent = ir.op.cast("int64", tensor.shape[at])
    if not isinstance(op, te.ComputeOp) or len(op.body) > 1:
        op = _start_of(tensor, tensor.shape)
    axis, is_first = op.axis[at], op is not tensor.op or is_product(op)
    own = spatial_axis(ir.as_expr(sizes.simple(te.min(extent, 1))), "last")

    def read(load: Any) -> ir.Expr:
        using = [n for n, index in enumerate(load.indices) if axis.var in variables(index)]
        if is_first or len(using) != 1 or load.indices[n := using[0]] is not axis.var:
            return load
        if not sizes.is_same(load.producer.shape[n], extent):
            return load
        return _last_of(graph, load.producer, n)(*load.indices[:n], own.var, *load.indices[n + 1 :])

    moved, place = with_reads(op, read), {axis.var: (extent - own.range.extent + own.var).astype(axis.var.dtype)}
    made = moved.replace(
        axis=[*moved.axis[:at], own, *moved.axis[at + 1 :]], body=moved.map_body(lambda x: substitute(x, place))
    )
    graph.labels[made] = graph.labels.get(tensor.op, op.name)
    return made.output(0)


def keep_last(graph: Graph, names: Collection[str]) -> None:
    """These outputs, of the shape [batch, position, ...], keep only their last position."""
    graph.outputs = [
        _last_of(graph, t, 1) if name in names else t for name, t in zip(graph.output_names, graph.outputs)
    ]
