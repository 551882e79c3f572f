"""Replacing a tile by an intrinsic's implementation, once it is shown to do just what the description does.

Both sides are compared as plain loops, without their blocks and unit loops. Each access of the tile must be
the description's, shifted by an origin that is the same throughout the tile.
"""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.arith.linear import Linear
from treadle.arith.simplify import Simplifier
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.ir.printer import brief
from treadle.ir.traverse import is_pure, rewrite, statements, substitute
from treadle.tir.schedule.primitives.blockize import tiled
from treadle.tir.schedule.refusal import Refusal
from treadle.tir.schedule.requirements import REDUCE
from treadle.tir.schedule.sref import StmtSRef
from treadle.tir.schedule.state import ScheduleState
from treadle.tir.schedule.tensor_intrin import TensorIntrin


class _Mismatch(Exception):
    pass


def _as_plain_loops(root: ir.Stmt) -> ir.Stmt:
    def step(item: Any) -> Any:
        if type(item) is ir.For and ir.is_const(item.extent, 1):
            return substitute(item.body, {item.loop_var: item.min})
        if type(item) is ir.SeqStmt:
            return ir.sequence(item.seq)
        if type(item) is not ir.BlockRealize:
            return item
        block, body = item.block, item.block.body
        if block.alloc_buffers or block.match_buffers:
            raise _Mismatch(f'block "{block.name_hint}" allocates or aliases a buffer')
        if block.init is not None:
            reducing = (x for x in block.iter_vars if x.iter_type == REDUCE and not ir.is_const(x.range.extent, 1))
            body = ir.sequence(
                [ir.guarded(op.conjunction(x.var.equal(x.range.min) for x in reducing), block.init), body]
            )
        values = {var: value.astype(var.dtype) for var, value in item.bindings.items()}
        return ir.guarded(item.predicate, substitute(body, values))

    return rewrite(root, step)


def _summary(item: Any) -> str:
    if isinstance(item, ir.For):
        return f"a loop of {brief(item.extent)} steps"
    return brief(item) if isinstance(item, ir.Expr) else f"a {type(item).__name__}"


class _Matcher:
    def __init__(self, context: Simplifier) -> None:
        self.context = context
        #: The tile's variable for each loop of the description.
        self.loops: dict[ir.Var, ir.Var] = {}
        #: For each buffer of the description, the tile's buffer and where in it the operand starts.
        self.operands: dict[ir.Buffer, tuple[ir.Buffer, list[Linear]]] = {}
        self.written: set[ir.Buffer] = set()

    def _translated(self, x: ir.Expr) -> ir.Expr:
        return substitute(x, {theirs: ours.astype(theirs.dtype) for theirs, ours in self.loops.items()})

    def _access(self, ours: Any, theirs: Any) -> None:
        buffer, operand, context = ours.buffer, theirs.buffer, self.context
        spare = len(buffer.shape) - len(operand.shape)
        if buffer.dtype != operand.dtype or spare < 0:
            raise _Mismatch(
                f"{buffer.name} cannot stand for {operand.name}, which is {operand.dtype} {list(operand.shape)}"
            )
        if not all(is_pure(index) and info(index.dtype).lanes == 1 for index in (*ours.indices, *theirs.indices)):
            raise _Mismatch(f"{buffer.name} is indexed by data or by vectors")
        wanted = [*[ir.ZERO] * spare, *map(self._translated, theirs.indices)]
        origin = [context.linear(a) - context.linear(b) for a, b in zip(ours.indices, wanted)]
        known, start = self.operands.setdefault(operand, (buffer, origin))
        is_moving = any(not at.variables.isdisjoint(self.loops.values()) for at in origin)
        if is_moving or known is not buffer or [at.key for at in start] != [at.key for at in origin]:
            a, b = (brief(ir.BufferLoad(x.buffer, x.indices)) for x in (ours, theirs))
            raise _Mismatch(f"{a} does not move through its buffer as {b} does in the description")

    def match(self, ours: Any, theirs: Any) -> None:
        kind = type(ours)
        differs = _Mismatch(f"it has {_summary(ours)} where the description has {_summary(theirs)}")
        if isinstance(ours, ir.Expr) and isinstance(theirs, ir.Expr) and ours.dtype == theirs.dtype:
            is_index = ours.dtype in ("int32", "int64") and is_pure(ours) and is_pure(theirs)
            if is_index and self.context.equal(ours, self._translated(theirs)):
                return
        if kind is not type(theirs) or kind in (ir.Var, ir.SizeVar, ir.Load, ir.Store, ir.Shuffle):
            raise differs
        if kind is ir.For:
            if not all(map(self.context.equal, ours.range.children(), self._translated(theirs.range).children())):
                raise differs
            if ours.thread_binding is not None:
                raise _Mismatch(f"its loop {ours.loop_var.name} is bound to a thread")
            self.loops[theirs.loop_var] = ours.loop_var
            with self.context.loop(ours):
                self.match(ours.body, theirs.body)
        elif kind is ir.BufferLoad:
            self._access(ours, theirs)
        elif kind is ir.BufferStore:
            self._access(ours, theirs)
            self.written.add(theirs.buffer)
            self.match(ours.value, theirs.value)
        else:
            labels = [
                (getattr(x, "dtype", None), getattr(x, "op", None), len(x.children()) or repr(getattr(x, "value", "")))
                for x in (ours, theirs)
            ]
            if labels[0] != labels[1] or ours.defines or kind is ir.AttrStmt:
                raise differs
            for pair in zip(ours.children(), theirs.children()):
                self.match(*pair)

    def alias(self, operand: ir.Buffer, used: ir.Buffer) -> ir.MatchBufferRegion:
        """Make `used`, a buffer of the implementation, a name for what `operand` was matched with."""
        if operand not in self.operands:
            raise _Mismatch(f"the description never uses its parameter {operand.name}")
        buffer, origin = self.operands[operand]
        if operand in self.written and sum(other is buffer for other, _ in self.operands.values()) > 1:
            raise _Mismatch(f"{buffer.name} would be both the result and another operand")
        if used.scope() != buffer.scope():
            raise _Mismatch(f"{buffer.name} is in {buffer.scope()} memory, and {used.name} must be in {used.scope()}")
        starts = [at.to_expr(extent.dtype) for at, extent in zip(origin, buffer.shape)]
        if not self.context.can_prove((buffer.offset_of(starts) % used.offset_factor).equal(0)):
            raise _Mismatch(
                f"tiles of {buffer.name} do not start at multiples of the offset_factor {used.offset_factor}"
            )
        extents = [*[ir.ONE] * (len(starts) - len(used.shape)), *used.shape]
        region = [ir.Range.from_min_extent(at, extent.astype(at.dtype)) for at, extent in zip(starts, extents)]
        return ir.MatchBufferRegion(used, ir.BufferRegion(buffer, region))


def _implemented(context: Simplifier, block: ir.Block, intrinsic: TensorIntrin) -> ir.Block:
    for axis in block.iter_vars:
        context.enter_loop(axis.var, axis.range.min, axis.range.extent)
    if block.alloc_buffers or block.match_buffers:
        raise _Mismatch("it allocates or aliases a buffer")
    matcher = _Matcher(context)
    matcher.match(_as_plain_loops(block.body), _as_plain_loops(intrinsic.desc.body))
    impl = ir.load_json(ir.save_json(intrinsic.impl))  # each use needs variables and buffers of its own
    aliases = list(map(matcher.alias, intrinsic.desc.buffer_map.values(), impl.buffer_map.values()))
    top = impl.body
    is_rooted = type(top) is ir.BlockRealize and not top.iter_values and ir.is_const(top.predicate, 1)
    root = (top if is_rooted and top.block.init is None else ir.scope_block("root", top)).block
    return block.replace(
        body=root.body,
        alloc_buffers=root.alloc_buffers,
        match_buffers=[*aliases, *root.match_buffers],
        annotations={**block.annotations, **root.annotations},
    )


def tensorize(state: ScheduleState, target: StmtSRef, name: str, preserve_unit_iters: bool = True) -> None:
    intrinsic, scope = TensorIntrin.get(name), target.scope
    assert intrinsic is not None
    realize = target.node
    if not target.is_block:
        has_init = any(type(stmt) is ir.Block and stmt.init is not None for stmt in statements(intrinsic.desc.body))
        made = tiled(state, target, preserve_unit_iters, keep_init=has_init)
        realize = made.outer.replace(block=made.outer.block.replace(annotations=made.old.annotations))
    try:
        block = _implemented(state.context(target), realize.block, intrinsic)
    except _Mismatch as reason:
        raise Refusal(f"{{0}} does not match the tensor intrinsic {name!r}: {reason}", target.stmt) from None
    func = state.edited(target, {id(target.node): lambda _: realize.replace(block=block)})
    state.pipeline_breaker(scope)  # proved now, while the elements are in plain sight
    state.install(target.func_name, func)
