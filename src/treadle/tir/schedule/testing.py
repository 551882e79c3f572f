"""A check that a schedule's trace says all that the schedule did."""

from __future__ import annotations

import json

from treadle import ir
from treadle.tir.schedule.schedule import Schedule
from treadle.tir.schedule.trace import Trace

__all__ = ["verify_trace_roundtrip"]


def verify_trace_roundtrip(sch: Schedule, mod: ir.PrimFunc | ir.IRModule, *, debug_mask: str | int = "all") -> Schedule:
    """Replay the trace, by way of JSON text, on a new schedule of `mod`. Raise unless both end alike."""
    replayed = Schedule(mod, debug_mask=debug_mask)
    Trace.apply_json_to_schedule(json.loads(json.dumps(sch.trace.as_json())), replayed)
    ir.assert_structural_equal(replayed.mod, sch.mod)
    if replayed.trace.as_python() != sch.trace.as_python():
        raise AssertionError(f"the trace\n{sch.trace}\nreplays as\n{replayed.trace}")
    return replayed
