"""What the steps of a graph case call: a model that is evaluated as it is written, and the comparison at the end."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np
from onnx import helper, numpy_helper

import treadle
from fuzz import oracle
from fuzz.candidates import eager_winograd
from fuzz.case import Failure
from fuzz.data import random_array
from fuzz.operators import OPERATORS, held_as, moved
from fuzz.values import FLOATS, Value

#: ONNX Runtime checks what the oracle takes an operator to mean. It may be off by this share of the largest element.
PEER_SLACK = 1e-3
#: Where it departs from exact arithmetic: it works out places, and integers' sums and powers, in floats.
PEER_IS_ROUGH = ("Resize", "Floor", "Cast", "ArgMax", "Where", "QuantizeLinear")


class Tensor(NamedTuple):
    name: str
    dtype: str
    value: Value

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.value.data)


def _type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    def __init__(self, seed: int, tame: bool) -> None:
        self.seed, self.tame, self.nodes = seed, tame, list[Any]()
        self.feeds, self.constants = dict[str, np.ndarray](), dict[str, np.ndarray]()

    def _given(self, table: dict[str, np.ndarray], name: str, array: np.ndarray) -> Tensor:
        table[name], dtype = array, array.dtype.name
        return Tensor(name, dtype, Value(array.astype("float64") if dtype in FLOATS else array, held_as(dtype)))

    def input(self, name: str, shape: Sequence[int], dtype: str) -> Tensor:
        with np.errstate(all="ignore"):
            return self._given(self.feeds, name, random_array(shape, dtype, self.seed, name, self.tame))

    def fixed(self, values: Any, dtype: str = "int64") -> Tensor:
        return self._given(self.constants, f"c{len(self.constants)}", np.array(values, dtype))

    def fed(self, values: Any, dtype: str) -> Tensor:
        return self._given(self.feeds, f"f{len(self.feeds)}", np.array(values, dtype))

    def places(self, shape: Sequence[int], extent: int) -> Tensor:
        return self.fed(np.random.default_rng(self.seed).integers(-extent, extent, shape), "int64")

    def weights(self, name: str, shape: Sequence[int], dtype: str, style: str = "any") -> Tensor:
        """`style` is "any", "trained" or "positive"."""
        with np.errstate(all="ignore"):
            array = random_array(shape, dtype, self.seed, name, tame=True)
        if style != "any":
            array = np.random.default_rng(self.seed).normal(0, 0.3, shape)
            array = np.abs(array) + 0.1 if style == "positive" else array
        return self._given(self.constants, name, np.asarray(array).astype(dtype))

    def codes(self, shape: Sequence[int], low: int, high: int) -> Tensor:
        """Constant ones, of which many are at the ends of their range."""
        drawn = np.random.default_rng([self.seed, len(self.constants)]).integers(2 * low - high, 2 * high - low, shape)
        return self.fixed(drawn.clip(low, high), "int8" if low < 0 else "uint8")

    def add(self, kind: str, *inputs: Tensor | None, **attributes: Any) -> Tensor:
        with np.errstate(all="ignore"):
            value = OPERATORS[kind](*(x and x.value for x in inputs), **attributes)
        name = f"t{len(self.nodes)}"
        names = [name, f"{name}_places"] if kind == "TopK" else [name]
        self.nodes.append(helper.make_node(kind, [x.name if x else "" for x in inputs], names, **attributes))
        if kind == "DequantizeLinear":
            dtype = "float32"
        elif kind == "Cast":
            dtype = helper.tensor_dtype_to_np_dtype(attributes["to"]).name
        else:
            dtype = inputs[kind == "Where"].dtype if value.is_float else value.dtype  # type: ignore[union-attr]
        return Tensor(name, dtype, moved(value, np.asarray))

    def model(self, outputs: Sequence[Tensor]) -> Any:
        graph = helper.make_graph(
            self.nodes,
            "fuzz",
            [helper.make_tensor_value_info(name, _type(x.dtype.name), x.shape) for name, x in self.feeds.items()],
            [helper.make_tensor_value_info(x.name, _type(x.dtype), x.shape) for x in outputs],
            [numpy_helper.from_array(array, name) for name, array in self.constants.items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)

    def _opened(self, model: Any, share: float) -> dict[str, int]:
        """Open about that share of the inputs' extents, with names or none. Gives hints, which are often off."""
        rng, hints = Random(self.seed), {}
        for dim in (dim for value in model.graph.input for dim in value.type.tensor_type.shape.dim):
            if rng.random() < share and (extent := dim.dim_value) != 1:
                dim.dim_param = rng.choice([f"n{extent}", f"m{extent}", "?"])
                hints[dim.dim_param] = rng.choice([extent, extent, 1, 2 * extent + 1, 50])
            elif rng.random() < share / 4:
                dim.dim_param = "?"
        return {name: size for name, size in hints.items() if name != "?"}

    def _peer_results(self, model: Any) -> list[np.ndarray] | None:
        """None where it has no kernel, or where the data or the operators leave it free to differ."""
        dtypes = {array.dtype.name for array in self.feeds.values()}
        if not self.tame or not dtypes <= {"float32", "float64"}:
            return None
        kinds = {node.op_type for node in self.nodes}
        # Its sigmoid's error is absolute, which a division by it magnifies.
        if kinds & set(PEER_IS_ROUGH) or kinds >= {"Sigmoid", "Div"}:
            return None
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, self.feeds)
        except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
            return None

    def check(self, outputs: Sequence[Tensor], strict: bool = False, opened: float = 0) -> tuple[int, int]:
        """Raise a `Failure`, or give the number of output elements, and of those compared."""
        model = self.model(outputs)
        with eager_winograd():
            hints = self._opened(loose := copy.deepcopy(model), opened)
            results = treadle.onnx.load(loose, hints=hints, strict=strict).run(None, self.feeds)
        with np.errstate(all="ignore"):
            expected = [oracle.Tensor(x.name, moved(x.value.astype(x.dtype), np.asarray), False) for x in outputs]
        for tensor, result in zip(expected, results, strict=True):
            if (result.dtype.name, result.shape) != (tensor.dtype, tensor.data.shape):
                raise Failure("wrong type of a model's result", f"{tensor.name} is {result.dtype}{result.shape}")
            if difference := oracle.mismatch(tensor, result):
                raise Failure("wrong result of a model", difference)
        counts = sum(x.error.size for x in expected), sum(int(np.isfinite(x.error).sum()) for x in expected)
        is_ordinary = all(np.isfinite(x.data).all() and np.isfinite(x.error).all() for x in expected)
        for tensor, theirs in zip(expected, (is_ordinary and self._peer_results(model)) or ()):
            tensor.error = tensor.error + PEER_SLACK * np.abs(tensor.data).max(initial=1)
            if difference := oracle.mismatch(tensor, theirs):
                raise Failure("ONNX Runtime gives another result", difference)
        return counts
