"""Fills in any sketch at random. This serves sketches from custom rules, which no model describes."""

from __future__ import annotations

import math
import random
from collections.abc import Mapping, Sequence
from typing import Any

from treadle.auto_scheduler.compute_dag import ComputeDAG
from treadle.auto_scheduler.loop_state import State, StateObject
from treadle.auto_scheduler.sketches import binding
from treadle.auto_scheduler.sketches.analysis import ALWAYS_UNROLL
from treadle.errors import TreadleError
from treadle.planner.replay import INLINED, REDUCE, ROOT, SPATIAL
from treadle.planner.state import fused
from treadle.planner.steps import Step
from treadle.tir.schedule.primitives.sampling import divisors, perfect_tile

UNROLL_LIMITS = (0, 16, 64, 512)
GPU_UNROLL_LIMITS = (*UNROLL_LIMITS, 1024)
#: How often a GPU tiling is drawn again for a sound number of threads, and the extent that stands for a symbolic one.
REDRAWS, SYMBOLIC_EXTENT = 200, 256
#: The most steps of a reduction's tile, in each further attempt to fit a GPU.
SHALLOWER = (8, 1)


def _with_lengths(step: Step, lengths: Sequence[int]) -> Step:
    return step._replace(args=(*step.args[:2], tuple(lengths), step.args[3]))


def _annotate(state: State, s: int, cores: int, widest: int) -> None:
    stage = state[s]
    hosts = {place[1] for other in range(len(state.stages)) if (place := state.attachment(other)) and place[0] == s}
    if not stage.iters or stage.compute_at == INLINED:
        return
    last = stage.iters[-1]
    if (
        last.iter_kind == SPATIAL
        and not last.annotation
        and len(stage.iters) - 1 not in hosts
        and 1 < (last.extent or 0) <= widest
    ):
        state.vectorize(s, last)
    for name in stage.op.attrs.get(ALWAYS_UNROLL, ()):
        if parts := [it for it in state[s].iters if it.name.split(".")[0] == name and not it.annotation and it.extent]:
            state.unroll(s, parts[-1])
    outer = []
    for at, it in enumerate(state[s].iters if stage.compute_at == ROOT else ()):
        if it.iter_kind != SPATIAL or it.annotation:
            break
        outer.append(it)
        if at in hosts or math.prod(loop.extent or 1 for loop in outer) > 16 * cores:
            break
    if outer and not any(it.annotation == State.ANNOTATION_TRANS_TABLE["parallel"] for it in stage.iters):
        state.parallel(s, fused(state, s, outer))


def _unroll_limit(task: Any, generator: random.Random) -> str:
    return f"auto_unroll_max_step${generator.choice(GPU_UNROLL_LIMITS if 'gpu' in task.target.keys else UNROLL_LIMITS)}"


def bounded(dag: ComputeDAG, steps: Sequence[Step]) -> State | None:
    """The state of these steps with its ranges, or None if they are not a legal schedule."""
    try:
        return dag.infer_bound_from_state(StateObject(steps))
    except TreadleError:
        return None


def _drawn(step: Step, generator: random.Random, innermost: int) -> Step:
    if step.kind != "SP" or None not in (lengths := step.args[2]):
        return step
    rest = (step.args[1] or SYMBOLIC_EXTENT) // math.prod(filter(None, lengths))
    drawn = iter(perfect_tile(generator, rest, lengths.count(None) + 1, innermost, None)[1:])
    return _with_lengths(step, [length or next(drawn) for length in lengths])


def _checked(task: Any, state: State | None) -> StateObject | None:
    is_valid = state is not None and ("gpu" not in task.target.keys or binding.fits(state, task))
    return state.state_object if state is not None and is_valid else None


def sample(task: Any, sketch: StateObject, generator: random.Random, params: Mapping[str, Any]) -> StateObject | None:
    """A whole state of the sketch, or None if the one that was drawn is not valid."""
    dag, hardware, open_steps = task.compute_dag, task.hardware_params, sketch.transform_steps
    on_gpu, innermost = "gpu" in task.target.keys, params["max_innermost_split_factor"]
    steps = [_drawn(step, generator, innermost) for step in open_steps]
    for splits in binding.tiling_splits(dag, steps).values() if on_gpu else ():
        for _ in range(REDRAWS):
            if binding.threads_fit([steps[at] for at in splits], hardware):
                break
            for at in splits:
                steps[at] = _drawn(open_steps[at], generator, innermost)
    found = _completed(task, steps, generator, params)
    for depth in SHALLOWER if on_gpu else ():  # what overflows most often is shared memory
        for at, step in enumerate(open_steps if found is None else ()):
            if step.kind == "SP" and step.args[2] == (None, None):
                part = max(n for n in divisors(step.args[1] or depth) if n <= depth)
                steps[at] = _with_lengths(step, perfect_tile(generator, part, 2, innermost, None))
        found = _completed(task, steps, generator, params) if found is None else found
    return found


def _completed(
    task: Any, steps: Sequence[Step], generator: random.Random, params: Mapping[str, Any]
) -> StateObject | None:
    dag, hardware, on_gpu = task.compute_dag, task.hardware_params, "gpu" in task.target.keys
    if (state := bounded(dag, steps)) is None:
        return None
    if on_gpu:
        binding.bind(state, generator, hardware.warp_size)
    for s, stage in enumerate(state.stages):
        if not on_gpu:
            _annotate(state, s, hardware.num_cores, params["max_vectorize_size"])
        if stage.compute_at != INLINED and any(it.iter_kind == REDUCE for it in stage.iters):
            state.pragma(s, state[s].iters[0], _unroll_limit(task, generator))
    return _checked(task, bounded(dag, state.transform_steps) if on_gpu else state)


def mutate(task: Any, parent: StateObject, generator: random.Random) -> StateObject | None:
    """Move a divisor between two parts of one split, or redraw an unroll limit."""
    steps = list(parent.transform_steps)
    open_steps = [
        at
        for at, step in enumerate(steps)
        if (step.kind == "SP" and step.args[1] > 1 and step.args[2]) or step.kind == "PR"
    ]
    if not open_steps:
        return None
    at = generator.choice(open_steps)
    if (step := steps[at]).kind == "PR":
        steps[at] = step._replace(args=(step.args[0], _unroll_limit(task, generator)))
    else:
        parts = [-(-step.args[1] // math.prod(step.args[2])), *step.args[2]]
        giver, taker = generator.sample(range(len(parts)), 2)
        factor = generator.choice(divisors(parts[giver])[1:] or [1])
        parts[giver], parts[taker] = parts[giver] // factor, parts[taker] * factor
        steps[at] = _with_lengths(step, parts[1:])
    return _checked(task, bounded(task.compute_dag, steps))
