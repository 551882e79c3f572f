"""RNN, GRU and LSTM. The inputs' share of the gates is one product, and the rest a loop over time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from treadle import ir, ops, te
from treadle.errors import ArgumentError
from treadle.graph import control
from treadle.graph.graph import Graph
from treadle.ir import op
from treadle.onnx.node import Node, Operator, one_of
from treadle.ops import activations as library
from treadle.ops import recurrent
from treadle.ops.recurrent import Cell
from treadle.te import Tensor, sizes
from treadle.te.broadcast import elementwise, stored_as

#: Each with the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "elu": (library.elu, (1.0,)),
    "hardsigmoid": (library.hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (library.leaky_relu, (0.01,)),
    "relu": (library.relu, ()),
    "scaledtanh": (lambda x, alpha, beta: ops.tanh(x * beta) * alpha, (1.0, 1.0)),
    "sigmoid": (ops.sigmoid, ()),
    "softplus": (library.softplus, ()),
    "softsign": (library.softsign, ()),
    "tanh": (ops.tanh, ()),
    "thresholdedrelu": (library.threshold, (1.0,)),
}


def _activations(names: Sequence[str], count: int, given: Sequence[Sequence[float]], clip: float | None) -> list[Any]:
    """One for each role, which serves both directions. A clip applies to the gates."""
    sources, settings = list(map(iter, given)), list[tuple[Any, ...]]()
    for name in names:
        function, defaults = _ACTIVATIONS[one_of(name.lower(), list(_ACTIVATIONS), "the activation")]
        settings.append((function, *map(next, sources, defaults)))

    def apply(role: int, x: Tensor) -> Tensor:
        x = x if clip is None or role == 2 else ops.clip(x, -clip, clip)
        first, *second = (function(x, *values) for function, *values in dict.fromkeys(settings[role::count]))
        return (
            te.compute(x.shape, lambda d, b, n: ir.Select(d < 1, first(d, b, n), second[0](d, b, n)))
            if second
            else first
        )

    return [functools.partial(apply, role) for role in range(count)]


class _Kind(NamedTuple):
    step: Callable[..., list[Tensor]]
    gates: int
    states: int
    activations: Sequence[str]


_RNN = _Kind(recurrent.rnn_step, 1, 1, ["tanh"])
_GRU = _Kind(recurrent.gru_step, 3, 1, ["sigmoid", "tanh"])
_LSTM = _Kind(recurrent.lstm_step, 4, 2, ["sigmoid", "tanh", "tanh"])


def _biased(kind: _Kind, gates: Tensor, bias: Tensor, cell: Cell) -> tuple[Tensor, Cell]:
    """Both halves of the bias join the inputs' share, except that of a GRU's last gate, which its reset scales."""
    first, second = (ops.reshape(half, gates.shape[2:]) for half in ops.split(ops.widened(bias), 2, 1))
    if kind is not _GRU:
        return gates + (first + second), cell
    early = te.compute(second.shape, lambda d, g, n: ir.Select(g < 2, second(d, g, n), op.cast(second.dtype, 0)))
    return gates + (first + early), cell._replace(extra=ops.expand_dims(second, 1))


def _before(lengths: Tensor | None, time: Any, batch: Any, value: ir.Expr) -> ir.Expr:
    return value if lengths is None else ir.Select(time < lengths(batch), value, op.cast(value.dtype, 0))


def _through_time(
    node: Node, kind: _Kind, cell: Cell, gates: Tensor, starts: list[Tensor], lengths: Tensor | None, is_reverse: bool
) -> list[Tensor]:
    """The outputs if they are wanted, and the last states. `gates` is [time, batch, direction, gate, width]."""
    time, batch, ways, count, width = gates.shape

    def moment(d: Any, at: Any) -> ir.Expr:
        """The time of a direction's step, or the step of a time."""
        return op.if_then_else(op.any_of(is_reverse, d > 0), time - 1 - at, at)

    def body(graph: Graph, counter: ir.Var, states: list[Tensor]) -> control.Step:
        given, extra = graph.captured(gates), None if cell.extra is None else graph.captured(cell.extra)
        now = te.compute([ways, batch, count, width], lambda d, b, g, n: given(moment(d, counter), b, d, g, n))
        following = kind.step(cell._replace(weights=graph.captured(cell.weights), extra=extra), now, *states)
        if lengths is not None:
            is_live = te.compute([ways, batch, 1], lambda d, b, _: moment(d, counter) < graph.captured(lengths)(b))
            following = [elementwise("T_live", ir.Select, is_live, new, old) for new, old in zip(following, states)]
        return control.Step(following, following[:1] if node.wants(0) else [])

    def last(state: Tensor) -> Tensor:
        return te.compute(state.shape, lambda d, b, n: _before(lengths, 0, b, state(d, b, n)))

    found = control.loop(node.graph, time, starts, body)
    states, shape = list(map(last, found[: kind.states])), [time, ways, batch, width]
    if not node.wants(0):
        return [ops.full(shape, 0, gates.dtype), *states]
    return [te.compute(shape, lambda t, d, b, n: _before(lengths, t, b, found[-1](moment(d, t), d, b, n))), *states]


def _recurrent(
    kind: _Kind,
    node: Node,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Any = None,
    lengths: Any = None,
    h: Any = None,
    c: Any = None,
    peepholes: Any = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
    output_sequence: int = 0,
) -> list[Tensor]:
    def turned(own: Tensor) -> Tensor:
        return ops.permute_dims(own, [1, 0, 2]) if layout else own

    ways = 1 + (one_of(direction, ("forward", "reverse", "bidirectional"), "the direction") == "bidirectional")
    wide, width, roles = ops.widened(turned(x)), r.shape[2], len(kind.activations)
    w, r = (ops.reshape(ops.widened(own), [ways, kind.gates, width, own.shape[2]]) for own in (w, r))
    state = [ways, wide.shape[1], width]
    starts = [
        ops.full(state, 0, wide.dtype) if own is None else ops.widened(turned(own)) for own in (h, c)[: kind.states]
    ]
    if not all(sizes.same_shapes(own.shape, state) for own in starts):
        raise ArgumentError(f"a first state must have the shape {state}")
    if lengths is not None and not sizes.same_shapes(lengths.shape, state[1:2]):
        raise ArgumentError("sequence_lens needs one length for each entry of the batch")
    functions = _activations(
        activations[: ways * roles] or kind.activations, roles, (activation_alpha, activation_beta), clip
    )
    extra = None if peepholes is None else ops.reshape(ops.widened(peepholes), [ways, 1, 3, width])
    gates, cell = (
        ops.einsum("tbk,dgnk->tbdgn", wide, w),
        Cell(r, functions, extra, bool(input_forget or linear_before_reset)),
    )
    if bias is not None:
        gates, cell = _biased(kind, gates, bias, cell)
    y, *states = _through_time(node, kind, cell, gates, starts, lengths, direction == "reverse")
    return [
        stored_as(own, x.dtype) for own in (ops.permute_dims(y, [2, 0, 1, 3]) if layout else y, *map(turned, states))
    ]


OPERATORS: dict[str, Operator] = {
    name: functools.partial(_recurrent, kind) for name, kind in (("GRU", _GRU), ("LSTM", _LSTM), ("RNN", _RNN))
}
