"""The classes of ONNX Runtime's Python API that ordinary clients use, so that `import treadle.onnx as ort` works."""

from __future__ import annotations

import enum
import types
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import numpy as np

from treadle.errors import ArgumentError, TreadleError
from treadle.onnx.loading import load
from treadle.runtime.native import MAX_THREADS, get_num_threads
from treadle.runtime.plan import Port

CPU = "CPUExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL, ORT_ENABLE_BASIC, ORT_ENABLE_EXTENDED, ORT_ENABLE_LAYOUT, ORT_ENABLE_ALL = 0, 1, 2, 3, 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL, ORT_PARALLEL = range(2)


class Unsupported(TreadleError, NotImplementedError):
    """A part of ONNX Runtime's API that Treadle lacks."""


def _lacking(what: str, instead: str) -> Any:
    def refuse(*args: Any, **options: Any) -> NoReturn:
        raise Unsupported(f"Treadle has no {what}; {instead}")

    return refuse


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise ArgumentError(f"the options have no entry {key!r}")
    return entries[key]


@dataclass
class SessionOptions:
    """Only the thread count has an effect. The others tune ONNX Runtime's own machinery, and change no result."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    _entries: dict[str, str] = field(default_factory=dict)
    _sizes: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = size

    register_custom_ops_library = _lacking("libraries of custom operators", "write them as ONNX functions")
    add_initializer = add_external_initializers = _lacking("initializers from options", "store them in the model")


@dataclass
class RunOptions:
    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """These tune ONNX Runtime's own machinery, and have no effect."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[Any]


def _listed(ports: Sequence[Port]) -> list[NodeArg]:
    return [NodeArg(port.name, port.type, list(port.shape)) for port in ports]


def get_available_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Treadle keeps no log."""


def disable_telemetry_events() -> None:
    """Treadle reports nothing."""


class InferenceSession:
    """`model` is the `treadle.onnx.Model` behind it, which can be tuned, profiled, saved and exported."""

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Any = None,
        *,
        disabled_optimizers: Any = None,
        enable_fallback: Any = None,
        **options: Any,
    ) -> None:
        """`options` are those of `load`."""
        self._options = sess_options or SessionOptions()
        self.set_providers(providers)
        if not 0 <= (threads := self._options.intra_op_num_threads) <= MAX_THREADS:
            raise ArgumentError(f"intra_op_num_threads must be from 0 to {MAX_THREADS}, got {threads}")
        for name, instead in (
            ("enable_profiling", "model.profile()"),
            ("optimized_model_filepath", "model.save(path)"),
        ):
            if getattr(self._options, name):
                warnings.warn(f"Treadle ignores {name}; the session's {instead} does that", stacklevel=2)
        usual: dict[str, Any] = {"shapes": getattr(self._options, "_sizes", None)}
        usual |= {"target": f"llvm -num-cores={threads}"} if threads not in (0, get_num_threads()) else {}
        self.model = load(path_or_bytes, **(usual | options))
        self.model.threads = threads

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[np.ndarray]:
        if getattr(run_options, "terminate", False):
            raise TreadleError("the run was not started, since its options say to terminate")
        return self.model.run(output_names, input_feed)

    def get_inputs(self) -> list[NodeArg]:
        return _listed(self.model.get_inputs())

    def get_outputs(self) -> list[NodeArg]:
        return _listed(self.model.get_outputs())

    def get_overridable_initializers(self) -> list[NodeArg]:
        return _listed(self.model.get_overridable_initializers())

    def get_modelmeta(self) -> Any:
        return types.SimpleNamespace(**self.model.about)

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(self, providers: Sequence[Any] | None = None, provider_options: Any = None) -> None:
        for provider in [providers] if isinstance(providers, str) else providers or ():
            if (name := provider if isinstance(provider, str) else provider[0]) != CPU:
                warnings.warn(f"the provider {name!r} is not available, so the model runs on {CPU!r}", stacklevel=3)

    io_binding = run_with_iobinding = _lacking("io_binding", "call run, which reads its inputs in place")
    run_with_ort_values = _lacking("OrtValue", "give run NumPy arrays")
    run_async = _lacking("run_async", "call run from a thread; several may run at once")
    end_profiling = _lacking("profile files", "call the session's model.profile()")
