"""One step of each recurrent cell, for several directions at once.

A state is [direction, batch, width], and weights are [direction, gate, width, width]. The gates' share from the input,
with their biases, is [direction, batch, gate, width].
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from treadle import te
from treadle.te import Tensor

Activation = Callable[[Tensor], Tensor]


class Cell(NamedTuple):
    weights: Tensor
    activations: Sequence[Activation]
    #: For an LSTM, what three gates take of the cell itself. For a GRU, the bias that its reset gate scales.
    extra: Tensor | None = None
    #: For an LSTM, whether it forgets what it does not take in. For a GRU, whether it resets after the product.
    option: bool = False


def projected(x: Tensor, weights: Tensor, gates: range) -> Tensor:
    k, shape = te.reduce_axis((0, x.shape[2]), "k"), [*x.shape[:2], len(gates), weights.shape[2]]
    return te.compute(shape, lambda d, b, g, n: te.sum(x(d, b, k) * weights(d, g + gates.start, n, k), k), "T_gates")


def _gate(gates: Tensor, at: int) -> Tensor:
    return te.compute([*gates.shape[:2], gates.shape[3]], lambda d, b, n: gates(d, b, at, n), "T_gate")


def rnn_step(cell: Cell, given: Tensor, h: Tensor) -> list[Tensor]:
    return [cell.activations[0](_gate(given + projected(h, cell.weights, range(1)), 0))]


def gru_step(cell: Cell, given: Tensor, h: Tensor) -> list[Tensor]:
    """The gates are update, reset and new."""
    (f, g), own = cell.activations, projected(h, cell.weights, range(3 if cell.option else 2))
    update, reset = (f(_gate(given, at) + _gate(own, at)) for at in range(2))
    fresh = _gate(own, 2) if cell.option else _gate(projected(reset * h, cell.weights, range(2, 3)), 0)
    fresh = fresh if cell.extra is None else fresh + _gate(cell.extra, 2)
    return [(1 - update) * g(_gate(given, 2) + (reset * fresh if cell.option else fresh)) + update * h]


def lstm_step(cell: Cell, given: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
    """The gates are input, output, forget and cell."""
    (f, g, squash), gates = cell.activations, given + projected(h, cell.weights, range(4))

    def opened(at: int, seen: Tensor) -> Tensor:
        return f(_gate(gates, at) if cell.extra is None else _gate(gates, at) + _gate(cell.extra, at) * seen)

    taken = opened(0, c)
    following = (1 - taken if cell.option else opened(2, c)) * c + taken * g(_gate(gates, 3))
    return [opened(1, following) * squash(following), following]
