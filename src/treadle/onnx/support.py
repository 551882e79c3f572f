"""Refuses a model with operators that are not supported, or not well formed, before any is imported."""

from __future__ import annotations

import collections
from typing import Any

import onnx

from treadle.errors import ArgumentError
from treadle.onnx.files import OLDEST_OPSET, ModelFile
from treadle.onnx.operators import OPERATORS


def _is_current(operator: str, opset: int) -> bool:
    """Whether the operator means in this opset what it does in some opset that is supported."""
    schema = onnx.defs.get_schema
    return opset >= OLDEST_OPSET or schema(operator, OLDEST_OPSET).since_version <= opset


def _flaw(node: Any, context: Any, opset: int) -> str | None:
    if not node.output:
        return "it has no output"
    try:
        if node.op_type != "Constant":  # the checker would look for a constant's file itself
            onnx.checker.check_node(node, context)
    except onnx.checker.ValidationError as error:
        return str(error).splitlines()[0]
    if "" in node.input:
        options = [formal.option for formal in onnx.defs.get_schema(node.op_type, opset).inputs]
        if onnx.defs.OpSchema.FormalParameterOption.Optional not in options:
            return "an input is left out"
    return None


def require_supported(file: ModelFile) -> None:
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
    if file.model.graph.sparse_initializer:
        raise ArgumentError(f"{file.name} has sparse initialisers, which are not supported; save it with dense ones")
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": file.opset}
    for node in nodes:
        if flaw := _flaw(node, context, file.opset):
            raise file.damaged(f"node {node.name or node.op_type}: {flaw}")
    if old := sorted({node.op_type for node in nodes if not _is_current(node.op_type, file.opset)}):
        raise ArgumentError(
            f"{file.name} has opset {file.opset}, in which {', '.join(old)} differ from opset {OLDEST_OPSET}, the "
            "oldest that is supported; convert it with onnx.version_converter"
        )
