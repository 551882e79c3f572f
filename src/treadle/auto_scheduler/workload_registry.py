"""Workloads by name, so that a log can say what it tuned."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir, te
from treadle.auto_scheduler.utils import decode_workload_key
from treadle.errors import ArgumentError, TreadleError

__all__ = [
    "WORKLOAD_FUNC_REGISTRY", "deserialize_workload_registry_entry", "make_workload_key", "register_workload",
    "register_workload_tensors", "serialize_workload_registry_entry", "workload_key_to_tensors",
]  # fmt: skip

#: A function by its name, or tensors by their whole key.
WORKLOAD_FUNC_REGISTRY: dict[str, Any] = {}


def register_in(table: dict[str, Any], func_name: Any, f: Callable[..., Any] | None, override: bool) -> Any:
    """The decorator protocol of a registry: bare, with a name, or called with the function."""
    if callable(func_name):
        func_name, f = func_name.__qualname__, func_name
    if not isinstance(func_name, str):
        raise ArgumentError(f"expected a function or its name, got {func_name!r}")

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        if func_name in table and not override:
            raise TreadleError(f"{func_name} is registered already; pass override=True to replace it")
        table[func_name] = function
        return function

    return register if f is None else register(f)


def register_workload(func_name: Any, f: Callable[..., Any] | None = None, override: bool = False) -> Any:
    """Register a function that returns a computation's tensors, inputs and outputs."""
    return register_in(WORKLOAD_FUNC_REGISTRY, func_name, f, override)


def register_workload_tensors(workload_key: str, tensors: Sequence[te.Tensor]) -> str:
    WORKLOAD_FUNC_REGISTRY[workload_key] = list(tensors)
    return workload_key


def _as_json(value: Any) -> Any:
    if isinstance(value, te.Tensor):
        return ["TENSOR", list(value.shape), value.dtype]
    if not hasattr(value, "__index__") and not isinstance(value, ir.FloatImm | ir.StringImm):
        raise ArgumentError(f"a workload's arguments must be numbers, strings, tensors or lists of them, got {value!r}")
    return value.value if isinstance(value, ir.Expr) else int(value)  # type: ignore[attr-defined]


def make_workload_key(func: Any, args: Sequence[Any] | None) -> str:
    names = [name for name, known in WORKLOAD_FUNC_REGISTRY.items() if known is func or name == func]
    if not names:
        raise ArgumentError(f"{getattr(func, '__name__', func)} is not registered; decorate it with @register_workload")
    return json.dumps([names[0], *(args or ())], default=_as_json)


def _entry_name(key: str) -> str:
    name = key if key in WORKLOAD_FUNC_REGISTRY else decode_workload_key(key)[0]
    if name not in WORKLOAD_FUNC_REGISTRY:
        raise ArgumentError(f"the workload {name} is not registered; define its function with @register_workload first")
    return name


def workload_key_to_tensors(workload_key: str) -> list[te.Tensor]:
    entry = WORKLOAD_FUNC_REGISTRY[_entry_name(workload_key)]
    if not callable(entry):
        return entry
    args = json.loads(workload_key)[1:]
    return list(
        entry(*(te.placeholder(*arg[1:]) if isinstance(arg, list) and arg[:1] == ["TENSOR"] else arg for arg in args))
    )


def serialize_workload_registry_entry(workload_key: str) -> tuple[str, Any]:
    name = _entry_name(workload_key)
    return name, WORKLOAD_FUNC_REGISTRY[name]


def deserialize_workload_registry_entry(data: tuple[str, Any]) -> None:
    WORKLOAD_FUNC_REGISTRY.setdefault(*data)
