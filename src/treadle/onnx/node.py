"""What an operator's function may ask about its node."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from treadle import ir, ops, te
from treadle.errors import ArgumentError
from treadle.graph import control, values
from treadle.graph.graph import Graph, NeedsValues
from treadle.ops import codes
from treadle.ops.fourier import Repeat
from treadle.te import sizes
from treadle.te.arrays.axes import axis_number
from treadle.te.sizes import Size
from treadle.te.tensor import producers_first

T = TypeVar("T")
#: A function of the node, then its inputs in order, then its attributes by name. It gives a value or a list of them.
#: A value is a tensor, a tuple for a sequence of them, or None for an optional that is empty.
Operator = Callable[..., Any]


@dataclass
class Node:
    graph: Graph
    opset: int
    #: Whether each output is wanted.
    wanted: Sequence[bool]
    #: The element type of each input, and of each output, that is one of `ops.codes`.
    input_kinds: Sequence[str | None] = ()
    output_kinds: dict[int, str | None] = field(default_factory=dict)

    @property
    def outputs(self) -> int:
        return len(self.wanted)

    def wants(self, output: int) -> bool:
        return any(self.wanted[output : output + 1])

    def constant(self, value: Any, dtype: str | None = None) -> te.Tensor:
        array = np.asarray(value, dtype)
        if codes.holder(kind := array.dtype.name) != kind:
            self.output_kinds[0] = kind
        return self.graph.constant(array.astype(codes.holder(kind), copy=False))

    def is_known(self, x: te.Tensor) -> bool:
        return self.graph.is_fixed(x)

    def array(self, x: Any) -> np.ndarray:
        """The value of an attribute, or of an input that the loops depend on."""
        if not isinstance(x, te.Tensor):
            return np.asarray(x)
        if self.is_known(x):
            return self.graph.value(x)
        if x.op in self.graph.symbolic and x.dtype in ("int32", "int64"):
            return np.array(list(map(sizes.pinned, self.sizes(x))), x.dtype).reshape(sizes.shape_of(x))
        sources = set(producers_first([x.op]))
        raise NeedsValues({name: own for name, own in self.graph.inputs.items() if own.op in sources})

    def ints(self, x: Any) -> list[int]:
        return list(map(int, self.array(x).ravel()))

    def small(self, x: te.Tensor) -> te.Tensor:
        """An input whose elements are looked at one by one, with a constant shape."""
        shape = list(map(sizes.pinned, x.shape))
        if not values.is_small(x):
            raise ArgumentError(f"an input of the shape {shape} is too large to hold sizes")
        return x

    def sizes(self, x: Any) -> list[Size]:
        if not isinstance(x, te.Tensor) or self.is_known(x):
            return self.ints(x)
        return values.sizes_in(self.graph, self.small(x))

    def size(self, x: Any) -> Size:
        if isinstance(x, te.Tensor) and not sizes.same_shapes(x.shape, [1] * x.ndim):
            raise ArgumentError(f"it takes one number where it is given the shape {sizes.shape_of(x)}")
        (only,) = self.sizes(x)
        return only

    def truth(self, x: te.Tensor) -> ir.Expr:
        return ir.op.not_equal(ir.op.cast("int64", self.size(x)), 0)

    def vector(self, listed: Sequence[Size]) -> te.Tensor:
        return values.tensor_of(self.graph, listed, [len(listed)], "int64")

    def scalar(self, x: te.Tensor) -> ir.Expr:
        """The one element of a tensor."""
        return ir.const(self.array(x).item(), x.dtype) if self.is_known(x) else ops.reshape(x, [])()

    def axes(self, x: te.Tensor, axes: Any) -> list[int]:
        """Some of the tensor's axes, counted from 0. None is all of them."""
        found = list(range(x.ndim)) if axes is None else [axis_number(x, axis) for axis in self.ints(axes)]
        if len(set(found)) < len(found):
            raise ArgumentError(f"an axis is listed twice in {found}")
        return found

    @property
    def repeat(self) -> Repeat:
        return functools.partial(control.repeat, self.graph)

    def random_key(self, seed: float | None) -> list[Size]:
        return self.graph.random_key(None if seed is None else int(np.float32(seed).view("uint32")))


def plain(function: Callable[..., Any]) -> Operator:
    """The entry for a function of `ops` that takes just the node's inputs and attributes."""
    return lambda node, *inputs, **attributes: function(*inputs, **attributes)


def one_of(value: T, choices: Sequence[T], what: str) -> T:
    if value not in choices:
        raise ArgumentError(f"{what} {value!r} is not supported; it may be {', '.join(map(str, choices))}")
    return value
