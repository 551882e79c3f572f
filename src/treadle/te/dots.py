"""A sum of products of narrow elements, as a sum of dot products of 32-bit words.

    C[i, j] = sum(int32(A[i, k]) * int32(B[k, j]))
    ->  P[i, w] = the word of A[i, 2w], A[i, 2w + 1];  Q[w, j] likewise;  C[i, j] = sum(dot(P[i, w], Q[w, j]))

The words are ordinary int32 tensors, so tiling, packing and constants treat the new sum like any other. Where
the instruction takes the other signedness than the data has, each element is offset by 128, and what that adds
to the sum is worked out from the other operand and taken off again.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from treadle import ir
from treadle.errors import ScheduleError
from treadle.ir import op
from treadle.ir.dots import DOTS, Dot
from treadle.ir.dtype import info, integer_limits
from treadle.ir.traverse import substitute, variables
from treadle.te import reducer
from treadle.te.broadcast import from_axes
from treadle.te.declare import reduce_axis, spatial_axis
from treadle.te.tensor import ComputeOp, Tensor


class Match(NamedTuple):
    """The two reads, what must be added to each one's elements, and the axis that is cut into words."""

    loads: Sequence[Any]
    offsets: Sequence[int]
    axis: ir.IterVar


def narrow_read(x: Any) -> Any:
    """The read behind a widening cast, be the cast here or a stage of its own."""
    source = getattr(getattr(x, "producer", None), "op", None)
    if isinstance(source, ComputeOp) and source.num_outputs == 1 and type(source.body[0]) is ir.Cast:
        x = substitute(source.body[0], {a.var: i.astype(a.var.dtype) for a, i in zip(source.axis, x.indices)})
    return x.value if type(x) is ir.Cast and type(x.value) is ir.ProducerLoad else None


def _offset(dtype: str, wanted: str) -> int | None:
    """What brings every value of `dtype` into the range of `wanted`."""
    if not (info(dtype).is_integer and info(wanted).is_integer):
        return 0 if dtype == wanted else None
    (low, high), (least, greatest) = integer_limits(dtype), integer_limits(wanted)
    return (
        0 if least <= low and high <= greatest else least - low if info(dtype).bits == info(wanted).bits == 8 else None
    )


def _length(axis: ir.IterVar) -> int:
    """A symbolic extent counts as long."""
    extent = axis.range.extent
    return extent.value if isinstance(extent, ir.IntImm) else 1 << 30


def match_dot(stage: ComputeOp, dot: Dot) -> Match | None:
    factors = reducer.summed_factors(stage)
    loads = [narrow_read(factor) for factor in factors or ()]
    if not loads or stage.body[0].dtype != dot.result or any(load is None for load in loads):
        return None

    def is_whole_dimension(axis: ir.IterVar, load: Any) -> bool:
        uses = [at for at, index in enumerate(load.indices) if axis.var in variables(index)]
        return (
            len(uses) == 1
            and load.indices[uses[0]] is axis.var
            and ir.structural_equal(axis.range.extent, load.producer.shape[uses[0]])
        )

    axes = [axis for axis in stage.reduce_axis if all(is_whole_dimension(axis, load) for load in loads)]
    found = []
    for pair in (loads, loads[::-1]) if axes else ():
        offsets: list[Any] = [_offset(load.dtype, wanted) for load, wanted in zip(pair, dot[:2])]
        if None not in offsets and 0 in offsets:
            found.append(Match(pair, offsets, max(axes, key=_length)))
    return min(found, key=lambda match: any(match.offsets), default=None)


def _words(load: Any, axis: ir.IterVar, offset: int, count: int) -> Tensor:
    """The tensor that `load` reads, with `count` elements to a word along `axis`. Zeros fill the last word."""
    source, bits = load.producer, 32 // count
    at = next(at for at, index in enumerate(load.indices) if index is axis.var)

    def part(indices: Sequence[Any], step: int) -> ir.Expr:
        position = indices[at] * count + step
        value = source(*indices[:at], position, *indices[at + 1 :])
        if info(value.dtype).is_float:
            value = ir.Call("uint16", "tir.reinterpret", [value])
        value = value.astype("int32")
        if step and not ir.is_const(source.shape[at] % count, 0):
            value = op.if_then_else(position < source.shape[at], value, 0)
        return ((value + offset) & (1 << bits) - 1) << step * bits

    shape = [*source.shape[:at], op.ceildiv(source.shape[at], count), *source.shape[at + 1 :]]
    return from_axes(
        f"{source.name}.words", "", shape, lambda i: functools.reduce(op.bitwise_or, (part(i, n) for n in range(count)))
    )


def dot_stages(stage: ComputeOp, operator: str) -> list[ComputeOp]:
    """The new stages, producers first. The last has the axes and the values of `stage`."""
    if (dot := DOTS.get(f"tir.dot_{operator}")) is None:
        raise ScheduleError(
            f"the dot products are {', '.join(n.removeprefix('tir.dot_') for n in DOTS)}; got {operator!r}"
        )
    if (match := match_dot(stage, dot)) is None:
        raise ScheduleError(
            f"stage {stage.name}: the dot product {operator} needs a {dot.result} sum of {dot.left} times {dot.right}, "
            "each read and then cast, over a whole dimension of both"
        )
    words = [_words(load, match.axis, offset, dot.size) for load, offset in zip(match.loads, match.offsets)]
    reads = [tensor(*load.indices) for tensor, load in zip(words, match.loads)]

    def summed(operands: Sequence[ir.Expr], values: dict[ir.Var, Any]) -> ir.Expr:
        steps = [
            reduce_axis((0, op.ceildiv(a.range.extent, dot.size if a is match.axis else 1)), a.var.name)
            for a in stage.reduce_axis
        ]
        values = {**values, **{old.var: new.var for old, new in zip(stage.reduce_axis, steps)}}
        return reducer.sum(substitute(ir.Call(dot.result, f"tir.dot_{operator}", operands), values), steps)

    def sum_stage(name: str, axes: Sequence[ir.IterVar], operands: Sequence[ir.Expr]) -> Tensor:
        own = [spatial_axis(axis.range.extent, axis.var.name) for axis in axes]
        body = summed(operands, {old.var: new.var for old, new in zip(axes, own)})
        return ComputeOp(f"{stage.name}.{name}", "", {}, own, [body]).output(0)

    made: list[Any] = [tensor.op for tensor in words]
    if not any(match.offsets):
        return [*made, stage.replace(body=[summed(reads, {})])]
    # An offset of ±128 is the byte 0x80 in the type that the instruction takes.
    offsets = [ir.const(-0x7F7F7F80) if offset else read for offset, read in zip(match.offsets, reads)]
    moving = [axis for axis in stage.axis if axis.var in variables(*offsets)]
    excess, raw = sum_stage("excess", moving, offsets), sum_stage("offset", stage.axis, reads)
    return [*made, excess.op, raw.op, stage.replace(body=[raw(*stage.axis) - excess(*moving)])]  # type: ignore[list-item]
