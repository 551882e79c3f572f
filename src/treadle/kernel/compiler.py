"""`compile`: a kernel with no schedule written and no trials run."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from treadle import ir, te
from treadle.errors import TreadleError
from treadle.kernel import tuned
from treadle.kernel.kernel import Kernel
from treadle.kernel.recipe import Recipe
from treadle.kernel.request import Request
from treadle.runtime import cache
from treadle.runtime.staged import Staged, prepared
from treadle.target.math_mode import Math

T = TypeVar("T")
Entry = tuple[dict[str, Any], bytes]


def _scheduled(request: Request, winner: tuned.Winner, use: Callable[[te.Schedule], T]) -> tuple[T, str]:
    """What `use` makes of the tuned schedule or else the model's, and the explanation of that schedule."""
    # Imported here, so that a kernel from the cache does not pay for loading the compiler.
    from treadle.auto_scheduler.compute_dag import ComputeDAG
    from treadle.auto_scheduler.setting import Setting
    from treadle.auto_scheduler.spaces import search_for
    from treadle.auto_scheduler.steps import Step

    dag = ComputeDAG(request.tensors, check_names=False)
    if winner is not None:
        try:
            return use(dag.replayed(list(map(Step.from_record, winner["steps"]))).schedule), str(winner["explanation"])
        except (TreadleError, LookupError, TypeError, ValueError) as error:
            warnings.warn(
                f"the tuned schedule is damaged and is ignored; tune again to replace it: {error}", stacklevel=4
            )
    setting = Setting(
        request.machine,
        request.threads,
        request.hints,
        request.fixed,
        request.math,
        request.gpu,
        request.cycled_bytes,
    )
    search = search_for(dag, setting)
    return use(search.state(search.start).replay.schedule), search.explained(search.start)


def build_entry(request: Request, check_bounds: bool, winner: tuned.Winner) -> Entry:
    """The kernel's entry in the cache."""
    from treadle.driver.build_module import build
    from treadle.driver.staging import staged_function

    def entry(schedule: te.Schedule) -> Entry:
        prepare, kept, func = staged_function(schedule, request.arguments, request.fixed, check_bounds)
        run = build(ir.IRModule({"kernel": func}), target=request.target, check_bounds=check_bounds)
        data, code = Staged(prepare, kept, run).to_record()
        return {**data, "function": ir.save_json(func)}, code

    (data, code), explanation = _scheduled(request, winner, entry)
    return {**data, "explanation": explanation}, code


def entry_key(request: Request, check_bounds: bool, winner: tuned.Winner) -> str:
    return cache.key_of(
        tuned.workload_key(request),
        request.machine,
        request.gpu,
        request.threads,
        request.fixed,
        request.cycled_bytes,
        request.math,
        check_bounds,
        winner,
    )


def kernel_for(request: Request, check_bounds: bool, winner: tuned.Winner) -> Kernel:
    """The kernel with a tuned schedule or else the model's, from the disk cache if it is there."""
    if (entry := cache.load(key := entry_key(request, check_bounds, winner))) is None:
        cache.store(key, *(entry := build_entry(request, check_bounds, winner)))
    data, code = entry
    staged = Staged.from_record(request.machine, data, code)
    constants = prepared(staged.prepare, staged.kept, request.constants)
    return Kernel(
        staged.run, constants, data["explanation"], Recipe(data["function"], str(request.target), check_bounds)
    )


def compile(
    tensors: Sequence[te.Tensor | ir.Var],
    target: Any = None,
    *,
    constants: Mapping[te.Tensor, Any] | None = None,
    hints: Mapping[ir.Var, int] | None = None,
    strict: bool = False,
    fast_math: bool = False,
    check_bounds: bool = True,
) -> Kernel:
    """Compile a computation, with the schedule that `tune` found for it or else one that a machine model picks.

    `tensors` lists the inputs, then the results. `constants` fixes the data of some inputs, which calls then
    leave out. `hints` gives typical values of symbolic sizes. `strict` limits changes of rounding to fused
    multiply-adds and the order of a reduction, and `fast_math` allows methods that lose digits on some inputs.
    `check_bounds=False` drops the run-time check of indices that cannot be proved in range.
    """
    request = Request(tensors, target, constants, hints, Math.of(strict, fast_math))
    return kernel_for(request, check_bounds, tuned.load_winner(request))
