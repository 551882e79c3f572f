"""The classic sketch rules, and the enumeration of all sketches that they derive.

A sketch is a state whose tile sizes are still None. A rule looks at one stage. If it applies, it gives the
states that follow, each with the stage to look at next, and says whether it ends the trying of rules.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from treadle.auto_scheduler.loop_state import Iterator, State, StateObject
from treadle.auto_scheduler.sketches.analysis import CONSTANT_INDICES, NO_SPLIT, Analysis
from treadle.errors import TreadleError
from treadle.planner.replay import REDUCE, SPATIAL
from treadle.planner.state import fused

MAX_DERIVATIONS = 20_000


class Outcome(NamedTuple):
    states: Sequence[tuple[State, int]]
    is_final: bool


class Turn:
    """One stage of one state, under the eyes of the rules."""

    def __init__(self, state: State, s: int, task: Any, params: Mapping[str, Any]) -> None:
        self.state, self.s, self.facts = state, s, Analysis(state)
        self.hardware, self.on_gpu = task.hardware_params, "gpu" in task.target.keys
        self.structure: str = params[f"{'gpu' if self.on_gpu else 'cpu'}_multi_level_tiling_structure"].upper()

    def then(self, *states: State, final: bool = True, stays: bool = False) -> Outcome:
        return Outcome([(state, self.s - (not stays)) for state in states], final)

    @property
    def is_output(self) -> bool:
        """An output is computed in full at the root, wherever a step attaches it, so it needs loops of its own."""
        return any(tensor.op is self.state[self.s].origin for tensor in self.state.compute_dag.tensors)

    @property
    def fusible_consumer(self) -> int | None:
        return None if self.is_output else self.facts.fusible_consumer(self.s)

    @property
    def can_inline(self) -> bool:
        facts, s = self.facts, self.s
        is_plain = facts.is_compute(s) and bool(facts.readers[s]) and not facts.reduces(s)
        return is_plain and (not self.is_output if self.on_gpu else facts.is_strictly_inlineable(s))


Rule = Callable[[Turn], Outcome | None]


def _inline(turn: Turn) -> Outcome | None:
    if not turn.can_inline:
        return None
    (state := turn.state.copy()).compute_inline(turn.s)
    return turn.then(state)


def _constant_indices(turn: Turn) -> Outcome | None:
    if not (names := turn.facts.listed(turn.s, CONSTANT_INDICES)):
        return None
    state, s = turn.state.copy(), turn.s
    done = [[state.unroll(s, it)] if it.name in names else state.split(s, it, [None]) for it in state[s].iters]
    tiled = [parts for parts in done if len(parts) == 2]
    state.reorder(
        s, [*(parts[0] for parts in tiled), *(parts[1] for parts in tiled), *(p[0] for p in done if len(p) == 1)]
    )
    return turn.then(state)


def _fused_reduction(state: State, s: int) -> Iterator:
    return fused(state, s, [it for it in state[s].iters if it.iter_kind == REDUCE])


def _rfactor(turn: Turn) -> Outcome | None:
    (spatial, reduce), cores, s = turn.facts.sizes(turn.s), turn.hardware.num_cores, turn.s
    wanted = spatial <= min(reduce, 16 * cores) if turn.facts.needs_tiling(s) else reduce > max(1, cores)
    if (
        not wanted
        or not turn.facts.reduces(s)
        or turn.facts.has_step("CHW", s)
        or not turn.state.schedule.stages[s].can_factor
    ):
        return None
    base, states = turn.state.copy(), []
    rank = len(base[s].op.axis)
    for at, part in enumerate(base.split(s, _fused_reduction(base, s), [1])):
        states.append(state := base.copy())
        state.rfactor(s, part, rank)
        if at:
            loops = state[s].iters
            state.reorder(s, [*loops[:rank], *loops[rank + 1 :], loops[rank]])
        # The split was made with a length of 1, which the search is to replace.
        split = state.steps[len(base.transform_steps) - 1]
        state.steps[len(base.transform_steps) - 1] = split._replace(args=(*split.args[:2], (None,), split.args[3]))
    return turn.then(*states, final=False)


def _cache_write(turn: Turn) -> Outcome | None:
    if not turn.facts.needs_tiling(turn.s) or turn.fusible_consumer is not None:
        return None
    (state := turn.state.copy()).cache_write(turn.s, "local")
    return turn.then(state, final=turn.on_gpu, stays=True)


def _tiled(turn: Turn) -> tuple[State, list[int]]:
    """The state with the stage tiled, and the numbers of the steps that split its spatial axes."""
    state, s, spatial_splits = turn.state.copy(), turn.s, []
    levels: dict[int, list[list[Iterator]]] = {
        kind: [[] for _ in range(turn.structure.count(letter))] for kind, letter in ((SPATIAL, "S"), (REDUCE, "R"))
    }
    whole = turn.facts.listed(s, NO_SPLIT)
    for it in (it for it in state[s].iters if it.name in whole):
        levels[it.iter_kind][-1].append(it)
    reducing = [it for it in state[s].iters if it.iter_kind == REDUCE]
    ordered = [] if state.schedule.stages[s].can_reorder else reducing[:-1]
    for it in (it for it in state[s].iters if it.name not in whole):
        own = levels[it.iter_kind]
        if it in ordered:  # all but the last stay whole and outermost, which keeps the order of the terms
            own[0].append(it)
            continue
        spatial_splits += [len(state.transform_steps)] * (it.iter_kind == SPATIAL)
        for level, part in zip(own, state.split(s, it, [None] * (len(own) - 1))):
            level.append(part)
    state.reorder(s, [it for letter in turn.structure for it in levels[SPATIAL if letter == "S" else REDUCE].pop(0)])
    return state, spatial_splits


def _tile_and_fuse(turn: Turn) -> Outcome | None:
    target = turn.fusible_consumer if turn.facts.needs_tiling(turn.s) else None
    if target is None or turn.facts.listed(turn.s, NO_SPLIT) or not turn.state[target].iters:
        return None
    (base, splits), states = _tiled(turn), []
    for count in (n for n in ((3,) if turn.on_gpu else (1, 2)) if turn.structure[n - 1 : n] == "S"):
        states.append(state := base.copy())
        others = state[target].iters[len(splits) :]
        parts = [state.follow_split(target, it, step, count) for it, step in zip(state[target].iters, splits)]
        state.reorder(target, [*(it for level in zip(*parts) for it in level), *others])
        state.compute_at(turn.s, target, state[target].iters[count * len(parts) - 1])
    return turn.then(*states, final=turn.on_gpu or turn.facts.has_step("CHW", turn.s))


def _tile(turn: Turn) -> Outcome | None:
    return turn.then(_tiled(turn)[0]) if turn.facts.needs_tiling(turn.s) else None


def _cache_read(turn: Turn) -> Outcome | None:
    facts, s = turn.facts, turn.s
    consumers = facts.consumers(s)
    if not consumers or not facts.needs_tiling(consumers[0]) or facts.has_cross_thread_reduction(consumers[0]):
        return None
    if not all(facts.reduces(c) and facts.can_cache(s, c) for c in consumers):
        return None
    state = turn.state.copy()
    for reader in [state[c].origin for c in consumers]:
        cache = state.cache_read(s, "shared", [reader])
        loops = [it for it in state[reader].iters if it.iter_kind == REDUCE]
        state.compute_at(cache, reader, ([it for it in loops if it.name.endswith(".0")] or loops)[-1])
    return turn.then(state, stays=True)


def _constant_input(turn: Turn) -> Outcome | None:
    consumers = turn.facts.consumers(turn.s) if turn.can_inline and turn.facts.producers(turn.s) else []
    if len(consumers) != 1 or not turn.facts.listed(consumers[0], CONSTANT_INDICES):
        return None
    state = turn.state.copy()
    loops = state[consumers[0]].iters
    first = next(at for at, it in enumerate(loops) if it.annotation == State.ANNOTATION_TRANS_TABLE["unroll"])
    if first:
        state.compute_at(turn.s, consumers[0], loops[first - 1])
    return turn.then(state)


def _cross_thread(turn: Turn) -> Outcome | None:
    facts, s, hardware = turn.facts, turn.s, turn.hardware
    (spatial, reduce), warp = facts.sizes(s), hardware.warp_size
    wanted = (
        spatial < reduce and spatial <= hardware.max_threads_per_block
        if facts.needs_tiling(s)
        else reduce > max(1, warp)
    )
    if not wanted or facts.has_step("CHW", s) or not facts.commutes(s):
        return None
    state, host = turn.state.copy(), None if turn.is_output else facts.host(s)
    loop = _fused_reduction(state, s)
    # The host's last loop goes to the threads too, and may be a reduction's.
    can_host = host is not None and not facts.needs_tiling(host) and (facts.commutes(host) or not facts.reduces(host))
    shared = facts.common_outer_loops(s, host) if host is not None and can_host else 0
    if host is None or not shared:
        state.bind(s, state.split(s, loop, [warp])[1], "threadIdx.x")
        return turn.then(state, final=False)
    splits = [at for at, step in enumerate(state.transform_steps) if step.kind == "SP" and step.stage_id == host]
    if not splits:
        splits = [len(state.transform_steps)]
        state.bind(host, state.split(host, state[host].iters[-1], [warp])[1], "threadIdx.x")
    state.bind(s, state.follow_split(s, loop, splits[0], 1)[1], "threadIdx.x")
    state.compute_at(s, host, state[host].iters[shared - 1])
    return turn.then(state, final=False)


def _skip(turn: Turn) -> Outcome:
    return turn.then(turn.state)


CPU_RULES: tuple[Rule, ...] = (_inline, _constant_indices, _rfactor, _cache_write, _tile_and_fuse, _tile, _skip)
GPU_RULES: tuple[Rule, ...] = (
    *(_cache_read, _constant_input, _inline, _constant_indices, _cross_thread),
    *(_cache_write, _tile_and_fuse, _tile, _skip),
)


def enumerate_sketches(task: Any, params: Mapping[str, Any], custom_rules: Sequence[Rule]) -> list[StateObject]:
    """Breadth first, from the last stage to the first, so that shorter derivations come out first."""
    start = task.compute_dag.get_init_state()
    queue = collections.deque([(start, len(start.stages) - 1)])
    sketches: list[StateObject] = []
    for _ in range(MAX_DERIVATIONS):
        if not queue:
            return sketches
        state, s = queue.popleft()
        if s < 0:
            sketches.append(state.state_object)
            continue
        turn = Turn(state, s, task, params)
        rules = (*custom_rules, *(GPU_RULES if turn.on_gpu else CPU_RULES))
        for outcome in filter(None, (rule(turn) for rule in rules)):
            queue.extend(outcome.states)
            if outcome.is_final:
                break
    raise TreadleError(
        f"the sketch rules take more than {MAX_DERIVATIONS} turns here; tune the computation in smaller parts"
    )
