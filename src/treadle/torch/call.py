"""What an operator's function may ask about its call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from treadle import ir, ops, te
from treadle.graph.graph import Graph
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.te import sizes
from treadle.te.sizes import Size
from treadle.torch.tensors import DTYPES

#: A function of the call, and then of all the arguments in the order of its schema.
Operator = Callable[..., Any]

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "Add": op.add,
    "Mul": op.multiply,
    "Max": op.maximum,
    "Min": op.minimum,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), op.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), op.floormod),
}
_REAL: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(("Add", "ToFloat"), op.add),
    "Mul": op.multiply,
    **dict.fromkeys(("FloatTrueDiv", "IntTrueDiv"), op.div),
}


class Unsupported(Exception):
    """Why a node runs eagerly."""


def dtype_of(given: torch.dtype) -> str:
    if given not in DTYPES:
        raise Unsupported(f"the dtype {given} is not supported")
    return DTYPES[given]


class Symbols:
    """PyTorch's symbolic integers as the sizes of a graph."""

    def __init__(self, graph: Graph, typical: dict[Any, int]) -> None:
        """`typical` has each symbol that a call gives a value."""
        self.graph, self.typical, self.used = graph, typical, dict[Any, ir.Var]()

    def converted(self, x: Any) -> ir.Expr:
        if x.is_Integer:
            return ir.const(int(x), "int64")
        if x in self.typical:
            if x not in self.used:
                self.used[x] = self.graph.size(str(x), self.typical[x])
            return self.used[x]
        if isinstance(x, sympy.Pow) and x.exp.is_Integer and x.exp > 0:
            return functools.reduce(op.multiply, [self.converted(x.base)] * int(x.exp))
        if type(x).__name__ not in _ARITHMETIC:
            raise Unsupported(f"the size {x} does not follow from the inputs' by integer arithmetic")
        return functools.reduce(_ARITHMETIC[type(x).__name__], map(self.converted, x.args))

    def real(self, x: Any) -> ir.Expr:
        """A float that follows from sizes, as `n / (n - 1)` does."""
        if x.is_Number or x.is_integer:
            return ir.const(float(x), "float64") if x.is_Number else self.converted(x).astype("float64")
        if type(x).__name__ not in _REAL:
            raise Unsupported(f"the number {x} does not follow from the inputs' sizes by plain arithmetic")
        return functools.reduce(_REAL[type(x).__name__], map(self.real, x.args))

    def size(self, value: Any) -> Size:
        return sizes.simple(self.converted(value.node.expr)) if isinstance(value, torch.SymInt) else value

    def shape(self, value: torch.Tensor) -> list[Size]:
        return list(map(self.size, value.shape))


@dataclass
class Call:
    symbols: Symbols
    #: PyTorch's fake tensors and numbers: the arguments, and what they give.
    arguments: Sequence[Any]
    result: Any

    @property
    def _first(self) -> torch.Tensor:
        return self.result[0] if isinstance(self.result, tuple | list) else self.result

    @property
    def shape(self) -> list[Size]:
        """That of the first result."""
        return self.symbols.shape(self._first)

    @property
    def dtype(self) -> str:
        return dtype_of(self._first.dtype)


def number(value: Any, dtype: str) -> ir.Expr:
    """An element or a Python number as `dtype`. An integer wraps, and so does a float on its way to a narrow one."""
    if isinstance(value, bool | int | float):
        value = ir.const(value, "float64" if isinstance(value, float) else "int64" if value < 2**63 else "uint64")
    if info(value.dtype).is_float and dtype in ("uint8", "int8", "int16"):
        value = value.astype("int64")
    return op.cast(dtype, value)


def converted(x: Any, dtype: str) -> te.Tensor:
    if not isinstance(x, te.Tensor):
        return ops.full([], number(x, dtype), dtype)
    return x if x.dtype == dtype else te.compute(x.shape, lambda *i: number(x(*i), dtype), "T_cast")


def axes_of(x: te.Tensor, dims: Any) -> list[int]:
    """None and an empty list are all of them. A scalar accepts an axis, and has none."""
    listed = [dims] if isinstance(dims, int) else dims
    return sorted({at % x.ndim for at in listed or range(x.ndim)}) if x.ndim else []


def along(function: Callable[[te.Tensor, int], Any], x: te.Tensor, dim: int) -> Any:
    """A scalar counts as a vector of one element."""
    return function(x, dim % x.ndim) if x.ndim else function(ops.reshape(x, [1]), 0)


def named(table: dict[str, Operator]) -> dict[str, Operator]:
    """Each key lists operators, or single overloads of them."""
    return {name: own for names, own in table.items() for name in names.split()}
