"""What is decided for a whole graph by rule of thumb, and what tuning may try instead."""

from __future__ import annotations

from typing import NamedTuple


class Choices(NamedTuple):
    #: Whether stages may store their axes in another order than they were defined in.
    moves_axes: bool = True
    #: How readily a large result between two groups joins them into one kernel: a place in `BULGES`.
    fusion: int = 0


#: Such a result has so many times the bytes of any other array that the groups touch.
BULGES = (1.5, float("inf"), 0.9)
#: The changes that tuning tries, one after another.
CHANGES: tuple[dict[str, bool | int], ...] = ({"fusion": 1}, {"fusion": 2}, {"moves_axes": False})
