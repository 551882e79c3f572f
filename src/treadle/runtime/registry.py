"""Python functions by name, for kernels to reach through `tir.call_packed`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle.errors import ArgumentError, ArgumentTypeError

__all__ = ["get_global_func", "list_global_func_names", "register_func", "remove_global_func"]

_functions: dict[str, Callable[..., Any]] = {}


def register_func(func_name: Any, f: Callable[..., Any] | None = None, override: bool = False) -> Any:
    """Give `f` a name. Without `f` this is a decorator; used bare, it takes the function's own name."""
    if callable(func_name) and f is None:
        func_name, f = getattr(func_name, "__name__", None), func_name
    if not isinstance(func_name, str):
        raise ArgumentTypeError(f"the name of a registered function is a string, got {func_name!r}")

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        if not callable(function):
            raise ArgumentTypeError(f"only a function can be registered as {func_name!r}, got {function!r}")
        if func_name in _functions and not override:
            raise ArgumentError(f"a function is already registered as {func_name!r}; pass override=True to replace it")
        _functions[func_name] = function
        return function

    return register if f is None else register(f)


def get_global_func(name: str, allow_missing: bool = False) -> Any:
    """The function registered as `name`. If there is none, `allow_missing` gives None in place of an error."""
    found = _functions.get(name)
    if found is None and not allow_missing:
        raise ArgumentError(f"no function is registered as {name!r}; add one with register_func({name!r}, f)")
    return found


def list_global_func_names() -> list[str]:
    return list(_functions)


def remove_global_func(name: str) -> None:
    get_global_func(name)
    del _functions[name]
