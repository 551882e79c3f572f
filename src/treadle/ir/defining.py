"""Tells when a user's function is defining a tensor, where Python must not decide conditions for the kernel."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import Any

_is_defining = contextvars.ContextVar("is_defining", default=False)

is_defining = _is_defining.get


def call_definition(function: Callable[..., Any], *args: Any) -> Any:
    token = _is_defining.set(True)
    try:
        return function(*args)
    finally:
        _is_defining.reset(token)
