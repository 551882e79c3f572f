"""What an operator's function may ask about its node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from treadle import ir, ops, te
from treadle.errors import ArgumentError
from treadle.graph.graph import Graph, NeedsValues
from treadle.ops.axes import axis_number
from treadle.te.sizes import Size
from treadle.te.tensor import producers_first

T = TypeVar("T")
#: A function of the node, then its inputs in order, then its attributes by name. It gives a tensor or a list of them.
Operator = Callable[..., Any]


@dataclass
class Node:
    graph: Graph
    opset: int
    outputs: int

    def constant(self, value: Any, dtype: str | None = None) -> te.Tensor:
        return self.graph.constant(np.asarray(value, dtype))

    def is_known(self, x: te.Tensor) -> bool:
        return self.graph.is_fixed(x)

    def array(self, x: Any) -> np.ndarray:
        """The value of an attribute, or of an input that the shapes or the loops depend on."""
        if not isinstance(x, te.Tensor):
            return np.asarray(x)
        if not self.is_known(x):
            sources = set(producers_first([x.op]))
            raise NeedsValues({name: own for name, own in self.graph.inputs.items() if own.op in sources})
        return self.graph.value(x)

    def ints(self, x: Any) -> list[int]:
        return list(map(int, self.array(x).ravel()))

    def sizes(self, x: Any) -> list[Size]:
        return self.ints(x)

    def vector(self, values: Sequence[Size]) -> te.Tensor:
        return self.constant(values, "int64")

    def scalar(self, x: te.Tensor) -> ir.Expr:
        """The one element of a tensor."""
        return ir.const(self.array(x).item(), x.dtype) if self.is_known(x) else ops.reshape(x, [])()

    def axes(self, x: te.Tensor, axes: Any) -> list[int]:
        """Some of the tensor's axes, counted from 0. None is all of them."""
        found = list(range(x.ndim)) if axes is None else [axis_number(x, axis) for axis in self.ints(axes)]
        if len(set(found)) < len(found):
            raise ArgumentError(f"an axis is listed twice in {found}")
        return found


def plain(function: Callable[..., Any]) -> Operator:
    """The entry for a function of `ops` that takes just the node's inputs and attributes."""
    return lambda node, *inputs, **attributes: function(*inputs, **attributes)


def one_of(value: T, choices: Sequence[T], what: str) -> T:
    if value not in choices:
        raise ArgumentError(f"{what} {value!r} is not supported; it may be {', '.join(map(str, choices))}")
    return value
