"""How far a schedule that Treadle picks may depart from the written maths."""

from __future__ import annotations

import enum

from treadle.errors import ArgumentError


class Math(enum.IntEnum):
    """Each allows what those before it do."""

    #: Fused multiply-adds, and any order of a reduction.
    STRICT = 0
    #: Methods that are about as exact as that on all inputs.
    DEFAULT = 1
    #: Methods that are as exact only on ordinary inputs.
    FAST = 2

    @staticmethod
    def of(strict: bool, fast_math: bool) -> Math:
        if strict and fast_math:
            raise ArgumentError("strict forbids what fast_math allows; give only one of them")
        return Math.STRICT if strict else Math.FAST if fast_math else Math.DEFAULT
