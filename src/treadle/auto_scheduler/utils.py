"""Reading and comparing workload keys."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from treadle import ir

__all__ = ["calc_workload_dis_factor", "decode_workload_key", "get_const_tuple", "get_func_name"]

Decoded = tuple[str, tuple[Any, ...] | None]


def _flat(items: Sequence[Any]) -> Iterator[Any]:
    for item in items:
        yield from _flat(item) if isinstance(item, list) else (item,)


def decode_workload_key(workload_key: str) -> Decoded:
    """The name and the flattened arguments, or the key itself and None if it has no such form."""
    try:
        parts = json.loads(workload_key)
    except ValueError:
        parts = None
    return (parts[0], tuple(_flat(parts[1:]))) if isinstance(parts, list) and parts else (workload_key, None)


def calc_workload_dis_factor(target_workload_pair: Decoded, workload_pair: Decoded) -> float:
    """How many times larger the wanted workload is than a logged one, or infinity if it is no multiple."""
    (name, wanted), (other_name, logged) = target_workload_pair, workload_pair
    if name != other_name or len(wanted or ()) != len(logged or ()):
        return math.inf
    factor = 1
    for a, b in ((a, b) for a, b in zip(wanted or (), logged or ()) if a != b):
        if not (isinstance(a, int) and isinstance(b, int) and a and b and a % b == 0):
            return math.inf
        factor *= a // b
    return factor


def get_const_tuple(in_tuple: Sequence[Any]) -> tuple[Any, ...]:
    """Python integers for the constants; symbolic entries pass through."""
    return tuple(item.value if isinstance(item, ir.IntImm) else item for item in in_tuple)


def get_func_name(func: Callable[..., Any]) -> str:
    return func.__qualname__
