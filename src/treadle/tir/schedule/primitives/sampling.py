"""Random decisions. Given a decision, each function uses that instead."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Sequence

from treadle.errors import ArgumentError


def categorical(generator: random.Random, count: int, probs: Sequence[float], decision: int | None) -> int:
    if count != len(probs) or min(probs, default=-1) < 0 or not 0 < sum(probs) < math.inf:
        raise ArgumentError(
            f"sample_categorical needs one probability for each of its {count} candidates, got {list(probs)}"
        )
    if decision is not None and not 0 <= decision < count:
        raise ArgumentError(f"the decision is an index among {count} candidates, got {decision}")
    return generator.choices(range(count), probs)[0] if decision is None else decision


@functools.cache
def divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})


def perfect_tile(
    generator: random.Random, extent: int | None, n: int, innermost: int, decision: Sequence[int] | None
) -> list[int]:
    """`n` factors whose product is `extent`. For a symbolic extent the first is -1, which stands for the rest."""
    if n < 1 or (decision is not None and (len(decision) != n or min(decision[1:], default=1) < 1)):
        raise ArgumentError(f"a tile needs n >= 1 and a decision of n positive factors, got n={n} and {decision}")
    if not extent:
        return [-1] + [1] * (n - 1)
    inner: list[int] = []
    for level in range(n - 1, 0, -1):
        if decision is not None:
            inner.append(decision[level] if extent % decision[level] == 0 else extent)
        else:
            inner.append(generator.choice([d for d in divisors(extent) if inner or innermost < 1 or d <= innermost]))
        extent //= inner[-1]
    outer = [extent, *inner[:0:-1]]
    if decision is None:
        generator.shuffle(outer)
    return [*outer, *inner[:1]]
