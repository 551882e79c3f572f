"""Reads and checks a model's file, and the arrays in it or beside it."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from treadle.errors import ArgumentError, FileError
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
    return _DTYPES[name]


class ModelFile:
    """A model whose functions are inlined, and whose standard operators all have the empty domain."""

    def __init__(self, source: Path | onnx.ModelProto, watch: Callable[[Path], object]) -> None:
        """`watch` sees the model's file once it has been read, and each file of external data before that is."""
        self.folder: Path | None = None
        self._watch = functools.cache(watch)
        if isinstance(source, onnx.ModelProto):
            self.name, model = "the model", source
        else:
            self.name, self.folder, data = str(source), source.parent, read_file(source)
            watch(source)
            try:
                model = onnx.load_model_from_string(data)
            except DecodeError:
                raise self.damaged("it does not parse as ONNX") from None
        versions = [entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS]
        if not model.graph.output or not model.opset_import:
            raise self.damaged("it has no outputs or no opset")
        graph = model.graph
        texts = [part.name for part in (*graph.input, *graph.output, *graph.initializer, *graph.node)]
        texts += [dim.dim_param for value in graph.input for dim in value.type.tensor_type.shape.dim]
        for node in graph.node:
            texts += [node.op_type, node.domain, *node.input, *node.output, *(own.name for own in node.attribute)]
        if not all(isinstance(text, str) for text in texts):  # protobuf gives bytes for what does not decode
            raise self.damaged("a name is not UTF-8")
        self.opset, newest = max(versions, default=OLDEST_OPSET), onnx.defs.onnx_opset_version()
        if self.opset < 1:
            raise self.damaged(f"it has opset {self.opset}")
        if self.opset > newest:
            raise FileError(f"{self.name} has opset {self.opset}, and the onnx package knows {newest}; upgrade it")
        try:
            self.model = onnx.inliner.inline_local_functions(model) if model.functions else model
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise self.damaged(str(error)) from None
        for node in self.model.graph.node:
            if node.domain in _STANDARD_DOMAINS:
                node.domain = ""

    def damaged(self, reason: str) -> FileError:
        return FileError(f"{self.name} is damaged, cut short or no ONNX model: {reason}; export or copy it again")

    def _require_inside(self, tensor: Any) -> None:
        if self.folder is None:
            raise FileError(f"the data of {tensor.name} is in a file of its own; load the model by its path")
        for location in (entry.value for entry in tensor.external_data if entry.key == "location"):
            if not Path(os.path.realpath(self.folder / location)).is_relative_to(self.folder.resolve()):
                raise FileError(
                    f"{self.name} keeps {tensor.name} in {location!r}, which is outside the model's folder; "
                    "only files in that folder are read, so save the model with its data beside it"
                )
            if (self.folder / location).is_file():
                self._watch(self.folder / location)

    def array(self, tensor: Any) -> np.ndarray:
        dtype = dtype_of(tensor.data_type)
        try:
            if onnx.external_data_helper.uses_external_data(tensor):
                self._require_inside(tensor)
            if min(tensor.dims, default=0) < 0:
                raise ValueError("it has a negative extent")
            array = onnx.numpy_helper.to_array(tensor, str(self.folder and self.folder.resolve()))
            return array != 0 if dtype == "bool" else array.view(dtype)
        except FileError:
            raise
        except (ValueError, TypeError, OSError, onnx.checker.ValidationError) as error:
            raise self.damaged(f"the data of {tensor.name} cannot be read ({error})") from None
