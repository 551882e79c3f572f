"""Reductions whose loop is bound to threads: partial results, then shuffles, then shared memory across warps.

    for k in threadIdx.x(64):                  for k in threadIdx.x(64):
      with block:                                acc = 0; acc += A[k]
        init: B[()] = 0               ->         for step in 16, 8, 4, 2, 1: acc += shuffle_xor(acc, step)
        B[()] += A[k]                            if k % 32 == 0: parts[k // 32] = acc
                                                 acc = parts[k % 2]; acc += shuffle_xor(acc, 1)
                                                 if k == 0: B[()] = 0 + acc

Stage schedules arrive with their partial results made, and a block that asks to combine them. Every thread takes
part in the combining, whatever its guards, and ends up with the total. Barriers are left to a later pass.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.analysis.access import Place, places
from treadle.analysis.threads import ALL_REDUCE, bound_loop, is_thread, is_virtual, thread_tag
from treadle.errors import ScheduleError
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.ir.traverse import rewrite_statements, statements, substitute
from treadle.lowering.gpu import forms
from treadle.lowering.gpu.partials import with_partial_results
from treadle.lowering.options import Options
from treadle.target.gpu import WARP

#: A variable and the number of values that it takes.
Digit = tuple[ir.Expr, int]


def _is_request(stmt: Any) -> bool:
    return type(stmt) is ir.BlockRealize and ALL_REDUCE in stmt.block.annotations


def _number(digits: Sequence[Digit]) -> Digit:
    """The digits, fastest first, as one."""
    value: ir.Expr = ir.ZERO
    for var, count in reversed(digits):
        value = value * count + var.astype("int32")
    return value, math.prod(count for _, count in digits)


def _mask(thread: Digit, lanes: int) -> ir.Expr:
    """The bits of a thread's own group of `lanes`. Other groups of its warp may run a loop more or less often."""
    (rank, count), bits = thread, ir.const(2**lanes - 1, "uint32")
    return bits if lanes == min(count, WARP) else bits << (rank % WARP // lanes * lanes).astype("uint32")


class _Combiner:
    """Writes the statements that leave the total in each thread's accumulators."""

    def __init__(self, name: str, request: ir.Reduce, mask: ir.Expr) -> None:
        self.name, self.reducer = name, request.combiner
        self.own: list[Any] = list(request.source)
        self.mask = mask

    def assign(self, values: Sequence[ir.Expr]) -> ir.Stmt:
        return ir.sequence(ir.BufferStore(own.buffer, value, own.indices) for own, value in zip(self.own, values))

    def absorb(self, values: Sequence[ir.Expr]) -> ir.Stmt:
        theirs, results = ([ir.Var(name, own.dtype) for own in self.own] for name in ("other", "joined"))
        operands = dict(zip((*self.reducer.lhs, *self.reducer.rhs), (*self.own, *theirs)))
        joined = [substitute(result, operands) for result in self.reducer.result]
        lets = [*zip(theirs, values), *(zip(results, joined) if len(joined) > 1 else ())]
        body = self.assign(results if len(joined) > 1 else joined)
        for var, value in reversed(lets):
            body = ir.LetStmt(var, value, body)
        return body

    def _shuffled(self, value: ir.Expr, step: int) -> ir.Expr:
        kind = info(value.dtype)
        wide = value.dtype if kind.bits >= 32 else "float32" if kind.is_float else "int32"
        call = ir.Call(wide, "tir.tvm_warp_shuffle_xor", (self.mask, value.astype(wide), step, WARP, WARP))
        return call.astype(value.dtype)

    def within(self, lanes: int) -> list[ir.Stmt]:
        """Combine each aligned group of `lanes` threads, a power of two."""
        steps = (lanes >> shift for shift in range(1, lanes.bit_length()))
        return [self.absorb([self._shuffled(own, step) for own in self.own]) for step in steps]

    def across(self, member: Digit, team: Digit, lanes: int) -> ir.Stmt:
        """Combine the groups of `lanes` threads that make up each team."""
        (rank, size), count = member, member[1] // lanes
        shape = [count, team[1]]
        parts = [ir.decl_buffer(shape, own.dtype, f"{self.name}.parts", scope="shared") for own in self.own]
        stores = (ir.BufferStore(part, own, [rank // lanes, team[0]]) for part, own in zip(parts, self.own))
        readers = min(lanes, 1 << (count - 1).bit_length())
        step = ir.Var("part", "int32")
        at = step * readers + rank % readers
        fold = self.absorb([ir.BufferLoad(part, [at, team[0]]) for part in parts])
        body = [
            ir.guarded((rank % lanes).equal(0), ir.sequence(stores)),
            self.assign(self.reducer.identity_element),
            ir.For(step, 0, -(-count // readers), ir.ForKind.SERIAL, ir.guarded(at < size // lanes, fold)),
            *self.within(readers),
        ]
        return ir.scope_block(f"{self.name}.parts", ir.sequence(body), parts)


def _combined(realize: ir.BlockRealize, loops: Sequence[ir.For], launch: Mapping[str, int]) -> ir.Stmt:
    request: Any = realize.block.body.value  # type: ignore[attr-defined]
    wanted = {axis.thread_tag: axis.range.extent.value for axis in request.axis}
    index = {thread_tag(loop): loop.loop_var - loop.min for loop in loops}
    tags = [tag for tag in reversed(forms.THREAD_TAGS) if launch.get(tag, 1) > 1]
    absent = {tag: ir.Var(tag, "int32") for tag in tags if tag not in index}
    index.update(absent)
    member = _number([(index[tag], launch[tag]) for tag in tags if tag in wanted])
    virtual: list[Any] = [loop for loop in loops if is_virtual(thread_tag(loop))]
    others = [(index[tag], launch[tag]) for tag in tags if tag not in wanted]
    team = _number([*others, *((loop.loop_var - loop.min, loop.extent.value) for loop in virtual)])
    # Shuffles serve the threads that are neighbours in a warp: those of the fastest tags.
    leading = next((at for at, tag in enumerate(tags) if tag not in wanted), len(tags))
    lanes = math.gcd(math.prod(launch[tag] for tag in tags[:leading]), WARP)

    mask = _mask(_number([(index[tag], launch[tag]) for tag in tags]), lanes)
    combiner = _Combiner(realize.block.name_hint, request, mask)
    is_idle = op.any_of(*(index[tag] >= count for tag, count in wanted.items() if count < launch[tag]), False)
    steps = [ir.guarded(is_idle, combiner.assign(request.combiner.identity_element)), *combiner.within(lanes)]
    body = ir.sequence([*steps, *([combiner.across(member, team, lanes)] if member[1] > lanes else ())])
    for tag, var in absent.items():
        body = bound_loop(var, launch[tag], tag, body)
    return body


def _widened(loop: Any, extent: int) -> ir.Stmt:
    """The loop over all the threads launched. The extra ones only help to combine, and keep what results from it."""
    tag, is_wanted = thread_tag(loop), loop.loop_var < loop.min + loop.extent

    def guarded(stmt: Any) -> Any:
        if _is_request(stmt) or thread_tag(stmt) == tag:
            return stmt
        if not any(_is_request(part) or is_thread(thread_tag(part)) for part in statements(stmt)):
            return ir.guarded(is_wanted, stmt)
        if type(stmt) is not ir.SeqStmt:
            return stmt.with_children([guarded(x) if isinstance(x, ir.Stmt) else x for x in stmt.children()])
        return ir.SeqStmt(
            [part if at and _reduces(stmt[at - 1], loop) else guarded(part) for at, part in enumerate(stmt.seq)]
        )

    return loop.replace(extent=extent, body=guarded(loop.body))


def _reduces(stmt: Any, loop: ir.For) -> bool:
    return _is_request(stmt) and any(axis.thread_tag == thread_tag(loop) for axis in stmt.block.body.value.axis)


def _lowered_kernel(kernel: ir.For) -> ir.Stmt:
    requests = [stmt for stmt in statements(kernel) if _is_request(stmt)]
    if not requests:
        return kernel
    launch: dict[str, int] = {}
    for loop in statements(kernel):
        if is_thread(tag := thread_tag(loop)) or is_virtual(tag):
            if type(loop.extent) is not ir.IntImm:
                name = requests[0].block.name_hint
                raise ScheduleError(f"stage {name}: loop {loop.loop_var.name}, bound to {tag}, needs a constant extent")
            launch.update({tag: max(launch.get(tag, 1), loop.extent.value)} if is_thread(tag) else {})
    narrow = {
        id(loop): lambda loop: _widened(loop, launch[thread_tag(loop)])
        for loop in statements(kernel)
        if thread_tag(loop) in launch
        and loop.extent.value < launch[thread_tag(loop)]
        and any(map(_is_request, statements(loop)))
    }
    body = rewrite_statements(kernel, narrow)
    edits = {
        id(stmt): lambda stmt, loops=place.loops: _combined(stmt, loops, launch)
        for stmt, place in places(body, Place(), into_blocks=True)
        if _is_request(stmt)
    }
    return rewrite_statements(body, edits)


def lower_thread_reductions(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    if not any(is_thread(thread_tag(stmt)) for stmt in statements(func.body)):
        return func
    body = with_partial_results(func.body)
    return func.with_body(rewrite_statements(body, {id(kernel): _lowered_kernel for kernel in forms.launches(body)}))
