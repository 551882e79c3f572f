"""Loop states: a schedule as a list of steps, along with the loops that they give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from treadle import te
from treadle.auto_scheduler.replay import ANNOTATIONS, ROOT, Iterator, Replay, Stage
from treadle.auto_scheduler.steps import Step
from treadle.errors import ArgumentError, ScheduleError
from treadle.ir.printer import brief

__all__ = ["Iterator", "Stage", "State", "StateObject"]


def describe(replay: Replay) -> str:
    """The loop nest as text. Loops of one step and inlined stages are left out."""
    stages = replay.stages
    guests: dict[Any, list[int]] = {}
    for s in range(len(stages)):
        guests.setdefault(replay.attachment(s), []).append(s)
    lines = ["Placeholder: " + ", ".join(stage.op.name for stage in stages if stage.op_type == 0)]

    def nest(s: int, depth: int) -> None:
        stage = stages[s]
        settings = (("auto_unroll", stage.auto_unroll), ("storage_offset", stage.storage_offset))
        lines.extend(f"{'  ' * depth}{stage.op.name} {name}: {value}" for name, value in settings if value)
        for i, it in enumerate(stage.iters):
            if it.extent != 1:
                span = "None" if it.range is None else f"{brief(it.range.min)},{brief(it.range.extent)}"
                lines.append(
                    f"{'  ' * depth}{ANNOTATIONS[it.annotation] if it.annotation else 'for'} {it.name} ({span})"
                )
                depth += 1
            for guest in guests.get((s, i), ()):
                nest(guest, depth)
        lines.append(f"{'  ' * depth}{stage.op.name} = ...")

    for s, stage in enumerate(stages):
        if stage.op_type == 1 and stage.compute_at == ROOT:
            nest(s, 0)
    return "\n".join(lines) + "\n"


class StateObject:
    """A state that never changes. One read from a log has steps and no stages."""

    def __init__(self, steps: Sequence[Step], replay: Replay | None = None) -> None:
        self.transform_steps, self.replay = tuple(steps), replay

    @property
    def stages(self) -> Sequence[Stage]:
        return () if self.replay is None else tuple(self.replay.stages)

    def __str__(self) -> str:
        return "Placeholder: \n" if self.replay is None else describe(self.replay)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StateObject | State) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


class State:
    """A state that steps can be added to. A step takes its stage first: an index, an op or a tensor."""

    ANNOTATION_TRANS_TABLE: ClassVar[dict[str, int]] = {name: code for code, name in enumerate(ANNOTATIONS)}

    def __init__(self, state_object: StateObject | State, dag: Any) -> None:
        self.compute_dag = dag
        self.replay: Replay = (
            dag.replayed(state_object.transform_steps) if state_object.replay is None else state_object.replay.copy()
        )

    @property
    def state_object(self) -> StateObject:
        return StateObject(self.replay.steps, self.replay.copy())

    @property
    def stages(self) -> Sequence[Stage]:
        return self.replay.stages

    @property
    def transform_steps(self) -> Sequence[Step]:
        return self.replay.steps

    @property
    def stage_ops(self) -> list[te.Operation]:
        return [stage.op for stage in self.stages]

    def copy(self) -> State:
        return State(self, self.compute_dag)

    def stage_id(self, stage: Any) -> int:
        if isinstance(stage, int):
            return stage
        op = stage.op if isinstance(stage, te.Tensor) else stage
        for at, known in enumerate(self.stages):
            if op is known.origin or op is known.op:
                return at
        raise ArgumentError(f"{stage!r} is not a stage of this state; pass an index, an op or a tensor")

    def __getitem__(self, key: Any) -> Stage:
        return self.stages[self.stage_id(key)]

    def __str__(self) -> str:
        return describe(self.replay)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StateObject | State) and str(self) == str(other)

    def _place(self, stage: Any, iterator: Iterator) -> int:
        for at, known in enumerate(self[stage].iters):
            if known.axis is iterator.axis and (known.name, known.annotation) == (iterator.name, iterator.annotation):
                return at
        loops = ", ".join(known.name for known in self[stage].iters)
        raise ScheduleError(f"stage {self[stage].op.name} has no loop {iterator.name} now; its loops are {loops}")

    def _places(self, stage: Any, iterators: Sequence[Iterator]) -> tuple[int, ...]:
        return tuple(self._place(stage, iterator) for iterator in iterators)

    def _step(self, kind: str, stage: Any, *args: Any) -> int:
        self.replay.apply(Step(kind, s := self.stage_id(stage), args))
        return s

    def _loop_step(self, kind: str, stage: Any, iterator: Iterator, *args: Any, makes: int = 1) -> list[Iterator]:
        at = self._place(stage, iterator)
        return list(self.stages[self._step(kind, stage, at, *args)].iters[at : at + makes])

    def split(
        self, stage: Any, iterator: Iterator, lengths: Sequence[Any], inner_to_outer: bool = True
    ) -> list[Iterator]:
        """Split into `len(lengths) + 1` loops, given all extents but the outermost (or innermost)."""
        known = tuple(None if length is None else int(length) for length in lengths)
        return self._loop_step(
            "SP", stage, iterator, iterator.extent or 0, known, int(inner_to_outer), makes=len(known) + 1
        )

    def follow_split(self, stage: Any, iterator: Iterator, src_step_id: int, n_split: int) -> list[Iterator]:
        """Split as an earlier step did, with its inner levels merged."""
        return self._loop_step("FSP", stage, iterator, src_step_id, n_split, makes=n_split + 1)

    def follow_fused_split(
        self, stage: Any, iterator: Iterator, src_step_ids: Sequence[int], level: int, factor_or_nparts: bool
    ) -> list[Iterator]:
        """Split by the product of one level of several earlier splits."""
        return self._loop_step("FFSP", stage, iterator, tuple(src_step_ids), level, int(factor_or_nparts), makes=2)

    def fuse(self, stage: Any, iters: Sequence[Iterator]) -> Iterator:
        places = self._places(stage, iters)
        return self.stages[self._step("FU", stage, places)].iters[places[0] if places else 0]

    def reorder(self, stage: Any, order: Sequence[Iterator]) -> None:
        self._step("RE", stage, self._places(stage, order))

    def _annotate(self, stage: Any, iterator: Iterator, name: str) -> Iterator:
        return self._loop_step("AN", stage, iterator, ANNOTATIONS.index(name))[0]

    def parallel(self, stage: Any, iterator: Iterator) -> Iterator:
        return self._annotate(stage, iterator, "parallel")

    def vectorize(self, stage: Any, iterator: Iterator) -> Iterator:
        return self._annotate(stage, iterator, "vectorize")

    def unroll(self, stage: Any, iterator: Iterator, max_unroll: int | None = None) -> Iterator:
        too_long = max_unroll is not None and 0 <= max_unroll < (iterator.extent or 0)
        return iterator if too_long else self._annotate(stage, iterator, "unroll")

    def bind(self, stage: Any, iterator: Iterator, thread_name: str) -> Iterator:
        if thread_name not in ANNOTATIONS[4:-1]:
            raise ArgumentError(f"unknown thread {thread_name!r}; choose from {', '.join(ANNOTATIONS[4:-1])}")
        return self._annotate(stage, iterator, thread_name)

    def pragma(self, stage: Any, iterator: Iterator, pragma_type: str) -> None:
        self._loop_step("PR", stage, iterator, pragma_type)

    def storage_align(self, stage: Any, iterator: Iterator, factor: int, offset: int) -> None:
        self._loop_step("SA", stage, iterator, factor, offset)

    def compute_at(self, stage: Any, target_stage: Any, target_iter: Iterator) -> None:
        self._step("CA", stage, self.stage_id(target_stage), self._place(target_stage, target_iter))

    def compute_root(self, stage: Any) -> None:
        self._step("CR", stage)

    def compute_inline(self, stage: Any) -> None:
        self._step("CI", stage)

    def cache_read(self, stage: Any, scope_name: str, reader_stages: Sequence[Any]) -> te.Operation:
        return self.stages[self._step("CHR", stage, scope_name, tuple(map(self.stage_id, reader_stages))) + 1].op

    def cache_write(self, stage: Any, scope_name: str) -> te.Operation:
        return self.stages[self._step("CHW", stage, scope_name)].op

    def rfactor(self, stage: Any, iterator: Iterator, factor_iter_id: int) -> te.Operation:
        return self.stages[self._step("RF", stage, self._place(stage, iterator), factor_iter_id)].op

    def inline_reduction(self, stage: Any, reader: Any) -> None:
        """See `te.Schedule.inline_reduction`."""
        self._step("IR", stage, self.stage_id(reader))

    def hoist(self, stage: Any, reciprocals: bool = False) -> None:
        """See `te.Schedule.hoist`."""
        self._step("HS", stage, int(reciprocals))

    def winograd(self, stage: Any, tile_size: int = 4, guarded: bool = False) -> None:
        """See `te.Schedule.winograd`."""
        self._step("GWG" if guarded else "WG", stage, tile_size)

    def widen(self, stage: Any) -> None:
        """See `te.Schedule.widen`."""
        self._step("WD", stage)

    def separate(self, stage: Any) -> None:
        """See `te.Schedule.separate`."""
        self._step("SEP", stage)

    def tensorize_dot(self, stage: Any, operator: str) -> None:
        """See `te.Schedule.tensorize_dot`."""
        self._step("DOT", stage, operator)

    def as_matrices(
        self, stage: Any, tile: Sequence[int], depth_last: Sequence[bool], narrow: bool = False
    ) -> list[te.Operation]:
        """See `te.Schedule.as_matrices`."""
        count = len(self.stages)
        s = self._step("MX", stage, tuple(tile), tuple(map(int, depth_last)), int(narrow))
        return [new.origin for new in self.stages[s : s + len(self.stages) - count]]

    def set_scope(self, stage: Any, scope_name: str) -> None:
        self._step("SC", stage, scope_name)

    def pipeline(self, stage: Any, iterator: Iterator, copies: int) -> None:
        """See `te.Stage.pipeline`."""
        self._loop_step("PL", stage, iterator, copies)

    def accumulate(
        self, stage: Any, across: Iterator, partial: Sequence[Iterator] = (), compensated: bool = False
    ) -> None:
        """See `te.Stage.accumulate`."""
        self._loop_step("KAC" if compensated else "ACC", stage, across, self._places(stage, partial))

    def pack(
        self,
        stage: Any,
        tensor: te.Tensor,
        at: Iterator | None = None,
        layout: Sequence[Iterator] = (),
        read: int | None = None,
        once: bool = False,
    ) -> None:
        """See `te.Stage.pack`."""
        where, order = -1 - once if at is None else self._place(stage, at), self._places(stage, layout)
        self._step("PK", stage, self.stage_id(tensor), tensor.value_index, where, order, -1 if read is None else read)

    def prefetch(self, stage: Any, tensor: te.Tensor, iterator: Iterator, offset: int) -> None:
        """See `te.Stage.prefetch`."""
        self._step("PF", stage, self.stage_id(tensor), tensor.value_index, self._place(stage, iterator), offset)

    def set_tail(self, stage: Any, iterator: Iterator, policy: str) -> None:
        """See `te.Stage.set_tail`."""
        self._loop_step("TL", stage, iterator, policy)


def fused(state: State, stage: Any, loops: Sequence[Iterator]) -> Iterator:
    """The loops as one, with no step if they are one already."""
    return loops[0] if len(loops) == 1 else state.fuse(stage, loops)
