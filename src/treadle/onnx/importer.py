"""An ONNX graph as a network of tensor expressions."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from treadle import te
from treadle.errors import ArgumentError, BoundsError, FileError, TreadleError
from treadle.graph.network import NeedsValues, Network, shape_of
from treadle.model.model import Description
from treadle.onnx.files import ModelFile
from treadle.onnx.node import Node
from treadle.onnx.operators import OPERATORS
from treadle.onnx.ports import input_ports
from treadle.onnx.support import require_supported

#: Constant results up to this size are worked out at once, each rounded to its own type. That is shape arithmetic.
FOLDED_AT_ONCE = 64
#: The most elements of an input that a model is specialised on, and of any tensor.
MAX_SPECIALISED, MAX_ELEMENTS = 1024, 1 << 40


class _Importer:
    def __init__(self, file: ModelFile) -> None:
        self.file, self.network = file, Network()
        self.values: dict[str, te.Tensor] = {}
        self.fixed: set[te.Operation] = set()
        self.stored = {tensor.name: tensor for tensor in file.model.graph.initializer}

    def fix(self, name: str, array: np.ndarray) -> None:
        self.values[name] = self.network.constant(array)
        self.fixed.add(self.values[name].op)

    def value(self, name: str) -> te.Tensor:
        if name not in self.values:
            if name not in self.stored:
                raise self.file.damaged(f"{name!r} is used before anything defines it")
            self.fix(name, self.file.array(self.stored[name]))
        return self.values[name]

    def _attribute(self, attribute: Any) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return self.file.array(value)
        return value.decode() if isinstance(value, bytes) else value

    def _note(self, result: te.Tensor, label: str) -> None:
        """Label the new stages behind a result, and see which of them are constant."""
        labels, todo = self.network.labels, [result.op]
        while todo:
            op = todo[-1]
            if waiting := [t.op for t in op.input_tensors if op not in labels and t.op not in labels]:
                todo += waiting
                continue
            labels.setdefault(todo.pop(), label)
            is_computed = isinstance(op, te.ComputeOp) and all(t.op in self.fixed for t in op.input_tensors)
            if is_computed or op in self.network.constants:
                self.fixed.add(op)

    def add(self, node: Any) -> None:
        inputs, label = [self.value(name) if name else None for name in node.input], node.name or node.output[0]
        try:
            attributes = {attribute.name: self._attribute(attribute) for attribute in node.attribute}
            own = Node(self.network, self.fixed, self.file.opset, len(node.output))
            results = OPERATORS[node.op_type](own, *inputs, **attributes)
            results = results if isinstance(results, list) else [results]
            if any(node.output[len(results) :]):
                raise ArgumentError(f"only its first {len(results)} output(s) are supported")
            if any(not 0 <= math.prod(shape_of(t)) <= MAX_ELEMENTS or min(shape_of(t), default=0) < 0 for t in results):
                raise ArgumentError(f"it would have the shape {shape_of(results[0])}")
        except FileError:
            raise
        except (TreadleError, ValueError, TypeError, LookupError, ArithmeticError) as error:
            given = ", ".join("nothing" if t is None else f"{t.dtype}{list(shape_of(t))}" for t in inputs)
            kind = BoundsError if isinstance(error, BoundsError) else ArgumentError
            raise kind(f"cannot import the {node.op_type} node {label!r}, of {given or 'no input'}: {error}") from error
        for name, result in zip(node.output, results):
            self._note(result, f"{node.op_type} {label}")
            self.values[name] = result
            if result.op in self.fixed and result.op.input_tensors and math.prod(shape_of(result)) <= FOLDED_AT_ONCE:
                self.fix(name, self.network.value(result))


def imported(file: ModelFile, shapes: Mapping[str, Any], values: Mapping[str, np.ndarray]) -> Description:
    """The model, with `values` for some of its inputs."""
    require_supported(file)
    importer, graph = _Importer(file), file.model.graph
    ports = input_ports([value for value in graph.input if value.name not in importer.stored], shapes)
    names, network = [value.name for value in graph.output], importer.network
    for name, dtype, shape in ports:
        if name in values:
            importer.fix(name, values[name])
        else:
            importer.values[name] = network.inputs[name] = te.placeholder(shape, dtype, name)
    for node in graph.node:
        try:
            importer.add(node)
        except NeedsValues as needed:
            if large := [name for name, t in needed.inputs.items() if math.prod(shape_of(t)) > MAX_SPECIALISED]:
                raise ArgumentError(
                    f"the {node.op_type} node {node.name or node.output[0]!r} has shapes that depend on the data in "
                    f"{large[0]!r}; only inputs of up to {MAX_SPECIALISED} elements may carry a shape"
                ) from None
            return Description(ports, names, None, list(needed.inputs))
    network.outputs, network.output_names = list(map(importer.value, names)), names
    return Description(ports, names, network, [])
