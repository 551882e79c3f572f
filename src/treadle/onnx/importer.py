"""An ONNX graph as a network of tensor expressions."""

from __future__ import annotations

import collections
import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from treadle import te
from treadle.errors import ArgumentError, BoundsError, FileError, TreadleError
from treadle.graph.network import NeedsValues, Network, shape_of
from treadle.ir.dtype import info
from treadle.model.model import Description
from treadle.onnx.files import OLDEST_OPSET, ModelFile, dtype_of
from treadle.onnx.node import Node
from treadle.onnx.operators import OPERATORS
from treadle.runtime.chain import Port

#: Constant results up to this size are worked out at once, each rounded to its own type. That is shape arithmetic.
FOLDED_AT_ONCE = 64
#: The most elements of an input that a model is specialised on, and of any tensor.
MAX_SPECIALISED, MAX_ELEMENTS = 1024, 1 << 40


def _is_current(file: ModelFile, node: Any) -> bool:
    """Whether the operator means in the model's opset what it does in some opset that is supported."""
    versions = (min(file.opset, OLDEST_OPSET), OLDEST_OPSET)
    return len({onnx.defs.get_schema(node.op_type, v).since_version for v in versions if file.opset < OLDEST_OPSET}) < 2


def _require_supported(file: ModelFile) -> None:
    nodes = file.model.graph.node
    missing = collections.Counter(
        f"{node.domain}.{node.op_type}" if node.domain else node.op_type
        for node in nodes
        if node.domain or node.op_type not in OPERATORS
    )
    if missing:
        listed = ", ".join(f"{name} ({count}×)" for name, count in sorted(missing.items()))
        raise ArgumentError(
            f"{file.name} uses operators that Treadle does not support: {listed}; "
            "treadle.onnx.supported_operators() lists those that it does"
        )
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": file.opset}
    for node in nodes:
        try:
            if node.op_type != "Constant":  # the checker would look for a constant's file itself
                onnx.checker.check_node(node, context)
        except onnx.checker.ValidationError as error:
            raise file.damaged(f"node {node.name or node.op_type}: {str(error).splitlines()[0]}") from None
    if old := sorted({node.op_type for node in nodes if not _is_current(file, node)}):
        raise ArgumentError(
            f"{file.name} has opset {file.opset}, in which {', '.join(old)} differ from opset {OLDEST_OPSET}, the "
            "oldest that is supported; convert it with onnx.version_converter"
        )


def _extents(name: str, given: Any) -> list[int]:
    try:
        extents = list(map(operator.index, given))
    except TypeError:
        extents = [-1]
    if min(extents, default=0) < 0:
        raise ArgumentError(f"shapes gives an input its extents, and a dimension one size; got {given!r} for {name!r}")
    return extents


def _ports(declared: list[Any], shapes: Mapping[str, Any]) -> list[Port]:
    """The inputs, with every extent known."""
    if others := [value.name for value in declared if not value.type.HasField("tensor_type")]:
        raise ArgumentError(f"only tensors are supported as inputs, and {others[0]!r} is none")
    types = {value.name: value.type.tensor_type for value in declared}
    dims = {
        name: [d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param for d in own.shape.dim]
        for name, own in types.items()
    }
    symbols = dict.fromkeys(d for own in dims.values() for d in own if d and isinstance(d, str))
    sizes: dict[str, int] = {}
    for name, given in shapes.items():
        if name in types:
            extents = _extents(name, given)
            wanted = dims[name] if types[name].HasField("shape") else extents
            pairs = [(sizes.setdefault(d, n) if d in symbols else d, n) for d, n in zip(wanted, extents)]
            if len(wanted) != len(extents) or any(d not in ("", n) for d, n in pairs):
                known = ", ".join(f"{d}={sizes[d]}" if d in sizes else str(d) if d != "" else "?" for d in wanted)
                raise ArgumentError(f"the input {name!r} has the shape ({known}), so it cannot be {tuple(extents)}")
            dims[name] = extents
        elif name not in symbols:
            raise ArgumentError(f"shapes names {name!r}, but the inputs and dimensions are {[*types, *symbols]}")
        elif sizes.setdefault(name, *_extents(name, [given])) != given:
            raise ArgumentError(f"shapes gives {name!r} both the size {sizes[name]} and {given}")
    missing = {}
    for name, own in dims.items():
        if not types[name].HasField("shape") and name not in shapes:
            missing[f"the shape of {name!r}"] = f'"{name}": (...)'
        for at, d in enumerate(own):
            if d == "":
                missing[f"axis {at} of {name!r}"] = f'"{name}": (...)'
            elif isinstance(d, str) and d not in sizes:
                missing[f"the dimension {d!r}"] = f'"{d}": ...'
    if missing:
        asked = ", ".join(dict.fromkeys(missing.values()))
        raise ArgumentError(f"the model leaves open {', '.join(missing)}; give shapes={{{asked}}}, or --shape")
    return [Port(n, dtype_of(types[n].elem_type), tuple(sizes.get(d, d) for d in own)) for n, own in dims.items()]


class _Importer:
    def __init__(self, file: ModelFile) -> None:
        self.file, self.network = file, Network()
        self.values: dict[str, te.Tensor] = {}
        self.fixed: set[te.Operation] = set()
        self.stored = {tensor.name: tensor for tensor in file.model.graph.initializer}

    def fix(self, name: str, array: np.ndarray) -> None:
        info(array.dtype.name)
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
            self.fixed.update([op] * (is_computed or op in self.network.constants))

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
    _require_supported(file)
    importer, graph = _Importer(file), file.model.graph
    ports = _ports([value for value in graph.input if value.name not in importer.stored], shapes)
    names, network = [value.name for value in graph.output], importer.network
    for name, dtype, shape in ports:
        info(dtype)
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
