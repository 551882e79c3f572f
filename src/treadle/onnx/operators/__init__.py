"""The supported operators. Each is a function of its node, then its inputs in order, then its attributes by name."""

from typing import Any

from treadle.onnx.node import Operator
from treadle.onnx.operators import (
    attention,
    control,
    elementwise,
    fused,
    indexing,
    normalization,
    products,
    quantized,
    recurrent,
    reductions,
    resize,
    selections,
    shapes,
    signals,
    windows,
)

_FAMILIES = (
    *(attention, control, elementwise, fused, indexing, normalization, products, recurrent, reductions, resize),
    *(quantized, selections, shapes, signals, windows),
)
OPERATORS: dict[str, Operator] = {name: own for family in _FAMILIES for name, own in family.OPERATORS.items()}


def operator_name(node: Any) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type
