"""Operators that are read through the standard's own definition of them as a function of others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from treadle import te
from treadle.errors import ArgumentError
from treadle.onnx.files import number_of
from treadle.te.sizes import shape_of

_NAMES = (
    "AffineGrid BlackmanWindow CenterCropPad GeGLU GroupedMatMul HammingWindow HannWindow "
    "LinearAttention LogCumSumExp NegativeLogLikelihoodLoss Pack SoftmaxCrossEntropyLoss SwiGLU Unpack"
)
EXPANDED = frozenset(filter(onnx.defs.has, _NAMES.split()))


def _type_of(value: te.Tensor | None) -> bytes:
    if value is None:
        return b""
    shape = [extent if isinstance(extent, int) else None for extent in shape_of(value)]
    return onnx.helper.make_tensor_type_proto(number_of(value.dtype), shape).SerializeToString()


def expansion(node: Any, opset: int, attributes: Mapping[str, Any], inputs: Sequence[Any]) -> Any:
    """The function, with the standard's defaults for its attributes."""
    schema: Any = onnx.defs.get_schema(node.op_type, opset)
    call = onnx.helper.make_node(node.op_type, node.input, node.output)
    for name, attribute in attributes.items():
        call.attribute.add().CopyFrom(attribute)
        call.attribute[-1].name = name
    if schema.has_context_dependent_function:
        version = max(own for own in schema.context_dependent_function_opset_versions if own <= opset)
        text = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), list(map(_type_of, inputs))
        )
    else:
        text = schema.get_function_with_opset_version(
            max(own for own in schema.function_opset_versions if own <= opset)
        )
    if not (function := onnx.FunctionProto.FromString(text)).node:
        raise ArgumentError("the standard does not define it for these inputs and attributes")
    function.attribute_proto.extend(own.default_value for own in schema.attributes.values() if own.default_value.type)
    for own in function.node:
        own.name = node.name or node.output[0]
    return function
