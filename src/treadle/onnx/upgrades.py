"""Reads a node of an opset before 11 as the one that means the same now."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx

from treadle import ops
from treadle.onnx.files import OLDEST_OPSET
from treadle.onnx.node import Node

#: What once guided the use of memory, or said what shapes and outputs say too.
_IDLE = ("consumed_inputs", "is_test", "spatial", "broadcast")
#: Attributes that have become inputs, in the order of those.
_NOW_INPUTS: dict[str, tuple[str, ...]] = {
    "Clip": ("min", "max"),
    "Pad": ("pads", "value"),
    "Reshape": ("shape",),
}
_BINARY = "Add And Div Equal Greater Less Mul Or Pow Sub Xor".split()


def upgraded(
    node: Node, operator: str, inputs: list[Any], attributes: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    if node.opset >= OLDEST_OPSET:
        return inputs, attributes
    attributes = {
        "pads" if name == "paddings" else name: value for name, value in attributes.items() if name not in _IDLE
    }
    first: Any = inputs[0] if inputs else None
    for name in _NOW_INPUTS.get(operator, ()) if len(inputs) == 1 else ():
        value = attributes.pop(name, None)
        inputs = [*inputs, None if value is None else node.constant(value, "int64" if np.ndim(value) else first.dtype)]
    if node.opset < 7 and (operator in _BINARY or operator == "PRelu"):
        # The second operand starts at an axis of the first, where now it ends at the last.
        axis = attributes.pop("axis", 1 if operator == "PRelu" and inputs[1].ndim == 1 < first.ndim else None)
        if axis is not None:
            inputs = [first, ops.expand_dims(inputs[1], -1, first.ndim - axis % first.ndim - inputs[1].ndim)]
    elif operator == "Cast" and isinstance(attributes["to"], str):
        attributes["to"] = onnx.TensorProto.DataType.Value(attributes["to"])
    elif operator == "TopK" and "k" in attributes:
        inputs = [first, node.constant(attributes.pop("k"))]
    elif operator == "Concat":
        attributes.setdefault("axis", 1)
    elif operator == "Tile" and len(inputs) == 3:
        repeats = np.ones(first.ndim, "int64")
        repeats[node.ints(inputs[2])] = node.ints(inputs[1])
        inputs = [first, node.constant(repeats)]
    elif operator in ("Resize", "Upsample"):
        if "height_scale" in attributes:
            attributes["scales"] = [1, 1, attributes.pop("height_scale"), attributes.pop("width_scale")]
        scales = inputs[1] if len(inputs) > 1 else node.constant(attributes.pop("scales"), "float32")
        mode = attributes.get("mode", "nearest").removeprefix("bi")
        inputs, attributes = [first, None, scales], {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    return inputs, attributes
