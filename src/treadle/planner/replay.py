"""Carries transform steps out on a stage schedule. Each step has this one meaning, wherever it is used."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from treadle import ir, te
from treadle.errors import ScheduleError
from treadle.ir.node import Object
from treadle.planner.steps import PRIMITIVES, Primitive, Step

ANNOTATIONS = (
    *("none", "unroll", "vectorize", "parallel", "vthread", "blockIdx.x", "threadIdx.x"),
    *("blockIdx.y", "threadIdx.y", "blockIdx.z", "threadIdx.z", "tensorize"),
)
SPATIAL, REDUCE, MIXED = range(3)
ROOT, INLINED, ATTACHED = range(3)


@dataclass(frozen=True, eq=False)
class Iterator(Object):
    """One loop of a stage. `range` is None until it is known."""

    name: str
    range: ir.Range | None
    iter_kind: int
    axis: ir.IterVar
    annotation: int = 0

    @property
    def extent(self) -> int | None:
        return self.range.extent.value if self.range and isinstance(self.range.extent, ir.IntImm) else None


@dataclass(frozen=True, eq=False)
class Stage(Object):
    """A stage as the search sees it. `origin` is the operation whose tensors its readers read."""

    op: Any
    origin: te.Operation
    iters: tuple[Iterator, ...]
    compute_at: int = ROOT
    auto_unroll: int = 0
    storage_offset: int = 0

    COMPUTE_AT_TRANS_TABLE: ClassVar[dict[str, int]] = {"root": ROOT, "inlined": INLINED, "iter": ATTACHED}

    @property
    def op_type(self) -> int:
        return 0 if isinstance(self.op, te.PlaceholderOp) else 1

    @staticmethod
    def plain(stage: te.Stage) -> Stage:
        def iterator(axis: ir.IterVar) -> Iterator:
            name = axis.var.name.replace(".", "_").replace("outer", "o").replace("inner", "i")
            return Iterator(name, axis.dom, REDUCE if axis.iter_type == axis.CommReduce else SPATIAL, axis)

        return Stage(stage.op, stage.origin_op, tuple(map(iterator, stage.leaf_iter_vars)))


#: Told of each call on the schedule: the object, the method, its arguments and its result.
Listener = Callable[[Any, str, tuple[Any, ...], dict[str, Any], Any], None]


class Replay:
    """A schedule, its stages, and the steps that made them."""

    def __init__(self, schedule: te.Schedule, listener: Listener | None = None) -> None:
        self.schedule, self.listener = schedule, listener
        self.stages = list(map(Stage.plain, schedule.stages))
        self.steps: list[Step] = []

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.schedule, twin.stages, twin.steps = self.schedule.copy(), list(self.stages), list(self.steps)
        return twin

    def apply(self, step: Step) -> None:
        self._stage(step.stage_id)
        primitive = PRIMITIVES[step.kind]
        if (own := getattr(self, f"_{primitive.method}", None)) is not None:
            own(step.stage_id, *step.args)
        else:
            self._plain_call(step.stage_id, primitive, step.args)
        self.steps.append(step)

    def attachment(self, stage_id: int) -> tuple[int, int] | None:
        """The stage and the loop at which a stage is computed."""
        stage = self.schedule.stages[stage_id]
        if stage.attach_stage is None or stage.attach_ivar is None:
            return None
        return self.schedule.stages.index(stage.attach_stage), stage.attach_stage.depth_inside(stage.attach_ivar) - 1

    def _stage(self, stage_id: int) -> te.Stage:
        if not 0 <= stage_id < len(self.stages):
            raise ScheduleError(f"a step names stage {stage_id}, but there are {len(self.stages)} stages")
        return self.schedule.stages[stage_id]

    def _tensor(self, stage_id: int, index: int = 0) -> te.Tensor:
        return self._stage(stage_id).origin_op.output(index)

    def _loop(self, s: int, i: int) -> Iterator:
        stage = self._stage(s)
        if not 0 <= i < len(self.stages[s].iters):
            raise stage.refuse(f"a step names loop {i}, but it has {len(self.stages[s].iters)} loops")
        return self.stages[s].iters[i]

    def _axes(self, s: int, loops: Sequence[int]) -> list[ir.IterVar]:
        return [self._loop(s, i).axis for i in loops]

    def _call(self, on: Any, method: str, *args: Any, **keywords: Any) -> Any:
        result = getattr(on, method)(*args, **keywords)
        if self.listener is not None:
            self.listener(on, method, args, keywords, result)
        return result

    def _change(self, s: int, **changes: Any) -> None:
        self.stages[s] = replace(self.stages[s], **changes)

    def _splice(self, s: int, begin: int, end: int, new: Sequence[Iterator]) -> None:
        iters = self.stages[s].iters
        self._change(s, iters=(*iters[:begin], *new, *iters[end:]))

    def _split(self, s: int, i: int, _extent: int, lengths: Sequence[int | None], inner_first: int) -> None:
        old = self._loop(s, i)
        rest, left = old.axis, old.range.extent if old.range else None
        parts: list[tuple[ir.IterVar, Any]] = []
        for length in reversed(lengths) if inner_first else lengths:
            size = {"factor" if inner_first else "nparts": 1 if length is None else length}
            outer, inner = self._call(self._stage(s), "split", rest, **size)
            left = None if left is None or length is None else (left + (length - 1)) // length
            rest = outer if inner_first else inner
            parts.append((inner if inner_first else outer, None if left is None else length))
        parts.append((rest, left))
        ordered = enumerate(reversed(parts) if inner_first else parts)
        made = [
            Iterator(f"{old.name}.{n}", None if e is None else ir.Range(e), old.iter_kind, axis)
            for n, (axis, e) in ordered
        ]
        self._splice(s, i, i + 1, made)

    def _lengths_of(self, step_id: int) -> Sequence[int | None]:
        if not 0 <= step_id < len(self.steps) or self.steps[step_id].kind != "SP":
            raise ScheduleError(f"a step follows step {step_id}, which is not an earlier split")
        return self.steps[step_id].args[2]

    def _follow_split(self, s: int, i: int, source: int, count: int) -> None:
        lengths = self._lengths_of(source)
        if not 1 <= count <= len(lengths) + 1:
            raise ScheduleError(f"cannot follow a split with {len(lengths)} lengths by {count} splits")
        self._split(s, i, 0, [*lengths[: count - 1], _product(lengths[count - 1 :])], True)

    def _follow_fused_split(self, s: int, i: int, sources: Sequence[int], level: int, is_factor: int) -> None:
        if not all(0 <= level < len(self._lengths_of(source)) for source in sources):
            raise ScheduleError(f"a step follows level {level} of splits that have no such level")
        self._split(s, i, 0, [_product([self._lengths_of(source)[level] for source in sources])], is_factor)

    def _fuse(self, s: int, loops: Sequence[int]) -> None:
        stage, old = self._stage(s), [self._loop(s, i) for i in loops]
        if list(loops) != list(range(loops[0], loops[0] + len(loops)) if loops else ()):
            raise stage.refuse("only adjacent loops, listed from the outermost in, can be fused")
        hosts = {
            self.attachment(other) for other, guest in enumerate(self.schedule.stages) if guest.attach_stage is stage
        }
        if any((s, i) in hosts for i in loops[:-1]):
            raise stage.refuse("of the loops to fuse, only the last may have a stage attached")
        axis = self._call(stage, "fuse", *(it.axis for it in old))
        extents = [it.range.extent for it in old if it.range is not None]
        size = ir.Range(math.prod(extents, start=ir.ONE)) if len(extents) == len(old) else None
        kinds = {it.iter_kind for it in old} or {SPATIAL}
        fused = Iterator("".join(f"{it.name}@" for it in old), size, kinds.pop() if len(kinds) == 1 else MIXED, axis)
        self._splice(s, *((loops[0], loops[-1] + 1) if loops else (0, 0)), [fused])

    def _reorder(self, s: int, order: Sequence[int]) -> None:
        if len(order) != len(self.stages[s].iters):
            raise self._stage(s).refuse(f"reorder must list all its {len(self.stages[s].iters)} loops")
        self._call(self._stage(s), "reorder", *self._axes(s, order))
        self._change(s, iters=tuple(self._loop(s, i) for i in order))

    def _annotate(self, s: int, i: int, code: int) -> None:
        stage, old = self._stage(s), self._loop(s, i)
        if old.annotation or not 0 <= code < ANNOTATIONS.index("tensorize"):
            raise stage.refuse(
                f"loop {old.name} is annotated already" if old.annotation else f"no annotation has the code {code}"
            )
        if code >= ANNOTATIONS.index("vthread"):
            self._call(stage, "bind", old.axis, te.thread_axis(ANNOTATIONS[code]))
        elif code:
            self._call(stage, ANNOTATIONS[code], old.axis)
        self._splice(s, i, i + 1, [replace(old, annotation=code)])

    def _pragma(self, s: int, i: int, text: str) -> None:
        stage, (name, _, value) = self._stage(s), text.partition("$")
        if name == "auto_unroll_max_step" and value.isdecimal():
            if i < len(self.stages[s].iters):
                self._call(stage, "pragma", self._loop(s, i).axis, name, int(value))
                self._call(stage, "pragma", self._loop(s, i).axis, "unroll_explicit", True)
            self._change(s, auto_unroll=int(value))
        elif name == "tensor_core" and value.isdecimal():
            self._call(stage, "pragma", self._loop(s, i).axis, name, int(value))
        elif text == "debug_skip_region":
            self._call(stage, "pragma", self._loop(s, i).axis, text)
        else:
            raise stage.refuse(f"unknown pragma {text!r}; use auto_unroll_max_step$N or tensor_core$N")

    def _storage_align(self, s: int, i: int, factor: int, offset: int) -> None:
        self._call(self._stage(s), "storage_align", self._loop(s, i).axis, factor, offset)
        self._change(s, storage_offset=offset)

    def _moved(self, s: int, place: int) -> None:
        self._change(s, compute_at=place, iters=tuple(replace(it, range=None) for it in self.stages[s].iters))

    def _compute_at(self, s: int, target: int, i: int) -> None:
        self._call(self._stage(s), "compute_at", self._stage(target), self._loop(target, i).axis)
        self._moved(s, ATTACHED)

    def _compute_root(self, s: int) -> None:
        self._call(self._stage(s), "compute_root")
        self._moved(s, ROOT)

    def _compute_inline(self, s: int) -> None:
        stage = self._stage(s)
        if guests := [other.op.name for other in self.schedule.stages if other.attach_stage is stage]:
            raise stage.refuse(f"it cannot be inlined while {guests[0]} is attached to it")
        self._call(stage, "compute_inline")
        self._change(s, compute_at=INLINED)

    def _redefined(self, s: int) -> None:
        self.stages[s] = replace(Stage.plain(self._stage(s)), compute_at=self.stages[s].compute_at)

    def _cache_read(self, s: int, scope: str, readers: Sequence[int]) -> None:
        self._call(self.schedule, "cache_read", self._tensor(s), scope, [self._tensor(reader) for reader in readers])
        self.stages.insert(s + 1, Stage.plain(self.schedule.stages[s + 1]))
        for reader in (reader + (reader > s) for reader in readers):
            self._change(reader, op=self._stage(reader).op)

    def _inserted_before(self, s: int) -> None:
        self.stages.insert(s, Stage.plain(self.schedule.stages[s]))
        self._redefined(s + 1)

    def _cache_write(self, s: int, scope: str) -> None:
        outputs = self._stage(s).origin_op.outputs()
        self._call(self.schedule, "cache_write", outputs if len(outputs) > 1 else outputs[0], scope)
        self._inserted_before(s)

    def _rfactor(self, s: int, i: int, position: int) -> None:
        self._call(self.schedule, "rfactor", self._tensor(s), self._loop(s, i).axis, position)
        self._inserted_before(s)

    def _decoded(self, s: int, fields: str, values: Sequence[Any]) -> list[object]:
        args: list[Any] = []
        for field, value in zip(fields, values):
            if field == "i":
                args.append(self._loop(s, value).axis)
            elif field == "I":
                args.append(self._axes(s, value))
            elif field == "r":
                args.append(self._tensor(value))
            elif field == "v":
                args[-1] = args[-1].op.output(value)
            else:
                args.append(value)
        return args

    def _plain_call(self, s: int, primitive: Primitive, values: Sequence[Any]) -> None:
        """A method of the stage leaves its loops as they are. One of the schedule may put new stages before it."""
        stage, args = self._stage(s), self._decoded(s, primitive.fields, values)
        keywords = {primitive.option: True} if primitive.option else {}
        if hasattr(stage, primitive.method):
            self._call(stage, primitive.method, *args, **keywords)
            return
        old = stage.op
        self._call(self.schedule, primitive.method, self._tensor(s), *args, **keywords)
        count = len(self.schedule.stages) - len(self.stages)
        if stage.op is not old:
            self.stages[s:s] = map(Stage.plain, self.schedule.stages[s : s + count])
            self._redefined(s + count)

    def _inline_reduction(self, s: int, reader: int) -> None:
        self._call(self.schedule, "inline_reduction", self._tensor(s), self._tensor(reader))
        self._change(s, compute_at=INLINED)
        self._redefined(reader)

    def _pack(self, s: int, source: int, output: int, i: int, layout: Sequence[int], read: int) -> None:
        options = {
            "at": None if i < 0 else self._loop(s, i).axis,
            "layout": self._axes(s, layout) or None,
            "once": True if i == -2 else None,
            "read": None if read < 0 else read,
        }
        self._call(
            self._stage(s), "pack", self._tensor(source, output), **{k: v for k, v in options.items() if v is not None}
        )


def _product(lengths: Sequence[int | None]) -> int | None:
    known = [length for length in lengths if length is not None]
    return math.prod(known) if len(known) == len(lengths) else None
