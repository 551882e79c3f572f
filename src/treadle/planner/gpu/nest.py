"""One kernel: a stage that is stored, and the reductions that are worked out inside it.

    M[i] = max(X[i, k]);  S[i] = sum(exp(X[i, k] - M[i]));  Y[i, j] = exp(X[i, j] - M[i]) / S[i]

Here Y is the host, M and S are members, i makes the rows, and j is a wide axis. A reduction with an epilogue is
the case of one member and no wide axis.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from treadle import ir, te
from treadle.analysis.region import guarded_loads
from treadle.ir.dtype import info
from treadle.planner.dataflow import Dataflow
from treadle.planner.replay import INLINED
from treadle.planner.stage_profile import StageProfile, typical
from treadle.planner.state import State
from treadle.te.matrices import MatrixForm, matrix_form
from treadle.te.translate.graph import inline_reads

MAX_MEMBERS = 8


@dataclass(frozen=True, eq=False)
class Part:
    """A stage of a kernel. `origin` names it in any state; `bodies` have the inlined stages written out."""

    origin: te.Operation
    op: te.ComputeOp
    bodies: Sequence[ir.Expr]
    inlined: Callable[[ir.Expr], ir.Expr]
    profile: StageProfile
    #: The typical extent of each spatial axis.
    shape: Sequence[int]
    form: MatrixForm | None

    @property
    def moving(self) -> list[int]:
        return [at for at, axis in enumerate(self.op.axis) if not ir.is_const(axis.range.extent, 1)]

    @property
    def steps(self) -> int:
        return self.profile.points(self.profile.reduce)

    def is_long_sum(self, steps: int) -> bool:
        """Whether a thread that takes this many steps of it must sum them in blocks."""
        is_open = any(self.profile.axes[at].is_symbolic for at in self.profile.reduce)
        return self.profile.rounds_sums and (steps > self.profile.longest_chain or is_open)

    def loads(self) -> Iterator[Any]:
        return (load for body in self.bodies for load, _ in guarded_loads(body))


@dataclass(frozen=True, eq=False)
class Nest:
    host: Part
    #: Producers first. Their axes of more than one step stand for the host's `rows`, in that order.
    members: Sequence[Part]
    rows: Sequence[int]
    #: The bytes that it must read and write at least.
    traffic: int
    #: Whether it is a step of a scan, whose stages stay as they are.
    is_fixed: bool

    @property
    def wide(self) -> list[int]:
        return [at for at in self.host.moving if at not in self.rows]

    @property
    def reductions(self) -> list[Part]:
        return [part for part in (*self.members, self.host) if part.op.reduce_axis]

    def points(self, axes: Sequence[int]) -> int:
        return math.prod(self.host.shape[at] for at in axes)

    def cores(self, state: State) -> list[te.Operation]:
        """The reductions as stages of their own, in registers. A host that reduces becomes a copy out of one."""
        for member in self.members:
            state.call("set_scope", member.origin, "local")
        own = [state.cache_write(self.host.origin, "local")] if self.host.op.reduce_axis else []
        return [*(member.origin for member in self.members), *own]


class Grouper:
    """Sorts the stages of a state into kernels."""

    def __init__(self, flow: Dataflow, state: State) -> None:
        self.flow, self.schedule = flow, state.schedule
        self.visible = flow.stages(state, flow.visible)
        self.parts = {
            stage.origin: self._part(state, s)
            for s, stage in enumerate(state.stages)
            if stage.compute_at != INLINED and isinstance(stage.op, te.ComputeOp)
        }
        self.readers: dict[te.Operation, set[te.Operation]] = {}
        for part in self.parts.values():
            for load in part.loads():
                self.readers.setdefault(load.producer.op, set()).add(part.origin)

    def _shape(self, shape: Sequence[ir.Expr]) -> list[int]:
        return [typical(self.flow.context, extent, self.flow.spec.hints) for extent in shape]

    def _part(self, state: State, s: int) -> Part:
        op = state[s].op
        inlined = functools.partial(inline_reads, self.schedule, self.visible)
        bodies = list(map(inlined, op.body))
        shape = self._shape(op.output_shape(0))
        return Part(state[s].origin, op, bodies, inlined, self.flow.profile(state, s), shape, matrix_form(op))

    def _is_fixed(self, part: Part) -> bool:
        stage = self.schedule[part.origin]
        return stage.group is not None or stage.attach_stage is not None

    def _rows_of(self, part: Part, group: dict[Part, dict[ir.Var, int]], host: Part) -> list[int] | None:
        """The host's axes that index the part at every read of it, if they are the same plain ones."""
        found = set()
        for reader, axes in group.items():
            for load in (load for load in reader.loads() if load.producer.op is part.origin):
                indices = [load.indices[at] for at in part.moving]
                found.add(tuple(axes.get(index, -1) if isinstance(index, ir.Var) else -1 for index in indices))
        if len(found) != 1 or -1 in (rows := list(found.pop())) or rows != sorted(set(rows)):
            return None
        pairs = ((part.op.axis[own].range.extent, host.op.axis[at].range.extent) for own, at in zip(part.moving, rows))
        return rows if all(self.flow.context.equal(*pair) for pair in pairs) else None

    def nest(self, host: Part, candidates: Sequence[Part] = (), may_widen: bool = True) -> Nest:
        """The kernel of the host, with those of the candidates, given readers first, that can join it."""
        group, rows = {host: {host.op.axis[at].var: at for at in host.moving}}, host.moving
        for part in () if self._is_fixed(host) else candidates:
            readers = self.readers.get(part.origin, set())
            if not part.op.reduce_axis or part.origin in self.flow.visible or self._is_fixed(part):
                continue
            if not readers or not readers <= {known.origin for known in group} or len(group) > MAX_MEMBERS:
                continue
            if (own := self._rows_of(part, group, host)) is None or (len(group) > 1 and own != rows):
                continue
            is_epilogue = len(group) == 1 and own == host.moving and not host.op.reduce_axis
            is_row = may_widen and all(x.form is None for x in (part, *group)) and part.profile.can_factor
            is_row &= all(x.profile.can_factor for x in group if x.op.reduce_axis)
            if is_epilogue or (is_row and (own == host.moving or not host.op.reduce_axis)):
                group[part], rows = {part.op.axis[at].var: row for at, row in zip(part.moving, own)}, own
        inside = {part.origin for part in group}
        read = {x.producer.identity: x.producer for p in group for x in p.loads() if x.producer.op not in inside}
        tensors = (*read.values(), *host.origin.outputs())
        traffic = sum(math.prod(self._shape(tensor.shape)) * info(tensor.dtype).bytes for tensor in tensors)
        return Nest(host, list(group)[:0:-1], rows, traffic, self._is_fixed(host))
