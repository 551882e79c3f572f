"""The one ordered list of passes from block IR to what a back end prints."""

from __future__ import annotations

import dataclasses
import graphlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

from treadle import ir
from treadle.errors import TreadleError
from treadle.lowering.arithmetic import spell_out_arithmetic
from treadle.lowering.blocks import lower_aliases, lower_init
from treadle.lowering.calls import called_names, link_calls
from treadle.lowering.checks import bind_layouts, check_accesses, find_in_place_pairs
from treadle.lowering.compact import compact_buffers
from treadle.lowering.externs import require_one_prototype, type_library_calls
from treadle.lowering.flatten import flatten_buffers
from treadle.lowering.guards import drop_likely, hoist_guards
from treadle.lowering.memory import lift_allocations, plan_memory
from treadle.lowering.options import Options, Pass
from treadle.lowering.simplify import simplify
from treadle.lowering.tails import peel_tails
from treadle.lowering.tighten import tighten_loops
from treadle.lowering.transpose import transpose_strided
from treadle.lowering.unroll import mark_unrolled, unroll_loops
from treadle.lowering.vectorize import limit_lanes, vectorize_loops


class Step(NamedTuple):
    run: Pass
    in_classic_view: bool = True
    for_target: bool = True


def _target_only(run: Pass) -> Step:
    return Step(run, in_classic_view=False)


LOWERING: tuple[Step, ...] = (
    Step(check_accesses),  # while accesses are still those that the user wrote
    _target_only(find_in_place_pairs),
    Step(compact_buffers),  # while an init still shows that a reduction starts afresh
    Step(lower_init),
    Step(lower_aliases),  # after compaction has settled the strides that an alias inherits
    Step(flatten_buffers),  # early, because a fused loop is contiguous only in its flat index
    _target_only(bind_layouts),
    _target_only(type_library_calls),  # before vectorising, which only operators take part in
    _target_only(link_calls),
    Step(simplify),
    Step(mark_unrolled),  # before tails are peeled, which treats unrolled loops as tiles
    _target_only(limit_lanes),
    _target_only(tighten_loops),
    Step(peel_tails),  # frees whole tiles of guards before they would become masks
    Step(drop_likely),
    Step(hoist_guards),
    Step(vectorize_loops),
    Step(unroll_loops),  # after vectorising, so that it copies vectors and not loops
    _target_only(transpose_strided),  # needs neighbouring accesses side by side
    Step(lift_allocations, for_target=False),
    _target_only(plan_memory),
    _target_only(spell_out_arithmetic),  # last: the simplifier must not undo it
)


def lower_function(
    func: ir.PrimFunc, options: Options, watch: Callable[[str, ir.PrimFunc], object] | None = None
) -> ir.PrimFunc:
    """Run the passes. `watch` is shown the function after each."""
    for step in LOWERING:
        if step.in_classic_view if options.machine is None else step.for_target:
            func = step.run(func, options)
            if watch is not None:
                watch(step.run.__name__, func)
    return func


def lower_module(functions: Mapping[str, ir.PrimFunc], options: Options) -> dict[str, ir.PrimFunc]:
    """Lower functions that may call one another. In the result, each comes after those that it calls."""
    calls = {name: called_names(func) for name, func in functions.items()}
    for caller, missing in ((name, callee) for name in calls for callee in calls[name] if callee not in functions):
        raise TreadleError(
            f"{caller} calls {missing!r}, but the module has only {list(functions)}; "
            "build them together, as in build([lower(..., name=...), lower(..., name=...)])"
        )
    try:
        order = list(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError as error:
        raise TreadleError(f"functions cannot call one another in a circle: {' -> '.join(error.args[1])}") from None
    lowered: dict[str, ir.PrimFunc] = {}
    for name in order:
        lowered[name] = lower_function(functions[name], dataclasses.replace(options, callees=lowered))
    require_one_prototype(lowered.values())
    return lowered
