"""Runs ONNX models, also in ONNX Runtime's words. Needs the extra `onnx`."""

import importlib
from typing import Any

from treadle.model.entropy import set_seed
from treadle.model.model import Model
from treadle.onnx.loading import load, supported_operators
from treadle.onnx.session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    NodeArg,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)

__all__ = [
    "ExecutionMode", "GraphOptimizationLevel", "InferenceSession", "Model", "NodeArg", "RunOptions", "SessionOptions",
    "disable_telemetry_events", "get_available_providers", "get_device", "load", "set_default_logger_severity",
    "set_seed", "supported_operators",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name == "backend":
        return importlib.import_module("treadle.onnx.backend")
    if name == "__version__":
        return importlib.import_module("treadle").__version__
    advice = "; give `run` NumPy arrays" if name in ("OrtValue", "IOBinding", "OrtDevice") else ""
    raise AttributeError(f"treadle.onnx has no {name!r}{advice}")
