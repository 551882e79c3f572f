"""Turns the body of one loop into statements on vectors, a lane for each step."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from treadle import ir
from treadle.arith.linear import Linear, constant, leaf
from treadle.arith.simplify import Simplifier
from treadle.ir import op
from treadle.ir.dtype import INDEX_TYPES, info, with_lanes
from treadle.ir.intrinsics import PURE
from treadle.ir.traverse import Visit, Walker, is_pure, rebuilt
from treadle.lowering.scoped import turning_point


class NotVectorizable(Exception):
    """The body does something that lanes cannot; the loop stays serial."""


class Memory(NamedTuple):
    """A buffer's size in elements, and whether no other thread can be using it."""

    size: Linear
    is_private: bool


def affine(context: Simplifier, index: ir.Expr, var: ir.Var) -> tuple[Linear, Linear] | None:
    """(base, stride) such that `index` is `base + stride * var`, if there are such."""
    form = context.linear(index)
    if any(atom.is_data and var in atom.variables for atom in form.terms):
        return None
    if (slope := form.coefficient(var)) is not None:
        return form.where(lambda atom: atom.expr is not var) + form.const, constant(slope)
    base = context.substitute(form, {var: constant(0)})
    stride = context.substitute(form, {var: constant(1)}) - base
    return (base, stride) if (base + stride * leaf(var) - form).value == 0 else None


class Lanes(Walker):
    """An expression that is the same in every lane stays a scalar. `context` must know the loop."""

    def __init__(self, context: Simplifier, loop: ir.For, memory: Mapping[ir.Var, Memory], use_masks: bool) -> None:
        super().__init__()
        self.context, self.memory, self.use_masks = context, memory, use_masks
        self.var, self.lanes = loop.loop_var, int(loop.extent)  # type: ignore[call-overload]
        #: Variables that stand for a vector.
        self.vectors: dict[ir.Var, ir.Expr] = {self.var: ir.Ramp(ir.const(0, self.var.dtype), ir.ONE, self.lanes)}
        self.mask: ir.Expr = ir.TRUE

    def wide(self, x: ir.Expr) -> ir.Expr:
        return ir.Broadcast(x, self.lanes) if info(x.dtype).lanes == 1 else x

    @contextlib.contextmanager
    def _masked(self, condition: ir.Expr) -> Iterator[None]:
        outer = self.mask
        self.mask = self.wide(condition) if outer is ir.TRUE else ir.And(outer, self.wide(condition))
        with self.scope(inherit=True):
            yield
        self.mask = outer

    def visit_Node(self, item: Any) -> None:
        raise NotVectorizable

    def visit_Var(self, var: ir.Var) -> ir.Expr:
        if info(var.dtype).lanes > 1 and var not in self.vectors:
            raise NotVectorizable
        return self.vectors.get(var, var)

    def visit_IntImm(self, x: ir.Expr) -> ir.Expr:
        return x

    visit_FloatImm = visit_StringImm = visit_IntImm

    def _lanewise(self, x: Any) -> Visit[ir.Expr]:
        children = yield from self.each(x.children())
        if all(info(child.dtype).lanes == 1 for child in children):
            return rebuilt(x, children)
        children = list(map(self.wide, children))
        if type(x) is ir.Cast:
            return ir.Cast(with_lanes(x.dtype, self.lanes), *children)
        return (
            ir.Call(with_lanes(x.dtype, self.lanes), x.op, children)
            if type(x) is ir.Call
            else x.with_children(children)
        )

    visit_BinaryOp = visit_Not = visit_Cast = _lanewise

    def _uses_vectors(self, x: ir.Expr) -> bool:
        return len(self.vectors) > 1 and any(
            var in self.vectors and var is not self.var for var in self.context.linear(x).variables
        )

    def visit_Compare(self, x: ir.Compare) -> Any:
        context, form = self.context, self.context.inequality(x)
        slope = None if form is None or form.is_data else form.coefficient(self.var)
        if form is None or not slope or self._uses_vectors(x.a) or self._uses_vectors(x.b):
            return self._lanewise(x)
        # A run of lanes: compare small lane numbers, not wide indices.
        edge = turning_point(context, form, self.var, slope)
        edge = context.maximum(context.minimum(edge, constant(self.lanes)), constant(0))
        pair = ir.Ramp(ir.ZERO, ir.ONE, self.lanes), ir.Broadcast(edge.to_expr("int32"), self.lanes)
        return ir.LT(*pair) if slope < 0 else ir.GE(*pair)

    def _guarded(self, condition: ir.Expr, x: Any) -> Visit[Any]:
        with self._masked(condition):
            return (yield x)

    def visit_And(self, x: ir.BinaryOp) -> Visit[ir.Expr]:
        a = yield x.a
        b = (yield x.b) if is_pure(x.b) else (yield from self._guarded(a if type(x) is ir.And else ir.Not(a), x.b))
        scalar = info(a.dtype).lanes == info(b.dtype).lanes == 1
        return rebuilt(x, [a, b] if scalar else [self.wide(a), self.wide(b)])

    visit_Or = visit_And

    def visit_Select(self, x: Any) -> Visit[ir.Expr]:
        test, a, b = x.children()
        if type(test) is ir.And and not is_pure(x):  # test what all lanes share by a branch, not by a mask
            parts = op.conjuncts(test)
            shared = [p for p in parts if is_pure(p) and info(self(p).dtype).lanes == 1]
            if 0 < len(shared) < len(parts):
                others = op.conjunction(p for p in parts if not any(p is q for q in shared))
                return (yield op.if_then_else(op.conjunction(shared), op.if_then_else(others, a, b), b))
        condition = yield test
        if info(condition.dtype).lanes == 1:
            a, b = (yield a), (yield b)
            return (
                rebuilt(x, [condition, a, b])
                if a.dtype == b.dtype == x.dtype
                else op.if_then_else(condition, self.wide(a), self.wide(b))
            )
        a, b = (yield from self._guarded(condition, a)), (yield from self._guarded(ir.Not(condition), b))
        return ir.Select(condition, self.wide(a), self.wide(b))

    def visit_Call(self, x: ir.Call) -> Visit[ir.Expr]:
        name = x.op.name
        if name == "tir.if_then_else":
            return (yield from self.visit_Select(x))
        if name == "tir.checked_index":
            index = yield from self._index(x.args[0])
            if info(index.dtype).lanes == 1:  # it is checked if any lane wants it, and stays a scalar
                wanted = x.args[3] if self.mask is ir.TRUE else ir.Call("bool", "tir.any_lane", [self.mask])
                return x.with_children([index, *x.args[1:3], wanted])
            return ir.Call(
                with_lanes(x.dtype, self.lanes), x.op, [self.wide(index), *x.args[1:3], self.wide(self.mask)]
            )
        if name not in PURE:
            raise NotVectorizable
        return (yield from self._lanewise(x))

    def _index(self, index: ir.Expr) -> Visit[ir.Expr]:
        is_plain = index.dtype in INDEX_TYPES and not self._uses_vectors(index)
        parts = affine(self.context, index, self.var) if is_plain else None
        if parts is None:
            return (yield index)
        base, stride = parts
        start = (yield base.to_expr(index.dtype)) if base.is_data else base.to_expr(index.dtype)
        return start if stride.value == 0 else ir.Ramp(start, stride.to_expr(index.dtype), self.lanes)

    def _is_inside(self, buffer: ir.Var, index: ir.Expr) -> bool:
        """Whether the access stays in its buffer in every lane, wanted or not."""
        if buffer not in self.memory or not is_pure(index):
            return False
        form = self.context.linear(index)
        return self.context.proves(form) and self.context.proves(self.memory[buffer].size - 1 - form)

    def _shuffled(self, load: ir.Load) -> ir.Expr | None:
        """Lanes that lie at constant places in one or two short runs, as `A[i // 2]` does, are picked from those."""
        context, form, count = self.context, self.context.linear(load.index), self.lanes
        if form.is_data or self._uses_vectors(load.index) or count & (count - 1):
            return None
        first, offsets = context.substitute(form, {self.var: constant(0)}), list[int]()
        for lane in range(count):
            if (offset := (context.substitute(form, {self.var: constant(lane)}) - first).value) is None:
                return None
            offsets.append(offset)
        starts, size = [min(offsets)], count // 2
        if max(offsets) - starts[0] >= size:  # each run is half a vector, and reads nothing past the lanes' own ends
            starts.append(max(offsets) - size + 1)
        elif max(offsets) - starts[0] < size - 1:
            size = max(offsets) - starts[0] + 1
        runs = [next((at for at, start in enumerate(starts) if 0 <= own - start < size), -1) for own in offsets]
        if -1 in runs or size < 2 or size & (size - 1):
            return None
        ramps = (ir.Ramp((first + start).to_expr(load.index.dtype), ir.ONE, size) for start in starts)
        parts = [ir.Load(with_lanes(load.dtype, size), load.buffer_var, ramp) for ramp in ramps]
        return ir.Shuffle(parts, [ir.as_expr(run * size + own - starts[run]) for run, own in zip(runs, offsets)])

    def visit_Load(self, load: ir.Load) -> Visit[ir.Expr]:
        if info(load.dtype).lanes > 1 or not ir.is_const(load.predicate, 1):
            raise NotVectorizable
        index = yield from self._index(load.index)
        mask = ir.TRUE if self.mask is ir.TRUE or self._is_inside(load.buffer_var, load.index) else self.mask
        if info(index.dtype).lanes > 1:
            is_scattered = type(index) is not ir.Ramp and mask is ir.TRUE and load.index.dtype in INDEX_TYPES
            if is_scattered and self.use_masks and (shuffled := self._shuffled(load)) is not None:
                return shuffled
            return ir.Load(with_lanes(load.dtype, self.lanes), load.buffer_var, index, mask)
        same = rebuilt(load, [index, load.predicate])
        return (
            same
            if mask is ir.TRUE
            else op.if_then_else(ir.Call("bool", "tir.any_lane", [mask]), same, ir.const(0, load.dtype))
        )

    def visit_Store(self, store: ir.Store) -> Visit[ir.Stmt]:
        with self.scope():
            index, value = (yield from self._index(store.index)), self.wide((yield store.value))
        if info(index.dtype).lanes == 1 or not ir.is_const(store.predicate, 1):
            raise NotVectorizable
        buffer, mask = store.buffer_var, self.mask
        if mask is not ir.TRUE and type(index) is ir.Ramp and ir.is_const(index.stride, 1):
            if self._is_inside(buffer, store.index) and self.memory[buffer].is_private:
                # Writing old values back keeps a small buffer in registers, which a masked store would not.
                value, mask = ir.Select(mask, value, ir.Load(value.dtype, buffer, index)), ir.TRUE
        return ir.Store(buffer, value, index, mask)

    def visit_SeqStmt(self, block: ir.SeqStmt) -> Visit[ir.Stmt]:
        return ir.sequence((yield from self.each(block.seq)))

    def visit_LetStmt(self, let: ir.LetStmt) -> Visit[ir.Stmt]:
        with self.scope():
            value = yield let.value
        var = let.var
        if value.dtype != var.dtype:
            var = self.vectors[let.var] = ir.Var(var.name, value.dtype)
        return ir.LetStmt(var, value, (yield let.body))

    def visit_For(self, loop: ir.For) -> Visit[ir.Stmt]:
        with self.scope():
            bounds = yield from self.each((loop.min, loop.extent))
        if any(info(x.dtype).lanes > 1 for x in bounds) or loop.kind not in (ir.ForKind.SERIAL, ir.ForKind.UNROLLED):
            raise NotVectorizable
        with self.context.loop(loop):
            return rebuilt(loop, [*bounds, (yield loop.body)])

    def visit_IfThenElse(self, branch: ir.IfThenElse) -> Visit[ir.Stmt]:
        with self.scope():
            condition = yield branch.condition
        if info(condition.dtype).lanes == 1:
            return rebuilt(branch, [condition, *(yield from self.each(branch.children()[1:]))])
        if not self.use_masks:
            raise NotVectorizable
        # The stores may change what the condition reads, so it is held.
        mask = condition if is_pure(condition) else ir.Var("mask", condition.dtype)
        parts = [(yield from self._guarded(mask, branch.then_case))]
        if branch.else_case is not None:
            parts.append((yield from self._guarded(ir.Not(mask), branch.else_case)))
        return ir.LetStmt(mask, condition, ir.sequence(parts)) if mask is not condition else ir.sequence(parts)
