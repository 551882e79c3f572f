"""The one ordered list of passes from block IR to what a back end prints.

Users' passes run between its parts. They always see the classic view, in `build` as in `lower`.
"""

from __future__ import annotations

import dataclasses
import enum
import graphlib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from treadle import ir
from treadle.errors import TreadleError
from treadle.lowering.aliases import lower_aliases
from treadle.lowering.arithmetic import spell_out_arithmetic
from treadle.lowering.calls import called_names, link_calls
from treadle.lowering.checks import check_accesses
from treadle.lowering.compact import compact_buffers
from treadle.lowering.divisions import hoist_divisions
from treadle.lowering.externs import require_one_prototype, type_library_calls
from treadle.lowering.flatten import flatten_buffers
from treadle.lowering.gpu.barriers import place_barriers
from treadle.lowering.gpu.copies import form_vector_copies
from treadle.lowering.gpu.divergence import lift_barriers
from treadle.lowering.gpu.fetching import fetch_ahead
from treadle.lowering.gpu.launches import form_launches
from treadle.lowering.gpu.limits import check_limits
from treadle.lowering.gpu.races import refuse_races
from treadle.lowering.gpu.reductions import lower_thread_reductions
from treadle.lowering.gpu.shared import lift_shared
from treadle.lowering.gpu.sinking import sink_virtual_threads
from treadle.lowering.gpu.tensor_cores.spread import lower_tensor_cores
from treadle.lowering.guards import drop_likely, hoist_guards
from treadle.lowering.in_place import find_in_place_pairs
from treadle.lowering.inits import lower_init
from treadle.lowering.lane_loops import restore_lane_loops
from treadle.lowering.layouts import bind_layouts
from treadle.lowering.memory import lift_allocations, plan_memory
from treadle.lowering.narrow import narrow_indices
from treadle.lowering.options import Options, Pass
from treadle.lowering.rules import apply_rules, restore_library_calls
from treadle.lowering.simplify import simplify
from treadle.lowering.switches import drop_asserts, drop_vectorize
from treadle.lowering.tails import peel_tails
from treadle.lowering.threads import launch_threads, refuse_launches
from treadle.lowering.tighten import tighten_loops
from treadle.lowering.transpose import transpose_strided
from treadle.lowering.unroll import mark_unrolled, unroll_loops
from treadle.lowering.vectorize import limit_lanes, vectorize_loops


class View(enum.Flag):
    """What a function is lowered for."""

    CLASSIC = enum.auto()
    CPU = enum.auto()
    GPU = enum.auto()


CLASSIC, CPU, GPU = View.CLASSIC, View.CPU, View.GPU
TARGETS = CPU | GPU


class Step(NamedTuple):
    run: Pass
    views: View = CLASSIC | TARGETS


TO_PHASE_0: tuple[Step, ...] = (
    Step(check_accesses),  # while accesses are still those that the user wrote
    Step(find_in_place_pairs, TARGETS),
    Step(lower_thread_reductions),  # before compaction, which then sees who writes a reduction's result
    Step(compact_buffers),  # while an init still shows that a reduction starts afresh
    Step(refuse_races),  # once each buffer is in the loop that it lives in
    Step(lower_init),
    Step(lower_aliases),  # after compaction has settled the strides that an alias inherits
    Step(lower_tensor_cores, GPU),  # while accesses still have rows and columns
)
TO_PHASE_1: tuple[Step, ...] = (
    Step(flatten_buffers),  # early, because a fused loop is contiguous only in its flat index
    Step(refuse_launches, CPU),
    Step(drop_asserts, TARGETS),  # before the checks of layouts and calls are added, which stay
    Step(bind_layouts, TARGETS),
    Step(apply_rules, TARGETS),  # before calls of the library turn into operators
    Step(type_library_calls, TARGETS),  # before vectorising, which only operators take part in
    Step(restore_library_calls, TARGETS),
    Step(link_calls, CPU),
    Step(drop_likely, GPU),  # no tail is peeled there
    Step(form_launches, GPU),  # before the simplifier trusts a guard that cooperating threads ignore
    Step(restore_lane_loops, TARGETS),
    Step(simplify),
    Step(narrow_indices, CLASSIC),
)
TO_PHASE_2: tuple[Step, ...] = (
    Step(drop_vectorize),
    Step(sink_virtual_threads, GPU),
    Step(mark_unrolled),  # before tails are peeled, which treats unrolled loops as tiles
    Step(lift_shared, GPU),  # after virtual threads have seen what is allocated inside them
    Step(form_vector_copies, GPU),
    Step(fetch_ahead, GPU),  # after the copies have their final width
    Step(simplify, GPU),
    Step(limit_lanes, CPU),
    Step(tighten_loops, CPU),
    Step(peel_tails, CLASSIC | CPU),  # frees whole tiles of guards before they would become masks
    Step(drop_likely, CLASSIC | CPU),
    Step(hoist_guards),
    Step(vectorize_loops, CLASSIC | CPU),
    Step(unroll_loops, CLASSIC | CPU),  # after vectorising, so that it copies vectors and not loops
    Step(transpose_strided, CPU),  # needs neighbouring accesses side by side
    Step(lift_allocations, CLASSIC),
    Step(plan_memory, CPU),
    Step(check_limits, GPU),
    Step(place_barriers, GPU),  # once no statement moves any more
    Step(lift_barriers, GPU),
    Step(narrow_indices, GPU),
    Step(spell_out_arithmetic, TARGETS),  # after the simplifier, which would undo it
    Step(hoist_divisions, CPU),
    Step(launch_threads, CLASSIC | GPU),  # late, because only a loop tells the simplifier its range
)
LOWERING = (*TO_PHASE_0, *TO_PHASE_1, *TO_PHASE_2)
LAST_PHASE = 3

Functions = Mapping[str, ir.PrimFunc]


def lower_function(
    func: ir.PrimFunc,
    options: Options,
    watch: Callable[[str, ir.PrimFunc], object] | None = None,
    steps: Sequence[Step] = LOWERING,
) -> ir.PrimFunc:
    """Run the built-in passes. `watch` is shown the function after each."""
    view = CLASSIC if options.machine is None else CPU if options.gpu is None else GPU
    for step in steps:
        if view in step.views:
            func = step.run(func, options)
            if watch is not None:
                watch(step.run.__name__, func)
    return func


def _each(functions: Functions, steps: Sequence[Step], options: Options) -> Functions:
    return {name: lower_function(func, options, steps=steps) for name, func in functions.items()}


def _after_users(functions: Functions, phase: int, options: Options) -> Functions:
    """Run the passes of a phase. What they change loses the proof that it may work in place."""
    module = ir.IRModule(functions)
    for run in (run for at, run in options.passes if min(at, LAST_PHASE) == phase):
        module = run(module)
    changed = {name: func for name, func in module.by_name.items() if func is not functions.get(name)}
    for name, func in changed.items():
        if func.attr("treadle.in_place"):
            func = func.with_attr("treadle.in_place", ())
        module[name] = simplify(func, options) if 0 < phase < LAST_PHASE else func
    return module.by_name


def _through_phase(functions: Functions, last: int, options: Options) -> Functions:
    """Lower as far as a phase, with users' passes. Only the part before phase 0 knows of the target."""
    classic = dataclasses.replace(options, machine=None)
    for phase, steps in enumerate((TO_PHASE_0, TO_PHASE_1, TO_PHASE_2, ())[: last + 1]):
        functions = _after_users(_each(functions, steps, classic if phase else options), phase, classic)
    return functions


def classic_view(functions: Functions, options: Options) -> Functions:
    """What `lower` shows."""
    return _through_phase(functions, LAST_PHASE, options)


def lower_module(functions: Functions, options: Options) -> dict[str, ir.PrimFunc]:
    """Lower functions that may call one another. In the result, each comes after those that it calls."""
    functions = _through_phase(functions, max((phase for phase, _ in options.passes), default=0), options)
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
        known = dataclasses.replace(options, callees=lowered)
        lowered[name] = lower_function(functions[name], known, steps=(*TO_PHASE_1, *TO_PHASE_2))
    require_one_prototype(lowered.values())
    return lowered
