"""Turns a block's `init` into plain statements, which also run when the reduction is empty."""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.analysis.empty import bindings, has_points, may_skip_init, update_terms
from treadle.ir import op
from treadle.ir.traverse import Visit, statements, substitute, variables
from treadle.lowering.options import Options
from treadle.lowering.scoped import ScopedRewriter, function_context


def _reduction_only(realize: ir.BlockRealize) -> set[ir.Var]:
    """The variables that feed reduce iterators and no others."""
    pairs = zip(realize.block.iter_vars, realize.iter_values)
    others = variables(*(value for axis, value in pairs if axis.iter_type != ir.IterVar.CommReduce))
    return variables(*(value for _, value in bindings(realize, reducing=True))) - others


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


class _InitLowerer(ScopedRewriter):
    def __init__(self, func: ir.PrimFunc) -> None:
        super().__init__(function_context(func))
        self.loops = [stmt for stmt in statements(func.body) if isinstance(stmt, ir.For)]
        #: The loops around the statement at hand, as they were written.
        self.path: list[ir.For] = []
        self.sizes = function_context(func)
        self.seen: set[int] = set()
        #: The loops that were made to run once even when empty, each with the condition of its true iterations.
        self.forced: dict[ir.Var, ir.Expr] = {}

    def _init_if_empty(self, nest: ir.For, inner: ir.BlockRealize) -> ir.Stmt:
        """A loop fused by hand never runs if the reduction is empty, so the init gets loops of its own.

        Where that would not be enough, the call fails. `nest` is the outermost loop around the block.
        """
        if id(inner) in self.seen or not may_skip_init(self.sizes, inner, self.loops):
            return ir.NO_OP
        self.seen.add(id(inner))
        is_empty = self.context.simplify(ir.Not(has_points(inner, reducing=True)))
        own = {stmt.loop_var for stmt in statements(nest) if isinstance(stmt, ir.For)}
        local = {buffer for stmt in statements(nest) if isinstance(stmt, ir.Block) for buffer in stmt.alloc_buffers}
        if any(map(self.context.is_confined, variables(*inner.iter_values) - own)) or any(
            region.buffer in local for region in inner.block.writes
        ):
            is_fine = self.context.simplify(ir.Not(op.logical_and(is_empty, has_points(inner, reducing=False))))
            problem = f"the reduction of {inner.block.name_hint} is empty; give it a loop of its own"
            return ir.AssertStmt(is_fine, ir.StringImm(problem), ir.NO_OP)
        body: Any = inner.block.init
        for axis, _ in reversed(bindings(inner, reducing=False)):
            var = axis.var.fresh()
            body = ir.For(var, axis.range.min, axis.range.extent, ir.ForKind.SERIAL, substitute(body, {axis.var: var}))
        return ir.guarded(is_empty, body)

    def _trims_a_split(self, term: ir.Expr) -> bool:
        """Whether a constant bound passes the first step. It may cut off steps that would run the init again."""
        first = substitute(term, {loop.loop_var: loop.min for loop in self.path})
        return isinstance(term, ir.LT) and isinstance(term.b, ir.IntImm) and self.sizes.can_prove(first)

    def visit_For(self, loop: ir.For) -> Visit[ir.Stmt]:
        leaves = _leaves(loop)
        first = [self._init_if_empty(loop, inner) for inner in _reductions(leaves)]
        self.path.append(loop)
        if _only_reduces(loop, leaves) and not self.context.can_prove(loop.extent > 0):
            self.forced[loop.loop_var] = loop.loop_var < loop.min + loop.extent
            loop = loop.replace(extent=op.maximum(loop.extent, 1))
        result = yield from super().visit_For(loop)
        self.forced.pop(self.path.pop().loop_var, None)
        return ir.sequence([*first, result])

    def visit_BlockRealize(self, realize: ir.BlockRealize) -> Visit[ir.Stmt]:
        block, outer = realize.block, self.forced
        mine = outer if not _is_scope(realize) else {}
        self.forced = {} if mine else outer
        body = yield block.body
        init = ir.NO_OP if block.init is None else (yield block.init)
        self.forced = outer
        steps = _reduction_only(realize) & {loop.loop_var for loop in self.path} if block.init is not None else set()
        forced = [test for var, test in mine.items() if var in steps]
        bounds = update_terms(self.sizes, realize, self.path)
        if others := [test for var, test in mine.items() if var not in steps]:
            realize = realize.replace(predicate=op.conjunction([*others, realize.predicate]))
        if block.init is None:
            return realize if body is block.body else realize.replace(block=block.replace(body=body))
        reducing = bindings(realize, reducing=True)
        is_first = op.conjunction(axis.var.equal(axis.range.min) for axis, _ in reducing)
        terms, late = op.conjuncts(realize.predicate), []
        if forced:  # an empty reduction is still initialised, so what bounds it may guard only the update
            late = [term for term in terms if variables(term) & steps and not self._trims_a_split(term)]
            terms = [term for term in terms if not any(term is other for other in late)]
        for at, term in enumerate(terms):  # a bound can also empty the reduction while its loops still run
            starts = {loop.loop_var: loop.min for loop in self.loops if loop.loop_var in variables(term)}
            moving = starts.keys() - {loop.loop_var for loop in self.loops if ir.is_const(loop.extent, 1)}
            if (
                not steps.isdisjoint(starts)
                and moving <= steps
                and not self.context.can_prove(substitute(term, starts))
            ):
                terms[at] = op.any_of(term, op.conjunction(var.equal(start) for var, start in starts.items()))
                late.append(term)
        if bounds := [term for term in terms if any(term is bound for bound in bounds)]:
            terms, late = [term for term in terms if not any(term is bound for bound in bounds)], [*late, *bounds]
        if forced or bounds:  # the loops may run for an output that has no elements
            is_first = op.logical_and(is_first, self.context.simplify(has_points(realize, reducing=False)))
        body = ir.sequence([ir.guarded(is_first, init), ir.guarded(op.conjunction([*forced, *late]), body)])
        return realize.replace(predicate=op.conjunction(terms), block=block.replace(body=body, init=None))


def lower_init(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    """`with T.init(): S` becomes `if every reduce iterator is at its start: S`."""
    if not any(isinstance(stmt, ir.Block) and stmt.init is not None for stmt in statements(func.body)):
        return func
    return func.with_body(_InitLowerer(func)(func.body))
