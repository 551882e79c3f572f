"""Finds a place for every allocation.

For a target, small buffers stay on the stack and the rest become offsets into the caller's workspace: one
part that the threads share, then one part for each thread. Buffers that are never live together share
their bytes. In the classic view, allocations only move to the top of the function or of a parallel loop.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from treadle import ir
from treadle.analysis.region import interval_of
from treadle.arith.interval import Interval, relax
from treadle.arith.linear import Linear, constant
from treadle.errors import TreadleError
from treadle.ir import ForKind
from treadle.ir.buffer import MODULE_SCOPE, scope_of
from treadle.ir.dtype import info
from treadle.ir.traverse import Visit, Walker, distinct_nodes, pre_order, rebuilt, variables
from treadle.lowering.options import Options
from treadle.lowering.scoped import function_context

ALIGNMENT = 64
MAX_STACK_BUFFER, MAX_STACK_TOTAL = 4 << 10, 64 << 10


def pointers_in(root: ir.Node) -> set[ir.Var]:
    """The buffers that are read, written or handed on."""
    found = (getattr(item, "buffer_var", item) for item in distinct_nodes(root))
    return {var for var in found if isinstance(var, ir.Var) and var.dtype == "handle"}


def _is_module_buffer(allocate: ir.Allocate) -> bool:
    return scope_of(allocate.buffer_var) == MODULE_SCOPE


@dataclass
class _Slot:
    offset: Linear
    size: Linear
    busy_until: int


class _Planner(Walker):
    def __init__(self, func: ir.PrimFunc) -> None:
        super().__init__()
        self.ranges: dict[ir.Var, Interval] = {}
        self.context = function_context(func)
        self.in_parallel = False
        self.on_stack: dict[ir.Var, int] = {}
        #: The bytes in use now and at most, in the shared part and in a thread's own.
        self.used = [constant(0), constant(0)]
        self.peak = [constant(0), constant(0)]

    def visit_Expr(self, x: ir.Expr) -> ir.Expr:
        return x

    def visit_For(self, loop: ir.For) -> Visit[ir.Stmt]:
        was_parallel = self.in_parallel
        if loop.kind == ForKind.PARALLEL and was_parallel:  # the threads are all in use already
            loop = loop.replace(kind=ForKind.SERIAL)
        self.in_parallel |= loop.kind == ForKind.PARALLEL
        self.ranges[loop.loop_var] = interval_of(self.context, loop.range)
        body = yield loop.body
        del self.ranges[loop.loop_var]
        self.in_parallel = was_parallel
        return rebuilt(loop, [loop.min, loop.extent, body])

    def _bytes(self, allocate: ir.Allocate) -> Linear:
        context, element = self.context, info(allocate.dtype)
        count = relax(context, math.prod(map(context.linear, allocate.extents), start=constant(1)), self.ranges).high
        if count is None or count.is_data:
            raise TreadleError(f"the size of buffer {allocate.buffer_var.name} must not depend on data")
        return (
            context.ceildiv(context.maximum(count, constant(1)) * (element.bytes * element.lanes), ALIGNMENT)
            * ALIGNMENT
        )

    def _fits_stack(self, allocate: ir.Allocate, size: Linear) -> bool:
        if not all(isinstance(extent, ir.IntImm) for extent in allocate.extents) or size.const > MAX_STACK_BUFFER:
            return False
        if allocate.buffer_var not in self.on_stack and sum(self.on_stack.values()) + size.const <= MAX_STACK_TOTAL:
            self.on_stack[allocate.buffer_var] = size.const
        return allocate.buffer_var in self.on_stack

    def visit_Evaluate(self, stmt: ir.Evaluate) -> ir.Stmt:
        """A callee's workspace starts where the caller's live buffers end."""
        if not ir.is_call(call := stmt.value, "tir.call_linked"):
            return stmt
        if self.in_parallel:
            raise TreadleError(f"the function {call.args[0]!r} cannot be called from a parallel loop")
        common, each = (relax(self.context, self.context.linear(x), self.ranges).high for x in call.args[2:4])
        if common is None or each is None:
            raise TreadleError(f"the sizes that {call.args[0]!r} is called with must not depend on data")
        self.peak = list(map(self.context.maximum, self.peak, (self.used[0] + common, each)))
        return ir.Evaluate(call.with_children([call.args[0], self.used[0].to_expr("int64"), *call.args[2:]]))

    def visit_Allocate(self, first: ir.Allocate) -> Visit[ir.Stmt]:
        if _is_module_buffer(first):
            if not all(isinstance(extent, ir.IntImm) for extent in first.extents):
                raise TreadleError(f"the module buffer {first.buffer_var.name} needs a constant shape")
            place = ir.Call("handle", "tir.module_buffer", [first.buffer_var.name, first.dtype, *first.extents])
            return ir.LetStmt(first.buffer_var, place, (yield first.body))
        chain: list[Any] = [first]
        while isinstance(chain[-1].body, ir.Allocate) and not _is_module_buffer(chain[-1].body):
            chain.append(chain[-1].body)
        part, before = int(self.in_parallel), self.used[self.in_parallel]
        sizes = {item.buffer_var: size for item in chain if not self._fits_stack(item, size := self._bytes(item))}
        lives: dict[ir.Var, list[int]] = {}
        for at, stmt in enumerate(ir.stmt_list(chain[-1].body) if sizes else ()):
            for var in pointers_in(stmt).intersection(sizes):
                lives.setdefault(var, []).append(at)
        if any(
            isinstance(x, ir.LetStmt) and x.var.dtype == "handle"
            for x in pre_order(first, lambda x: isinstance(x, ir.Stmt))
        ):
            lives = {var: [0, 1 << 62] for var in lives}  # a buffer may live on under another name
        slots: list[_Slot] = []
        offsets = {}
        for var in sorted((var for var in sizes if var in lives), key=lambda var: lives[var][0]):
            free = (
                slot
                for slot in slots
                if slot.busy_until < lives[var][0] and self.context.proves(slot.size - sizes[var])
            )
            if (slot := next(free, None)) is None:
                slots.append(slot := _Slot(self.used[part], sizes[var], 0))
                self.used[part] += sizes[var]
            slot.busy_until, offsets[var] = lives[var][-1], slot.offset
        self.peak[part] = self.context.maximum(self.peak[part], self.used[part])
        body = yield chain[-1].body
        self.used[part] = before
        for item in reversed(chain):
            var = item.buffer_var
            if var in offsets:
                place = ir.Call(
                    "handle", "tir.workspace", [offsets[var].to_expr("int64"), bool(part), sizes[var].to_expr("int64")]
                )
                body = ir.LetStmt(var, place, body)
            elif var not in sizes:
                body = item.replace(body=body)
        return body


def plan_memory(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    planner = _Planner(func)
    body = planner(func.body)
    return func.with_body(body).with_attr("treadle.workspace", [size.to_expr("int64") for size in planner.peak])


def _settled(body: ir.Stmt, allocations: list[ir.Allocate]) -> ir.Stmt:
    for allocate in reversed({item.buffer_var: item for item in allocations}.values()):
        body = allocate.replace(body=body)
    return body


class _Lifter(Walker):
    """A visit gives the statement, and the allocations taken out of it that are still rising."""

    def visit_Stmt(self, stmt: Any) -> Visit[tuple[ir.Stmt, list[ir.Allocate]]]:
        children, rising = [], []
        defined = {getattr(stmt, name) for name in stmt.defines}
        is_barrier = isinstance(stmt, ir.AttrStmt) or getattr(stmt, "kind", None) in (
            ForKind.PARALLEL,
            ForKind.THREAD_BINDING,
        )
        for child in stmt.children():
            if isinstance(child, ir.Stmt):
                child, found = yield child
                stops = [is_barrier or bool(defined & variables(*item.extents, item.condition)) for item in found]
                child = _settled(child, [item for item, stop in zip(found, stops) if stop])
                rising += [item for item, stop in zip(found, stops) if not stop]
            children.append(child)
        if isinstance(stmt, ir.Allocate):
            return children[-1], [stmt, *rising]
        return (ir.sequence(children) if isinstance(stmt, ir.SeqStmt) else rebuilt(stmt, children)), rising


def lift_allocations(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    return func.with_body(_settled(*_Lifter()(func.body)))
