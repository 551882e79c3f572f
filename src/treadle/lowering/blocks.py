"""Turns what only blocks can say into plain statements: `init`, and aliases of regions."""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.arith.simplify import Simplifier
from treadle.errors import TreadleError
from treadle.ir import op
from treadle.ir.traverse import Visit, pre_order, rewrite, statements, substitute, variables
from treadle.lowering.options import Options
from treadle.lowering.scoped import ScopedRewriter, function_context


def _reducing_values(realize: ir.BlockRealize) -> list[tuple[ir.IterVar, ir.Expr]]:
    return [
        pair for pair in zip(realize.block.iter_vars, realize.iter_values) if pair[0].iter_type == ir.IterVar.CommReduce
    ]


def _reduction_only(realize: ir.BlockRealize) -> set[ir.Var]:
    """The variables that feed reduce iterators and no others."""
    pairs = zip(realize.block.iter_vars, realize.iter_values)
    others = variables(*(value for axis, value in pairs if axis.iter_type != ir.IterVar.CommReduce))
    return variables(*(value for _, value in _reducing_values(realize))) - others


def _inside(stmt: ir.Stmt) -> ir.Stmt:
    while isinstance(stmt, ir.For):
        stmt = stmt.body
    return stmt


class _InitLowerer(ScopedRewriter):
    def __init__(self, context: Simplifier) -> None:
        super().__init__(context)
        #: Conditions of loops that were made to run once even when empty.
        self.forced: list[ir.Expr] = []

    def _only_reduces(self, loop: ir.For) -> bool:
        """Whether the loop holds just one block, which has an init, and feeds only its reduction."""
        inner = _inside(loop)
        if not isinstance(inner, ir.BlockRealize) or inner.block.init is None:
            return False
        return loop.loop_var in _reduction_only(inner)

    def _init_if_empty(self, nest: ir.For) -> ir.Stmt:
        """A loop that feeds both kinds of iterator never runs if the reduction is empty, so init gets its own."""
        inner = _inside(nest)
        if not isinstance(inner, ir.BlockRealize) or inner.block.init is None:
            return ir.NO_OP
        reducing = _reducing_values(inner)
        if variables(*(value for _, value in reducing)) <= _reduction_only(inner):
            return ir.NO_OP
        own = {stmt.loop_var for stmt in statements(nest) if isinstance(stmt, ir.For)}
        if any(map(self.context.is_confined, variables(*inner.iter_values) - own)):
            return ir.NO_OP
        body = inner.block.init
        for axis in reversed([axis for axis in inner.block.iter_vars if axis.iter_type != ir.IterVar.CommReduce]):
            var = axis.var.fresh()
            body = ir.For(var, axis.range.min, axis.range.extent, ir.ForKind.SERIAL, substitute(body, {axis.var: var}))
        is_empty = op.any_of(*(axis.range.extent <= 0 for axis, _ in reducing))
        return ir.guarded(self.context.simplify(is_empty), body)

    def visit_For(self, loop: ir.For) -> Visit[ir.Stmt]:
        if not self._only_reduces(loop) or self.context.can_prove(loop.extent > 0):
            return ir.sequence([self._init_if_empty(loop), (yield from super().visit_For(loop))])
        self.forced.append(loop.loop_var < loop.min + loop.extent)
        result = yield from super().visit_For(loop.replace(extent=op.maximum(loop.extent, 1)))
        self.forced.pop()
        return result

    def visit_BlockRealize(self, realize: ir.BlockRealize) -> Visit[ir.Stmt]:
        block, forced, self.forced = realize.block, self.forced, []
        body = yield block.body
        self.forced = forced
        if block.init is None:
            return realize if body is block.body else realize.replace(block=block.replace(body=body))
        reducing = _reducing_values(realize)
        is_first = op.conjunction(axis.var.equal(axis.range.min) for axis, _ in reducing)
        terms, late = op.conjuncts(realize.predicate), []
        if forced:  # an empty reduction is still initialised, so what bounds it may guard only the update
            steps = _reduction_only(realize)
            late = [term for term in terms if not variables(term).isdisjoint(steps)]
            terms = [term for term in terms if variables(term).isdisjoint(steps)]
        body = ir.sequence(
            [ir.guarded(is_first, (yield block.init)), ir.guarded(op.conjunction([*forced, *late]), body)]
        )
        return realize.replace(predicate=op.conjunction(terms), block=block.replace(body=body, init=None))


def lower_init(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    """`with T.init(): S` becomes `if every reduce iterator is at its start: S`."""
    if not any(isinstance(stmt, ir.Block) and stmt.init is not None for stmt in statements(func.body)):
        return func
    return func.with_body(_InitLowerer(function_context(func))(func.body))


def _without_alias(body: ir.Stmt, match: ir.MatchBufferRegion) -> ir.Stmt:
    alias, source, region = match.buffer, match.source.buffer, match.source.region
    spare, starts = len(region) - len(alias.shape), [dom.min for dom in region]
    wanted = [*alias.shape, *alias.strides]
    actual = [*(dom.extent for dom in region[spare:]), *source.actual_strides()[spare:]]
    values = {own: real.astype(own.dtype) for own, real in zip(wanted, actual) if isinstance(own, ir.Var)}
    offset = source.offset_of(starts)
    if isinstance(alias.elem_offset, ir.Var):
        values[alias.elem_offset] = offset.astype(alias.elem_offset.dtype)
    if any(getattr(part, "buffer_var", part) is alias.data for part in pre_order(body)):
        layout = zip((alias.elem_offset, *alias.actual_strides()), (offset, *actual[len(alias.shape) :]))
        if not all(Simplifier().equal(substitute(own, values), real) for own, real in layout):
            raise TreadleError(
                f"the pointer of {alias.name} is used, but its offset or strides are not those of its source "
                f"{source.name}; declare it with offset_factor=1 and symbolic strides"
            )

    def step(item: Any) -> Any:
        if type(item) in (ir.BufferLoad, ir.BufferStore) and item.buffer is alias:
            return item.replace(buffer=source, indices=[*starts[:spare], *map(op.add, starts[spare:], item.indices)])
        if type(item) is ir.BufferRegion and item.buffer is alias:
            shifted = (dom.replace(min=start + dom.min) for start, dom in zip(starts[spare:], item.region))
            return ir.BufferRegion(source, [*region[:spare], *shifted])
        return item

    return substitute(rewrite(body, step), {**values, alias.data: source.data})


def lower_aliases(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    """Accesses through `T.match_buffer(B[...])` go to B itself."""

    def step(block: Any) -> Any:
        if type(block) is not ir.Block or not block.match_buffers:
            return block
        body = block.body
        for match in reversed(block.match_buffers):
            body = _without_alias(body, match)
        return block.replace(body=body, match_buffers=())

    has_aliases = any(isinstance(stmt, ir.Block) and stmt.match_buffers for stmt in statements(func.body))
    return func.with_body(rewrite(func.body, step)) if has_aliases else func
