"""The supported operators. Each is a function of its node, then its inputs in order, then its attributes by name."""

from treadle.onnx.node import Operator
from treadle.onnx.operators import elementwise, indexing, normalization, products, reductions, resize, shapes, windows

OPERATORS: dict[str, Operator] = {
    name: function
    for family in (elementwise, indexing, normalization, products, reductions, resize, shapes, windows)
    for name, function in family.OPERATORS.items()
}
