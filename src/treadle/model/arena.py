"""Places the arrays between a list of steps in one block of memory. Those never live together share bytes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

ALIGNMENT = 64


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def lifetimes(steps: Sequence[Sequence[int]]) -> dict[int, range]:
    """`steps` lists the arrays of each."""
    lives: dict[int, range] = {}
    for at, arrays in enumerate(steps):
        lives.update({array: range(lives[array].start if array in lives else at, at + 1) for array in arrays})
    return lives


def stacking(lives: Mapping[int, range], typical: Mapping[int, int]) -> dict[int, list[int]]:
    """For each array of `typical`, from the lowest up, those that it must start above. That holds at any sizes.

    The order comes from placing them at their typical sizes: the largest first, each as low as it fits.
    """
    held: dict[int, list[tuple[int, int, int]]] = {}
    offsets: dict[int, int] = {}
    for array in sorted(typical, key=lambda array: -typical[array]):
        offset, size = 0, aligned(max(typical[array], 1))
        for begin, end, _ in sorted({span for at in lives[array] for span in held.get(at, ())}):
            if offset + size <= begin:
                break
            offset = max(offset, end)
        offsets[array] = offset
        for at in lives[array]:
            held.setdefault(at, []).append((offset, offset + size, array))
    below: dict[int, dict[int, None]] = {array: {} for array in sorted(offsets, key=offsets.__getitem__)}
    for spans in map(sorted, held.values()):
        for (*_, lower), (*_, upper) in zip(spans, spans[1:]):
            below[upper][lower] = None
    return {array: list(lower) for array, lower in below.items()}
