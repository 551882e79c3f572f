"""Fills in any CPU sketch at random. This serves sketches from custom rules, which no model describes."""

from __future__ import annotations

import math
import random
from collections.abc import Mapping, Sequence
from typing import Any

from treadle.auto_scheduler.compute_dag import ComputeDAG
from treadle.auto_scheduler.loop_state import State, StateObject
from treadle.auto_scheduler.replay import INLINED, REDUCE, ROOT, SPATIAL
from treadle.auto_scheduler.sketches.analysis import ALWAYS_UNROLL
from treadle.auto_scheduler.steps import Step
from treadle.errors import TreadleError
from treadle.tir.schedule.primitives.sampling import divisors, perfect_tile

UNROLL_LIMITS = (0, 16, 64, 512)


def _with_lengths(step: Step, lengths: Sequence[int]) -> Step:
    return step._replace(args=(*step.args[:2], tuple(lengths), step.args[3]))


def _annotate(state: State, s: int, generator: random.Random, cores: int, widest: int) -> None:
    stage = state[s]
    hosts = {
        place[1] for other in range(len(state.stages)) if (place := state.replay.attachment(other)) and place[0] == s
    }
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
        for it in [it for it in state[s].iters if it.name.split(".")[0] == name and not it.annotation and it.extent][
            -1:
        ]:
            state.unroll(s, it)
    outer = []
    for at, it in enumerate(state[s].iters if stage.compute_at == ROOT else ()):
        if it.iter_kind != SPATIAL or it.annotation:
            break
        outer.append(it)
        if at in hosts or math.prod(loop.extent or 1 for loop in outer) > 16 * cores:
            break
    if outer and not any(it.annotation == State.ANNOTATION_TRANS_TABLE["parallel"] for it in stage.iters):
        state.parallel(s, state.fuse(s, outer) if len(outer) > 1 else outer[0])
    if any(it.iter_kind == REDUCE for it in stage.iters):
        state.pragma(s, state[s].iters[0], f"auto_unroll_max_step${generator.choice(UNROLL_LIMITS)}")


def bounded(dag: ComputeDAG, steps: Sequence[Step]) -> State | None:
    """The state of these steps with its ranges, or None if they are not a legal schedule."""
    try:
        return dag.infer_bound_from_state(StateObject(steps))
    except TreadleError:
        return None


def sample(
    dag: ComputeDAG, sketch: StateObject, generator: random.Random, cores: int, params: Mapping[str, Any]
) -> StateObject | None:
    steps = list(sketch.transform_steps)
    for at, step in enumerate(steps):
        if step.kind == "SP" and None in (lengths := step.args[2]):
            rest = step.args[1] // math.prod(filter(None, lengths))
            drawn = iter(
                perfect_tile(generator, rest, lengths.count(None) + 1, params["max_innermost_split_factor"], None)[1:]
            )
            steps[at] = _with_lengths(step, [length or next(drawn) for length in lengths])
    if (state := bounded(dag, steps)) is None:
        return None
    for s in range(len(state.stages)):
        _annotate(state, s, generator, cores, params["max_vectorize_size"])
    return state.state_object


def mutate(dag: ComputeDAG, parent: StateObject, generator: random.Random) -> StateObject | None:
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
        steps[at] = step._replace(args=(step.args[0], f"auto_unroll_max_step${generator.choice(UNROLL_LIMITS)}"))
    else:
        parts = [-(-step.args[1] // math.prod(step.args[2])), *step.args[2]]
        giver, taker = generator.sample(range(len(parts)), 2)
        factor = generator.choice(divisors(parts[giver])[1:] or [1])
        parts[giver], parts[taker] = parts[giver] // factor, parts[taker] * factor
        steps[at] = _with_lengths(step, parts[1:])
    child = bounded(dag, steps)
    return None if child is None else child.state_object
