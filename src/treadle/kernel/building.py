"""From specs to code: through the disk cache, and for many at once side by side in worker processes."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from treadle import ir
from treadle.errors import TreadleError
from treadle.ir.serialize import fingerprint
from treadle.kernel.code import Code, Recipe
from treadle.planner.spec import Spec
from treadle.planner.steps import Step
from treadle.runtime import cache
from treadle.runtime.staged import Staged
from treadle.runtime.threads import rare_collections
from treadle.target.machine import usable_cpus
from treadle.te.tensor import producers_first
from treadle.tuning.progress import Meter
from treadle.tuning.winners import Winner
from treadle.tuning.workers.pool import POOL

#: Starting a worker costs as much as compiling this many kernels.
KERNELS_A_WORKER = 3
BUILD_SECONDS = 600


class Entry(NamedTuple):
    """A kernel as the cache holds it."""

    data: dict[str, Any]
    machine_code: bytes

    def restored(self, spec: Spec) -> tuple[Staged, Code]:
        staged = Staged.from_record(spec.machine, self.data, self.machine_code)
        recipe = Recipe(self.data.get("function", ""), str(spec.target), spec.check_bounds)
        return staged, Code(staged.run, recipe, self.data.get("explanation", ""))

    def has_names_of(self, spec: Spec) -> bool:
        return self.data["names"] == fingerprint(spec.arguments)

    @property
    def schedule(self) -> Winner:
        return Winner(list(map(Step.from_record, self.data["steps"])), self.data["explanation"], self.data["candidate"])


def _explained(spec: Spec, winner: Winner) -> str:
    """In the names of this spec, if the planner still knows the schedule."""
    from treadle.planner.devices import space_for

    if winner.candidate is None or (candidate := (space := space_for(spec)).decode(winner.candidate)) is None:
        return winner.explanation
    if space.state(candidate).steps != list(winner.steps):
        return winner.explanation
    summary, reasons = winner.explanation.partition("\n")[0], space.explained(candidate)
    return reasons if reasons.startswith(summary) else f"{summary}\n{reasons}"


def build_entry(spec: Spec, winner: Winner | None) -> Entry:
    """With the winner's schedule, or else the planner's."""
    # Imported here, so that a kernel from the cache does not pay for loading the compiler.
    from treadle.driver.build_module import build
    from treadle.driver.staging import staged_function
    from treadle.planner.devices import space_for
    from treadle.planner.state import State, replayed

    def entry(state: State, explanation: str, candidate: object) -> Entry:
        prepare, kept, func = staged_function(state.schedule, spec.arguments, spec.constants, spec.check_bounds)
        run = build(ir.IRModule({"kernel": func}), target=spec.target, check_bounds=spec.check_bounds)
        data, code = Staged(prepare, kept, run).to_record()
        data |= {"function": ir.save_json(func), "explanation": explanation, "names": fingerprint(spec.arguments)}
        return Entry({**data, "steps": [step.to_record() for step in state.steps], "candidate": candidate}, code)

    if winner is not None:
        try:
            return entry(replayed(spec.tensors, winner.steps), _explained(spec, winner), winner.candidate)
        except (TreadleError, LookupError, TypeError, ValueError) as error:
            problem = f"the tuned schedule is damaged and is ignored; tune again to replace it: {error}"
            warnings.warn(problem, stacklevel=6)
    space = space_for(spec)
    return entry(space.state(space.start), space.explained(space.start), space.start)


def _width(kernels: int) -> int:
    return min(usable_cpus(), kernels // KERNELS_A_WORKER)


def expect_kernels(count: int) -> None:
    """Let the workers for so many start while the caller is still defining them."""
    if (width := _width(count)) > 1:
        POOL.start_spare(width)


def _built(wanted: Sequence[tuple[Spec, Winner | None]], meter: Meter) -> list[Entry]:
    done: dict[int, Entry] = {}

    def note(at: int, entry: Entry) -> None:
        done[at] = entry
        meter.show(len(done) / len(wanted), f"compiled {len(done)} of {len(wanted)} kernels")

    # Those of the most stages go first, so that the workers end together.
    order = sorted(range(len(wanted)), key=lambda at: -len(producers_first(t.op for t in wanted[at][0].tensors)))
    with POOL.borrowed():
        if (width := _width(len(wanted))) > 1:
            for place, answer in POOL.each(build_entry, [wanted[at] for at in order], width, BUILD_SECONDS):
                if not answer.failure:
                    note(order[place], answer.value)
    for at, own in enumerate(wanted):
        if at not in done:  # what failed in a worker fails here again, with its own error
            with rare_collections():
                note(at, build_entry(*own))
    return [done[at] for at in range(len(wanted))]


def _key(spec: Spec, winner: Winner | None, with_names: bool) -> str:
    options = spec.threads, spec.constants, spec.cycled_bytes, spec.math, spec.check_bounds
    return cache.key_of(
        spec.digest, spec.machine, spec.gpu, options, winner, with_names and fingerprint(spec.arguments)
    )


def entries_for(
    wanted: Sequence[tuple[Spec, Winner | None]], meter: Meter | None = None, with_names: bool = False
) -> list[Entry]:
    """The code of each. Unless `with_names`, it may have been built for tensors of other names."""
    keys = [_key(spec, winner, with_names) for spec, winner in wanted]
    found = {key: Entry(*stored) for key in keys if (stored := cache.load(key)) is not None}
    missing = {key: own for key, own in zip(keys, wanted) if key not in found}
    for key, entry in zip(missing, _built(list(missing.values()), meter or Meter())):
        cache.store(key, *entry)
        found[key] = entry
    return [found[key] for key in keys]
