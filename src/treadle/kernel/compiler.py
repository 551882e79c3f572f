"""`compile`: a kernel with no schedule written and no trials run."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from treadle import ir, te
from treadle.errors import TreadleError
from treadle.kernel.building import Entry, entries_for
from treadle.kernel.code import Code
from treadle.kernel.gpu_kernel import kernel_of
from treadle.kernel.kernel import Kernel
from treadle.kernel.request import spec_of
from treadle.planner.spec import Spec
from treadle.runtime.staged import Staged, prepared
from treadle.target.math_mode import Math
from treadle.tuning.winners import Winner, load_winner


def _in_own_names(spec: Spec, entry: Entry) -> tuple[Staged, Code]:
    """The same schedule, and so the same layout of the constants."""
    return entries_for([(spec, entry.schedule)], with_names=True)[0].restored(spec)


def kernel_for(spec: Spec, constants: Sequence[np.ndarray], winner: Winner | None) -> Kernel:
    """The kernel with a tuned schedule or else the planner's, from the disk cache if it is there."""
    (entry,) = entries_for([(spec, winner)])
    (prepare, kept, _), code = entry.restored(spec)
    if entry.has_names_of(spec):
        return kernel_of(code, prepared(prepare, kept, constants))
    renamed = functools.partial(_in_own_names, spec, entry)
    try:
        return kernel_of(code, prepared(prepare, kept, constants), lambda: renamed()[1])
    except TreadleError:
        (prepare, kept, _), code = renamed()
    return kernel_of(code, prepared(prepare, kept, constants))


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
    spec, arrays = spec_of(tensors, target, constants, hints, Math.of(strict, fast_math), check_bounds)
    return kernel_for(spec, arrays, load_winner(spec))
