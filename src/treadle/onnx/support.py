"""Refuses a model with operators that are not supported, or not well formed, before any is imported."""

from __future__ import annotations

import collections
import functools
from typing import Any

import onnx

from treadle.errors import ArgumentError
from treadle.onnx.expansions import EXPANDED
from treadle.onnx.files import ModelFile, nodes_in
from treadle.onnx.operators import OPERATORS, operator_name

#: The most nodes that a model may have once its functions are written out, and how deep their calls may go.
MAX_NODES, MAX_CALL_DEPTH = 1 << 20, 64


def _operator_nodes(file: ModelFile) -> list[tuple[Any, int]]:
    """Each node that calls no function, once, with its opset."""
    found, sizes = list[tuple[Any, int]](), dict[int, int]()

    def size_of(body: Any, opset: int, depth: int) -> int:
        if depth > MAX_CALL_DEPTH:
            raise file.damaged(f"its functions call themselves, or one another more than {MAX_CALL_DEPTH} deep")
        total = 0
        for node in nodes_in(body):
            if (function := file.function_of(node)) is None:
                found.append((node, opset))
            elif id(function) not in sizes:
                sizes[id(function)] = size_of(function, file.opset_of(function, opset), depth + 1)
            total += 1 if function is None else sizes[id(function)]
        return total

    if size_of(file.model.graph, file.opset, 0) > MAX_NODES:
        raise ArgumentError(
            f"{file.name} has over {MAX_NODES} nodes with its functions written out, which is the limit"
        )
    return found


@functools.cache
def _context(opset: int) -> Any:
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    return context


def _flaw(node: Any, opset: int) -> str | None:
    if not node.output:
        return "it has no output"
    if node.domain or not onnx.defs.has(node.op_type):
        return None
    if not onnx.defs.has(node.op_type, opset):
        return f"opset {opset} has no {node.op_type}"
    schema = onnx.defs.get_schema(node.op_type, opset)
    try:
        # The checker would look for a constant's file itself and for the names that a graph takes from outside, and it
        # refuses what a later opset has replaced.
        is_plain = not any(own.ref_attr_name or own.HasField("g") for own in node.attribute)
        if node.op_type != "Constant" and not schema.deprecated and is_plain:
            onnx.checker.check_node(node, _context(opset))
    except onnx.checker.ValidationError as error:
        return str(error).splitlines()[0]
    if "" in node.input:
        options = [formal.option for formal in schema.inputs]
        if onnx.defs.OpSchema.FormalParameterOption.Optional not in options:
            return "an input is left out"
    return None


def require_supported(file: ModelFile) -> None:
    nodes = _operator_nodes(file)
    names = (operator_name(node) for node, _ in nodes)
    missing = collections.Counter(name for name in names if name not in OPERATORS and name not in EXPANDED)
    if missing:
        listed = ", ".join(f"{name} ({count}×)" for name, count in sorted(missing.items()))
        raise ArgumentError(
            f"{file.name} uses operators that Treadle does not support: {listed}; "
            "treadle.onnx.supported_operators() lists those that it does"
        )
    if file.model.graph.sparse_initializer:
        raise ArgumentError(f"{file.name} has sparse initialisers, which are not supported; save it with dense ones")
    for node, opset in nodes:
        if flaw := _flaw(node, opset):
            raise file.damaged(f"node {node.name or node.op_type}: {flaw}")
