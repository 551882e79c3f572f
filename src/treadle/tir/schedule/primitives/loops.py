"""Splitting, fusing and reordering loops."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.analysis.empty import bindings, has_points
from treadle.arith.iter_map import detect_affine
from treadle.arith.simplify import Simplifier
from treadle.ir import op
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import contains, is_pure, rebuilt, rewrite, substitute, variables
from treadle.tir.schedule.edits import nested
from treadle.tir.schedule.refusal import Refusal
from treadle.tir.schedule.requirements import (
    REDUCE,
    SPATIAL,
    combining_step,
    feeding,
    reads_other_elements_of_output,
    repeating,
    require_affine,
    require_pipeline,
)
from treadle.tir.schedule.sref import StmtSRef
from treadle.tir.schedule.state import ScheduleState


def _require_plain(loop: ir.For, context: Simplifier) -> None:
    if loop.annotations or loop.thread_binding is not None:
        raise Refusal("{0} has an annotation or a thread binding, which its parts could not inherit", loop)
    if not context.equal(loop.min, ir.ZERO):
        raise Refusal("{0} does not start at 0", loop)


def _guarded(stmt: Any, condition: ir.Expr) -> ir.Stmt:
    """`stmt`, with the condition joined to the predicate of each nearest block."""
    if isinstance(stmt, ir.BlockRealize):
        return stmt.replace(predicate=op.logical_and(stmt.predicate, condition))
    if isinstance(stmt, ir.SeqStmt) or (isinstance(stmt, ir.For) and is_pure(stmt.range)):
        return rebuilt(
            stmt, [_guarded(child, condition) if isinstance(child, ir.Stmt) else child for child in stmt.children()]
        )
    return ir.IfThenElse(condition, stmt)


def _with_unit_loops(value: ir.Expr) -> ir.Expr:
    """A binding as a flat sum, if it is a sum. No ranges are known here, so no loop vanishes."""
    return value if contains(value, ir.FloorDiv, ir.FloorMod) else Simplifier().linear(value).to_expr(value.dtype)


def _normalised(stmt: Any, context: Simplifier, loops: Mapping[ir.Var, ir.Range], keep_units: bool) -> ir.Stmt:
    """`stmt`, with the bindings of the nearest blocks that have iterators in their normal form."""
    if isinstance(stmt, ir.BlockRealize) and stmt.iter_values:
        found = detect_affine(context, stmt.iter_values, loops, stmt.predicate)
        if found is None:
            return stmt
        units = {var for var, dom in loops.items() if keep_units and ir.is_const(dom.extent, 1)}
        pairs = zip(found, stmt.iter_values)
        return stmt.replace(
            iter_values=[
                _with_unit_loops(v) if units and units & variables(v) else a.to_expr(v.dtype) for a, v in pairs
            ]
        )
    if isinstance(stmt, ir.For):
        loops = {**loops, stmt.loop_var: stmt.range}
    return rebuilt(
        stmt,
        [
            _normalised(child, context, loops, keep_units) if isinstance(child, ir.Stmt) else child
            for child in stmt.children()
        ],
    )


def _replace_nest(state: ScheduleState, old: StmtSRef, new: ir.Stmt, keep_units: bool) -> None:
    nest = _normalised(new, state.context(old.top), old.loop_ranges, keep_units)
    state.edit(old, {id(old.stmt): lambda _: nest})


def _loop_of(state: ScheduleState, near: str, var: ir.Var) -> StmtSRef:
    return next(sref for sref in state.srefs[near] if getattr(sref.stmt, "loop_var", None) is var)


def split(
    state: ScheduleState, sref: StmtSRef, factors: Sequence[ir.Expr | None], keep_units: bool = False
) -> list[StmtSRef]:
    loop, context = sref.stmt, state.context(sref)
    _require_plain(loop, context)
    dtype, given = loop.loop_var.dtype, [factor for factor in factors if factor is not None]
    if len(factors) - len(given) > 1 or not factors:
        raise Refusal("the factors for {0} may leave out one, as None, but no more", loop)
    if any(factor.dtype not in ("int32", "int64") or context.can_prove(factor < 1) for factor in given):
        raise Refusal(
            f"the factors for {{0}} must be positive integers, got {given}; write None for the one to infer", loop
        )
    size = math.prod(abs(factor.value) for factor in given if isinstance(factor, ir.IntImm))
    if size >= 2**31 and dtype == "int32":
        raise Refusal(f"the factors for {{0}} multiply to {size}, which its int32 variable cannot hold", loop)
    if isinstance(loop.extent, ir.IntImm) and loop.extent.value + size > 2**31:  # the tail's guard would overflow
        dtype = "int64"
    product = math.prod((factor.astype(dtype) for factor in given), start=ir.const(1, dtype))
    if len(given) == len(factors) and not context.can_prove(product >= loop.extent):
        raise Refusal(f"the factors multiply to {product!r}, which is not known to reach the extent of {{0}}", loop)
    extents = [
        context.simplify((loop.extent + product - 1) // product) if f is None else f.astype(dtype) for f in factors
    ]
    counters = [ir.Var(f"{loop.loop_var.name}_{at}", dtype) for at in range(len(factors))]
    value: ir.Expr = counters[0]
    for var, extent in zip(counters[1:], extents[1:]):
        value = value * extent + var
    body = substitute(loop.body, {loop.loop_var: value.astype(loop.loop_var.dtype)})
    with context.scope():
        for var, extent in zip(counters, extents):
            context.enter_loop(var, ir.ZERO, extent)
        body = body if context.can_prove(value < loop.extent) else _guarded(body, value < loop.extent)
    _replace_nest(state, sref, nested(list(zip(counters, extents)), body), keep_units)
    return [_loop_of(state, sref.func_name, var) for var in counters]


def _multiplied(x: ir.Expr) -> list[ir.Expr]:
    return [*_multiplied(x.a), *_multiplied(x.b)] if type(x) is ir.Mul else [x]


def _vanishing(context: Simplifier, srefs: Sequence[StmtSRef]) -> list[ir.Expr]:
    """The factors of reduce loops' extents that, being zero, would make the fused loop skip an init."""
    found = []
    for block in (at for at in srefs[-1].child_blocks() if at.stmt.init is not None):
        steps = feeding(block.node, spatial=False) - feeding(block.node, spatial=True)
        extents = [at.stmt.extent for at in srefs if at.stmt.loop_var in steps]
        with context.given(has_points(block.node, reducing=False)):
            parts = (part for extent in extents if len(extents) < len(srefs) for part in _multiplied(extent))
            found += [part for part in parts if not context.can_prove(part > 0)]
    return found


def _never_empty(loops: Sequence[ir.For], sizes: Sequence[ir.Expr]) -> list[ir.For]:
    """The nest with `max(n, 1)` for each of `sizes` in its extents and strides, and its blocks under `0 < n`."""

    def padded(x: Any) -> Any:
        if type(x) is ir.Mul:
            return rebuilt(x, list(map(padded, x.children())))
        return op.maximum(x, 1) if any(expr_deep_equal(x, size) for size in sizes) else x

    def step(x: Any) -> Any:
        return rebuilt(x, [x.a, padded(x.b)]) if type(x) in (ir.FloorDiv, ir.FloorMod, ir.Mul) else x

    def rebound(x: Any) -> Any:
        if type(x) is not ir.BlockRealize:
            return x
        return rebuilt(x, [part if part is x.block else rewrite(part, step) for part in x.children()])

    body = rewrite(loops[-1].body, rebound)
    for size in sizes:
        body = _guarded(body, ir.LT(ir.const(0, size.dtype), size))
    return [loop.replace(extent=padded(loop.extent), body=body) for loop in loops]


def _one_negative(context: Simplifier, loops: Sequence[ir.For]) -> list[ir.For]:
    """The nest with at most one extent that may be negative: the product of two would not be empty."""
    doubtful = [loop for loop in loops if not context.can_prove(loop.extent >= 0)][:-1]
    return [
        loop.replace(extent=context.simplify(op.maximum(loop.extent, 0))) if any(loop is x for x in doubtful) else loop
        for loop in loops
    ]


def fuse(state: ScheduleState, srefs: Sequence[StmtSRef], keep_units: bool = False) -> StmtSRef:
    loops, context = [sref.stmt for sref in srefs], state.context(srefs[0])
    for at, loop in enumerate(loops):
        if at and loops[at - 1].body is not loop:
            raise Refusal(
                "{0} and {1} cannot be fused: the second must be the whole body of the first", loops[at - 1], loop
            )
        _require_plain(loop, context)
        if variables(loop.extent) & {outer.loop_var for outer in loops[:at]}:
            raise Refusal("the extent of {0} depends on a loop that it is to be fused with", loop)
    if sizes := _vanishing(context, srefs):
        loops = _never_empty(loops, sizes)
    loops = _one_negative(context, loops)
    size = math.prod(loop.extent.value for loop in loops if isinstance(loop.extent, ir.IntImm))
    dtype = "int64" if size >= 2**31 or any(loop.loop_var.dtype == "int64" for loop in loops) else "int32"
    fused = ir.Var("_".join(loop.loop_var.name for loop in loops) + "_fused", dtype)
    values, rest = {}, fused.asobject()
    for loop in reversed(loops):
        extent = ir.ONE if ir.is_const(loop.extent, 0) else loop.extent
        is_top = loop is loops[0] and not all(isinstance(x.extent, ir.IntImm) for x in loops)
        values[loop.loop_var], rest = (rest if is_top else rest % extent).astype(loop.loop_var.dtype), rest // extent
    total = context.simplify(functools.reduce(op.multiply, (loop.extent.astype(dtype) for loop in loops)))
    if keep_units and ir.is_const(total, 1):
        values[loops[0].loop_var] = fused.astype(loops[0].loop_var.dtype)
    _replace_nest(state, srefs[0], nested([(fused, total)], substitute(loops[-1].body, values)), keep_units)
    return _loop_of(state, srefs[0].func_name, fused)


def _require_free_order(state: ScheduleState, old: Sequence[StmtSRef], new: Sequence[StmtSRef]) -> None:
    blocks = old[-1].child_blocks()
    for block in (block for block in blocks if block.stmt.iter_vars):
        if any(axis.iter_type not in (SPATIAL, REDUCE) for axis in block.stmt.iter_vars):
            raise Refusal("{0} has an iterator that is neither spatial nor reduce, so its order matters", block.stmt)
        require_affine(state, block)
        if reads_other_elements_of_output(block.stmt):
            raise Refusal("{0} reads other elements of what it writes, so its order matters", block.stmt)
        reducing = feeding(block.node, spatial=False)
        before, after = ([at for at in order if at.stmt.loop_var in reducing] for order in (old, new))
        if before != after and combining_step(block.stmt) is None:
            raise Refusal(
                "the reduction of {0} is not known to commute, so its reduce loops must keep their order", block.stmt
            )
        for _, value in bindings(block.node, reducing=True) if block.stmt.init is not None else ():
            mixed = variables(value) & feeding(block.node, spatial=True)
            if [at for at in old if at.stmt.loop_var in mixed] != [at for at in new if at.stmt.loop_var in mixed]:
                raise Refusal(
                    "these loops are parts of a spatial and a reduce loop of {0} that were fused, so its init would "
                    "no longer come first; reorder before fusing, or call decompose_reduction",
                    block.stmt,
                )
        # A loop that no binding uses repeats the block. Inside its reduction, that would repeat single steps.
        again = repeating(state, block) if before else set()
        idle = [at for at in old if at.stmt.loop_var in again]
        if any((old.index(a) < old.index(b)) != (new.index(a) < new.index(b)) for a in idle for b in before):
            raise Refusal("a loop that only repeats {0} cannot change places with its reduce loops", block.stmt)
    if len(blocks) > 1 and any(
        edge.src in blocks for block in blocks for edge in state.get_block_scope(block.scope).get_deps_by_dst(block)
    ):
        require_pipeline(state, blocks[0].scope)


def reorder(state: ScheduleState, srefs: Sequence[StmtSRef]) -> None:
    if len(srefs) < 2:
        return
    if twice := [sref for sref in srefs if srefs.count(sref) > 1]:
        raise Refusal("{0} is listed more than once", twice[0].stmt)
    innermost = max(srefs, key=lambda sref: len(sref.loops))
    path = [*innermost.loops, innermost]
    if strays := [sref for sref in srefs if sref not in path]:
        raise Refusal(
            "{0} and {1} are not in one chain of loops: their scopes or branches differ", strays[0].stmt, innermost.stmt
        )
    old = path[min(map(path.index, srefs)) :]
    for outer, inner in zip(old, old[1:]):
        if outer.stmt.body is not inner.stmt:
            raise Refusal("the loops are not a chain: the body of {0} holds more than the next loop", outer.stmt)
    listed = iter(srefs)
    new = [next(listed) if at in srefs else at for at in old]
    _require_free_order(state, old, new)
    body = innermost.stmt.body
    for at, sref in reversed(list(enumerate(new))):
        if variables(sref.stmt.range) & {inner.stmt.loop_var for inner in new[at:]}:
            raise Refusal("the bounds of {0} use a loop that would be inside it", sref.stmt)
        body = sref.stmt.replace(body=body)
    state.edit(old[0], {id(old[0].stmt): lambda _: body})


def add_unit_loop(state: ScheduleState, sref: StmtSRef) -> StmtSRef:
    if sref.parent is None:
        raise Refusal("no loop can be put around the root {0}", sref.stmt)
    unit = ir.Var("u", "int32")
    state.edit(sref, {id(sref.node): lambda node: nested([(unit, ir.ONE)], node)})
    return _loop_of(state, sref.func_name, unit)
