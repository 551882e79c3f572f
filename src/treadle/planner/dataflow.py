"""The rules that decide which stages are stored at all. They go from the last stage to the first.

Inline: a stage that is cheaper to work out again than to store. FuseEpilogue: a reduction whose only reader
uses each element once.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from treadle import ir, te
from treadle.arith.simplify import Simplifier
from treadle.ir.dtype import info
from treadle.ir.traverse import is_pure, variables
from treadle.planner.replay import ROOT
from treadle.planner.spec import Spec
from treadle.planner.stage_profile import Share, StageProfile, describe_stage, typical, work_of
from treadle.planner.state import State, replayed
from treadle.te.dataflow import why_not_inlinable
from treadle.te.widening import widened_stages

#: The most copies of one stage's body that inlining may make in another.
MAX_COPIES = 27
#: A serial operation takes one element at a time, so more work than this is done in vectors before it.
MAX_SERIAL_WORK = 4
#: A reduction of so few results and so many steps takes no epilogue, which would keep threads from sharing its steps.
FEW_RESULTS, LONG_REDUCTION = 8, 1 << 15


class _Use(NamedTuple):
    """One place where a stage's body would end up if it were inlined."""

    host: te.Operation
    #: The reads on the way there that are not element for element; the same route is the same place.
    route: tuple[int, ...]


def is_widened(schedule: te.Schedule, origin: te.Operation) -> bool:
    """Whether the step `widen` would change a stage."""
    op = schedule[origin].op
    return type(op) is te.ComputeOp and widened_stages(op, lambda read: schedule[read].op, True)[-1] is not op


class Dataflow(abc.ABC):
    """Stages are known by their original operations, which is what their readers read."""

    def __init__(self, spec: Spec) -> None:
        self.state, self.spec, self.context = replayed(spec.tensors), spec, Simplifier()
        self.visible = {tensor.op for tensor in spec.tensors}
        #: The stages that are worked out once, when the kernel is compiled.
        self.constant = {tensor.op for tensor in spec.tensors[: spec.constants]}
        self.uses: dict[te.Operation, set[_Use]] = {}
        self.readers: dict[te.Operation, set[te.Operation]] = {}
        #: The axes of each stage that are indexed by data.
        self.gathered: dict[te.Operation, set[int]] = {}
        self.points: dict[te.Operation, int] = {}
        self.shares: dict[te.Operation, Share] = {}
        #: A model's weights stay as small as they are, so what unpacks them runs at each call.
        self.unpacking = {own.origin for own in self.state.stages if spec.cycled_bytes and self._unpacks(own.op)}
        self.widen()
        self.find_constants()

    def _unpacks(self, op: te.Operation) -> bool:
        sources = (own for own in op.input_tensors if own.op in self.constant)
        return (
            isinstance(op, te.ComputeOp)
            and info(op.body[0].dtype).is_float
            and any(own.dtype == "int32" for own in sources)
        )

    def widen(self) -> None:
        for origin in [stage.origin for stage in self.state.stages]:
            if is_widened(self.state.schedule, origin):
                self.state.call("widen", origin)

    def find_constants(self) -> None:
        if not self.constant:
            return
        for stage in self.state.stages:
            if isinstance(op := stage.op, te.ComputeOp) and stage.origin not in self.visible | self.unpacking:
                is_fixed = all(isinstance(axis.range.extent, ir.IntImm) for axis in (*op.axis, *op.reduce_axis))
                if is_fixed and all(tensor.op in self.constant for tensor in op.input_tensors):
                    self.constant.add(stage.origin)

    @staticmethod
    def stages(state: State, origins: Iterable[te.Operation]) -> set[te.Stage]:
        known = state.schedule.stage_map
        return {known[op] for op in origins if op in known}

    def size(self, axes: Sequence[ir.IterVar]) -> int:
        return math.prod(typical(self.context, axis.range.extent, self.spec.hints) for axis in axes)

    def _inlines(self, origin: te.Operation, op: te.ComputeOp) -> bool:
        uses = self.uses.get(origin, ())
        if origin in self.visible or op.reduction is not None or op.num_outputs > 1 or len(uses) > MAX_COPIES:
            return False
        if any(op.axis[at].var not in variables(*op.body) for at in self.gathered.get(origin, ())):
            return False  # the index would vanish, and its check with it
        work = work_of(*op.body) + len(op.loads()) - 1
        if work > MAX_SERIAL_WORK and any(isinstance(use.host, te.SerialOp) for use in uses):
            return False
        repeats = sum(self.points[use.host] for use in uses) / self.size(op.axis)
        return self.pays_to_inline(origin, op, repeats, work)

    @abc.abstractmethod
    def pays_to_inline(self, origin: te.Operation, op: te.ComputeOp, repeats: float, work: float) -> bool:
        """Inlined, each element would be worked out `repeats` times, at `work` instructions each."""

    def _note_reads(self, origin: te.Operation, op: te.ComputeOp | te.SerialOp, places: set[_Use]) -> None:
        own, routes = [axis.var for axis in op.axis], dict[Any, int]()
        first: dict[Any, Any] = {}
        for load, conditions in op.loads():
            key = (load.producer.identity, *(self.context.linear(index).key for index in load.indices))
            is_same = len(own) == len(load.indices) and all(a is b for a, b in zip(own, load.indices))
            turn: tuple[int, ...] = () if is_same else (routes.setdefault(key, id(load)),)
            if (earlier := first.setdefault(key, conditions)) and earlier is not conditions:
                turn = (id(load), len(conditions))  # what one arm of a choice works out, another cannot use
            self.uses.setdefault(load.producer.op, set()).update(_Use(use.host, use.route + turn) for use in places)
            by_data = (at for at, index in enumerate(load.indices) if not is_pure(index))
            self.gathered.setdefault(load.producer.op, set()).update(by_data)
            self.readers.setdefault(load.producer.op, set()).add(origin)

    def inline(self) -> None:
        for s, stage in reversed(list(enumerate(self.state.stages))):
            op, origin = stage.op, stage.origin
            if isinstance(op, te.SerialOp):
                self.points[origin] = max(self.size(op.axis[: op.rank]), self.size(op.axis[op.rank :]))
                self._note_reads(origin, op, {_Use(origin, ())})
            elif not isinstance(op, te.ComputeOp):
                for tensor in op.input_tensors:
                    self.visible.add(tensor.op)
            elif (
                origin not in self.uses and origin not in self.visible and op.reduction is None and op.num_outputs == 1
            ):
                self.state.compute_inline(s)  # a rewrite has left it with no reader
            elif self._inlines(origin, op):
                self.state.compute_inline(s)
                self._note_reads(origin, op, self.uses.get(origin, set()))
            else:
                if any(isinstance(use.host, te.SerialOp) for use in self.uses.get(origin, ())):
                    self.visible.add(origin)
                self.points[origin] = self.size([*op.axis, *op.reduce_axis])
                self._note_reads(origin, op, {_Use(origin, ())})

    def _epilogue_chain(self, origin: te.Operation, op: te.ComputeOp) -> list[Any]:
        """The stages from a reduction's reader to the one that is stored, if each is read once per element."""
        chain, uses = [], self.uses.get(origin, set())
        if origin in self.visible or len(uses) != 1 or self.points[next(iter(uses)).host] != self.size(op.axis):
            return []
        if self.size(op.axis) <= FEW_RESULTS and self.size(op.reduce_axis) >= LONG_REDUCTION:
            return []
        host = next(iter(uses)).host
        if (origin in self.constant) != (host in self.constant):
            return []
        source: Any = origin
        while source is not host:
            if len(self.readers[source]) != 1:
                break
            (reader,) = self.readers[source]
            current = self.state[reader].op
            if why_not_inlinable(op, source.outputs(), current) or not self._keeps_layout(current, source):
                break
            chain.append(source := reader)
        return chain

    def _keeps_layout(self, reader: te.ComputeOp, source: te.Operation) -> bool:
        """Whether the reader's axes index the source plainly, so that its loops suit the reduction too."""
        load = next(load for load, _ in reader.loads() if load.producer.op is source)
        moving = {axis.var for axis in reader.axis if not ir.is_const(axis.range.extent, 1)}
        return all(isinstance(index, ir.Var | ir.IntImm) for index in load.indices) and moving <= variables(load)

    def fuse_epilogues(self) -> None:
        for stage in list(self.state.stages):
            source = stage.origin
            if isinstance(stage.op, te.ComputeOp) and stage.op.reduction is not None:
                for reader in self._epilogue_chain(source, stage.op):
                    self._absorb(source, reader)
                    source = reader

    def _absorb(self, source: te.Operation, reader: te.Operation) -> None:
        if self.state[reader].compute_at != ROOT:
            self.state.compute_root(reader)
        self.state.call("inline_reduction", source, reader)

    def profile(self, state: State, s: int) -> StageProfile:
        schedule, share = state.schedule, self.shares.get(state.stages[s].origin)
        visible = self.stages(state, self.visible)
        spec = self.spec
        return describe_stage(schedule, schedule.stages[s], visible, spec.hints, self.constant, share, spec.gpu is None)
