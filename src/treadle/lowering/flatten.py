"""Erases blocks and flattens buffers.

    with block: v = i; where(c); B = alloc_buffer((4, 8)); B[v, j] = x
    ->  if c: B = allocate([32]); B[i * 8 + j] = x

Expects blocks without `init` or aliases. Afterwards memory is reached only by `Load` and `Store`, and bool
is held as int8. Every access goes to the address that it had, so no result changes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from treadle import ir
from treadle.errors import TreadleError
from treadle.ir.buffer import MODULE_SCOPE
from treadle.ir.dtype import info, stored_type, with_lanes
from treadle.ir.limits import MAX_SCRATCH_BYTES
from treadle.ir.traverse import Visit, Walker
from treadle.lowering.options import Options


def _check_size(name: str, dtype: str, shape: Sequence[ir.Expr], strides: Sequence[ir.Expr] = ()) -> None:
    element, spans = info(stored_type(dtype)), (shape, *zip(shape, strides))
    count = max(math.prod(x.value for x in span if isinstance(x, ir.IntImm) and x.value) for span in spans)
    if (size := count * element.bytes * element.lanes) > MAX_SCRATCH_BYTES:
        raise TreadleError(
            f"{name} needs {size} bytes of scratch memory, and the limit is {MAX_SCRATCH_BYTES}; "
            "inline it, or compute it at a loop of its consumer"
        )


class _Flattener(Walker):
    def __init__(self) -> None:
        super().__init__()
        self.values: dict[ir.Var, ir.Expr] = {}
        #: For a buffer of which only a part is realised: a buffer for that part, and where it starts.
        self.parts: dict[ir.Buffer, tuple[ir.Buffer, list[ir.Expr]]] = {}

    def visit_Var(self, var: ir.Var) -> ir.Expr:
        return self.values.get(var, var)

    def _address(self, buffer: ir.Buffer, indices: Any) -> Visit[ir.Expr]:
        if buffer in self.parts:
            buffer, origin = self.parts[buffer]
            indices = [index - start for index, start in zip(indices, origin)]
        offset, lanes = (yield buffer.offset_of(indices)), info(buffer.dtype).lanes
        return offset if lanes == 1 else ir.Ramp(offset * lanes, ir.ONE, lanes)

    def visit_BufferLoad(self, load: ir.BufferLoad) -> Visit[ir.Expr]:
        index = yield from self._address(load.buffer, load.indices)
        return ir.Load(stored_type(load.dtype), load.buffer.data, index).astype(load.dtype)

    def visit_BufferStore(self, store: ir.BufferStore) -> Visit[ir.Stmt]:
        buffer, index = store.buffer, (yield from self._address(store.buffer, store.indices))
        dtype = with_lanes(buffer.dtype, info(index.dtype).lanes)
        return ir.Store(buffer.data, (yield store.value).astype(dtype).astype(stored_type(dtype)), index)

    def _allocated(self, buffer: ir.Buffer, body: ir.Stmt) -> Visit[ir.Stmt]:
        _check_size(buffer.name, buffer.dtype, buffer.shape, buffer.strides)
        if buffer.scope() == MODULE_SCOPE:  # its users see its shape and type
            if buffer.strides or not ir.is_const(buffer.elem_offset, 0):
                raise TreadleError(f"the module buffer {buffer.name} must be compact; drop its strides and offset")
            return ir.Allocate(buffer.data, buffer.dtype, buffer.shape, ir.TRUE, body)
        return ir.Allocate(buffer.data, stored_type(buffer.dtype), [(yield buffer.size())], ir.TRUE, body)

    def visit_Allocate(self, allocate: ir.Allocate) -> Any:
        _check_size(allocate.buffer_var.name, allocate.dtype, allocate.extents)
        return self.visit_Node(allocate)

    def visit_BlockRealize(self, realize: ir.BlockRealize) -> Visit[ir.Stmt]:
        block, predicate = realize.block, (yield realize.predicate)
        values = yield from self.each(realize.iter_values)
        self.values.update((axis.var, value.astype(axis.var.dtype)) for axis, value in zip(block.iter_vars, values))
        with self.scope():
            body = yield block.body
            for buffer in reversed(block.alloc_buffers):
                body = yield from self._allocated(buffer, body)
        return ir.guarded(predicate, body)

    def visit_BufferRealize(self, realize: ir.BufferRealize) -> Visit[ir.Stmt]:
        part = realize.buffer.replace(shape=[dom.extent for dom in realize.bounds], strides=())
        self.parts[realize.buffer] = part, [dom.min for dom in realize.bounds]
        with self.scope():
            return (yield from self._allocated(part, (yield realize.body)))

    def visit_SeqStmt(self, block: ir.SeqStmt) -> Visit[ir.Stmt]:
        return ir.sequence((yield from self.each(block.seq)))

    def visit_Prefetch(self, hint: ir.Prefetch) -> ir.Stmt:
        """It is only a hint. `Stage.prefetch` writes its own calls."""
        return ir.NO_OP

    def visit_ProducerLoad(self, load: ir.ProducerLoad) -> None:
        raise TreadleError(f"the tensor {load.producer.name} is read where only buffers can be")


def flatten_buffers(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    return func.with_body(_Flattener()(func.body))
