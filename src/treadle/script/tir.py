"""`from treadle.script import tir as T`.

Only the decorators do anything here. Every other name means something to the parser alone, and exists so
that Python can evaluate a function's annotations.
"""

from __future__ import annotations

from typing import Any

from treadle.script.entry import macro, prim_func

__all__ = ["macro", "prim_func"]


class _Syntax:
    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *args: Any, **keywords: Any) -> _Syntax:
        return self

    __getitem__ = __call__

    def __repr__(self) -> str:
        return f"T.{self._name}, which has a meaning only inside a @T.prim_func"


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return _Syntax(name)
