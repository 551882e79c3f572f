"""`tune`: a measured search that starts from what `compile` picks."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from treadle import ir, te
from treadle.errors import ArgumentError, TreadleError
from treadle.ir.dtype import info
from treadle.kernel import plot as plotting
from treadle.kernel.compiler import kernel_for
from treadle.kernel.kernel import Kernel
from treadle.kernel.peak import peak_bandwidth, peak_flops
from treadle.kernel.request import spec_of
from treadle.planner.flops import count_operations
from treadle.reference.evaluator import shape_of
from treadle.target.math_mode import Math
from treadle.te.tensor import producers_first
from treadle.tuning.loop import Allocation, Budget, explore
from treadle.tuning.progress import metered
from treadle.tuning.queues import queue_for
from treadle.tuning.session import Session
from treadle.tuning.winners import load_winner

DEFAULT_SECONDS = 10.0
#: The share of the budget for the final race, and its most seconds.
FINAL_SHARE, LONGEST_FINAL = 0.08, 5.0


def _speed(seconds: float | None, operations: float, peak: float) -> str:
    if seconds is None:
        return "nothing measured"
    text, rate = f"{seconds * 1e3:.4g} ms", operations / seconds
    if rate > 0:
        text += f", {rate / 1e9:.1f} GFLOP/s" + (f", {rate / peak:.0%} of peak" if peak else "")
    return text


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
    budget = Budget(DEFAULT_SECONDS if seconds is None and trials is None else seconds, trials)
    spec, arrays = spec_of(tensors, target, constants, hints, Math.of(strict, fast_math), check_bounds)
    figure = plot and plotting.new_figure(plot)
    if plot and cluster is not None:
        raise ArgumentError("plot measures this computer's roofline, so it cannot be used with cluster")
    operations = count_operations(producers_first(tensor.op for tensor in spec.tensors), spec.sizes)
    final = FINAL_SHARE * (budget.seconds or LONGEST_FINAL)

    def show() -> None:
        done, speed = min(1, budget.used(len(session.trials))), _speed(session.best_seconds, operations, peak)
        meter.show(done, f"{len(session.trials)} trials; best {speed}; {budget.elapsed * (1 / done - 1):.0f} s left")

    with queue_for(spec, cluster) as queue, metered(verbose) as meter:
        peak = peak_flops(spec.tensors[-1].dtype, spec.gpu) if (verbose or plot) and cluster is None else 0
        session = Session(spec, queue, log, seed, show)
        try:
            explore([session], Allocation(1), queue, budget, lambda: final + 2 * session.build_seconds)
            winner, cost = session.final_race(min(final, LONGEST_FINAL))
        except KeyboardInterrupt:
            winner, cost = session.best, session.best_seconds
    if session.failure:
        raise TreadleError(session.failure)
    gain = f"{(session.scale or 1) / (cost or session.scale or 1):.2f}× the speed of the model's own choice"
    meter.say(
        f"Tuned in {len(session.trials) + session.resumed} trials: {gain}. Best: {_speed(cost, operations, peak)}."
    )
    if figure and cost:
        traffic = sum(math.prod(shape_of(t, spec.sizes)) * info(t.dtype).bytes for t in spec.tensors)
        plotting.draw(figure, session.trials, cost, operations, max(traffic, 1), peak, peak_bandwidth(spec.gpu))
        figure.savefig(plot)
    return kernel_for(spec, arrays, session.keep(winner, gain) if session.trials else load_winner(spec))
