"""Turns a block's `init` into plain statements, which also run when the reduction is empty."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from treadle import ir
from treadle.ir import op
from treadle.ir.traverse import Visit, find, statements, substitute, variables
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


def _leaves(stmt: ir.Stmt) -> list[ir.Stmt]:
    """The statements under loops, sequences and blocks that only hold allocations."""
    if isinstance(stmt, ir.For):
        return _leaves(stmt.body)
    if isinstance(stmt, ir.SeqStmt):
        return [leaf for part in stmt.seq for leaf in _leaves(part)]
    return _leaves(stmt.block.body) if _is_scope(stmt) else [stmt]  # type: ignore[attr-defined]


def _is_scope(stmt: ir.Stmt) -> bool:
    if not isinstance(stmt, ir.BlockRealize) or stmt.block.iter_vars or stmt.block.init is not None:
        return False
    return any(isinstance(part, ir.Block) for part in statements(stmt.block.body))


def _reductions(stmts: list[ir.Stmt]) -> list[ir.BlockRealize]:
    return [stmt for stmt in stmts if isinstance(stmt, ir.BlockRealize) and stmt.block.init is not None]


def _only_reduces(loop: ir.For, leaves: list[ir.Stmt]) -> bool:
    """Whether the loop holds nothing but blocks, and for one with an init it feeds only the reduction."""
    return all(isinstance(leaf, ir.BlockRealize) for leaf in leaves) and any(
        loop.loop_var in _reduction_only(leaf) for leaf in _reductions(leaves)
    )


def _unless_empty(block: ir.Block, is_fine: ir.Expr) -> ir.Stmt:
    problem = f"the reduction of {block.name_hint} is empty; do not fuse its loop with a spatial one"
    return ir.AssertStmt(is_fine, ir.StringImm(problem), ir.NO_OP)


def _checks_of_decomposed(func: ir.PrimFunc) -> Iterator[ir.Stmt]:
    """An init that `decompose_reduction` took out of a fused loop divides by the reduction's extent, and needs one."""
    sizes = variables(*(extent for buffer in func.buffer_map.values() for extent in buffer.shape))
    for realize in statements(func.body):
        if not isinstance(realize, ir.BlockRealize) or not realize.block.name_hint.endswith("_init"):
            continue
        extents = [axis.range.extent for axis in realize.block.iter_vars]
        for divisor in (part.b for value in realize.iter_values for part in find(value, ir.FloorDiv)):
            own = variables(divisor)
            if own and own.isdisjoint(variables(*extents)) and variables(divisor, *extents) <= sizes:
                yield _unless_empty(realize.block, op.any_of(divisor > 0, *(extent <= 0 for extent in extents)))


class _InitLowerer(ScopedRewriter):
    def __init__(self, func: ir.PrimFunc) -> None:
        super().__init__(function_context(func))
        self.loops = [stmt for stmt in statements(func.body) if isinstance(stmt, ir.For)]
        self.seen: set[int] = set()
        #: The loops that were made to run once even when empty, each with the condition of its true iterations.
        self.forced: dict[ir.Var, ir.Expr] = {}

    def _init_if_empty(self, nest: ir.For, inner: ir.BlockRealize) -> ir.Stmt:
        """A loop that feeds both kinds of iterator never runs if the reduction is empty, so init gets its own.

        Where that would not be enough, the call fails. `nest` is the outermost loop around the block.
        """
        reducing = _reducing_values(inner)
        if id(inner) in self.seen or variables(*(value for _, value in reducing)) <= _reduction_only(inner):
            return ir.NO_OP
        self.seen.add(id(inner))
        is_empty = self.context.simplify(op.any_of(*(axis.range.extent <= 0 for axis, _ in reducing)))
        if ir.is_const(is_empty, 0):
            return ir.NO_OP
        own = {stmt.loop_var for stmt in statements(nest) if isinstance(stmt, ir.For)}
        local = {buffer for stmt in statements(nest) if isinstance(stmt, ir.Block) for buffer in stmt.alloc_buffers}
        spatial = [axis for axis in inner.block.iter_vars if axis.iter_type != ir.IterVar.CommReduce]
        # A loop elsewhere whose range was worked out by dividing by the reduction's extent would miss elements.
        divisors = (x.b for loop in self.loops if loop.loop_var not in own for x in find(loop.extent, ir.FloorDiv))
        if (
            any(map(self.context.is_confined, variables(*inner.iter_values) - own))
            or any(region.buffer in local for region in inner.block.writes)
            or not variables(*divisors).isdisjoint(variables(is_empty))
        ):
            is_fine = op.any_of(ir.Not(is_empty), *(axis.range.extent <= 0 for axis in spatial))
            return _unless_empty(inner.block, self.context.simplify(is_fine))
        body: Any = inner.block.init
        for axis in reversed(spatial):
            var = axis.var.fresh()
            body = ir.For(var, axis.range.min, axis.range.extent, ir.ForKind.SERIAL, substitute(body, {axis.var: var}))
        return ir.guarded(is_empty, body)

    def visit_For(self, loop: ir.For) -> Visit[ir.Stmt]:
        leaves = _leaves(loop)
        first = [self._init_if_empty(loop, inner) for inner in _reductions(leaves)]
        if not _only_reduces(loop, leaves) or self.context.can_prove(loop.extent > 0):
            return ir.sequence([*first, (yield from super().visit_For(loop))])
        self.forced[loop.loop_var] = loop.loop_var < loop.min + loop.extent
        result = yield from super().visit_For(loop.replace(extent=op.maximum(loop.extent, 1)))
        del self.forced[loop.loop_var]
        return ir.sequence([*first, result])

    def visit_BlockRealize(self, realize: ir.BlockRealize) -> Visit[ir.Stmt]:
        block, outer = realize.block, self.forced
        mine = outer if not _is_scope(realize) else {}
        self.forced = {} if mine else outer
        body = yield block.body
        self.forced = outer
        steps = _reduction_only(realize) if block.init is not None else set()
        forced = [test for var, test in mine.items() if var in steps]
        if others := [test for var, test in mine.items() if var not in steps]:
            realize = realize.replace(predicate=op.conjunction([*others, realize.predicate]))
        if block.init is None:
            return realize if body is block.body else realize.replace(block=block.replace(body=body))
        reducing = _reducing_values(realize)
        is_first = op.conjunction(axis.var.equal(axis.range.min) for axis, _ in reducing)
        terms, late = op.conjuncts(realize.predicate), []
        if forced:  # an empty reduction is still initialised, so what bounds it may guard only the update
            late = [term for term in terms if not variables(term).isdisjoint(steps)]
            terms = [term for term in terms if variables(term).isdisjoint(steps)]
        for at, term in enumerate(terms):  # a bound can also empty the reduction while its loops still run
            starts = {loop.loop_var: loop.min for loop in self.loops if loop.loop_var in variables(term)}
            if starts and starts.keys() <= steps and not self.context.can_prove(substitute(term, starts)):
                terms[at] = op.any_of(term, op.conjunction(var.equal(start) for var, start in starts.items()))
                late.append(term)
        body = ir.sequence(
            [ir.guarded(is_first, (yield block.init)), ir.guarded(op.conjunction([*forced, *late]), body)]
        )
        return realize.replace(predicate=op.conjunction(terms), block=block.replace(body=body, init=None))


def lower_init(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    """`with T.init(): S` becomes `if every reduce iterator is at its start: S`."""
    if checks := list(_checks_of_decomposed(func)):
        func = func.with_body(ir.sequence([*checks, func.body]))
    if not any(isinstance(stmt, ir.Block) and stmt.init is not None for stmt in statements(func.body)):
        return func
    return func.with_body(_InitLowerer(func)(func.body))
