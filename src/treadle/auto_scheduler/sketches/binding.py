"""Gives the loops of a classic GPU sketch to blocks and threads, and tells whether the result fits the GPU."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Any

from treadle import te
from treadle.analysis.threads import SHARED_SCOPES
from treadle.auto_scheduler.compute_dag import ComputeDAG
from treadle.auto_scheduler.loop_state import Iterator, State
from treadle.auto_scheduler.sketches.analysis import Analysis
from treadle.ir.dtype import info
from treadle.planner.replay import INLINED, ROOT, SPATIAL
from treadle.planner.state import fused
from treadle.planner.steps import Step
from treadle.te.translate.graph import Graph
from treadle.te.translate.plan import plan_stages

LEVELS = ("blockIdx.x", "vthread", "threadIdx.x")
#: The places of the virtual threads and of the threads among the lengths of a tiling's split.
VIRTUAL, THREADS = 0, 1
#: More bytes than this in one thread would not stay in its registers.
MAX_LOCAL_BYTES = 1024
MAX_FETCHED_LANES = 4


def tiling_splits(dag: ComputeDAG, steps: Sequence[Step]) -> dict[te.Operation, list[int]]:
    """For each tiled stage, the numbers of the steps that split its spatial axes."""
    replay, found = dag.replayed(()), dict[te.Operation, list[int]]()
    for at, step in enumerate(steps):
        stage = replay.stages[step.stage_id]
        if step.kind == "SP" and len(step.args[2]) >= len(LEVELS) and stage.iters[step.args[0]].iter_kind == SPATIAL:
            found.setdefault(stage.origin, []).append(at)
        replay.apply(step)
    return found


def threads_fit(splits: Sequence[Step], hardware: Any) -> bool:
    """Whether a tiling has enough threads, and not too many of them, of virtual ones or of results in each."""
    virtual, threads = (math.prod(step.args[2][level] for step in splits) for level in (VIRTUAL, THREADS))
    results = virtual * math.prod(n for step in splits for n in step.args[2][THREADS + 1 :])
    if 4 * results > MAX_LOCAL_BYTES:
        return False
    is_small = math.prod(step.args[1] for step in splits) <= 2 * hardware.warp_size
    is_enough = threads >= hardware.warp_size or is_small
    return is_enough and threads <= hardware.max_threads_per_block and virtual <= hardware.max_vthread_extent


def _leading(state: State, s: int) -> list[Iterator]:
    """The free spatial loops from the outermost in, down to the first with a stage attached."""
    hosts, found = {state.attachment(other) for other in range(len(state.stages))}, []
    for at, it in enumerate(state[s].iters):
        if it.iter_kind != SPATIAL or it.annotation:
            break
        found.append(it)
        if (s, at) in hosts:
            break
    return found


def _bind_root(state: State, s: int, warp: int) -> None:
    loops = _leading(state, s)
    levels = [[it for it in loops if it.name.endswith(f".{level}")] for level in range(len(LEVELS))]
    if any(it.annotation >= State.ANNOTATION_TRANS_TABLE["vthread"] for it in state[s].iters) or (
        Analysis(state).has_cross_thread_reduction(s)
    ):
        if loops and all(it.annotation != State.ANNOTATION_TRANS_TABLE[LEVELS[0]] for it in state[s].iters):
            state.bind(s, fused(state, s, loops), LEVELS[0])
    elif all(levels):
        for level, tag in zip(levels, LEVELS):
            state.bind(s, fused(state, s, level), tag)
    else:
        for it, tag in zip(state.split(s, fused(state, s, loops), [warp]), LEVELS[::2]):
            state.bind(s, it, tag)


def bind(state: State, generator: random.Random, warp: int) -> None:
    """Add the steps that bind every kernel's loops, and that have its threads fill each shared cache together."""
    tilings = tiling_splits(state.compute_dag, state.transform_steps)
    for s, stage in enumerate(state.schedule.stages):
        if not isinstance(stage.op, te.ComputeOp) or state[s].compute_at == INLINED:
            continue
        if state[s].compute_at == ROOT:
            _bind_root(state, s, warp)
        elif stage.scope in SHARED_SCOPES and stage.attach_stage and not any(it.annotation for it in state[s].iters):
            lanes = generator.choice((1, 2, MAX_FETCHED_LANES))
            outer, lane = state.split(s, fused(state, s, state[s].iters), [lanes])
            state.vectorize(s, lane)
            if splits := tilings.get(stage.attach_stage.origin_op):
                state.bind(s, state.follow_fused_split(s, outer, splits, THREADS, True)[1], LEVELS[-1])
            else:
                state.bind(s, state.split(s, outer, [warp])[1], LEVELS[-1])


def fits(state: State, task: Any) -> bool:
    """Whether every kernel keeps to the limits on threads and on shared and local memory."""
    hardware, gpu = task.hardware_params, task.target.gpu
    threads, shared = dict[Any, dict[str, int]](), dict[Any, int]()
    for stage, plan in plan_stages(Graph(state.schedule, state.compute_dag.tensors)).items():
        loops = [*plan.path, *plan.loops]
        kernel = loops[0] if loops else stage
        bound = [loop for loop in loops if loop.thread and not loop.thread.startswith("blockIdx")]
        if any(loop.extent.value is None for loop in bound):
            return False
        extents = threads.setdefault(kernel, {})
        extents.update((loop.thread, max(loop.extent.const, extents.get(loop.thread, 1))) for loop in bound)
        virtual = extents.get("vthread", 1)
        if plan.path:
            if any(extent.size.value is None for extent in plan.box):
                return False
            size = math.prod(e.size.const for e in plan.box) * sum(info(t.dtype).bytes for t in stage.op.outputs())
            if plan.scope in SHARED_SCOPES:
                shared[kernel] = shared.get(kernel, 0) + -(-size // 16) * 16
            elif size * virtual > MAX_LOCAL_BYTES:
                return False
        real = math.prod(extents.values()) // virtual
        if real > min(hardware.max_threads_per_block, gpu.max_threads_per_block):
            return False
        if virtual > hardware.max_vthread_extent:
            return False
    return max(shared.values(), default=0) <= min(hardware.max_shared_memory_per_block, gpu.max_shared_per_block)
