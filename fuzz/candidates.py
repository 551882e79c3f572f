"""What the steps of an automatic case call: any candidate of the auto-scheduler, and kernels with constants."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from random import Random
from typing import Any
from unittest import mock

import numpy as np

import treadle
from fuzz.backends import on_cuda
from treadle import te
from treadle.auto_scheduler import ComputeDAG, SearchTask, SketchPolicy
from treadle.auto_scheduler.sketches import filling
from treadle.driver.staging import build_staged
from treadle.ir.traverse import variables
from treadle.planner.cpu import costs
from treadle.planner.devices import space_for
from treadle.planner.space import Branch
from treadle.planner.spec import Spec
from treadle.runtime.staged import prepared
from treadle.target import Target
from treadle.target.math_mode import Math

Run = Callable[..., Any]


def eager_winograd() -> contextlib.AbstractContextManager[object]:
    """Winograd's method would otherwise pay only at sizes that take too long to check."""
    cheap = {name: dataclasses.replace(own, winograd_overhead=-1e9) for name, own in costs.COSTS.items()}
    return mock.patch.dict(costs.COSTS, cheap)


def _constants_first(args: Sequence[te.Tensor], constants: Collection[str]) -> list[int]:
    return sorted(range(len(args)), key=lambda at: args[at].name not in constants)


def _hints(args: Sequence[te.Tensor], hint: int) -> dict[Any, int]:
    return dict.fromkeys(variables(*(extent for tensor in args for extent in tensor.shape)) if hint else (), hint)


def _decided(branch: Branch, stage: int, rng: Random) -> tuple[Any, Any]:
    """Any valid decisions, however slow the model thinks them, and then a short walk from those."""
    found = [entry for entry in branch.batches(stage) if np.isfinite(entry[2]).any()]
    if not found or rng.random() < 0.15:
        return branch.start.stages[stage]
    roles, batch, cycles = rng.choice(found)
    at = rng.choice(np.flatnonzero(np.isfinite(cycles)))
    decisions = type(batch)(*(int(field[at]) for field in batch))
    for _ in range(rng.randrange(4)):
        decisions = rng.choice(branch.neighbours(stage, roles, decisions) or [decisions])
    return roles, decisions


def searched(
    args: Sequence[te.Tensor], target: str, seed: int, threads: int, constants: Collection[str], hint: int, strict: bool
) -> te.Schedule:
    """A candidate of the space that `tune` searches."""
    rng, device = Random(seed), Target(target)
    tensors, count = [args[at] for at in _constants_first(args, constants)], sum(t.name in constants for t in args)
    with eager_winograd() if rng.random() < 2 / 3 else contextlib.nullcontext():
        space = space_for(Spec(tensors, device, threads, count, _hints(args, hint), Math.of(strict, False)))
        branch = space.make_branch(rng.randrange(space.variants))
    stages = tuple(_decided(branch, stage, rng) for stage in range(len(branch.times)))
    branch.explained(stages)
    return branch.filled(stages).schedule


def sketched(args: Sequence[te.Tensor], target: str, seed: int) -> te.Schedule:
    """A sample of a classic sketch, or a mutant of one."""
    rng, dag = Random(seed), ComputeDAG(args)
    policy = SketchPolicy(task := SearchTask(compute_dag=dag, workload_key="fuzz", target=target))
    sketches = policy.generate_sketches()
    for _ in range(50):
        if (state := filling.sample(task, rng.choice(sketches), rng, policy.params)) is not None:
            for _ in range(rng.randrange(3)):
                state = filling.mutate(task, state, rng) or state
            return dag.apply_steps_from_state(state)[0]
    raise treadle.TreadleError("no sample of any sketch is valid")


def _taking_all(args: Sequence[te.Tensor], constants: Collection[str], make: Callable[..., Run]) -> Run:
    """Takes all the arrays. The first call gives the constants to `make`, whose result runs on the rest."""
    order, count, made = _constants_first(args, constants), sum(t.name in constants for t in args), list[Run]()

    def run(*arrays: np.ndarray) -> None:
        if not made:
            made.append(make([args[at] for at in order], [arrays[at].copy() for at in order[:count]]))
        made[0](*(arrays[at] for at in order[count:]))

    return run


def _runnable(built: Any, target: str) -> Run:
    return on_cuda(built) if target.startswith("cuda") else built


def compiled(args: Sequence[te.Tensor], target: str, constants: Collection[str], hint: int, strict: bool) -> Run:
    def make(tensors: Sequence[te.Tensor], data: Sequence[np.ndarray]) -> Run:
        fixed, hints = dict(zip(tensors, data)), _hints(args, hint)
        return _runnable(treadle.compile(args, target, constants=fixed, hints=hints, strict=strict), target)

    return _taking_all(args, constants, make)


def staged(schedule: te.Schedule, args: Sequence[te.Tensor], target: str, constants: Collection[str]) -> Run:
    """As the tuner builds a candidate: what depends only on the constants runs once, beforehand."""

    def make(tensors: Sequence[te.Tensor], data: Sequence[np.ndarray]) -> Run:
        parts = build_staged(schedule, tensors, len(data), target, check_bounds=True)
        return functools.partial(_runnable(parts.run, target), *prepared(parts.prepare, parts.kept, data))

    return _taking_all(args, constants, make)
