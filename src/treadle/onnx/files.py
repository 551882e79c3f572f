"""Reads and checks a model's file, and the arrays in it or beside it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from treadle.errors import ArgumentError, FileError
from treadle.ir.dtype import canonical
from treadle.onnx.locations import data_file
from treadle.ops import codes
from treadle.runtime.files import read_file

OLDEST_OPSET = 11
_STANDARD_DOMAINS = ("", "ai.onnx")
_FLOATS = {"FLOAT16": "float16", "BFLOAT16": "bfloat16", "FLOAT": "float32", "DOUBLE": "float64"}
_KINDS = {f"{sign}INT{bits}": f"{sign.lower()}int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
_KINDS |= {**_FLOATS, "BOOL": "bool"}
_KINDS |= {own.replace("_", "").upper(): own for own in (*codes.INTEGERS, *codes.FLOATS[:4])}
_KINDS |= {own.replace("_", "").partition("fn")[0].upper(): own for own in codes.FLOATS[4:]}
_PACKED_BITS = {own: int(own.partition("_")[0][-1]) for own in (*codes.INTEGERS, *codes.FLOATS)}
#: External data of this size is read in place.
MAPPED_BYTES = 1 << 20


def kind_of(number: int) -> str:
    """An element type by NumPy's name."""
    kinds = onnx.TensorProto.DataType
    name = kinds.Name(number) if number in kinds.values() else f"number {number}"
    if name not in _KINDS:
        raise ArgumentError(f"the element type {name} is not supported; those are {', '.join(_KINDS.values())}")
    return _KINDS[name]


def dtype_of(number: int) -> str:
    """An element type that arithmetic works in."""
    if (kind := kind_of(number)) != codes.holder(kind):
        raise ArgumentError(f"the element type {kind} is not supported here; give another, and cast it")
    return canonical(kind)


def number_of(kind: str) -> int:
    return onnx.TensorProto.DataType.Value(next(name for name, own in _KINDS.items() if own == kind))


def nodes_in(body: Any) -> Iterator[Any]:
    """Those of a graph or a function, and of the graphs inside it."""
    for node in body.node:
        yield node
        yield from (own for attribute in node.attribute if attribute.HasField("g") for own in nodes_in(attribute.g))


class ModelFile:
    """A model whose standard operators all have the empty domain."""

    def __init__(self, source: Path | bytes | onnx.ModelProto, watch: Callable[[str], object]) -> None:
        """`watch` gets "" once the model's file has been read, and the name of each file of data before that is."""
        self.path: Path | None = None
        self._watch = functools.cache(watch)
        if isinstance(source, onnx.ModelProto):
            self.name, model = "the model", source
        else:
            self.path = None if isinstance(source, bytes) else source
            self.name, data = str(self.path or "the model"), source if isinstance(source, bytes) else read_file(source)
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
        nodes = [node for body in (graph, *model.functions) for node in nodes_in(body)]
        for node in nodes:
            texts += [node.op_type, node.domain, *node.input, *node.output, *(own.name for own in node.attribute)]
        if not all(isinstance(text, str) for text in texts):  # protobuf gives bytes for what does not decode
            raise self.damaged("a name is not UTF-8")
        self.model, self.opset = model, self.opset_of(model, OLDEST_OPSET)
        for named in (*nodes, *model.functions):
            if named.domain in _STANDARD_DOMAINS:
                named.domain = ""
        self._functions = {(own.domain, own.name, own.overload): own for own in model.functions}

    @property
    def about(self) -> dict[str, Any]:
        """By the names of ONNX Runtime's metadata."""
        model = self.model
        texts = {"producer_name": model.producer_name, "domain": model.domain, "description": model.doc_string}
        texts |= {"graph_name": model.graph.name, "graph_description": model.graph.doc_string}
        own = {str(entry.key): str(entry.value) for entry in model.metadata_props}
        return {
            **{name: str(text) for name, text in texts.items()},
            "version": model.model_version,
            "custom_metadata_map": own,
        }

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

    def _external(self, tensor: Any, dtype: np.dtype) -> Callable[[], np.ndarray]:
        if self.path is None:
            raise FileError(f"the data of {tensor.name} is in a file of its own; load the model by its path")
        entries, shape = {entry.key: entry.value for entry in tensor.external_data}, tuple(tensor.dims)
        file, bits = data_file(self.path, entries.get("location", "")), _PACKED_BITS.get(dtype.name, 8 * dtype.itemsize)
        start, size = int(entries.get("offset", 0)), -(-math.prod(shape) * bits // 8)
        if not file.is_file():
            raise ValueError(f"there is no file {entries.get('location')!r} beside the model")
        if not 0 <= start <= file.stat().st_size - size or int(entries.get("length", size)) != size:
            raise ValueError(f"{file.name} does not hold its {size} bytes")
        self._watch(entries["location"])
        number = tensor.data_type

        def load() -> np.ndarray:
            data = np.asarray(np.memmap(file, "uint8", "r", start, size)) if size else np.empty(0, "uint8")
            if bits < 8:
                return onnx.numpy_helper.to_array(
                    onnx.TensorProto(dims=shape, data_type=number, raw_data=data.tobytes())
                )
            return (data if size >= MAPPED_BYTES else data.copy()).view(dtype).reshape(shape)

        return load

    def loader(self, tensor: Any) -> Callable[[], np.ndarray]:
        """Data in a file of its own is checked now, and read each time that it is needed."""
        dtype = np.dtype(kind_of(tensor.data_type))
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError("it has a negative extent")
            is_external = onnx.external_data_helper.uses_external_data(tensor)
            load = self._external(tensor, dtype) if is_external else onnx.numpy_helper.to_array(tensor).view
            return (lambda: load().view("uint8") != 0) if dtype == "bool" else lambda: load().view(dtype)
        except FileError:
            raise
        except (ValueError, TypeError, OSError, onnx.checker.ValidationError) as error:
            raise self.damaged(f"the data of {tensor.name} cannot be read ({error})") from None
