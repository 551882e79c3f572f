"""The GPU's sketches and families, as a space to search."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from treadle.planner.gpu.family import Family
from treadle.planner.gpu.sketch import Sketch, Variant, best_of, cycles_of, filled, make_sketch
from treadle.planner.replay import INLINED
from treadle.planner.space import Branch, Space, Stages, stacked
from treadle.planner.state import State
from treadle.target.gpu import Gpu

#: Logs name these by position, so new ones go at the end.
VARIANTS = (Variant(), Variant(split=1), Variant(split=2), Variant(has_groups=False))


def _reasons(family: Family, decisions: Any) -> Iterator[str]:
    if members := [member.op.name for member in family.nest.members]:
        yield f"the same kernel works out {', '.join(members)} in registers"
    yield from family.reasons(decisions)
    batch = stacked([decisions])
    use, estimate = family.usage(batch), family.estimate(batch)
    blocks, threads, registers, shared, resident = (int(np.max(x)) for x in (*use[1:5], estimate.resident))
    yield f"{blocks} blocks of {threads} threads, with about {registers} registers each and {shared} shared bytes"
    limit = max(range(4), key=lambda at: np.max(estimate[at]))
    yield f"{resident} blocks at once on a multiprocessor; expected to be limited by {estimate._fields[limit]}"


class _Branch(Branch):
    """A stage here is a kernel, and its only role is the name of its family."""

    def __init__(self, number: int, sketch: Sketch, gpu: Gpu) -> None:
        self.sketch, self.gpu = sketch, gpu
        first = tuple((family.name, decisions) for family, decisions in map(best_of, sketch.kernels))
        super().__init__(number, sketch.state, first, list(map(cycles_of, sketch.kernels)))

    def cycles(self, stage: int, roles: str, batch: Any) -> np.ndarray:
        return self.sketch.kernels[stage][roles].estimate(batch).elapsed

    def traits(self, batch: Any) -> Sequence[np.ndarray]:
        return (0 * batch[0], *batch, *(a * 2048 + b for a, b in zip(batch, batch[1:])))

    def batches(self, stage: int) -> Iterator[tuple[str, Any, np.ndarray]]:
        return ((name, *family.ranked) for name, family in self.sketch.kernels[stage].items())

    def neighbours(self, stage: int, roles: str, decisions: Any) -> list[Any]:
        batch, cycles = self.sketch.kernels[stage][roles].ranked
        table = np.stack(batch, axis=1)
        return [
            type(batch)(*row) for row in table[((table != decisions).sum(axis=1) == 1) & (cycles < np.inf)].tolist()
        ]

    def parsed(self, stage: int, roles: Any, decisions: Sequence[Any]) -> tuple[str, Any]:
        choices = self.sketch.kernels[stage][roles].choices()
        if not all(value in own for value, own in zip(decisions, choices)):
            raise ValueError(f"{decisions} are not among the choices")
        return roles, type(choices)(*decisions)

    def _chosen(self, stages: Stages) -> list[tuple[Family, Any]]:
        return [(families[name], decisions) for families, (name, decisions) in zip(self.sketch.kernels, stages)]

    def filled(self, stages: Stages) -> State:
        return filled(self.sketch, self._chosen(stages))

    def explained(self, stages: Stages) -> str:
        lines = [f"Planned for {self.gpu.arch} with {self.gpu.multiprocessors} multiprocessors."]
        if inlined := [stage.op.name for stage in self.sketch.state.stages if stage.compute_at == INLINED]:
            lines.append(f"Fused into their readers, never stored: {', '.join(inlined)}.")
        for family, decisions in self._chosen(stages):
            lines += [f"{family.nest.host.op.name}:", *(f"  - {reason}" for reason in _reasons(family, decisions))]
        return "\n".join((*lines, "", str(self.filled(stages))))


class GpuSpace(Space):
    variants = len(VARIANTS)

    def make_branch(self, number: int) -> Branch:
        assert self.spec.gpu is not None
        return _Branch(number, make_sketch(self.spec, VARIANTS[number]), self.spec.gpu)
