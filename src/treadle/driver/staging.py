"""Building a stage schedule whose first few arguments are constants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ir, te
from treadle.driver.build_module import build, compact_function
from treadle.driver.configure import IGNORES_CONTEXT
from treadle.lowering.constants import split_constants
from treadle.runtime.module import Module
from treadle.runtime.staged import Staged


def staged_function(
    schedule: te.Schedule, args: Sequence[Any], count: int, check_bounds: bool
) -> tuple[Module | None, Sequence[int], ir.PrimFunc]:
    """The part for the constants, built; which constants the rest takes too; and that rest."""
    func = compact_function(schedule, args, None, check_bounds).with_attr(IGNORES_CONTEXT, True)
    prepare, kept, run = split_constants(func, count)
    return None if prepare is None else build(ir.IRModule({"kernel": prepare}), target="llvm"), kept, run


def build_staged(schedule: te.Schedule, args: Sequence[Any], count: int, target: Any, check_bounds: bool) -> Staged:
    prepare, kept, run = staged_function(schedule, args, count, check_bounds)
    return Staged(prepare, kept, build(ir.IRModule({"kernel": run}), target=target, check_bounds=check_bounds))
