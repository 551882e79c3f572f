"""Branches and loops, and the sequences and optionals that pass through them.

A sequence has a length that is known when compiling. A loop that carries one is written out.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir, ops
from treadle.errors import ArgumentError
from treadle.graph import control, values
from treadle.graph.graph import Graph
from treadle.ir import op
from treadle.onnx.node import Node, Operator
from treadle.te import Tensor, sizes
from treadle.te.arrays.axes import axis_number
from treadle.te.broadcast import from_axes

#: Defines a graph's outputs from its inputs, as part of the graph that it is given.
Subgraph = Callable[[Graph, Sequence[Any]], list[Any]]
#: The most steps of a loop that are written out, and so the longest sequence.
MAX_WRITTEN_STEPS = 1024


def _tensors(given: Sequence[Any]) -> list[Tensor]:
    if not all(isinstance(value, Tensor) for value in given):
        raise ArgumentError("only tensors can pass through a branch or a loop that depends on the inputs")
    return list(given)


def branch(node: Node, condition: Tensor, then_branch: Subgraph, else_branch: Subgraph) -> list[Any]:
    def arm(own: Subgraph) -> Callable[[Graph], list[Any]]:
        return lambda graph: own(graph, []) if graph is node.graph else _tensors(own(graph, []))

    return control.branch(node.graph, node.truth(condition), [arm(then_branch), arm(else_branch)])


def _stacked(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return ops.concat([ops.expand_dims(part, axis) for part in parts], axis)


def _written_out(node: Node, count: int, carried: Sequence[Any], body: Subgraph, runs: ir.Expr) -> list[Any]:
    steps: list[list[Tensor]] = []
    while len(steps) < count and not sizes.holds(op.logical_not(runs)):
        if not sizes.holds(runs) or len(steps) == MAX_WRITTEN_STEPS:
            raise ArgumentError(
                f"a loop that carries a sequence must take a fixed number of steps, up to {MAX_WRITTEN_STEPS}"
            )
        goes_on, *results = body(node.graph, [node.constant(len(steps), "int64"), node.constant(True), *carried])
        carried, runs = results[: len(carried)], node.truth(goes_on)
        steps.append(results[len(carried) :])
    return [*carried, *map(_stacked, zip(*steps))]


def loop(node: Node, limit: Tensor | None, condition: Tensor | None, *carried: Any, body: Subgraph) -> list[Any]:
    count = 2**63 - 1 if limit is None else node.size(limit)
    begins = ir.TRUE if condition is None else node.truth(condition)
    if not all(isinstance(value, Tensor) for value in carried):
        return _written_out(node, sizes.pinned(count), carried, body, begins)

    def step(graph: Graph, counter: ir.Var, given: list[Tensor]) -> control.Step:
        inside = Node(graph, node.opset, ())
        goes_on, *results = _tensors(
            body(graph, [values.tensor_of(graph, [counter], [], "int64"), inside.constant(True), *given])
        )
        return control.Step(results[: len(given)], results[len(given) :], inside.truth(goes_on))

    return control.loop(node.graph, count, carried, step, begins)


def _slice_at(x: Tensor, axis: int, place: Any) -> Tensor:
    return from_axes(
        "T_step", "injective", [*x.shape[:axis], *x.shape[axis + 1 :]], lambda i: x(*i[:axis], place, *i[axis:])
    )


def scan(
    node: Node,
    *inputs: Any,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor]:
    states, scanned = _tensors(inputs[:-num_scan_inputs]), _tensors(inputs[-num_scan_inputs:])
    axes = [axis_number(x, axis) for x, axis in itertools.zip_longest(scanned, scan_input_axes, fillvalue=0)]  # type: ignore[arg-type]
    count = scanned[0].shape[axes[0]]
    if not all(sizes.same(x.shape[axis], count) for x, axis in zip(scanned, axes)):
        raise ArgumentError("the inputs to scan must have one length")

    def step(graph: Graph, counter: ir.Var, given: list[Tensor]) -> control.Step:
        places = (count - 1 - counter if turned else counter for turned in (*scan_input_directions, *[0] * len(axes)))
        results = _tensors(body(graph, [*given, *map(_slice_at, map(graph.captured, scanned), axes, places)]))
        return control.Step(results[: len(given)], results[len(given) :])

    results = control.loop(node.graph, count, states, step)
    for at, (axis, turned) in enumerate(
        itertools.zip_longest(scan_output_axes, scan_output_directions, fillvalue=0), len(states)
    ):
        x, place = ops.flip(results[at], 0) if turned else results[at], axis_number(results[at], axis)
        results[at] = ops.permute_dims(x, [*range(1, place + 1), 0, *range(place + 1, x.ndim)])
    return results


def _batched_scan(
    node: Node, lengths: Any, *inputs: Tensor, directions: Sequence[int] = (), **attributes: Any
) -> list[Tensor]:
    """Opset 8's, whose first axis is a batch."""
    if lengths is not None:
        raise ArgumentError("sequence_lens is not supported; convert the model to opset 9")

    def step(graph: Graph, counter: ir.Var, _: list[Tensor]) -> control.Step:
        own = (_slice_at(graph.captured(x), 0, counter) for x in inputs)
        return control.Step([], scan(Node(graph, 9, ()), *own, scan_input_directions=directions, **attributes))

    return control.loop(node.graph, inputs[0].shape[0], [], step)


def _position(node: Node, sequence: tuple[Tensor, ...], position: Tensor, spare: int = 0) -> int:
    if not -len(sequence) <= (at := node.array(position).item()) < len(sequence) + spare:
        raise ArgumentError(f"a sequence of {len(sequence)} has no position {at}")
    return at + len(sequence) if at < 0 else at


def insert(node: Node, sequence: tuple[Tensor, ...], x: Tensor, position: Any = None) -> tuple[Tensor, ...]:
    at = len(sequence) if position is None else _position(node, sequence, position, 1)
    return (*sequence[:at], x, *sequence[at:])


def erase(node: Node, sequence: tuple[Tensor, ...], position: Any = None) -> tuple[Tensor, ...]:
    at = len(sequence) - 1 if position is None else _position(node, sequence, position)
    return (*sequence[:at], *sequence[at + 1 :])


def split_to_sequence(node: Node, x: Tensor, split: Any = None, axis: int = 0, keepdims: int = 1) -> tuple[Tensor, ...]:
    if split is not None and split.ndim:
        if not sizes.same(sum(lengths := node.sizes(split)), x.shape[axis]):
            raise ArgumentError(f"the parts {lengths} do not add up to {x.shape[axis]}")
        return tuple(ops.split(x, list(itertools.accumulate(lengths))[:-1], axis))
    size = 1 if split is None else node.size(split)
    if (count := sizes.pinned(op.ceildiv(x.shape[axis], size))) > MAX_WRITTEN_STEPS:
        raise ArgumentError(f"a sequence holds up to {MAX_WRITTEN_STEPS} tensors, and this would have {count}")
    parts = ops.split(x, [size * at for at in range(1, count)], axis)[:count]
    return tuple(part if keepdims or split is not None else ops.squeeze(part, axis) for part in parts)


def sequence_map(node: Node, *given: Any, body: Subgraph) -> list[tuple[Tensor, ...]]:
    steps = (
        body(node.graph, [own[at] if isinstance(own, tuple) else own for own in given]) for at in range(len(given[0]))
    )
    return list(zip(*steps)) or [()] * node.outputs


def _present(node: Node, value: Any) -> Any:
    if value is None:
        raise ArgumentError("the optional is empty")
    return value


OPERATORS: dict[str, Operator] = {
    "ConcatFromSequence": lambda node, parts, axis, new_axis=0: (_stacked if new_axis else ops.concat)(parts, axis),
    "If": branch,
    "Loop": loop,
    "Optional": lambda node, value=None, type=None: value,
    "OptionalGetElement": _present,
    "OptionalHasElement": lambda node, value=None: node.constant(value is not None),
    "Scan": lambda node, *inputs, **attributes: (scan if node.opset > 8 else _batched_scan)(
        node, *inputs, **attributes
    ),
    "SequenceAt": lambda node, sequence, position: sequence[_position(node, sequence, position)],
    "SequenceConstruct": lambda node, *parts: parts,
    "SequenceEmpty": lambda node, dtype=None: (),
    "SequenceErase": erase,
    "SequenceInsert": insert,
    "SequenceLength": lambda node, sequence: node.constant(len(sequence), "int64"),
    "SequenceMap": sequence_map,
    "SplitToSequence": split_to_sequence,
}
