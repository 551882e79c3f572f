"""The conditions that several primitives share. Each raises a `Refusal`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ir
from treadle.analysis.empty import may_skip_init
from treadle.arith.iter_map import partly_used
from treadle.arith.simplify import Simplifier
from treadle.ir.op import conjuncts
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import find, statements, variables
from treadle.tir.schedule.refusal import Refusal
from treadle.tir.schedule.sref import StmtSRef
from treadle.tir.schedule.state import ScheduleState

SPATIAL, REDUCE = ir.IterVar.DataPar, ir.IterVar.CommReduce


def feeding(realize: ir.BlockRealize, spatial: bool) -> set[ir.Var]:
    """The variables in the bindings of a block's spatial iterators, or of all its others."""
    pairs = zip(realize.block.iter_vars, realize.iter_values)
    return variables(*(value for axis, value in pairs if (axis.iter_type == SPATIAL) == spatial))


def single_steps(block: StmtSRef) -> set[ir.Var]:
    """The loops in just one step of which the block runs: by their extent, or as parts of such a loop."""
    loops = [at.stmt for at in block.loops]
    found = {loop.loop_var for loop in loops if ir.is_const(loop.extent, 1)}
    from_zero = {loop.loop_var for loop in loops if ir.is_const(loop.min, 0)}
    held = [term.a for term in conjuncts(block.node.predicate) if isinstance(term, ir.LT) and ir.is_const(term.b, 1)]
    context = Simplifier()
    for loop in loops if held else ():
        context.enter_loop(loop.loop_var, loop.min, loop.extent)
    for form in map(context.linear, held):
        if not form.const:
            parts = form.variables
            found |= parts if parts <= from_zero and all((form.coefficient(var) or 0) > 0 for var in parts) else set()
    return found


def repeating(state: ScheduleState, block: StmtSRef) -> set[ir.Var]:
    """The loops that run the block again on the same point: no binding uses them, or one of the loops fused in them."""
    loops, node = block.loop_ranges, block.node
    unused = loops.keys() - variables(*node.iter_values) - single_steps(block)
    return unused | partly_used(state.context(block.top), node.iter_values, loops, node.predicate)


def require_pipeline(state: ScheduleState, scope: StmtSRef) -> None:
    if (breaker := state.pipeline_breaker(scope)) is not None:
        raise Refusal(
            "the scope {0} is not a stage pipeline: {1} reads what its producers are not known to have written "
            "in the same iteration, or overwrites what an earlier block reads",
            scope.stmt,
            breaker.stmt,
        )


def _reads_own_output(block: ir.Block) -> bool:
    return any(read.buffer is write.buffer for read in block.reads for write in block.writes)


def reads_other_elements_of_output(block: ir.Block) -> bool:
    pairs = ((read, write) for read in block.reads for write in block.writes if read.buffer is write.buffer)
    return any(not expr_deep_equal(read.region, write.region) for read, write in pairs)


def _has_only(block: ir.Block, *kinds: int) -> bool:
    return all(axis.iter_type in kinds for axis in block.iter_vars)


def is_reducing(block: ir.Block) -> bool:
    """A block of partial results may have an init and no reduce iterator left."""
    return block.init is not None or not _has_only(block, SPATIAL)


def is_complete(state: ScheduleState, block: StmtSRef) -> bool:
    return (
        _has_only(block.stmt, SPATIAL)
        and not _reads_own_output(block.stmt)
        and state.get_block_scope(block.scope).is_sole_writer(block)
    )


def _updates_in_place(block: ir.Block) -> bool:
    """Whether the block's reduce iterators keep to the elements that its spatial ones pick."""
    stored = [index for stmt in statements(block.body) if isinstance(stmt, ir.BufferStore) for index in stmt.indices]
    reducing = {axis.var for axis in block.iter_vars if axis.iter_type == REDUCE}
    return _has_only(block, SPATIAL, REDUCE) and reducing.isdisjoint(variables(*stored, *block.writes))


def is_reduction(state: ScheduleState, block: StmtSRef) -> bool:
    is_sole_writer = state.get_block_scope(block.scope).is_sole_writer(block)
    return block.stmt.init is not None and _updates_in_place(block.stmt) and is_sole_writer and state.is_affine(block)


def require_complete(state: ScheduleState, block: StmtSRef) -> None:
    if not is_complete(state, block):
        raise Refusal(
            "{0} is not a complete block: it must have only spatial iterators, be the only writer of its outputs "
            "and read none of them",
            block.stmt,
        )


def require_reduction(state: ScheduleState, block: StmtSRef) -> None:
    if not is_reduction(state, block):
        raise Refusal(
            "{0} is not a reduction block: it needs an init, affine bindings, only spatial and reduce iterators, "
            "no reduce iterator in a store's index, and to be the only writer of its outputs",
            block.stmt,
        )


def require_affine(state: ScheduleState, block: StmtSRef) -> None:
    if not state.is_affine(block):
        raise Refusal(
            "the bindings of {0} are not affine: they must be independent splits and fusions of its loops", block.stmt
        )


def not_compact(block: StmtSRef) -> Refusal:
    return Refusal("{0} is neither a complete block nor a reduction, so there is no compact dataflow here", block.stmt)


def require_compact(state: ScheduleState, loop: StmtSRef) -> None:
    """Under `loop`, each buffer is written by one block, or by the two halves of one reduction."""
    written: dict[ir.Buffer, list[Any]] = {}
    for block in loop.child_blocks():
        own = block.stmt
        is_update = is_reducing(own) and _updates_in_place(own) and not reads_other_elements_of_output(own)
        if not is_update and (not _has_only(own, SPATIAL) or _reads_own_output(own)):
            raise not_compact(block)
        for access in (access for access in state.accesses(block) if access.is_write):
            earlier = written.setdefault(access.buffer, [])  # type: ignore[arg-type]
            if earlier and not (
                is_update and own.init is None and len(earlier) == 1 and _same_box(state, loop, access, earlier[0])
            ):
                raise not_compact(block)
            earlier.append(access)


def require_init_runs(context: Simplifier, realize: ir.BlockRealize, loops: Sequence[ir.For]) -> None:
    if may_skip_init(context, realize, loops):
        raise Refusal(
            "a loop of {0} feeds a spatial iterator and has no steps if the reduction is empty, so what it writes "
            "is not known; write separate loops, and join them with fuse",
            realize.block,
        )


def _same_box(state: ScheduleState, loop: StmtSRef, a: Any, b: Any) -> bool:
    context, fixed = state.context(loop, inside=True), len(loop.loops) + 1
    first, second = ([end and end.key for interval in x.touched(context, fixed) for end in interval] for x in (a, b))
    return first == second


def combining_step(block: ir.Block) -> tuple[ir.BufferStore, ir.Expr] | None:
    """For a body `out = out op term`, with an operation that allows any order: the store and the term."""
    store = block.body
    while isinstance(store, ir.IfThenElse) and store.else_case is None and not _loads(store.condition, block):
        store = store.then_case
    if not isinstance(store, ir.BufferStore) or not (
        isinstance(store.value, ir.Add | ir.Mul | ir.Min | ir.Max | ir.And | ir.Or)
        or any(ir.is_call(store.value, f"tir.bitwise_{name}") for name in ("and", "or", "xor"))
    ):
        return None
    for running, term in (store.value.children(), store.value.children()[::-1]):
        if expr_deep_equal(running, ir.BufferLoad(store.buffer, store.indices)) and not _loads(term, block):
            return store, term
    return None


def _loads(x: ir.Expr, block: ir.Block) -> bool:
    """Whether `x` reads an output of the block."""
    return any(load.buffer is region.buffer for load in find(x, ir.BufferLoad) for region in block.writes)
