"""The supported operators. Each is a function of its node, then its inputs in order, then its attributes by name."""

from collections.abc import Callable
from typing import Any

from treadle.onnx.operators import elementwise, indexing, normalization, products, reductions, resize, shapes, windows

OPERATORS: dict[str, Callable[..., Any]] = {
    name: function
    for family in (elementwise, indexing, normalization, products, reductions, resize, shapes, windows)
    for name, function in family.OPERATORS.items()
}
