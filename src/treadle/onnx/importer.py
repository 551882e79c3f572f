"""An ONNX graph as a graph of tensor expressions."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import onnx

from treadle import te
from treadle.errors import ArgumentError, BoundsError, FileError, TreadleError
from treadle.graph.graph import Graph, NeedsValues
from treadle.model.model import Description, Shapes, Values
from treadle.onnx.files import ModelFile, dtype_of
from treadle.onnx.node import Node
from treadle.onnx.operators import OPERATORS
from treadle.onnx.ports import input_ports
from treadle.onnx.support import require_supported
from treadle.onnx.upgrades import upgraded
from treadle.runtime.chain import Port
from treadle.te.promotion import is_narrow
from treadle.te.sizes import shape_of

#: Constant results up to this size are worked out at once, each rounded to its own type. That is shape arithmetic.
FOLDED_AT_ONCE = 64
#: The most elements of an input that a model is specialised on, and of any tensor.
MAX_SPECIALISED, MAX_ELEMENTS = 1024, 1 << 40


@functools.cache
def _float_defaults(operator: str, opset: int) -> dict[str, Any]:
    """As the standard has them, which is rounded to float32."""
    defaults = {name: own.default_value for name, own in onnx.defs.get_schema(operator, opset).attributes.items()}
    return {name: value for name, value in defaults.items() if value.type == onnx.AttributeProto.FLOAT}


@dataclass
class _Scope:
    """The graph, or one call of a function. A value of None is an input that the call has left out."""

    opset: int
    values: dict[str, te.Tensor | None] = field(default_factory=dict)
    stored: Mapping[str, Any] = field(default_factory=dict)
    #: What the function's references to attributes stand for.
    attributes: Mapping[str, Any] = field(default_factory=dict)

    def attributes_of(self, node: Any) -> dict[str, Any]:
        found = {a.name: self.attributes.get(a.ref_attr_name) if a.ref_attr_name else a for a in node.attribute}
        return {name: attribute for name, attribute in found.items() if attribute is not None}


class _Importer:
    def __init__(self, file: ModelFile) -> None:
        self.file, self.graph = file, Graph()

    def value(self, scope: _Scope, name: str) -> te.Tensor | None:
        if name and name not in scope.values:
            if name not in scope.stored:
                raise self.file.damaged(f"{name!r} is used before anything defines it")
            scope.values[name] = self.graph.constant(self.file.array(scope.stored[name]))
        return scope.values[name] if name else None

    def _attribute(self, attribute: Any) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return self.file.array(value)
        return value.decode() if isinstance(value, bytes) else value

    def _note(self, result: te.Tensor, label: str) -> None:
        """Label the new stages behind a result."""
        labels, todo = self.graph.labels, [result.op]
        while todo:
            op = todo[-1]
            if waiting := [t.op for t in op.input_tensors if op not in labels and t.op not in labels]:
                todo += waiting
                continue
            labels.setdefault(todo.pop(), label)

    def _call(self, scope: _Scope, node: Any, function: Any) -> None:
        if len(node.input) > len(function.input) or len(node.output) > len(function.output):
            raise self.file.damaged(f"a call of {function.name} has more inputs or outputs than that function")
        given = itertools.zip_longest(function.input, (self.value(scope, name) for name in node.input))
        attributes = {**{own.name: own for own in function.attribute_proto}, **scope.attributes_of(node)}
        inside = _Scope(self.file.opset_of(function, scope.opset), dict(given), {}, attributes)
        for own in function.node:
            self.add(inside, own)
        scope.values.update((name, self.value(inside, own)) for name, own in zip(node.output, function.output) if name)

    def add(self, scope: _Scope, node: Any) -> None:
        if (function := self.file.function_of(node)) is not None:
            return self._call(scope, node, function)
        inputs, label = [self.value(scope, name) for name in node.input], node.name or node.output[0]
        try:
            given = {**_float_defaults(node.op_type, scope.opset), **scope.attributes_of(node)}
            attributes = {name: self._attribute(own) for name, own in given.items()}
            own = Node(self.graph, scope.opset, len(node.output))
            operands, attributes = upgraded(own, node.op_type, inputs, attributes)
            results = OPERATORS[node.op_type](own, *operands, **attributes)
            results = results if isinstance(results, list) else [results]
            if any(node.output[len(results) :]):
                raise ArgumentError(f"only its first {len(results)} output(s) are supported")
            if any(not 0 <= math.prod(shape_of(t)) <= MAX_ELEMENTS or min(shape_of(t), default=0) < 0 for t in results):
                raise ArgumentError(f"it would have the shape {shape_of(results[0])}")
        except FileError:
            raise
        except (TreadleError, ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            types = ", ".join("nothing" if t is None else f"{t.dtype}{list(shape_of(t))}" for t in inputs)
            kind = BoundsError if isinstance(error, BoundsError) else ArgumentError
            raise kind(f"cannot import the {node.op_type} node {label!r}, of {types or 'no input'}: {error}") from error
        for name, result in zip(node.output, results):
            self._note(result, f"{node.op_type} {label}")
            is_small = (
                self.graph.is_fixed(result)
                and result.op.input_tensors
                and math.prod(shape_of(result)) <= FOLDED_AT_ONCE
            )
            is_folded = is_small and not is_narrow(result.dtype)
            scope.values[name] = self.graph.constant(self.graph.value(result)) if is_folded else result


def imported(file: ModelFile, shapes: Mapping[str, Any], values: Values, replaced: Shapes) -> Description:
    """The model, with `values` for some of its inputs. Those in `replaced` are inputs in spite of their defaults."""
    require_supported(file)
    importer, proto = _Importer(file), file.model.graph
    stored = {tensor.name: tensor for tensor in proto.initializer}
    scope = _Scope(file.opset, {}, stored)
    declared = [value for value in proto.input if value.name not in stored or value.name in replaced]
    ports = input_ports(declared, {**shapes, **replaced})
    defaults = (stored[value.name] for value in proto.input if value.name in stored)
    optional = [Port(own.name, dtype_of(own.data_type), tuple(own.dims)) for own in defaults]
    names, graph = [value.name for value in proto.output], importer.graph
    for name, dtype, shape in ports:
        if name in values:
            scope.values[name] = graph.constant(values[name])
        else:
            scope.values[name] = graph.inputs[name] = te.placeholder(shape, dtype, name)
    for node in proto.node:
        try:
            importer.add(scope, node)
        except NeedsValues as needed:
            if large := [name for name, t in needed.inputs.items() if math.prod(shape_of(t)) > MAX_SPECIALISED]:
                raise ArgumentError(
                    f"the {node.op_type} node {node.name or node.output[0]!r} has shapes that depend on the data in "
                    f"{large[0]!r}; only inputs of up to {MAX_SPECIALISED} elements may carry a shape"
                ) from None
            return Description(ports, names, None, list(needed.inputs), optional)
    for name in names:
        if (output := importer.value(scope, name)) is None:
            raise file.damaged(f"the output {name!r} has no value")
        graph.outputs.append(output)
    graph.output_names = names
    return Description(ports, names, graph, [], optional)
