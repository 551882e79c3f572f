"""Places the arrays between a list of calls in one block of memory. Those never live together share bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

ALIGNMENT = 64


class Arena(NamedTuple):
    offsets: dict[int, int]
    #: For each call, where the arrays that are live during it end. Its scratch memory starts there.
    ends: list[int]


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def plan_arena(calls: Sequence[Sequence[int]], sizes: Sequence[int], first: int) -> Arena:
    """`calls` lists the arrays of each. Those numbered from `first` are placed: the largest first, each lowest."""
    lives: dict[int, range] = {}
    for at, arrays in enumerate(calls):
        lives.update({array: range(lives[array].start if array in lives else at, at + 1) for array in arrays})
    arena, held = Arena({}, [0] * len(calls)), [list[tuple[int, int]]() for _ in calls]
    for array in sorted((array for array in lives if array >= first), key=lambda array: -sizes[array]):
        offset, size = 0, aligned(sizes[array])
        for begin, end in sorted({span for at in lives[array] for span in held[at]}):
            if offset + size <= begin:
                break
            offset = max(offset, end)
        arena.offsets[array] = offset
        for at in lives[array]:
            held[at].append((offset, offset + size))
            arena.ends[at] = max(arena.ends[at], offset + size)
    return arena
