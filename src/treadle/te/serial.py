"""Operations whose elements depend on one another: running totals, scatters, sorts and greedy selections.

Like a `compute`, each has axes and expressions over them, so what it reads can be inlined. Unlike one, it has a
single loop nest of its own, which `serial_loops` writes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.analysis.conditions import Conditions
from treadle.analysis.region import guarded_loads
from treadle.ir import intrinsics, op
from treadle.ir.dtype import info
from treadle.ir.node import node
from treadle.te.tensor import Operation, Tensor

#: How two values meet, in a running total or at one place of a scatter.
FOLDS: dict[str, Callable[[ir.Expr, ir.Expr], ir.Expr]] = {
    "add": op.add,
    "multiply": op.multiply,
    "max": op.maximum,
    "min": op.minimum,
    "replace": lambda old, new: new,
}


def sort_key(x: ir.Expr, descending: bool) -> ir.Expr:
    """An unsigned integer in the same order, in which NaN is the greatest value."""
    kind = info(x.dtype)
    unsigned, signed = f"uint{max(kind.bits, 8)}", f"int{max(kind.bits, 8)}"
    top = ir.const(1 << (info(unsigned).bits - 1), unsigned)
    if kind.is_float:
        bits = ir.Call(signed, "tir.reinterpret", [x])
        ordered = ir.Select(bits < 0, ir.const(-(1 << (kind.bits - 1)), signed) - bits, bits)  # both zeros give 0
        key = ir.Select(intrinsics.isnan(x), intrinsics.max_value(signed), ordered).astype(unsigned) ^ top
    else:
        key = x.astype(unsigned) ^ top if x.dtype.startswith("int") else x.astype(unsigned)
    return op.bitwise_not(key) if descending else key


class SerialOp(Operation):
    """The first `rank` axes are those of its one result."""

    __slots__ = ()
    axis: Sequence[ir.IterVar]
    body: Sequence[ir.Expr]
    rank: int
    reduction, reduce_axis = None, ()

    def loads(self) -> list[tuple[Any, Conditions]]:
        return [found for body in self.body for found in guarded_loads(body)]

    @property
    def input_tensors(self) -> list[Tensor]:
        return self._tensors_in(self.body)

    def map_body(self, change: Callable[[ir.Expr], ir.Expr]) -> list[ir.Expr]:
        return list(map(change, self.body))

    def output_shape(self, index: int) -> Sequence[ir.Expr]:
        return tuple(axis.range.extent for axis in self.axis[: self.rank])

    def output_dtype(self, index: int) -> str:
        return self.body[0].dtype


@node
class PrefixOp(SerialOp):
    """Each element is the fold of the body's values up to it, along one axis."""

    name: str
    tag: str
    attrs: Mapping[str, Any]
    axis: Sequence[ir.IterVar]
    body: Sequence[ir.Expr]
    rank: int
    along: int
    fold: str


@node
class ScatterOp(SerialOp):
    """The body is what each element starts as; then, over the further axes, a condition, a value and its place.

    The values are folded in in row-major order, so under "replace" the last one stays.
    """

    name: str
    tag: str
    attrs: Mapping[str, Any]
    axis: Sequence[ir.IterVar]
    body: Sequence[ir.Expr]
    rank: int
    fold: str


@node
class UpdateOp(ScatterOp):
    """A scatter into a whole tensor, whose memory must be that of its result too. It writes only its updates."""

    name: str
    tag: str
    attrs: Mapping[str, Any]
    axis: Sequence[ir.IterVar]
    body: Sequence[ir.Expr]
    rank: int
    fold: str


@node
class SortOp(SerialOp):
    """Along its last axis, the places of the least keys in rising order, and -1 once there are no more.

    One further axis runs over the candidates. The body is an unsigned key and whether it takes part. Equal keys keep
    their order.
    """

    name: str
    tag: str
    attrs: Mapping[str, Any]
    axis: Sequence[ir.IterVar]
    body: Sequence[ir.Expr]
    rank: int

    def output_dtype(self, index: int) -> str:
        return "int64"


@node
class OrderOp(SerialOp):
    """The body's values, sorted along the last axis. -0.0 is less than 0.0, and a NaN loses its sign."""

    name: str
    tag: str
    attrs: Mapping[str, Any]
    axis: Sequence[ir.IterVar]
    body: Sequence[ir.Expr]
    rank: int
    descending: bool


@node
class GreedyOp(SerialOp):
    """Whether each element along its last axis is kept: it is, unless it conflicts with one that was kept before it.

    One further axis stands for that earlier one. The body is whether an element takes part, whether the two conflict,
    and how many of a row may be kept.
    """

    name: str
    tag: str
    attrs: Mapping[str, Any]
    axis: Sequence[ir.IterVar]
    body: Sequence[ir.Expr]
    rank: int
