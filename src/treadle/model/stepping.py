"""A model's description, changed so that some of its outputs come back as inputs in the next step."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from treadle.errors import ArgumentError
from treadle.graph.graph import Graph
from treadle.graph.state import grow_in_place, keep_last
from treadle.model.description import Description, Stepping
from treadle.runtime.plan import Port
from treadle.te import sizes


def _pairs(own: Description, given: Sequence[tuple[str, str]]) -> dict[str, str]:
    inputs, outputs = ({port.name: port for port in side} for side in (own.inputs, own.outputs))
    usual = {name: re.sub(r"^past_key_values\b", "present", name) for name in inputs}
    pairs = {name: other for name, other in usual.items() if other != name and other in outputs} | dict(given)
    if not pairs:
        raise ArgumentError(
            "the model has no input past_key_values.* with an output present.*; give pairs={input: output}, "
            f"from the inputs {list(inputs)} and the outputs {list(outputs)}"
        )
    for name, other in pairs.items():
        if name not in inputs or other not in outputs:
            raise ArgumentError(
                f"pairs has {name!r}: {other!r}, but the inputs are {list(inputs)} and the outputs {list(outputs)}"
            )
    return pairs


def _first_shape(graph: Graph, name: str, pairs: Mapping[str, str]) -> list[Any]:
    """Each extent is a number, or the name of another input and its axis."""
    given, result = graph.inputs[name], graph.outputs[graph.output_names.index(pairs[name])]
    if (given.dtype, given.ndim) != (result.dtype, result.ndim):
        raise ArgumentError(f"the output {pairs[name]!r} cannot be the input {name!r}: their types or ranks differ")
    others = [([own, at], n) for own, t in graph.inputs.items() if own not in pairs for at, n in enumerate(t.shape)]

    def first(axis: int) -> Any:
        if isinstance(extent := sizes.simple(given.shape[axis]), int):
            return extent
        if not sizes.is_same(extent, result.shape[axis]):
            return 0
        if (source := next((place for place, n in others if sizes.is_same(n, extent)), None)) is None:
            raise ArgumentError(f"no other input tells the extent of axis {axis} of {name!r}; fix it with shapes=")
        return source

    return list(map(first, range(given.ndim)))


def stepped(own: Description, stepping: Stepping) -> Description:
    """`about` gains what `State` needs to know of each pair."""
    if (graph := own.graph) is None:
        raise ArgumentError(f"the model's shapes depend on the values of {list(own.needs)}, so it cannot keep a state")
    pairs = _pairs(own, stepping.pairs)
    with graph.assumptions.in_force():
        shapes = {name: _first_shape(graph, name, pairs) for name in pairs}
        keep_last(graph, stepping.last)
        grown = grow_in_place(graph, pairs)
    ports, results = ({port.name: port for port in side} for side in (own.inputs, own.outputs))
    for name, (axis, before, after) in grown.items():
        shape, room = ports[name].shape, graph.inputs[name].shape[axis].name  # type: ignore[attr-defined]
        ports[before], results[after] = Port(before, "uint8", (shape[axis], 0)), Port(after, "uint8", (None, 0))
        ports[name] = ports[name]._replace(shape=(*shape[:axis], room, *shape[axis + 1 :]))
    kept = [[name, other, shapes[name], grown.get(name)] for name, other in pairs.items()]
    inputs, outputs = [ports[name] for name in graph.inputs], [results[name] for name in graph.output_names]
    return own._replace(inputs=inputs, outputs=outputs, about={"kept": kept})
