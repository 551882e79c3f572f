"""Constants, and operators that give the same elements another shape."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle import ir, te, topi
from treadle.graph.network import shape_of
from treadle.onnx.files import dtype_of
from treadle.onnx.node import Node, one_of
from treadle.te import Tensor
from treadle.te.broadcast import from_axes, stored_as
from treadle.topi.reduction import axis_number


def constant(node: Node, **given: Any) -> Tensor:
    ((kind, value),) = given.items()
    one_of(kind, ("value", "value_float", "value_floats", "value_int", "value_ints"), "the attribute")
    return node.constant(value, None if kind == "value" else "float32" if "float" in kind else "int64")


def constant_of_shape(node: Node, shape: Tensor, value: Any = None) -> Tensor:
    fill = np.zeros(1, "float32") if value is None else value
    return topi.full(node.ints(shape), fill.dtype.name, ir.const(fill.item(), fill.dtype.name))


def arange(node: Node, start: Tensor, limit: Tensor, delta: Tensor, stash_type: int = 1) -> Tensor:
    first, end, step = (node.array(x).item() for x in (start, limit, delta))
    count = math.ceil((end - first) / step) if isinstance(step, float) else -((first - end) // step)
    dtype = "float64" if isinstance(step, float) else start.dtype
    begin, stride = ir.const(first, dtype), ir.const(step, dtype)
    return stored_as(te.compute((max(count, 0),), lambda i: begin + i.astype(dtype) * stride), start.dtype)


def eye_like(node: Node, x: Tensor, dtype: int | None = None, k: int = 0) -> Tensor:
    return te.compute(x.shape, lambda i, j: (i + k).equal(j).astype(x.dtype if dtype is None else dtype_of(dtype)))


def reshape(node: Node, x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    extents = [shape_of(x)[at] if n == 0 and not allowzero else n for at, n in enumerate(node.ints(shape))]
    return topi.reshape(x, extents)


def flatten(node: Node, x: Tensor, axis: int = 1) -> Tensor:
    at = axis if axis == x.ndim else axis_number(x, axis)
    return topi.reshape(x, [math.prod(shape_of(x)[:at]), math.prod(shape_of(x)[at:])])


def unsqueeze(node: Node, x: Tensor, axes: Any) -> Tensor:
    for axis in sorted(node.axes(te.placeholder([1] * (x.ndim + len(node.ints(axes))), name="the result"), axes)):
        x = topi.expand_dims(x, axis)
    return x


def tile(node: Node, x: Tensor, repeats: Tensor) -> Tensor:
    shape = [n * count for n, count in zip(shape_of(x), node.ints(repeats), strict=True)]
    return from_axes("T", "", shape, lambda i: x(*(at % max(n, 1) for at, n in zip(i, shape_of(x)))))


def split(node: Node, x: Tensor, split: Any = None, axis: int = 0, num_outputs: int = 0) -> list[Tensor]:
    extent = shape_of(x)[axis_number(x, axis)]
    if split is None:
        size = -(-extent // node.outputs)
        return topi.split(x, [min(size * n, extent) for n in range(1, node.outputs)], axis)
    if sum(sizes := node.ints(split)) != extent:
        raise ValueError(f"the parts {sizes} do not add up to {extent}")
    return topi.split(x, list(itertools.accumulate(sizes))[:-1], axis)


def depth_to_space(node: Node, x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, c, h, w), b = shape_of(x), blocksize
    if one_of(mode, ("DCR", "CRD"), "the mode") == "DCR":
        moved = topi.transpose(topi.reshape(x, [n, b, b, c // b**2, h, w]), [0, 3, 4, 1, 5, 2])
    else:
        moved = topi.transpose(topi.reshape(x, [n, c // b**2, b, b, h, w]), [0, 1, 4, 2, 5, 3])
    return topi.reshape(moved, [n, c // b**2, h * b, w * b])


def space_to_depth(node: Node, x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, c, h, w), b = shape_of(x), blocksize
    order = [0, 3, 5, 1, 2, 4] if one_of(mode, ("DCR", "CRD"), "the mode") == "DCR" else [0, 1, 3, 5, 2, 4]
    moved = topi.transpose(topi.reshape(x, [n, c, h // b, b, w // b, b]), order)
    return topi.reshape(moved, [n, c * b**2, h // b, w // b])


OPERATORS: dict[str, Callable[..., Any]] = {
    "Concat": lambda node, *parts, axis: topi.concatenate(parts, axis),
    "Constant": constant,
    "ConstantOfShape": constant_of_shape,
    "DepthToSpace": depth_to_space,
    "Expand": lambda node, x, shape: topi.broadcast_to(x, np.broadcast_shapes(shape_of(x), tuple(node.ints(shape)))),
    "EyeLike": eye_like,
    "Flatten": flatten,
    "Range": arange,
    "Reshape": reshape,
    "Shape": lambda node, x, start=None, end=None: node.constant(shape_of(x)[start:end], "int64"),
    "Size": lambda node, x: node.constant(math.prod(shape_of(x)), "int64"),
    "SpaceToDepth": space_to_depth,
    "Split": split,
    "Squeeze": lambda node, x, axes=None: topi.squeeze(x, None if axes is None else node.axes(x, axes) or None),
    "Tile": tile,
    "Transpose": lambda node, x, perm=None: topi.transpose(x, perm),
    "Unsqueeze": unsqueeze,
}
