"""A schedule that steps can be added to, and that knows the loops which they have given."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from treadle import te
from treadle.errors import ArgumentError, ScheduleError
from treadle.ir.printer import brief
from treadle.planner.replay import ANNOTATIONS, ROOT, Iterator, Replay, Stage
from treadle.planner.steps import PRIMITIVES, Step
from treadle.te.tensor import producers_first

#: A stage's position, its operation or its tensor.
StageKey = int | te.Operation | te.Tensor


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


def default_schedule(tensors: Sequence[te.Tensor]) -> te.Schedule:
    """Of the stages behind some argument tensors. Its outputs are the computed ones that nothing reads."""
    computed = dict.fromkeys(t.op for t in tensors if not isinstance(t.op, te.PlaceholderOp))
    read = {tensor.op for op in producers_first(computed) for tensor in op.input_tensors}
    return te.create_schedule([op for op in computed if op not in read])


def replayed(tensors: Sequence[te.Tensor], steps: Iterable[Step] = ()) -> State:
    state = State(default_schedule(tensors))
    for step in steps:
        state.apply(step)
    return state


class State(Replay):
    """Each method adds a step, and takes its stage first. The classic steps have one each, and `call` has the rest."""

    def stage_id(self, stage: StageKey) -> int:
        if isinstance(stage, int):
            return stage
        op = stage.op if isinstance(stage, te.Tensor) else stage
        for at, known in enumerate(self.stages):
            if op is known.origin or op is known.op:
                return at
        raise ArgumentError(f"{stage!r} is not a stage of this state; pass an index, an op or a tensor")

    def __getitem__(self, key: StageKey) -> Stage:
        return self.stages[self.stage_id(key)]

    def __str__(self) -> str:
        return describe(self)

    def _place(self, stage: StageKey, iterator: Iterator) -> int:
        for at, known in enumerate(self[stage].iters):
            if known.axis is iterator.axis and (known.name, known.annotation) == (iterator.name, iterator.annotation):
                return at
        loops = ", ".join(known.name for known in self[stage].iters)
        raise ScheduleError(f"stage {self[stage].op.name} has no loop {iterator.name} now; its loops are {loops}")

    def _places(self, stage: StageKey, iterators: Sequence[Iterator]) -> tuple[int, ...]:
        return tuple(self._place(stage, iterator) for iterator in iterators)

    def _step(self, kind: str, stage: StageKey, *args: Any) -> int:
        self.apply(Step(kind, s := self.stage_id(stage), args))
        return s

    def _loop_step(self, kind: str, stage: StageKey, iterator: Iterator, *args: Any, makes: int = 1) -> list[Iterator]:
        at = self._place(stage, iterator)
        return list(self.stages[self._step(kind, stage, at, *args)].iters[at : at + makes])

    def split(
        self, stage: StageKey, iterator: Iterator, lengths: Sequence[Any], inner_to_outer: bool = True
    ) -> list[Iterator]:
        """Split into `len(lengths) + 1` loops, given all extents but the outermost (or innermost)."""
        known = tuple(None if length is None else int(length) for length in lengths)
        return self._loop_step(
            "SP", stage, iterator, iterator.extent or 0, known, int(inner_to_outer), makes=len(known) + 1
        )

    def follow_split(self, stage: StageKey, iterator: Iterator, src_step_id: int, n_split: int) -> list[Iterator]:
        """Split as an earlier step did, with its inner levels merged."""
        return self._loop_step("FSP", stage, iterator, src_step_id, n_split, makes=n_split + 1)

    def follow_fused_split(
        self, stage: StageKey, iterator: Iterator, src_step_ids: Sequence[int], level: int, factor_or_nparts: bool
    ) -> list[Iterator]:
        """Split by the product of one level of several earlier splits."""
        return self._loop_step("FFSP", stage, iterator, tuple(src_step_ids), level, int(factor_or_nparts), makes=2)

    def fuse(self, stage: StageKey, iters: Sequence[Iterator]) -> Iterator:
        places = self._places(stage, iters)
        return self.stages[self._step("FU", stage, places)].iters[places[0] if places else 0]

    def reorder(self, stage: StageKey, order: Sequence[Iterator]) -> None:
        self._step("RE", stage, self._places(stage, order))

    def _annotated(self, stage: StageKey, iterator: Iterator, name: str) -> Iterator:
        return self._loop_step("AN", stage, iterator, ANNOTATIONS.index(name))[0]

    def parallel(self, stage: StageKey, iterator: Iterator) -> Iterator:
        return self._annotated(stage, iterator, "parallel")

    def vectorize(self, stage: StageKey, iterator: Iterator) -> Iterator:
        return self._annotated(stage, iterator, "vectorize")

    def unroll(self, stage: StageKey, iterator: Iterator, max_unroll: int | None = None) -> Iterator:
        too_long = max_unroll is not None and 0 <= max_unroll < (iterator.extent or 0)
        return iterator if too_long else self._annotated(stage, iterator, "unroll")

    def bind(self, stage: StageKey, iterator: Iterator, thread_name: str) -> Iterator:
        if thread_name not in ANNOTATIONS[4:-1]:
            raise ArgumentError(f"unknown thread {thread_name!r}; choose from {', '.join(ANNOTATIONS[4:-1])}")
        return self._annotated(stage, iterator, thread_name)

    def pragma(self, stage: StageKey, iterator: Iterator, pragma_type: str) -> None:
        self._loop_step("PR", stage, iterator, pragma_type)

    def storage_align(self, stage: StageKey, iterator: Iterator, factor: int, offset: int) -> None:
        self._loop_step("SA", stage, iterator, factor, offset)

    def compute_at(self, stage: StageKey, target_stage: StageKey, target_iter: Iterator) -> None:
        self._step("CA", stage, self.stage_id(target_stage), self._place(target_stage, target_iter))

    def compute_root(self, stage: StageKey) -> None:
        self._step("CR", stage)

    def compute_inline(self, stage: StageKey) -> None:
        self._step("CI", stage)

    def cache_read(self, stage: StageKey, scope_name: str, reader_stages: Sequence[StageKey]) -> te.Operation:
        return self.stages[self._step("CHR", stage, scope_name, tuple(map(self.stage_id, reader_stages))) + 1].op

    def cache_write(self, stage: StageKey, scope_name: str) -> te.Operation:
        return self.stages[self._step("CHW", stage, scope_name)].op

    def rfactor(self, stage: StageKey, iterator: Iterator, factor_iter_id: int) -> te.Operation:
        return self.stages[self._step("RF", stage, self._place(stage, iterator), factor_iter_id)].op

    def call(self, method: str, stage: StageKey, *args: Any, **options: bool) -> list[te.Operation]:
        """Add the step that calls this method of `te.Stage` or `te.Schedule`. Gives the stages that it adds."""
        option = "".join(name for name, is_set in options.items() if is_set)
        kind = next(kind for kind, own in PRIMITIVES.items() if (own.method, own.option) == (method, option))
        values: list[object] = []
        for field, arg in zip(PRIMITIVES[kind].fields.replace("rv", "v"), args, strict=True):
            values += self._encoded(stage, field, arg)
        count, s = len(self.stages), self._step(kind, stage, *values)
        return [new.origin for new in self.stages[s : s + len(self.stages) - count]]

    def _encoded(self, stage: StageKey, field: str, arg: Any) -> list[object]:
        match field:
            case "i":
                return [self._place(stage, arg)]
            case "I":
                return [self._places(stage, arg)]
            case "r":
                return [self.stage_id(arg)]
            case "v":
                return [self.stage_id(arg), arg.value_index]
            case "l":
                return [tuple(map(int, arg))]
        return [int(arg) if field == "n" else arg]

    def pack(
        self,
        stage: StageKey,
        tensor: te.Tensor,
        at: Iterator | None = None,
        layout: Sequence[Iterator] = (),
        read: int | None = None,
        once: bool = False,
    ) -> None:
        """See `te.Stage.pack`."""
        where = self._place(stage, at) if at is not None else -2 if once else -1
        self.call("pack", stage, tensor, where, layout, -1 if read is None else read)


def fused(state: State, stage: StageKey, loops: Sequence[Iterator]) -> Iterator:
    """The loops as one, with no step if they are one already."""
    return loops[0] if len(loops) == 1 else state.fuse(stage, loops)
