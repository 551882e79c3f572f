"""The one ordered list of passes from block IR to what a back end prints.

Users' passes run between its parts. They always see the classic view, in `build` as in `lower`.
"""

from __future__ import annotations

import dataclasses
import graphlib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from treadle import ir
from treadle.errors import TreadleError
from treadle.lowering.aliases import lower_aliases
from treadle.lowering.arithmetic import spell_out_arithmetic
from treadle.lowering.broadcast import bind_plain_layouts
from treadle.lowering.calls import called_names, link_calls
from treadle.lowering.checks import check_accesses, find_in_place_pairs
from treadle.lowering.compact import compact_buffers
from treadle.lowering.externs import require_one_prototype, type_library_calls
from treadle.lowering.flatten import flatten_buffers
from treadle.lowering.guards import drop_likely, hoist_guards
from treadle.lowering.inits import lower_init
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


class Step(NamedTuple):
    run: Pass
    in_classic_view: bool = True
    for_target: bool = True


def _target_only(run: Pass) -> Step:
    return Step(run, in_classic_view=False)


def _classic_only(run: Pass) -> Step:
    return Step(run, for_target=False)


TO_PHASE_0: tuple[Step, ...] = (
    Step(check_accesses),  # while accesses are still those that the user wrote
    _target_only(find_in_place_pairs),
    Step(compact_buffers),  # while an init still shows that a reduction starts afresh
    Step(lower_init),
    Step(lower_aliases),  # after compaction has settled the strides that an alias inherits
)
TO_PHASE_1: tuple[Step, ...] = (
    Step(flatten_buffers),  # early, because a fused loop is contiguous only in its flat index
    _target_only(refuse_launches),
    _target_only(drop_asserts),  # before the checks of layouts and calls are added, which stay
    _target_only(bind_plain_layouts),
    _target_only(apply_rules),  # before calls of the library turn into operators
    _target_only(type_library_calls),  # before vectorising, which only operators take part in
    _target_only(restore_library_calls),
    _target_only(link_calls),
    Step(simplify),
    _classic_only(narrow_indices),
)
TO_PHASE_2: tuple[Step, ...] = (
    Step(drop_vectorize),
    Step(mark_unrolled),  # before tails are peeled, which treats unrolled loops as tiles
    _target_only(limit_lanes),
    _target_only(tighten_loops),
    Step(peel_tails),  # frees whole tiles of guards before they would become masks
    Step(drop_likely),
    Step(hoist_guards),
    Step(vectorize_loops),
    Step(unroll_loops),  # after vectorising, so that it copies vectors and not loops
    _target_only(transpose_strided),  # needs neighbouring accesses side by side
    _classic_only(lift_allocations),
    _classic_only(launch_threads),  # late, because only a loop tells the simplifier its range
    _target_only(plan_memory),
    _target_only(spell_out_arithmetic),  # last: the simplifier must not undo it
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
    for step in steps:
        if step.in_classic_view if options.machine is None else step.for_target:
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
