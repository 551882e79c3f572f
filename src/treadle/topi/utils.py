"""Helpers for writing operators and their schedules."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from treadle import ir, te
from treadle.arith import Analyzer
from treadle.errors import ArgumentError
from treadle.topi.tag import is_injective

__all__ = ["get_const_int", "get_const_tuple", "prod", "traverse_inline"]


def _plain(value: Any) -> Any:
    """A Python int if the value is known, or else its simplest expression."""
    simple = value if isinstance(value, numbers.Integral) else Analyzer().simplify(ir.as_expr(value))
    return int(simple) if isinstance(simple, numbers.Integral | ir.IntImm) else simple


def get_const_int(expr: Any) -> int:
    if not isinstance(value := _plain(expr), int):
        raise ArgumentError(f"expected a constant integer, got {expr}")
    return value


def get_const_tuple(in_tuple: Iterable[Any]) -> tuple[Any, ...]:
    """The entries as Python ints. Symbolic ones stay expressions."""
    return tuple(map(_plain, in_tuple))


def pair(value: Any) -> tuple[Any, Any]:
    first, second = value if isinstance(value, Sequence) else (value, value)
    return first, second


def prod(x: Iterable[Any]) -> Any:
    return math.prod(x, start=ir.ONE)


def traverse_inline(s: te.Schedule, final_op: te.Operation, callback: Callable[[te.Operation], Any]) -> None:
    """Inline the injective stages that lead to `final_op`. Call back for each, and for the stages that feed them."""
    seen: set[te.Operation] = set()
    todo = [(final_op, False)]
    while todo:
        op, is_finished = todo.pop()
        if is_finished:
            callback(op)
        elif op not in seen:
            seen.add(op)
            todo.append((op, True))
            if is_injective(op.tag):
                if not s[op].is_output:
                    s[op].compute_inline()
                todo += [(t.op, False) for t in reversed(op.input_tensors) if not isinstance(t.op, te.PlaceholderOp)]
