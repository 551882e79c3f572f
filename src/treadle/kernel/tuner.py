"""`tune`: a measured search that starts from what `compile` picks."""

from __future__ import annotations

import math
import numbers
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from treadle import ir, te
from treadle.auto_scheduler.compute_dag import ComputeDAG
from treadle.auto_scheduler.flops import count_operations
from treadle.auto_scheduler.session import Session
from treadle.auto_scheduler.task import Task
from treadle.errors import ArgumentError
from treadle.ir.dtype import info
from treadle.kernel import plot as plotting
from treadle.kernel import tuned
from treadle.kernel.compiler import kernel_for
from treadle.kernel.kernel import Kernel
from treadle.kernel.peak import peak_bandwidth, peak_flops
from treadle.kernel.progress import Display
from treadle.kernel.request import Request
from treadle.reference.evaluator import shape_of
from treadle.target.cpus import missing_features

DEFAULT_SECONDS = 10.0


def _task(request: Request, check_bounds: bool) -> Task:
    if missing := missing_features(request.machine):
        raise ArgumentError(f"cannot tune for {request.target}: this computer lacks {', '.join(missing)}")
    task = Task(ComputeDAG(request.tensors, check_names=False), tuned.workload_key(request), request.target)
    task.arguments, task.hints, task.check_bounds = request.arguments, request.hints, check_bounds
    task.constants, task.strict = request.fixed, request.strict
    task.require_device()
    return task


def _require_budget(seconds: Any, trials: Any) -> None:
    for name, value, kind in (("seconds", seconds, numbers.Real), ("trials", trials, numbers.Integral)):
        if value is not None and not (isinstance(value, kind) and 0 < float(value) < math.inf):
            raise ArgumentError(
                f"{name} must be a positive {'number' if name == 'seconds' else 'integer'}, got {value!r}"
            )


def tune(
    tensors: Sequence[te.Tensor | ir.Var],
    target: Any = None,
    *,
    seconds: float | None = None,
    trials: int | None = None,
    log: Any = None,
    constants: Mapping[te.Tensor, Any] | None = None,
    hints: Mapping[ir.Var, int] | None = None,
    strict: bool = False,
    check_bounds: bool = True,
    seed: int | None = None,
    verbose: bool = True,
    plot: Any = None,
) -> Kernel:
    """Search for a faster schedule until `seconds` or `trials` run out (10 s if neither is given).

    Every measurement is appended to `log`, by default a file in the cache folder, and a later call goes on
    from there. Ctrl-C ends the search and returns the best so far. Afterwards `compile` gives the winner too.
    `plot` names an image file for the tuning curve and the roofline. The other arguments are `compile`'s.
    """
    began = time.perf_counter()
    _require_budget(seconds, trials)
    seconds = DEFAULT_SECONDS if seconds is None and trials is None else seconds
    request, figure = Request(tensors, target, constants, hints, strict), plot and plotting.new_figure(plot)
    task = _task(request, check_bounds)
    operations = count_operations(task.compute_dag.ops, task.sizes())
    peak = peak_flops(request.tensors[-1].dtype, request.gpu) if verbose or plot else 0
    display = Display(seconds, trials, operations, peak) if verbose else None
    try:
        session = Session(
            task, tuned.machine_key(request), log or tuned.default_log(request), seed, display or (lambda _: None)
        )
        session.began, session.needs_log, search = began, bool(log), session.search
        session.resume()
        try:
            session.explore(seconds, trials)
            winner, cost = session.final_race(seconds)
        except KeyboardInterrupt:
            winner, cost = session.best, session.best_seconds
    finally:
        if display:
            display.close()
    count, gain = len(session.trials) + session.resumed, (session.scale or 1) / (cost or session.scale or 1)
    summary = f"Tuned in {count} trials: {gain:.2f}× the speed of the model's own choice."
    if display:
        display.console.print(f"{summary} Best: {display.speed(cost)}.")
    record = None
    if session.trials:
        steps = [step.to_record() for step in search.state(winner).transform_steps]
        record = {
            "steps": steps,
            "constants": request.fixed,
            "is_strict": not any(step.changes_rounding for step in search.state(winner).transform_steps),
            "explanation": f"{summary}\n{search.explained(winner)}",
        }
        try:
            tuned.store_winner(request, record)
        except OSError as error:
            warnings.warn(
                f"`compile` will not find this result, since the cache cannot be written: {error}", stacklevel=2
            )
    if figure and cost:
        traffic = sum(math.prod(shape_of(t, task.sizes())) * info(t.dtype).bytes for t in request.tensors)
        plotting.draw(figure, session.trials, cost, operations, max(traffic, 1), peak, peak_bandwidth(request.gpu))
        figure.savefig(plot)
    return kernel_for(request, check_bounds, record or tuned.load_winner(request))
