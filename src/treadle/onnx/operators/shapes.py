"""Constants, and operators that give the same elements another shape."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from treadle import ops, te
from treadle.graph import values
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.onnx.files import dtype_of
from treadle.onnx.node import Node, Operator, one_of
from treadle.ops.shapes import inferred_shape
from treadle.te import Tensor, sizes
from treadle.te.arrays.axes import axis_number
from treadle.te.broadcast import broadcast_shape


def constant(node: Node, **given: Any) -> Tensor:
    ((kind, value),) = given.items()
    one_of(kind, ("value", "value_float", "value_floats", "value_int", "value_ints"), "the attribute")
    return node.constant(value, None if kind == "value" else "float32" if "float" in kind else "int64")


def constant_of_shape(node: Node, shape: Tensor, value: Any = None) -> Tensor:
    fill = np.zeros(1, "float32") if value is None else value
    return ops.full(node.sizes(shape), node.scalar(own := node.constant(fill)), own.dtype)


def arange(node: Node, start: Tensor, limit: Tensor, delta: Tensor, stash_type: int = 1) -> Tensor:
    if info(start.dtype).is_float:
        low, high, stride = (ops.as_type(x, "float64") for x in (start, limit, delta))
        count = node.size(ops.ceil((high - low) / stride))
    else:
        first, end, step = map(node.size, (start, limit, delta))
        sizes.require(op.not_equal(step, 0), "the step cannot be 0")
        count = -((first - end) // step)
    count = sizes.simple(te.max(op.cast("int64", count), 0))
    return ops.ramp(count, node.scalar(start), node.scalar(delta))


def reshape(node: Node, x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    return ops.reshape(x, inferred_shape(x, node.sizes(shape), not allowzero))


def flatten(node: Node, x: Tensor, axis: int = 1) -> Tensor:
    at = axis if axis == x.ndim else axis_number(x, axis)
    return ops.reshape(x, [sizes.count(x.shape[:at]), sizes.count(x.shape[at:])])


def unsqueeze(node: Node, x: Tensor, axes: Any) -> Tensor:
    for axis in sorted(node.axes(te.placeholder([1] * (x.ndim + len(node.ints(axes))), name="the result"), axes)):
        x = ops.expand_dims(x, axis)
    return x


def expand(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    return ops.broadcast_to(x, broadcast_shape([x, te.placeholder(node.sizes(shape), name="the shape")]))


def split(node: Node, x: Tensor, split: Any = None, axis: int = 0, num_outputs: int = 0) -> list[Tensor]:
    extent = x.shape[axis_number(x, axis)]
    if split is None:
        size = op.ceildiv(extent, node.outputs)
        return ops.split(x, [te.min(size * n, extent) for n in range(1, node.outputs)], axis)
    if not sizes.same(sum(parts := node.sizes(split)), extent):
        raise ValueError(f"the parts {parts} do not add up to {extent}")
    return ops.split(x, list(itertools.accumulate(parts))[:-1], axis)


def _is_crd(mode: str) -> bool:
    return one_of(mode, ("DCR", "CRD"), "the mode") == "CRD"


OPERATORS: dict[str, Operator] = {
    "Concat": lambda node, *parts, axis: ops.concat(parts, axis),
    "Constant": constant,
    "ConstantOfShape": constant_of_shape,
    "DepthToSpace": lambda node, x, blocksize, mode="DCR": ops.depth_to_space(x, blocksize, _is_crd(mode)),
    "Expand": expand,
    "EyeLike": lambda node, x, dtype=None, k=0: ops.eye(
        x.shape[0], x.shape[1], k, x.dtype if dtype is None else dtype_of(dtype)
    ),
    "Flatten": flatten,
    "Range": arange,
    "Reshape": reshape,
    "Shape": lambda node, x, start=None, end=None: node.vector(sizes.shape_of(x)[start:end]),
    "Size": lambda node, x: values.tensor_of(node.graph, [sizes.count(x.shape)], [], "int64"),
    "SpaceToDepth": lambda node, x, blocksize, mode="DCR": ops.space_to_depth(x, blocksize, _is_crd(mode)),
    "Split": split,
    "Squeeze": lambda node, x, axes=None: ops.squeeze(x, None if axes is None else node.axes(x, axes) or None),
    "Tile": lambda node, x, repeats: ops.tile(x, node.sizes(repeats)),
    "Transpose": lambda node, x, perm=None: ops.permute_dims(x, perm),
    "Unsqueeze": unsqueeze,
}
