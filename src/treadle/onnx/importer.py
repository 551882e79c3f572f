"""An ONNX graph as a graph of tensor expressions."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx

from treadle import ir, te
from treadle.errors import ArgumentError, BoundsError, FileError, TreadleError
from treadle.graph import values
from treadle.graph.graph import Graph, NeedsValues
from treadle.model.description import Description, Variant
from treadle.onnx.expansions import expansion
from treadle.onnx.files import ModelFile, kind_of
from treadle.onnx.node import Node
from treadle.onnx.operators import OPERATORS, operator_name
from treadle.onnx.ports import declared_port, input_ports
from treadle.onnx.support import require_supported
from treadle.onnx.upgrades import upgraded
from treadle.ops import codes
from treadle.runtime.plan import Port
from treadle.te import sizes
from treadle.te.assumptions import Assumptions, spelled
from treadle.te.promotion import is_narrow

#: The most elements of an input that a model is specialised on, and of any tensor.
MAX_SPECIALISED, MAX_ELEMENTS = 1024, 1 << 40


@functools.cache
def _schema(name: str, opset: int) -> Any:
    return onnx.defs.get_schema(name, opset) if onnx.defs.has(name, opset) else None


@functools.cache
def _float_defaults(name: str, opset: int) -> dict[str, Any]:
    """As the standard has them, which is rounded to float32."""
    defaults = {key: own.default_value for key, own in getattr(_schema(name, opset), "attributes", {}).items()}
    return {key: value for key, value in defaults.items() if value.type == onnx.AttributeProto.FLOAT}


def _inherited_kind(schema: Any, kinds: Sequence[str | None], output: int) -> str | None:
    """That of an input which the standard gives the same type."""
    if schema is None or not any(kinds):
        return None
    wanted = schema.outputs[min(output, len(schema.outputs) - 1)].type_str
    alike = (kind for at, kind in enumerate(kinds) if schema.inputs[min(at, len(schema.inputs) - 1)].type_str == wanted)
    return next(alike, None)


def _captured(graph: Graph, value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(graph.captured, value))
    return None if value is None else graph.captured(value)


def _type_text(value: Any) -> str:
    if isinstance(value, te.Tensor):
        return f"{value.dtype}[{', '.join(map(spelled, value.shape))}]"
    return "nothing" if value is None else "a sequence"


@dataclass
class _Scope:
    """The model's graph, a graph inside it, or one call of a function."""

    graph: Graph
    opset: int
    values: dict[str, Any] = field(default_factory=dict)
    stored: Mapping[str, Any] = field(default_factory=dict)
    #: What the function's references to attributes stand for.
    attributes: Mapping[str, Any] = field(default_factory=dict)
    outer: _Scope | None = None
    #: The element types that are one of `ops.codes`.
    kinds: dict[str, str | None] = field(default_factory=dict)

    def attributes_of(self, node: Any) -> dict[str, Any]:
        found = {a.name: self.attributes.get(a.ref_attr_name) if a.ref_attr_name else a for a in node.attribute}
        return {name: attribute for name, attribute in found.items() if attribute is not None}


class _Importer:
    def __init__(self, file: ModelFile) -> None:
        self.file = file

    def value(self, scope: _Scope, name: str) -> Any:
        if not name or name in scope.values:
            return scope.values.get(name)
        if name in scope.stored:
            proto = scope.stored[name]
            kind, load = kind_of(proto.data_type), self.file.loader(proto)
            dtype = codes.holder(kind)
            found = scope.graph.deferred(list(proto.dims), dtype, lambda: load().astype(dtype, copy=False))
            scope.kinds[name] = None if kind == dtype else kind
        elif scope.outer is not None:
            found = self.value(scope.outer, name)
            found = found if scope.graph is scope.outer.graph else _captured(scope.graph, found)
            scope.kinds[name] = scope.outer.kinds.get(name)
        else:
            raise self.file.damaged(f"{name!r} is used before anything defines it")
        return scope.values.setdefault(name, found)

    def _subgraph(self, outer: _Scope, proto: Any, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        if len(inputs) != len(proto.input):
            raise ArgumentError(f"its graph takes {len(proto.input)} inputs, and is given {len(inputs)}")
        given, stored = (
            dict(zip((own.name for own in proto.input), inputs)),
            {own.name: own for own in proto.initializer},
        )
        scope, label = _Scope(graph, outer.opset, given, stored, outer.attributes, outer), graph.assumptions.label
        for node in proto.node:
            self.add(scope, node)
        graph.assumptions.label = label
        results = [self.value(scope, own.name) for own in proto.output]
        if kind := next(filter(None, (scope.kinds.get(own.name) for own in proto.output)), None):
            raise ArgumentError(f"a branch or a loop cannot give {kind}; cast it outside")
        return results

    def _attribute(self, scope: _Scope, attribute: Any) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return self.file.loader(value)()
        if isinstance(value, onnx.GraphProto):
            return functools.partial(self._subgraph, scope, value)
        if attribute.type == onnx.AttributeProto.STRINGS:
            return [text.decode() for text in value]
        return value.decode() if isinstance(value, bytes) else value

    def _call(self, scope: _Scope, node: Any, function: Any) -> None:
        if len(node.input) > len(function.input) or len(node.output) > len(function.output):
            raise self.file.damaged(f"a call of {function.name} has more inputs or outputs than that function")
        given = itertools.zip_longest(function.input, (self.value(scope, name) for name in node.input))
        attributes = {**{own.name: own for own in function.attribute_proto}, **scope.attributes_of(node)}
        inside = _Scope(scope.graph, self.file.opset_of(function, scope.opset), dict(given), {}, attributes)
        inside.kinds.update(zip(function.input, map(scope.kinds.get, node.input)))
        for own in function.node:
            self.add(inside, own)
        for name, own in (pair for pair in zip(node.output, function.output) if pair[0]):
            scope.values[name], scope.kinds[name] = self.value(inside, own), inside.kinds.get(own)

    def _settled(self, graph: Graph, result: Any, label: str, is_of_sizes: bool) -> Any:
        """Label the new stages behind a result, check its shape, and work it out at once if it is shape arithmetic."""
        if not isinstance(result, te.Tensor):
            return result and tuple(self._settled(graph, own, label, is_of_sizes) for own in result)
        todo = [result.op]
        while todo:
            if (op := todo.pop()) not in graph.labels:
                graph.labels[op] = label
                todo += (tensor.op for tensor in op.input_tensors)
        shape = sizes.shape_of(result)
        for extent in shape:
            if not sizes.holds(extent >= 0):
                sizes.require(extent >= 0, f"it would have a negative extent, {spelled(extent)}")
        if abs(math.prod(extent for extent in shape if isinstance(extent, int))) > MAX_ELEMENTS:
            raise ArgumentError(f"it would have the shape {shape}")
        if not (values.is_small(result) and result.op.input_tensors) or is_narrow(result.dtype):
            return result
        if graph.is_fixed(result):
            return graph.constant(graph.value(result))
        elements = values.known_elements(graph, result) if is_of_sizes else [None]
        is_known = all(own is not None for own in elements)
        return values.tensor_of(graph, elements, shape, result.dtype) if is_known else result

    def _defined(self, scope: _Scope, node: Any, inputs: list[Any], label: str) -> None:
        graph, name, kinds = scope.graph, operator_name(node), list(map(scope.kinds.get, node.input))
        given = {**_float_defaults(name, scope.opset), **scope.attributes_of(node)}
        attributes = {key: self._attribute(scope, own) for key, own in given.items()}
        own = Node(graph, scope.opset, list(map(bool, node.output)), kinds)
        operands, attributes = upgraded(own, name, inputs, attributes)
        results = OPERATORS[name](own, *operands, **attributes)
        results = results if isinstance(results, list) else [results]
        if any(node.output[len(results) :]):
            raise ArgumentError(f"only its first {len(results)} output(s) are supported")
        tensors = (tensor for tensor in inputs if isinstance(tensor, te.Tensor))
        is_of_sizes = any(tensor.op in graph.symbolic or tensor.dtype == "int64" for tensor in tensors)
        for at, (output, result) in enumerate(zip(node.output, results)):
            if output:
                scope.values[output] = self._settled(graph, result, label, is_of_sizes)
                scope.kinds[output] = own.output_kinds.get(at, _inherited_kind(_schema(name, scope.opset), kinds, at))

    def add(self, scope: _Scope, node: Any) -> None:
        if (function := self.file.function_of(node)) is not None:
            return self._call(scope, node, function)
        inputs, name = (
            [self.value(scope, name) for name in node.input],
            node.name or next(filter(None, node.output), ""),
        )
        scope.graph.assumptions.label = label = f"{node.op_type} {name}"
        try:
            if operator_name(node) in OPERATORS:
                self._defined(scope, node, inputs, label)
            else:
                self._call(scope, node, expansion(node, scope.opset, scope.attributes_of(node), inputs))
        except FileError:
            raise
        except NeedsValues as needed:
            large = [
                own for own, t in needed.inputs.items() if not sizes.holds(sizes.count(t.shape) <= MAX_SPECIALISED)
            ]
            if scope.graph.is_inner or large or not needed.inputs:
                source = f"the data in {large[0]!r}" if large else "data"
                raise ArgumentError(
                    f"the {node.op_type} node {name!r} takes its axes or settings from {source}; "
                    f"they must come from constants, or from inputs of up to {MAX_SPECIALISED} elements"
                ) from None
            raise
        except (TreadleError, ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            kind, types = (
                BoundsError if isinstance(error, BoundsError) else ArgumentError,
                ", ".join(map(_type_text, inputs)),
            )
            raise kind(f"cannot import the {node.op_type} node {name!r}, of {types or 'no input'}: {error}") from error

    def _inputs(self, scope: _Scope, ports: Sequence[Port], typical: Sequence[Port], variant: Variant) -> None:
        graph, known = scope.graph, dict[Any, Any]()
        for (name, kind, shape), usual in zip(ports, typical):
            dtype = codes.holder(kind)
            scope.kinds[name] = None if kind == dtype else kind
            if name in variant.values:
                scope.values[name] = graph.constant(variant.values[name].astype(dtype))
                continue
            names = [f"axis {at} of {name}" if extent is None else extent for at, extent in enumerate(shape)]
            known.update(
                (own, graph.size(own, n))
                for own, n in zip(names, usual.shape)
                if isinstance(own, str) and own not in known
            )
            given = graph.inputs[name] = te.placeholder(
                [known.get(own, own) for own in names], kind if kind == dtype else "uint8", name
            )
            scope.values[name] = given if kind == dtype else codes.decode(given, kind)

    def _output(self, scope: _Scope, declared: Any) -> Port:
        if not isinstance(output := self.value(scope, declared.name), te.Tensor):
            raise ArgumentError(f"only tensors are supported as inputs and outputs, and {declared.name!r} is none")
        kind = scope.kinds.get(declared.name)
        scope.graph.outputs.append(codes.encode(output, kind) if kind else output)
        scope.graph.output_names.append(declared.name)
        return _declared_output(declared)._replace(dtype=kind or output.dtype)

    def described(self, shapes: Mapping[str, Any], hints: Mapping[str, Any], variant: Variant) -> Description:
        proto, graph = self.file.model.graph, Graph(assumptions=Assumptions(guesses=variant.seen is None))
        stored = {tensor.name: tensor for tensor in proto.initializer}
        declared = [value for value in proto.input if value.name not in stored or value.name in variant.replaced]
        ports, typical = input_ports(declared, {**shapes, **variant.replaced}, hints)
        if variant.seen is not None:
            typical = [port._replace(shape=variant.seen[port.name]) for port in ports]
        defaults = (stored[value.name] for value in proto.input if value.name in stored)
        optional = [Port(own.name, kind_of(own.data_type), tuple(own.dims)) for own in defaults]
        scope, outputs = _Scope(graph, self.file.opset, {}, stored), list(map(_declared_output, proto.output))
        with graph.assumptions.in_force():
            self._inputs(scope, ports, typical, variant)
            try:
                for node in proto.node:
                    self.add(scope, node)
            except NeedsValues as needed:
                return Description(ports, outputs, None, list(needed.inputs), optional, self.file.about)
            outputs = [self._output(scope, value) for value in proto.output]
        if not hints and variant.seen is None:
            graph.lengthen({n: n for own in graph.inputs.values() for n in own.shape[1:] if isinstance(n, ir.Var)})
        return Description(ports, outputs, graph, [], optional, self.file.about)


def _declared_output(value: Any) -> Port:
    is_typed = value.type.tensor_type.elem_type or value.type.WhichOneof("value") not in (None, "tensor_type")
    return declared_port(value) if is_typed else Port(value.name, "", ())


def imported(file: ModelFile, shapes: Mapping[str, Any], hints: Mapping[str, Any], variant: Variant) -> Description:
    require_supported(file)
    return _Importer(file).described(shapes, hints, variant)
