"""Operators that pick elements, or add some around the edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ops, te
from treadle.errors import BoundsError
from treadle.onnx.node import Node, Operator, one_of
from treadle.ops import padding
from treadle.ops.indexing import reverse_prefixes
from treadle.te import Tensor, sizes


def _check_known(node: Node, indices: Tensor, extents: Sequence[sizes.Size]) -> None:
    """Known indices are checked now, and others by the kernel. Several `extents` go along the last axis."""
    if node.is_known(indices):
        for column, extent in zip(node.array(indices).reshape(-1, len(extents)).T, map(sizes.simple, extents)):
            if isinstance(extent, int) and len(wrong := column[(column < -extent) | (column >= extent)]):
                raise BoundsError(f"the index {wrong[0]} is out of range for the extent {extent}")


def gather(node: Node, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    result = ops.take(x, indices, axis)
    _check_known(node, indices, [x.shape[axis]])
    return result


def gather_elements(node: Node, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    result = ops.take_along_axis(x, indices, axis)
    _check_known(node, indices, [x.shape[axis]])
    return result


def gather_nd(node: Node, x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    result = ops.gather_nd(x, indices, batch_dims)
    _check_known(node, indices, x.shape[batch_dims:][: sizes.simple(indices.shape[-1])])
    return result


def strided_slice(node: Node, x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    parts, count = [slice(None)] * x.ndim, len(firsts := node.sizes(starts))
    lists = firsts, node.sizes(ends), [1] * count if steps is None else node.sizes(steps)
    for axis, start, end, step in zip(node.axes(x, range(count) if axes is None else axes), *lists, strict=True):
        # Going backwards from before the start, it still takes the first element.
        parts[axis] = (
            slice(te.max(start, -x.shape[axis]), end, step) if not sizes.holds(step > 0) else slice(start, end, step)
        )
    return ops.strided_slice(x, parts)


def pad(node: Node, x: Tensor, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant") -> Tensor:
    amounts, chosen = node.sizes(pads), node.axes(x, axes)
    halves = amounts[: len(chosen)], amounts[len(chosen) :]
    before, after = ([dict(zip(chosen, half, strict=True)).get(at, 0) for at in range(x.ndim)] for half in halves)
    if one_of(mode, ("constant", *padding.EDGES), "the mode") == "constant":
        return padding.pad(x, before, after, 0 if value is None else node.scalar(value))
    return padding.pad_by_edges(x, before, after, mode)


def one_hot(node: Node, indices: Tensor, depth: Tensor, values: Tensor, axis: int = -1) -> Tensor:
    if not sizes.same_shapes(values.shape, [2]):
        raise ValueError("the values are one for off and one for on")
    return ops.one_hot(indices, node.size(depth), values(1), values(0), axis)


OPERATORS: dict[str, Operator] = {
    "Gather": gather,
    "GatherElements": gather_elements,
    "GatherND": gather_nd,
    "OneHot": one_hot,
    "Pad": pad,
    "ReverseSequence": lambda node, x, lengths, batch_axis=1, time_axis=0: reverse_prefixes(
        x, lengths, time_axis, batch_axis
    ),
    "Slice": strided_slice,
    "Trilu": lambda node, x, k=None, upper=1: (ops.triu if upper else ops.tril)(x, 0 if k is None else node.scalar(k)),
}
