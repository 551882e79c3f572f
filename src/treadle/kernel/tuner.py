"""`tune`: a measured search that starts from what `compile` picks."""

from __future__ import annotations

import contextlib
import math
import numbers
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from treadle import ir, te
from treadle.auto_scheduler.cluster.queue import ClusterQueue
from treadle.auto_scheduler.compute_dag import ComputeDAG
from treadle.auto_scheduler.flops import count_operations
from treadle.auto_scheduler.search import Candidate, Search
from treadle.auto_scheduler.session import Session
from treadle.auto_scheduler.task import Task
from treadle.auto_scheduler.workers.queue import Queue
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
from treadle.target.math_mode import Math

DEFAULT_SECONDS = 10.0


def task_of(request: Request, check_bounds: bool) -> Task:
    task = Task(ComputeDAG(request.tensors, check_names=False), tuned.workload_key(request), request.target)
    task.arguments, task.hints, task.check_bounds = request.arguments, request.hints, check_bounds
    task.constants, task.math, task.cycled_bytes = request.fixed, request.math, request.cycled_bytes
    return task


def queue_for(task: Task, cluster: Any) -> Queue:
    """Where the task's trials run. It is a context manager."""
    if cluster is not None:
        return ClusterQueue(cluster, task.target, max(1, task.hardware_params.num_cores))
    if missing := missing_features(task.target.machine):
        raise ArgumentError(f"cannot tune for {task.target}: this computer lacks {', '.join(missing)}")
    task.require_device()
    return Queue()


def keep_winner(request: Request, search: Search, winner: Candidate, summary: str) -> dict[str, Any]:
    """The winner's record, which is also stored for `compile` to find."""
    steps = search.state(winner).transform_steps
    record = {
        "steps": [step.to_record() for step in steps],
        "constants": request.fixed,
        "explanation": f"{summary}\n{search.explained(winner)}",
    }
    try:
        tuned.store_winner(request, record)
    except OSError as error:
        warnings.warn(f"`compile` will not find this result, since the cache cannot be written: {error}", stacklevel=3)
    return record


def require_budget(seconds: Any, trials: Any) -> None:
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
    fast_math: bool = False,
    check_bounds: bool = True,
    seed: int | None = None,
    verbose: bool = True,
    plot: Any = None,
    cluster: Any = None,
) -> Kernel:
    """Search for a faster schedule until `seconds` or `trials` run out (10 s if neither is given).

    Every measurement is appended to `log`, by default a file in the cache folder, and a later call goes on
    from there. Ctrl-C ends the search and returns the best so far. Afterwards `compile` gives the winner too.
    `plot` names an image file for the tuning curve and the roofline. `cluster` is the address of a Ray cluster to
    run the trials on. The other arguments are `compile`'s.
    """
    began = time.perf_counter()
    require_budget(seconds, trials)
    seconds = DEFAULT_SECONDS if seconds is None and trials is None else seconds
    request = Request(tensors, target, constants, hints, Math.of(strict, fast_math))
    figure = plot and plotting.new_figure(plot)
    if plot and cluster is not None:
        raise ArgumentError("plot measures this computer's roofline, so it cannot be used with cluster")
    task = task_of(request, check_bounds)
    operations = count_operations(task.compute_dag.ops, task.sizes())
    with queue_for(task, cluster) as queue, contextlib.ExitStack() as stack:
        peak = peak_flops(request.tensors[-1].dtype, request.gpu) if (verbose or plot) and cluster is None else 0
        display = (
            stack.enter_context(contextlib.closing(Display(seconds, trials, operations, peak))) if verbose else None
        )
        path = log or tuned.default_log(request)
        session = Session(task, queue, tuned.machine_key(request), path, seed, display or (lambda _: None))
        session.began, session.needs_log = began, bool(log)
        session.resume()
        try:
            session.explore(seconds, trials)
            winner, cost = session.final_race(seconds)
        except KeyboardInterrupt:
            winner, cost = session.best, session.best_seconds
    count, gain = len(session.trials) + session.resumed, (session.scale or 1) / (cost or session.scale or 1)
    summary = f"Tuned in {count} trials: {gain:.2f}× the speed of the model's own choice."
    if display:
        display.console.print(f"{summary} Best: {display.speed(cost)}.")
    record = keep_winner(request, session.search, winner, summary) if session.trials else None
    if figure and cost:
        traffic = sum(math.prod(shape_of(t, task.sizes())) * info(t.dtype).bytes for t in request.tensors)
        plotting.draw(figure, session.trials, cost, operations, max(traffic, 1), peak, peak_bandwidth(request.gpu))
        figure.savefig(plot)
    return kernel_for(request, check_bounds, record or tuned.load_winner(request))
