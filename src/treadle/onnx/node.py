"""What an operator's function may ask about its node."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from treadle import te
from treadle.errors import ArgumentError
from treadle.graph.network import NeedsValues, Network
from treadle.te.tensor import producers_first
from treadle.topi.reduction import axis_number


@dataclass
class Node:
    network: Network
    #: The tensors that depend on no input.
    fixed: Collection[te.Operation]
    opset: int
    outputs: int

    def constant(self, value: Any, dtype: str | None = None) -> te.Tensor:
        return self.network.constant(np.asarray(value, dtype))

    def is_known(self, x: te.Tensor) -> bool:
        return x.op in self.fixed or x.op in self.network.constants

    def array(self, x: Any) -> np.ndarray:
        """The value of an attribute, or of an input that the shapes or the loops depend on."""
        if not isinstance(x, te.Tensor):
            return np.asarray(x)
        if not self.is_known(x):
            sources = set(producers_first([x.op]))
            raise NeedsValues({name: own for name, own in self.network.inputs.items() if own.op in sources})
        return self.network.value(x)

    def ints(self, x: Any) -> list[int]:
        return list(map(int, self.array(x).ravel()))

    def axes(self, x: te.Tensor, axes: Any) -> list[int]:
        """Some of the tensor's axes, counted from 0. None is all of them."""
        found = list(range(x.ndim)) if axes is None else [axis_number(x, axis) for axis in self.ints(axes)]
        if len(set(found)) < len(found):
            raise ArgumentError(f"an axis is listed twice in {found}")
        return found


def one_of(value: str, choices: Sequence[str], what: str) -> str:
    if value not in choices:
        raise ArgumentError(f"{what} {value!r} is not supported; it may be {', '.join(choices)}")
    return value
