"""Runs a function at any stage of lowering, one statement at a time.

Every access is checked against its buffer. A scalar that was never written may pass through arithmetic into
scratch memory, as it does when a tile is computed in full. It is an error once it reaches an argument, an index or
a statement's condition. A vector may hold such lanes too, and they read as NaN or as a loud integer.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from treadle import ir
from treadle.analysis.aliases import check_aliases
from treadle.errors import ArgumentError, BoundsError, TreadleError
from treadle.ir.dtype import info
from treadle.ir.numerics import cast, operator_of
from treadle.ir.traverse import Visit, Walker


@dataclass
class _Memory:
    name: str
    data: np.ndarray
    written: np.ndarray
    is_argument: bool = False
    #: For elements that were computed from unwritten ones: the read that they go back to.
    spoiled: dict[int, str] = field(default_factory=dict)

    @staticmethod
    def blank(name: str, dtype: str, count: int) -> _Memory:
        kind = info(dtype)
        data = np.full(max(count, 0) * kind.lanes, np.nan if kind.is_float else 0x5A, kind.scalar)
        return _Memory(name, data, np.zeros(len(data), bool))

    def checked(self, index: Any) -> Any:
        outside = np.atleast_1d(index)[np.atleast_1d((index < 0) | (index >= len(self.data)))]
        if len(outside):
            raise BoundsError(f"{self.name} has {len(self.data)} elements, and is accessed at {outside[0]}")
        return index


class _Interpreter(Walker):
    def __init__(self) -> None:
        super().__init__()
        self.values: dict[ir.Var, Any] = {}
        #: For a buffer that is a window on another: that one, and where the window starts in it.
        self.windows: dict[ir.Buffer, tuple[ir.Buffer, list[int]]] = {}
        #: The unwritten reads of the value being computed, or None where they are errors.
        self.unwritten: list[str] | None = None
        self.spoiled: dict[ir.Var, list[str]] = {}

    def tracking(self, visit: Visit[Any], reads: list[str] | None) -> Visit[Any]:
        outer, self.unwritten = self.unwritten, reads
        result = yield from visit
        self.unwritten = outer
        return result

    def _note_unwritten(self, read: str) -> None:
        if self.unwritten is None:
            raise TreadleError(read)
        self.unwritten.append(read)

    def fresh(self, x: ir.Expr) -> Visit[Any]:
        with self.scope():
            return (yield x)

    def integers(self, items: Sequence[ir.Expr]) -> Visit[list[int]]:
        with self.scope():
            return list(map(int, (yield from self.each(items))))

    def visit_Var(self, var: ir.Var) -> Any:
        if var not in self.values:
            raise TreadleError(f"{var.name} is used where it has no value")
        for read in self.spoiled.get(var, ())[:1]:
            self._note_unwritten(read)
        return self.values[var]

    def visit_IntImm(self, x: ir.IntImm | ir.FloatImm) -> Any:
        return np.dtype(x.dtype).type(x.value)

    visit_FloatImm = visit_IntImm

    def visit_StringImm(self, x: ir.StringImm) -> str:
        return x.value

    def visit_Expr(self, x: Any) -> Visit[Any]:
        if (function := operator_of(x)) is None:
            raise TreadleError(f"the interpreter cannot evaluate {x!r}")
        return function(*(yield from self.each(x.children())))

    def visit_And(self, x: ir.BinaryOp) -> Visit[Any]:
        if x.dtype == "bool" and bool(a := (yield x.a)) == isinstance(x, ir.Or):
            return a
        return (yield from self.visit_Expr(x))

    visit_Or = visit_And

    def visit_Cast(self, x: ir.Cast) -> Visit[Any]:
        return cast((yield x.value), info(x.dtype).scalar)

    def visit_Select(self, x: Any) -> Visit[Any]:
        condition, a, b = x.children()
        if condition.dtype == "bool":
            return (yield a if (yield condition) else b)
        return np.where((yield condition), (yield a), (yield b))

    def visit_Let(self, x: ir.Let) -> Visit[Any]:
        self.values[x.var] = yield x.value
        return (yield from self.fresh(x.body))

    def visit_Ramp(self, x: ir.Ramp) -> Visit[Any]:
        return (yield x.base) + (yield x.stride) * np.arange(x.lanes).astype(x.base.dtype)

    def visit_Broadcast(self, x: ir.Broadcast) -> Visit[Any]:
        return np.full(x.lanes, (yield x.value))

    def visit_Shuffle(self, x: ir.Shuffle) -> Visit[Any]:
        return np.hstack((yield from self.each(x.vectors)))[list(map(int, x.indices))].squeeze()  # type: ignore[arg-type]

    def visit_Call(self, x: ir.Call) -> Visit[Any]:
        if x.op.name == "tir.if_then_else":
            return (yield from self.visit_Select(x))
        if x.op.name == "tir.prefetch":
            return 0
        if x.op.name == "tir.reinterpret":
            return np.asarray((yield x.args[0])).view(info(x.dtype).scalar)
        if x.op.name == "tir.checked_index":
            index, extent, what, mask = yield from self.each(x.args)
            if np.any(wrong := mask & ((index < 0) | (index >= extent))):
                raise BoundsError(
                    f"{what} is out of range: the index is {np.extract(wrong, index)[0]}, and the extent is {extent}"
                )
            return cast(index, "int64")
        return (yield from self.visit_Expr(x))

    def _read(self, memory: _Memory, index: Any, dtype: str, mask: Any = True) -> Any:
        scalar = info(dtype).scalar
        if np.ndim(index):
            result, mask = np.zeros(len(index), scalar), np.broadcast_to(mask, len(index))
            result[mask] = memory.data[memory.checked(index[mask])]
            return result
        if mask and not memory.written[memory.checked(index)]:
            read = f"element {index} of {memory.name} is read before it is written"
            self._note_unwritten(memory.spoiled.get(int(index), read))
        return memory.data[index].astype(scalar) if mask else np.zeros((), scalar)

    def _write(self, memory: _Memory, index: Any, value: Any, unwritten: list[str], mask: Any = True) -> None:
        index, value, mask = np.broadcast_arrays(*map(np.atleast_1d, (index, value, np.asarray(mask, bool))))
        memory.data[memory.checked(index[mask])] = value[mask]
        memory.written[index[mask]] = not unwritten
        if unwritten and mask.any():
            if memory.is_argument:
                raise TreadleError(unwritten[0])
            memory.spoiled.update(dict.fromkeys(index[mask].tolist(), unwritten[0]))

    def _flat(self, index: Any, dtype: str) -> Any:
        lanes = info(dtype).lanes
        return index + np.arange(lanes) if lanes > 1 and not np.ndim(index) else index

    def visit_Load(self, x: ir.Load) -> Visit[Any]:
        index, mask = yield from self.tracking(self.each([x.index, x.predicate]), None)
        return self._read(self.visit_Var(x.buffer_var), self._flat(index, x.dtype), x.dtype, np.asarray(mask, bool))

    def visit_Store(self, x: ir.Store) -> Visit[None]:
        unwritten: list[str] = []
        with self.scope():
            index, mask = yield from self.each([x.index, x.predicate])
            (value,) = yield from self.tracking(self.each([x.value]), unwritten)
        self._write(self.visit_Var(x.buffer_var), self._flat(index, x.value.dtype), value, unwritten, mask)

    def _locate(self, buffer: ir.Buffer, indices: list[Any]) -> Visit[tuple[_Memory, Any]]:
        while True:
            for axis, (index, extent) in enumerate(zip(indices, (yield from self.each(buffer.shape)))):
                if np.any((index < 0) | (index >= extent)):
                    raise BoundsError(f"axis {axis} of {buffer.name} has extent {extent}, and is accessed at {index}")
            if buffer not in self.windows:
                break
            buffer, origin = self.windows[buffer]
            indices = [start + index for start, index in zip(origin, [0] * (len(origin) - len(indices)) + indices)]
        strides = yield from self.each(buffer.actual_strides())
        offset = sum(
            (np.asarray(i, np.int64) * stride for i, stride in zip(indices, strides)),
            np.int64((yield buffer.elem_offset)),
        )
        return self.visit_Var(buffer.data), self._flat(offset * info(buffer.dtype).lanes, buffer.dtype)

    def visit_BufferLoad(self, x: ir.BufferLoad) -> Visit[Any]:
        memory, index = yield from self._locate(x.buffer, (yield from self.tracking(self.each(x.indices), None)))
        return self._read(memory, index, x.dtype)

    def visit_BufferStore(self, x: ir.BufferStore) -> Visit[None]:
        unwritten: list[str] = []
        with self.scope():
            memory, index = yield from self._locate(x.buffer, (yield from self.each(x.indices)))
            (value,) = yield from self.tracking(self.each([x.value]), unwritten)
        self._write(memory, index, cast(value, info(x.buffer.dtype).scalar), unwritten)

    def visit_Evaluate(self, x: ir.Evaluate) -> Visit[Any]:
        return self.fresh(x.value)

    def visit_SeqStmt(self, x: ir.SeqStmt) -> Visit[list[None]]:
        return self.each(x.seq)

    def visit_AttrStmt(self, x: ir.AttrStmt) -> Visit[None]:
        yield x.body

    def visit_LetStmt(self, x: ir.LetStmt) -> Visit[None]:
        if ir.is_call(x.value, "tir.workspace"):
            dtype = x.var.type_annotation.element_type.dtype  # type: ignore[union-attr]
            self.values[x.var] = _Memory.blank(
                x.var.name, dtype, int((yield from self.fresh(x.value.args[2]))) // info(dtype).bytes
            )
        else:
            self.spoiled[x.var] = []
            self.values[x.var] = yield from self.tracking(self.fresh(x.value), self.spoiled[x.var])
        yield x.body

    def visit_AssertStmt(self, x: ir.AssertStmt) -> Visit[None]:
        if not (yield from self.fresh(x.condition)):
            raise TreadleError(str((yield x.message)))
        yield x.body

    def visit_IfThenElse(self, x: ir.IfThenElse) -> Visit[None]:
        yield x.then_case if (yield from self.fresh(x.condition)) else x.else_case or ir.NO_OP

    def visit_While(self, x: ir.While) -> Visit[None]:
        while (yield from self.fresh(x.condition)):
            yield x.body

    def visit_For(self, x: ir.For) -> Visit[None]:
        begin, extent = yield from self.integers((x.min, x.extent))
        steps = range(begin, begin + extent)
        # Steps that are declared independent run backwards, which shows up those that are not.
        for step in reversed(steps) if x.kind == ir.ForKind.PARALLEL else steps:
            self.values[x.loop_var] = np.dtype(x.loop_var.dtype).type(step)
            yield x.body
        self.values.pop(x.loop_var, None)

    def visit_Allocate(self, x: ir.Allocate) -> Visit[None]:
        count = math.prod((yield from self.integers(x.extents)))
        self.values[x.buffer_var] = _Memory.blank(x.buffer_var.name, x.dtype, count)
        yield x.body

    def _allocate(self, buffer: ir.Buffer) -> Visit[None]:
        self.values[buffer.data] = _Memory.blank(buffer.name, buffer.dtype, int((yield from self.fresh(buffer.size()))))

    def visit_BufferRealize(self, x: ir.BufferRealize) -> Visit[None]:
        yield from self._allocate(x.buffer)
        yield x.body

    def visit_BlockRealize(self, x: ir.BlockRealize) -> Visit[None]:
        block = x.block
        runs = yield from self.fresh(x.predicate)
        if not runs and not (yield from self._starts_empty_reduction(x)):
            return
        values = yield from self.integers(x.iter_values)
        self.values.update((axis.var, np.dtype(axis.var.dtype).type(v)) for axis, v in zip(block.iter_vars, values))
        for buffer in block.alloc_buffers:
            yield from self._allocate(buffer)
        for match in block.match_buffers:
            region = match.source.region
            self.windows[match.buffer] = match.source.buffer, (yield from self.integers([dom.min for dom in region]))
            extents = yield from self.integers([dom.extent for dom in region])
            bind_sizes(self.values, reversed(match.buffer.shape), reversed(extents))
            source = match.source.buffer
            offset, *strides = yield from self.integers(
                [source.offset_of([dom.min for dom in region]), *source.actual_strides()]
            )
            bind_sizes(
                self.values, (match.buffer.elem_offset, *reversed(match.buffer.strides)), (offset, *reversed(strides))
            )
            self.values[match.buffer.data] = self.values.get(source.data)
        starts = yield from self.integers([axis.range.min for axis in block.iter_vars])
        reducing = (
            v == start for axis, v, start in zip(block.iter_vars, values, starts) if axis.iter_type == axis.CommReduce
        )
        if block.init is not None and all(reducing):
            yield block.init
        if runs:
            yield block.body

    def _starts_empty_reduction(self, x: ir.BlockRealize) -> Visit[bool]:
        """Its init runs at each spatial point, though the predicate leaves out every step."""
        if x.block.init is None:
            return False
        is_empty, is_inside = False, True
        for axis, value in zip(x.block.iter_vars, x.iter_values):
            at, start, extent = yield from self.integers([value, axis.range.min, axis.range.extent])
            if axis.iter_type == axis.CommReduce:
                is_empty |= extent <= 0
            else:
                is_inside &= start <= at < start + extent
        return is_empty and is_inside


def bind_sizes(values: dict[ir.Var, Any], shape: Any, actual: Any) -> None:
    """Give the variables among `shape` the values in `actual`."""
    values.update((e, np.dtype(e.dtype).type(n)) for e, n in zip(shape, actual) if isinstance(e, ir.Var))


def interpret(func: ir.PrimFunc, *args: Any) -> None:
    """Run `func` on NumPy arrays and numbers, writing its outputs in place."""
    if len(args) != len(func.params):
        raise ArgumentError(f"the function takes {len(func.params)} arguments, got {len(args)}")
    check_aliases(func)
    machine = _Interpreter()
    for param, arg in zip(func.params, args):
        if (buffer := func.buffer_map.get(param)) is None:
            machine.values[param] = np.dtype(param.dtype).type(arg)
            continue
        if not isinstance(arg, np.ndarray) or not arg.flags.c_contiguous or arg.dtype != buffer.dtype:
            raise ArgumentError(f"{buffer.name} must be a contiguous NumPy array of {buffer.dtype}")
        machine.values[buffer.data] = _Memory(buffer.name, arg.reshape(-1), np.ones(arg.size, bool), is_argument=True)
        compact = [math.prod(arg.shape[axis + 1 :]) for axis in range(len(buffer.strides))]
        bind_sizes(machine.values, (buffer.elem_offset, *buffer.shape, *buffer.strides), (0, *arg.shape, *compact))
    with np.errstate(all="ignore"):
        machine(func.body)
