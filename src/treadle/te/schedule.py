"""A stage schedule: one `Stage` for each operation, producers first."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from treadle import ir
from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir import Buffer, IterVar
from treadle.ir.node import Node
from treadle.ir.structural import expr_deep_equal
from treadle.te import dataflow, groups
from treadle.te.broadcast import from_axes
from treadle.te.dots import dot_stages
from treadle.te.hoisting import hoisted_stages
from treadle.te.matrices import matrix_stages
from treadle.te.record import from_record, to_record
from treadle.te.relations import Fuse, Singleton, Split
from treadle.te.scan import ScanOp
from treadle.te.separable import separated_stages
from treadle.te.stage import Attach, Group, Stage
from treadle.te.tensor import ComputeOp, Operation, Tensor, as_list, producers_first
from treadle.te.widening import widened_stages
from treadle.te.winograd import winograd_stages

if TYPE_CHECKING:
    from treadle.te.translate.inspection import infer_bound as InferBound
    from treadle.te.translate.inspection import schedule_ops as ScheduleOps

__all__ = [
    "Buffer", "Fuse", "InferBound", "IterVar", "Schedule", "ScheduleOps", "Singleton", "Split", "Stage",
    "create_schedule",
]  # fmt: skip


def _operation(item: Any) -> Operation:
    if not isinstance(item, Tensor | Operation):
        raise ArgumentTypeError(f"expected a tensor or its op, got {item!r}")
    return item.op if isinstance(item, Tensor) else item


class Schedule(Node):
    """Made by `create_schedule`. `s[tensor]` is that tensor's stage."""

    #: Unlike other nodes, a schedule changes, and its stages refer to one another; it is saved as its record.
    fields = ("record",)

    def __init__(self, outputs: Sequence[Operation]) -> None:
        self.span = None
        self.outputs = list(outputs)
        self.stages = [Stage(op) for op in producers_first(outputs)]
        self.stage_map = {stage.op: stage for stage in self.stages}
        for op in outputs:
            self.stage_map[op].is_output = True
        self.groups: list[Group] = []
        for stage in self.stages:
            if isinstance(stage.op, ScanOp):
                self._group_cell(stage, stage.op)

    @property
    def record(self) -> dict[str, Any]:
        return {**to_record(self.stages, self.groups), "outputs": self.outputs}

    @record.setter
    def record(self, record: dict[str, Any]) -> None:
        self.stages, self.groups = from_record(record)
        self.outputs = list(record["outputs"])
        self.stage_map = {stage.origin_op: stage for stage in self.stages}

    def __repr__(self) -> str:
        return f"schedule({', '.join(stage.name for stage in self.stages)})"

    def _repr_html_(self) -> str:
        """For notebooks: the loops as they stand."""
        from treadle.te.translate.function import schedule_to_function
        from treadle.te.translate.inspection import interface

        return schedule_to_function(self, interface(self))._repr_html_()

    def sources(self) -> dict[Stage, list[Stage]]:
        """For each stage, the stages that it reads."""
        return {stage: [self[tensor] for tensor in stage.op.input_tensors] for stage in self.stages}

    def _group_cell(self, stage: Stage, scan: ScanOp) -> None:
        """Put the stages of one step into a group inside the time loop."""
        sources, updates = self.sources(), [self[tensor] for tensor in scan.update]
        inputs = {self.stage_map[tensor.op] for tensor in scan.inputs if tensor.op in self.stage_map}
        fed = groups.between(sources, updates, inputs, include_inputs=False)
        cell = groups.with_feeders(sources, groups.recurrent(sources, stage), lambda s: s in fed and not s.is_output)
        if taken := [member.name for member in self.stages if member in cell and member.group is not None]:
            raise stage.refuse(f"{taken[0]} is part of another scan too; scans cannot nest, or share states or updates")
        group = groups.enclose(self.stages, cell)
        group.compute_at(stage, scan.scan_axis)
        group.label, group.is_cell = f"the cell of {scan.name}", True
        self.groups.append(group)
        for update in updates:
            update.attach_type, update.attach_stage = Attach.SCAN_UPDATE, stage

    def create_group(self, outputs: Any, inputs: Any, include_inputs: bool = False) -> Stage:
        """Group the stages from `inputs` to `outputs`, so that one `compute_at` moves them all."""
        ends, starts = ([self[tensor] for tensor in as_list(side)] for side in (outputs, inputs))
        members = groups.between(self.sources(), ends, set(starts), bool(include_inputs))
        self.groups.append(groups.enclose(self.stages, members))
        return self.groups[-1]

    def __getitem__(self, key: Tensor | Operation) -> Stage:
        op = _operation(key)
        found = self.stage_map.get(op) or next((stage for stage in self.stages if stage.op is op), None)
        if found is None:
            names = ", ".join(stage.origin_op.name for stage in self.stages)
            raise ArgumentError(f"{op.name} is not part of this schedule, whose stages are {names}")
        return found

    def copy(self) -> Schedule:
        """An independent schedule, in which the same tensors and axes are valid."""
        twin = object.__new__(type(self))
        twin.span, twin.outputs = None, list(self.outputs)
        heirs: dict[Any, Any] = {stage: stage.copy() for stage in (*self.stages, *self.groups)}
        for stage in heirs.values():
            stage.group = heirs.get(stage.group)
            stage.attach_stage = stage.attach_stage and heirs.get(stage.attach_stage, stage.attach_stage)
            stage.sibling = stage.sibling and stage.sibling._replace(
                host=heirs.get(stage.sibling.host, stage.sibling.host)
            )
            stage.buffer_mates = tuple(heirs.get(mate, mate) for mate in stage.buffer_mates)
        twin.stages, twin.groups = [heirs[stage] for stage in self.stages], [heirs[group] for group in self.groups]
        twin.stage_map = {op: heirs[stage] for op, stage in self.stage_map.items()}
        return twin

    def normalize(self) -> Schedule:
        """A copy in which each reader of an inlined stage has that stage's body in place of the read."""
        from treadle.te.translate.graph import Graph
        from treadle.te.translate.inspection import interface

        twin, graph = self.copy(), Graph(self, interface(self))
        for stage, heir in zip(self.stages, twin.stages):
            if graph.placement(stage) == Attach.INLINE:
                heir.attach_type = Attach.INLINED
            elif type(stage.op) is ComputeOp:
                inlined = functools.partial(graph.inlined, keep={pack.tensor.identity for pack in stage.packs})
                body = stage.op.map_body(inlined)
                heir.op = stage.op if expr_deep_equal(body, stage.op.body) else stage.op.replace(body=body)
        return twin

    def _insert(self, op: Operation, beside: Stage, after: bool, scope: str = "") -> Any:
        stage = self.stage_map[op] = Stage(op)
        stage.scope = scope
        stage.join(beside.group)
        self.stages.insert(self.stages.index(beside) + after, stage)
        return op.output(0) if op.num_outputs == 1 else op.outputs()

    def cache_read(self, tensor: Tensor, scope: str, readers: Any) -> Tensor:
        """Add a copy of `tensor`, which `readers` read in its place."""
        source = self[tensor]
        tensor = source.origin_op.output(tensor.value_index)
        base, taken = tensor.name, {stage.op.name for stage in self.stages}
        while f"{base}.{scope}" in taken:
            base += ".d"
        cache = from_axes(f"{base}.{scope}", "", tensor.shape, lambda at: tensor(*at))
        stages = [self[reader] for reader in as_list(readers)]
        for stage in stages:
            if not isinstance(stage.op, ComputeOp):
                raise stage.refuse("cache_read needs a te.compute stage")
            if not any(tensor.same_as(read) for read in stage.op.input_tensors):
                raise stage.refuse(f"it does not read {tensor.name}, so it cannot read a cache of it")
        for stage in stages:
            stage.op = dataflow.redirected(stage.op, tensor, cache)
        return self._insert(cache.op, source, after=True, scope=scope)

    def cache_write(self, tensor: Tensor | Sequence[Tensor], scope: str) -> Any:
        """Compute into a new tensor, and make the old stage a copy out of it."""
        tensors = as_list(tensor)
        stage, places = self[tensors[0]], [t.value_index for t in tensors]
        if any(self[t] is not stage for t in tensors) or sorted(places) != list(range(stage.op.num_outputs)):
            raise stage.refuse(f"cache_write takes all its {stage.op.num_outputs} outputs together, as a list")
        cache, copy_out = dataflow.write_cache(stage, scope)
        stage.redefine(copy_out)
        made = self._insert(cache, stage, after=False, scope=scope)
        return made if isinstance(tensor, Tensor) else [cache.output(at) for at in places]

    def rfactor(self, tensor: Tensor, axis: ir.IterVar, factor_axis: int = 0) -> Any:
        """Add a tensor of partial results, one for each step of the reduction loop `axis`."""
        stage = self[tensor]
        partials, total = dataflow.factored(stage, axis, factor_axis)
        stage.redefine(total)
        return self._insert(partials, stage, after=False)

    def _expand(
        self, tensor: Tensor, request: str, stages_of: Callable[[ComputeOp], Sequence[ComputeOp]]
    ) -> list[Tensor]:
        """Put new stages before a stage, whose operation becomes the last that `stages_of` gives."""
        stage = self[tensor]
        *added, last = stages_of(dataflow.compute_op(stage, request))
        if last is not stage.op:
            stage.redefine(last)
        for op in added:
            self._insert(op, stage, after=False)
        return [tensor for op in added for tensor in op.outputs()]

    def hoist(self, tensor: Tensor, reciprocals: bool = False) -> list[Tensor]:
        """Give divisions and maths functions that do not vary along the last axis stages of their own.

        In a sum of products, do so for the casts of its operands.
        With `reciprocals`, dividing by such a value becomes multiplying by its reciprocal, which rounds once more.
        """
        return self._expand(tensor, "hoist", lambda op: hoisted_stages(op, bool(reciprocals)))

    def winograd(self, tensor: Tensor, tile_size: int = 4, guarded: bool = False) -> list[Tensor]:
        """Compute a 3 by 3 or 5 by 5 convolution by Winograd's method, which changes its rounding.

        If `guarded`, each call looks at its data, and sums directly wherever the method would be less exact.
        """
        return self._expand(tensor, "winograd", lambda op: winograd_stages(op, tile_size, bool(guarded)))

    def widen(self, tensor: Tensor) -> list[Tensor]:
        """Do a stage's float16 or bfloat16 arithmetic in float32, reading what earlier such steps left unrounded."""
        return self._expand(tensor, "widen", lambda op: widened_stages(op, lambda read: self[read].op, True))

    def separate(self, tensor: Tensor) -> list[Tensor]:
        """Reduce over a sliding box one side at a time, so that overlapping windows share their columns."""
        return self._expand(tensor, "separate", separated_stages)

    def tensorize_dot(self, tensor: Tensor, operator: str) -> list[Tensor]:
        """Sum narrow products a 32-bit word at a time, by the dot product "i16", "u8i8", "i8" or "bf16"."""
        return self._expand(tensor, "tensorize_dot", lambda op: dot_stages(op, operator))

    def as_matrices(
        self, tensor: Tensor, tile: Sequence[int] = (1, 1, 1), depth_last: Any = (1, 0), narrow: bool = False
    ) -> list[Tensor]:
        """Compute a contraction, such as a convolution, as a product of matrices. Gives the operands, then that.

        Their rows, columns and depth are padded to multiples of `tile`. `depth_last` says, for the left and the
        right operands, whether the reduction's axis is their last. With `narrow`, an operand that is a cast of a
        read holds what was read, and the product casts it.
        """
        return self._expand(tensor, "as_matrices", lambda op: matrix_stages(op, tile, depth_last, bool(narrow)))

    def change_layout(self, tensor: Tensor) -> Tensor:
        """Store an intermediate in the order of its present spatial loops; split and reorder those first.

        Gives the tensor in the new layout, whose stage has taken over the computation.
        """
        if self[tensor].is_output or self[tensor].attach_type == Attach.SCAN_UPDATE:
            raise self[tensor].refuse("an output keeps its layout; define the result with topi.layout_transform")
        stored = self.cache_write(tensor, "global")
        self[tensor].compute_inline()
        return stored

    def inline_reduction(self, tensor: Tensor, reader: Tensor) -> None:
        """Move a reduction into the stage that reads it, which then applies its own body as it stores.

        The reader gets the reduction's axes and starts again from plain loops.
        """
        stage = self[reader]
        stage.redefine(dataflow.with_reduction_inlined(self[tensor], stage))


def create_schedule(ops: Any) -> Schedule:
    """A schedule that computes these operations, each stage with its plain loops."""
    return Schedule([_operation(op) for op in as_list(ops)])


def __getattr__(name: str) -> Any:
    """Translation is imported on first use, here as above, so that a cached kernel starts without it."""
    if name not in ("InferBound", "ScheduleOps"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from treadle.te.translate import inspection

    return inspection.infer_bound if name == "InferBound" else inspection.schedule_ops
