"""The interface of `onnx.backend`, for ONNX's own test runner: `BackendTest(treadle.onnx.backend, __name__)`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from treadle.errors import ArgumentError
from treadle.model.model import Model
from treadle.onnx.loading import load


class Prepared(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """The inputs are given by name, in order, or as one array."""
        if not isinstance(inputs, Mapping):
            names, listed = (
                [port.name for port in self.model.get_inputs()],
                inputs if isinstance(inputs, list | tuple) else [inputs],
            )
            if len(listed) != len(names):
                raise ArgumentError(f"the model's inputs are {names}, got {len(listed)} arrays")
            inputs = dict(zip(names, listed))
        results = self.model.run(None, inputs)
        return base.namedtupledict("Outputs", [port.name for port in self.model.get_outputs()])(*results)


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(model: Any, device: str = "CPU", **options: Any) -> Prepared:
    if not supports_device(device):
        raise ArgumentError(f"models run on the device 'CPU', not {device!r}")
    return Prepared(load(model))


def run_model(model: Any, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device).run(inputs)


def run_node(
    node: Any, inputs: Sequence[Any], device: str = "CPU", outputs_info: Any = None, **options: Any
) -> tuple[Any, ...]:
    helper, feeds = onnx.helper, dict(zip(filter(None, node.input), map(np.asarray, inputs)))
    given = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    graph = helper.make_graph(
        [node], "node", given, [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    )
    opset = helper.make_opsetid("", options.get("opset_version", onnx.defs.onnx_opset_version()))
    return run_model(helper.make_model(graph, opset_imports=[opset]), feeds, device)
