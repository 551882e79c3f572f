"""Symbolic strides for a schedule's arguments. A stride is zero on an axis of extent 1, so that the axis broadcasts."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

from treadle import ir, te
from treadle.analysis.region import guarded_loads
from treadle.ir.traverse import find, is_pure, substitute, variables
from treadle.te.extern import ExternOp
from treadle.te.serial import SerialOp
from treadle.te.stage import Attach
from treadle.te.tensor import ComputeOp

#: For a tensor, the axes that get a symbolic stride.
Axes = Callable[[te.Tensor], Collection[int]]
Strided = Mapping[te.Tensor, Collection[int]]


def all_axes(tensor: te.Tensor) -> Collection[int]:
    """Every axis, if any extent is a bare variable."""
    return range(tensor.ndim) if any(isinstance(extent, ir.Var) for extent in tensor.shape) else ()


def stretched_axes(schedule: te.Schedule) -> Axes:
    """Just the axes of unknown extent that are read along a loop of an unrelated one.

    No other can broadcast, and a constant stride is what lets an access be a plain vector.
    """
    found: dict[Hashable, set[int]] = {}
    for op in (stage.origin_op for stage in schedule.stages if isinstance(stage.origin_op, ComputeOp)):
        sizes = {axis.var: variables(axis.range.extent) for axis in (*op.axis, *op.reduce_axis)}
        for load in (load for body in op.body for load in find(body, ir.ProducerLoad)):
            for at, (index, extent) in enumerate(zip(load.indices, load.producer.shape)):
                if isinstance(extent, ir.Var) and index in sizes and extent not in sizes[index]:
                    found.setdefault(load.producer.identity, set()).add(at)
    return lambda tensor: found.get(tensor.identity, ())


def _needs_compact(schedule: te.Schedule) -> bool:
    return any(isinstance(stage.op, ExternOp | SerialOp) or stage.is_tensorized for stage in schedule.stages)


def _copy_checks(schedule: te.Schedule, stretched: Collection[Hashable]) -> Iterator[ir.Stmt]:
    """A stage that is stored holds only its own shape, so a broadcast through one is refused when it happens."""
    inlined = (Attach.INLINE, Attach.INLINED)
    stored = [s for s in schedule.stages if isinstance(s.op, ComputeOp) and s.attach_type not in inlined]
    copies = {
        stage.origin_op.output(0).identity
        for stage in stored
        if any(source.identity in stretched for source in stage.op.input_tensors)
    }
    for op in (stage.op for stage in stored if copies and isinstance(stage.op, ComputeOp)):
        sizes = {axis.var: axis.range.extent for axis in (*op.axis, *op.reduce_axis)}
        for load, conditions in (read for body in op.body for read in guarded_loads(body)):
            is_copy = not conditions and load.producer.identity in copies and load.producer.identity not in stretched
            for index, extent in zip(load.indices, load.producer.shape) if is_copy else ():
                if not (isinstance(extent, ir.Var) and index in sizes and is_pure(size := sizes[index])):
                    continue
                if variables(size).isdisjoint({extent, *sizes}):
                    message = (
                        f"an axis of extent 1 cannot broadcast through {load.producer.name} into {op.name}; "
                        f"inline {load.producer.name}, or pass an array of the full shape"
                    )
                    yield ir.AssertStmt(ir.Or(ir.Not(extent.equal(1)), size <= 1), ir.StringImm(message), ir.NO_OP)


def strided_axes(schedule: te.Schedule, args: Sequence[Any], bound: Collection[te.Tensor], axes: Axes) -> Strided:
    """The axes that get a symbolic stride. A tensor that is bound to a buffer has that buffer's."""
    fixed = {tensor.identity for tensor in bound}
    free = (arg for arg in args if isinstance(arg, te.Tensor) and arg.identity not in fixed)
    return {} if _needs_compact(schedule) else {arg: chosen for arg in free if (chosen := axes(arg))}


def with_strides(func: ir.PrimFunc, schedule: te.Schedule, args: Sequence[Any], strided: Strided) -> ir.PrimFunc:
    """The block IR of `schedule` with symbolic strides."""
    swapped = {}
    for arg, param in zip(args, func.params):
        if isinstance(arg, te.Tensor) and (chosen := strided.get(arg)):
            buffer = func.buffer_map[param]
            strides = [
                ir.Var("stride", "int64" if buffer.size().dtype == "int64" else "int32") if at in chosen else compact
                for at, compact in enumerate(buffer.actual_strides())
            ]
            swapped[buffer] = buffer.replace(strides=strides, buffer_type="auto_broadcast")
    if not swapped:
        return func
    buffers = {param: swapped.get(buffer, buffer) for param, buffer in func.buffer_map.items()}
    root, needed = substitute(func.body, {}, swapped), stretched_axes(schedule)
    checks = _copy_checks(schedule, {arg.identity for arg in args if isinstance(arg, te.Tensor) and needed(arg)})
    block = root.block.replace(body=ir.sequence([*checks, root.block.body]))
    return func.replace(body=root.replace(block=block), buffer_map=buffers)
