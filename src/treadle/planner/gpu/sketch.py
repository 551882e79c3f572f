"""A GPU schedule whose kernels are settled, and the filling in of each.

The rules run in this order: hoisting, inlining, the splitting of reductions that have too few results to fill
the GPU, and the grouping of stages into kernels. The model decides the last two.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle import ir, te
from treadle.planner.dataflow import Dataflow
from treadle.planner.gpu import costs
from treadle.planner.gpu.family import Family
from treadle.planner.gpu.maps import Maps
from treadle.planner.gpu.nest import Grouper, Nest, Part
from treadle.planner.gpu.rows import Rows
from treadle.planner.gpu.tensor_tiles import TensorTiles
from treadle.planner.gpu.tiles import Tiles
from treadle.planner.spec import Spec
from treadle.planner.state import State, fused
from treadle.target.math_mode import Math
from treadle.te.hoisting import hoisted_stages
from treadle.te.matrices import matrix_form

FAMILIES: tuple[type[Family], ...] = (Maps, Rows, Tiles, TensorTiles)
#: A reduction is split only into pieces of at least this many steps, and only if it has fewer results than this.
MIN_PIECE, MANY_RESULTS = 64, 1 << 20


class Variant(NamedTuple):
    #: Which way to split reductions: 0 for the expected best, 1 for the next.
    split: int = 0
    #: Whether a kernel may hold more than a reduction and its epilogue.
    has_groups: bool = True


class Sketch(NamedTuple):
    """A state, and for each kernel the families that can schedule it, by name."""

    state: State
    kernels: list[dict[str, Family]]


class _Flow(Dataflow):
    def pays_to_inline(self, origin: te.Operation, op: te.ComputeOp, repeats: float, work: float) -> bool:
        uses = self.uses.get(origin, ())
        if any(matrix_form(self.state[use.host].op) for use in uses):  # it is worked out once for each tile
            return work * repeats / 64 <= costs.STORE_WORK or work <= 8
        return (min(repeats, len(uses) + 1) - 1) * work <= costs.STORE_WORK


def families_of(nest: Nest, spec: Spec) -> dict[str, Family]:
    found = (kind(nest, spec) for kind in FAMILIES)
    return {family.name: family for family in found if family.applies()}


def cycles_of(families: dict[str, Family]) -> float:
    return min((family.ranked[1].min() for family in families.values()), default=math.inf)


def best_of(families: dict[str, Family]) -> tuple[Family, Any]:
    family = min(families.values(), key=lambda family: family.ranked[1].min())
    batch, cycles = family.ranked
    return family, type(batch)(*(int(field[np.argmin(cycles)]) for field in batch))


def _kernels(flow: Dataflow, state: State, has_groups: bool) -> list[dict[str, Family]]:
    """From the last stage to the first, each takes in the reductions that it is faster with."""
    grouper, spec, kernels = Grouper(flow, state), flow.spec, list[dict[str, Family]]()
    free = list(grouper.parts.values())
    while free:
        host = free.pop()
        nest = grouper.nest(host, free[::-1], has_groups)
        families = families_of(nest, spec)
        if nest.wide or len(nest.reductions) > 1:
            apart = sum(cycles_of(families_of(grouper.nest(part), spec)) for part in (host, *nest.members))
            if apart < cycles_of(families):
                families = families_of(nest := grouper.nest(host, free[::-1], may_widen=False), spec)
        free = [part for part in free if part not in nest.members]
        kernels.insert(0, families)
    return kernels


def _splits(state: State, part: Part) -> Iterator[State]:
    """The state with the reduction in two stages, for a few numbers of partial results."""
    results, rank = math.prod(part.shape), len(part.shape)
    last = part.profile.reduce[-1]
    is_contiguous = part.form is None and any(x.strides[last] == 1 for x in part.profile.operands)
    wishes = (2, 4, 8, 32) if part.form else (max(2, n // results) for n in (1 << 10, 1 << 13, 1 << 18))
    first = part.op.reduce_axis[0].range.extent
    for count in sorted(set(wishes)):
        trial, piece = state.copy(), 1 << (-(-part.steps // count) - 1).bit_length()
        loops = trial[part.origin].iters[rank:]
        if part.form and isinstance(first, ir.IntImm) and first.value % count == 0:
            outer = trial.split(part.origin, loops[0], [first.value // count])[0]
        elif part.form is None and MIN_PIECE <= piece < part.steps:
            outer = trial.split(part.origin, fused(trial, part.origin, loops), [piece])[0]
        else:
            continue
        trial.rfactor(part.origin, outer, rank if is_contiguous else 0)
        yield trial


def make_sketch(spec: Spec, variant: Variant = Variant()) -> Sketch:  # noqa: B008
    flow = _Flow(spec)
    for s, stage in reversed(list(enumerate(flow.state.stages))):
        if isinstance(op := stage.op, te.ComputeOp) and op.reduction is None and spec.math == Math.FAST:
            if len(hoisted_stages(op, True)) > 1 and flow.state.schedule.stages[s].group is None:
                flow.state.call("hoist", s, True)
    flow.inline()
    best = Sketch(flow.state, _kernels(flow, flow.state, variant.has_groups))
    for nest in [next(iter(families.values())).nest for families in best.kernels]:
        for part in () if nest.is_fixed else nest.reductions:
            results = math.prod(part.shape)
            if part.profile.can_factor and 4 * MIN_PIECE <= part.steps and results < min(MANY_RESULTS, 64 * part.steps):
                trials = [Sketch(own, _kernels(flow, own, variant.has_groups)) for own in _splits(best.state, part)]
                options = sorted([best, *trials], key=lambda sketch: sum(map(cycles_of, sketch.kernels)))
                best = options[min(variant.split, len(options) - 1)]
    return best


def filled(sketch: Sketch, choices: Sequence[tuple[Family, Any]]) -> State:
    state = sketch.state.copy()
    for family, decisions in choices:
        family.apply(state, decisions)
    return state
