"""Branches and loops, which hold graphs of their own."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from treadle import ir, te
from treadle.errors import ArgumentError
from treadle.graph.graph import Graph, Measure
from treadle.ir import op
from treadle.te import sizes
from treadle.te.sizes import Size


@dataclass(eq=False, repr=False)
class ControlOp(te.Operation):
    name: str
    inputs: list[te.Tensor]
    bodies: list[Graph]
    #: For each body, which of `inputs` its own inputs are.
    passed: list[list[int]]
    #: Placeholders with the shape and type of each result.
    results: list[te.Tensor]
    tag: str = field(default="", init=False)
    attrs: Mapping[str, Any] = field(default_factory=dict, init=False)

    @property
    def num_outputs(self) -> int:
        return len(self.results)

    @property
    def input_tensors(self) -> list[te.Tensor]:
        return self.inputs

    def output_shape(self, index: int) -> Sequence[ir.Expr]:
        return self.results[index].shape

    def output_dtype(self, index: int) -> str:
        return self.results[index].dtype

    def replace(self, **changes: Any) -> Any:
        return dataclasses.replace(self, **changes)


@dataclass(eq=False, repr=False)
class BranchOp(ControlOp):
    """The outputs of its first body if the condition holds, and else those of its second."""

    condition: ir.Expr
    #: The extents that differ between the two, with their value in each.
    extents: dict[ir.Var, list[Size]]


@dataclass(eq=False, repr=False)
class LoopOp(ControlOp):
    """The body's first outputs are its first inputs in the next step. Its other outputs are stacked."""

    carried: int
    #: The steps so far. The loop runs while that is below `limit`, if `begins` and then as long as `continues`.
    counter: ir.Var
    limit: Size
    begins: ir.Expr
    continues: ir.Expr
    #: The extents of carried tensors that change, each with its first value and its next.
    extents: dict[ir.Var, tuple[Size, Size]]
    #: The extents of stacked tensors that only the body knows, and that must not change.
    found: dict[ir.Var, Size]


class Step(NamedTuple):
    carried: Sequence[te.Tensor]
    stacked: Sequence[te.Tensor] = ()
    continues: ir.Expr = ir.TRUE


def _passed(bodies: Sequence[Graph], first: Sequence[te.Tensor] = ()) -> tuple[list[te.Tensor], list[list[int]]]:
    places = {t: at for at, t in enumerate(dict.fromkeys(t for own in bodies for t in own.captures), len(first))}
    return [*first, *places], [[*range(len(first)), *map(places.__getitem__, own.captures)] for own in bodies]


def _results(graph: Graph, made: ControlOp, defines_sizes: bool) -> list[te.Tensor]:
    for body in made.bodies:
        body.output_names = list(map(str, range(len(body.outputs))))
    if defines_sizes:
        graph.measures.append(Measure(made.output(0), {}))
    return made.outputs()


def branch(graph: Graph, condition: ir.Expr, arms: Sequence[Callable[[Graph], list[te.Tensor]]]) -> list[te.Tensor]:
    """Each arm defines its results in the graph that it is given."""
    if sizes.holds(condition) or sizes.holds(op.logical_not(condition)):
        return arms[not sizes.holds(condition)](graph)
    variables, bodies, start = graph.assumptions.variables, [graph.inner(), graph.inner()], graph.now
    for body, arm, known in zip(bodies, arms, (condition, op.logical_not(condition))):
        with body.assumptions.in_force():
            body.assumptions.know(known)
            body.outputs = arm(body)
    kinds = [[(tensor.dtype, tensor.ndim) for tensor in body.outputs] for body in bodies]
    if kinds[0] != kinds[1]:
        if variables.time_of(condition):
            raise ArgumentError(f"the two branches must give the same types and ranks, got {kinds[0]} and {kinds[1]}")
        return arms[not sizes.decide(condition)](graph)
    extents, time = dict[ir.Var, list[Size]](), graph.now

    def joint(*pair: Size) -> Size:
        if max(map(variables.time_of, pair)) < start and sizes.is_same(*pair):
            return pair[0]
        name = f"an extent from {graph.assumptions.label}"
        extents[var := variables.new(name, max(map(graph.typical, pair)), time)] = list(pair)
        return var

    pairs = zip(*(body.outputs for body in bodies))
    results = [te.placeholder(list(map(joint, a.shape, b.shape)), a.dtype) for a, b in pairs]
    inputs, passed = _passed(bodies)
    made = BranchOp(graph.assumptions.label, inputs, bodies, passed, results, condition, extents)
    return _results(graph, made, bool(extents))


def loop(
    graph: Graph,
    limit: Size,
    carried: Sequence[te.Tensor],
    define: Callable[[Graph, ir.Var, list[te.Tensor]], Step],
    begins: ir.Expr = ir.TRUE,
) -> list[te.Tensor]:
    """The last carried tensors, then the stacked ones. `define` gets the body's graph, the counter and the carried.

    Shapes are taken to stay as they are. Where one does not, the body is defined again with that extent open.
    """
    variables, label, time = graph.assumptions.variables, graph.assumptions.label, graph.now
    counter, shapes = variables.new(f"the step of {label}", 1, time), [list(sizes.shape_of(own)) for own in carried]
    changing: dict[tuple[int, int], ir.Var] = {}
    while True:
        body = graph.inner()
        body.counters = (*graph.counters, counter)
        with body.assumptions.in_force():
            body.assumptions.know(counter < limit)
            body.inputs = {str(at): te.placeholder(shapes[at], own.dtype) for at, own in enumerate(carried)}
            step = define(body, counter, given := list(body.inputs.values()))
            if [(t.dtype, t.ndim) for t in step.carried] != [(t.dtype, t.ndim) for t in given]:
                raise ArgumentError("a value that a loop carries must keep its type and its rank")
            places = ((at, axis) for at, shape in enumerate(shapes) for axis in range(len(shape)))
            fresh = [p for p in places if not sizes.is_same(step.carried[p[0]].shape[p[1]], shapes[p[0]][p[1]])]
        if not (fresh := [place for place in fresh if place not in changing]):
            break
        for at, axis in fresh:
            typical = max(graph.typical(own[at].shape[axis]) for own in (carried, step.carried))
            shapes[at][axis] = changing[at, axis] = variables.new(f"an extent in {label}", typical, time)
    body.outputs, found = [*step.carried, *step.stacked], dict[ir.Var, Size]()
    extents = {var: (carried[at].shape[n], step.carried[at].shape[n]) for (at, n), var in changing.items()}
    is_counted = sizes.holds(begins) and ir.is_const(step.continues, 1)
    count = sizes.simple(te.max(op.cast("int64", limit), 0)) if is_counted else counter

    def outside(extent: Size) -> Size:
        if variables.time_of(extent) < time:
            return extent
        found[var := variables.new(f"an extent from {label}", graph.typical(extent), time)] = extent
        return var

    results = [*given, *(te.placeholder([count, *map(outside, own.shape)], own.dtype) for own in step.stacked)]
    inputs, passed = _passed([body], carried)
    fields = len(carried), counter, limit, begins, step.continues, extents, found
    return _results(
        graph, LoopOp(label, inputs, [body], passed, results, *fields), bool(extents or found or not is_counted)
    )


def repeat(
    graph: Graph, count: Size, start: te.Tensor, step: Callable[..., te.Tensor], *others: te.Tensor
) -> te.Tensor:
    """A loop that carries one tensor. Its step gets that, the counter and `others`."""

    def define(body: Graph, counter: ir.Var, given: list[te.Tensor]) -> Step:
        return Step([step(given[0], counter, *map(body.captured, others))])

    return loop(graph, count, [start], define)[0]
