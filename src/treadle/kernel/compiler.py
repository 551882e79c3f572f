"""`compile`: a kernel with no schedule written and no trials run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from treadle import ir, te
from treadle.ir.serialize import fingerprint
from treadle.kernel.kernel import Kernel
from treadle.kernel.request import Request
from treadle.runtime import cache
from treadle.runtime.module import Module


def _build(request: Request, check_bounds: bool) -> tuple[Module, str]:
    # Imported here, so that a kernel from the cache does not pay for loading the compiler.
    from treadle.auto_scheduler.compute_dag import ComputeDAG
    from treadle.auto_scheduler.cpu.explain import explain
    from treadle.auto_scheduler.cpu.sketch import Setting, best_tilings, make_sketch
    from treadle.driver import build

    setting = Setting(request.machine, request.threads, request.hints)
    sketch = make_sketch(ComputeDAG(request.tensors), setting)
    tilings = best_tilings(sketch, setting)
    schedule = sketch.filled(tilings).replay.schedule
    module = build(schedule, request.arguments, request.target, name="kernel", check_bounds=check_bounds)
    return module, explain(sketch, tilings, setting)


def compile(
    tensors: Sequence[te.Tensor | ir.Var],
    target: Any = None,
    *,
    constants: Mapping[te.Tensor, Any] | None = None,
    hints: Mapping[ir.Var, int] | None = None,
    strict: bool = False,
    check_bounds: bool = True,
) -> Kernel:
    """Compile a computation, with a schedule that a model of the machine picks.

    `tensors` lists the inputs, then the results. `constants` fixes the data of some inputs, which calls then
    leave out. `hints` gives typical values of symbolic sizes. `strict` limits changes of rounding to fused
    multiply-adds and the order of a reduction. `check_bounds=False` drops the run-time check of indices that
    cannot be proved in range.
    """
    request = Request(tensors, target, constants, hints)
    definition = fingerprint([request.arguments, request.hints])
    key = cache.key_of(definition, request.machine, request.threads, len(request.constants), strict, check_bounds)
    if (entry := cache.load(key)) is not None:
        data, code = entry
        return Kernel(Module.from_record(request.machine, data, code), request.constants, data["explanation"])
    module, explanation = _build(request, check_bounds)
    data, code = module.to_record()
    cache.store(key, {**data, "explanation": explanation}, code)
    return Kernel(module, request.constants, explanation)
