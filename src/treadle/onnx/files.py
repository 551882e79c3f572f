"""Reads and checks a model's file, and the arrays in it or beside it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from treadle.errors import ArgumentError, FileError
from treadle.ir.dtype import canonical, info
from treadle.onnx.locations import data_file
from treadle.runtime.files import read_file

OLDEST_OPSET = 11
_STANDARD_DOMAINS = ("", "ai.onnx")
_FLOATS = {"FLOAT16": "float16", "BFLOAT16": "bfloat16", "FLOAT": "float32", "DOUBLE": "float64"}
_DTYPES = {f"{sign}INT{bits}": f"{sign.lower()}int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
_DTYPES |= {**_FLOATS, "BOOL": "bool"}


def dtype_of(number: int) -> str:
    kinds = onnx.TensorProto.DataType
    name = kinds.Name(number) if number in kinds.values() else f"number {number}"
    if name not in _DTYPES:
        raise ArgumentError(f"the element type {name} is not supported; those are {', '.join(_DTYPES.values())}")
    return canonical(_DTYPES[name])


class ModelFile:
    """A model whose standard operators all have the empty domain."""

    def __init__(self, source: Path | onnx.ModelProto, watch: Callable[[str], object]) -> None:
        """`watch` gets "" once the model's file has been read, and the name of each file of data before that is."""
        self.path: Path | None = None
        self._watch = functools.cache(watch)
        if isinstance(source, onnx.ModelProto):
            self.name, model = "the model", source
        else:
            self.name, self.path, data = str(source), source, read_file(source)
            watch("")
            try:
                model = onnx.load_model_from_string(data)
            except DecodeError:
                raise self.damaged("it does not parse as ONNX") from None
        if not model.graph.output or not model.opset_import:
            raise self.damaged("it has no outputs or no opset")
        graph = model.graph
        texts = [part.name for part in (*graph.input, *graph.output, *graph.initializer, *graph.node)]
        texts += [dim.dim_param for value in graph.input for dim in value.type.tensor_type.shape.dim]
        nodes = [node for body in (graph, *model.functions) for node in body.node]
        for node in nodes:
            texts += [node.op_type, node.domain, *node.input, *node.output, *(own.name for own in node.attribute)]
        if not all(isinstance(text, str) for text in texts):  # protobuf gives bytes for what does not decode
            raise self.damaged("a name is not UTF-8")
        self.model, self.opset = model, self.opset_of(model, OLDEST_OPSET)
        for named in (*nodes, *model.functions):
            if named.domain in _STANDARD_DOMAINS:
                named.domain = ""
        self._functions = {(own.domain, own.name, own.overload): own for own in model.functions}

    def opset_of(self, body: Any, default: int) -> int:
        """That of the model, or of one of its functions."""
        versions = [entry.version for entry in body.opset_import if entry.domain in _STANDARD_DOMAINS]
        opset, newest = max(versions, default=default), onnx.defs.onnx_opset_version()
        if opset < 1:
            raise self.damaged(f"it has opset {opset}")
        if opset > newest:
            raise FileError(f"{self.name} has opset {opset}, and the onnx package knows {newest}; upgrade it")
        return opset

    def function_of(self, node: Any) -> Any:
        """The model's own function that a node calls, or None."""
        return self._functions.get((node.domain, node.op_type, node.overload))

    def damaged(self, reason: str) -> FileError:
        return FileError(f"{self.name} is damaged, cut short or no ONNX model: {reason}; export or copy it again")

    def _external(self, tensor: Any, dtype: str) -> np.ndarray:
        if self.path is None:
            raise FileError(f"the data of {tensor.name} is in a file of its own; load the model by its path")
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file, count = data_file(self.path, entries.get("location", "")), math.prod(tensor.dims)
        start, size = int(entries.get("offset", 0)), count * info(dtype).bytes
        if not file.is_file():
            raise ValueError(f"there is no file {entries.get('location')!r} beside the model")
        if not 0 <= start <= file.stat().st_size - size or int(entries.get("length", size)) != size:
            raise ValueError(f"{file.name} does not hold its {size} bytes")
        self._watch(entries["location"])
        return np.fromfile(file, "uint8" if dtype == "bool" else dtype, count, offset=start).reshape(tensor.dims)

    def array(self, tensor: Any) -> np.ndarray:
        dtype = dtype_of(tensor.data_type)
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError("it has a negative extent")
            is_external = onnx.external_data_helper.uses_external_data(tensor)
            array = self._external(tensor, dtype) if is_external else onnx.numpy_helper.to_array(tensor)
            return array != 0 if dtype == "bool" else array.view(dtype)
        except FileError:
            raise
        except (ValueError, TypeError, OSError, onnx.checker.ValidationError) as error:
            raise self.damaged(f"the data of {tensor.name} cannot be read ({error})") from None
