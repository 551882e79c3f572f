"""Gives each thread of a reduction block a partial result of its own, as stage schedules do when translated.

for k0, k1 in threadIdx.x:                 for k1 in threadIdx.x:
  with block:                      ->        acc = 0
    init: B[i] = 0                           for k0: acc += A[i, k]
    B[i] += A[i, k]                          acc = the sum of all threads' acc
                                             if k1 == 0: B[i] = 0 + acc
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle import ir
from treadle.analysis.access import Place, places
from treadle.analysis.block_regions import with_inferred_regions
from treadle.analysis.threads import all_reduce, is_thread, thread_tag
from treadle.errors import ScheduleError
from treadle.ir import op
from treadle.ir.intrinsics import extreme
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import find, rewrite_statements, statements, substitute, variables

_IDENTITIES: dict[type, Callable[[str], ir.Expr]] = {
    ir.Add: lambda dtype: ir.const(0, dtype),
    ir.Mul: lambda dtype: ir.const(1, dtype),
    ir.Min: lambda dtype: ir.const(float("inf"), dtype) if "float" in dtype else extreme(dtype, 1),
    ir.Max: lambda dtype: ir.const(-float("inf"), dtype) if "float" in dtype else extreme(dtype, -1),
    ir.And: lambda dtype: ir.TRUE,
    ir.Or: lambda dtype: ir.const(0, dtype),
}


def _refusal(block: ir.Block, reason: str) -> ScheduleError:
    return ScheduleError(f"block {block.name_hint}: its reduction is bound to threads, so {reason}")


def _steps(block: ir.Block) -> tuple[ir.Expr, list[tuple[Any, ir.Expr]]]:
    """For a body of stores `out = out op term`: the condition that they are under, and each with its term."""
    body, conditions, found = block.body, [], []
    while type(body) is ir.IfThenElse and body.else_case is None:
        conditions.append(body.condition)
        body = body.then_case
    stores: list[Any] = ir.stmt_list(body)
    for store in stores:
        if type(store) is ir.BufferStore and type(store.value) in _IDENTITIES:
            running, pair = ir.BufferLoad(store.buffer, store.indices), store.value.children()
            found += [(store, term) for own, term in (pair, pair[::-1]) if expr_deep_equal(own, running)][:1]
    outputs = {store.buffer for store, _ in found}
    read = {load.buffer for x in (*conditions, *(term for _, term in found)) for load in find(x, ir.BufferLoad)}
    if len(outputs) != len(stores) or outputs & read or block.match_buffers or block.alloc_buffers:
        raise _refusal(block, "its body must combine each output with a term by +, *, min, max, and or or")
    return op.conjunction(conditions), found


def _start(block: ir.Block, store: ir.BufferStore) -> ir.Expr:
    """The value that the total is combined with."""
    if block.init is None:
        return ir.BufferLoad(store.buffer, store.indices)
    inits: list[Any] = ir.stmt_list(block.init)
    own = [init for init in inits if type(init) is ir.BufferStore and init.buffer is store.buffer]
    if len(inits) != len(_steps(block)[1]) or len(own) != 1 or not expr_deep_equal(own[0].indices, store.indices):
        raise _refusal(block, "its init must only store a first value in each output")
    return own[0].value


def _block(name: str, body: ir.Stmt, predicate: ir.Expr = ir.TRUE) -> ir.Stmt:
    return ir.BlockRealize((), predicate, with_inferred_regions(ir.Block((), (), (), name, body)))


def _split(realize: ir.BlockRealize, loops: list[ir.For], spatial: set[ir.Var]) -> ir.Stmt:
    """The new nest for `loops`, which are the outermost reduction loop of the block and those inside it."""
    block, name = realize.block, realize.block.name_hint
    if mixed := [loop.loop_var.name for loop in loops if loop.loop_var in spatial and not ir.is_const(loop.extent, 1)]:
        raise _refusal(block, f"the spatial loop {mixed[0]} must be outside the reduction's loops; reorder them")
    threads: list[Any] = [loop for loop in loops if is_thread(thread_tag(loop))]
    tags = {thread_tag(loop): loop.extent for loop in threads}
    if len(tags) != sum(bool(thread_tag(loop)) for loop in loops) or variables(*tags.values()):
        raise _refusal(block, "its bound loops need constant extents, and each another threadIdx")
    condition, steps = _steps(block)
    own = [ir.decl_buffer([1], store.buffer.dtype, f"{store.buffer.name}.acc", scope="local") for store, _ in steps]
    lhs, rhs = ([ir.Var(side, buffer.dtype) for buffer in own] for side in "xy")
    kinds = [type(store.value) for store, _ in steps]
    identities = [_IDENTITIES[kind](buffer.dtype) for kind, buffer in zip(kinds, own)]
    reducer = ir.CommReducer(lhs, rhs, [kind(x, y) for kind, x, y in zip(kinds, lhs, rhs)], identities)

    clears, updates, stores = [], [], []
    for buffer, kind, identity, (store, term) in zip(own, kinds, identities, steps):
        running = ir.BufferLoad(buffer, [ir.ZERO])
        clears.append(ir.BufferStore(buffer, identity, [ir.ZERO]))
        updates.append(ir.BufferStore(buffer, kind(running, term), [ir.ZERO]))
        is_first = op.conjunction(x.loop_var.equal(x.min) for x in threads if store.buffer.scope() != "local")
        stores.append(ir.guarded(is_first, store.replace(value=kind(_start(block, store), running))))
    values = {var: value.astype(var.dtype) for var, value in realize.bindings.items()}
    update = _block(name, substitute(ir.guarded(condition, ir.sequence(updates)), values), realize.predicate)
    edits: dict[int, Any] = {id(realize): lambda _: update} | {id(loop): lambda x: x.body for loop in threads}
    first = {loop.loop_var: loop.min for loop in loops}
    steps_of = {loop.loop_var for loop in loops} - spatial
    in_range = op.conjunction(x for x in op.conjuncts(realize.predicate) if variables(x).isdisjoint(steps_of))
    at_first = {var: substitute(value, first) for var, value in values.items()}
    parts = [
        _block(f"{name}.init", ir.sequence(clears)),
        rewrite_statements(loops[0], edits),
        all_reduce(name, reducer, own, tags),
        _block(f"{name}.store", substitute(ir.sequence(stores), at_first), substitute(in_range, first)),
    ]
    body: ir.Stmt = ir.scope_block(f"{name}.threads", ir.sequence(parts), own)
    for loop in reversed(threads):
        body = loop.replace(body=body)
    return body


def _next_nest(body: ir.Stmt) -> tuple[ir.For, ir.Stmt] | None:
    for stmt, place in places(body, Place(), into_blocks=True):
        if type(stmt) is not ir.BlockRealize or not stmt.block.iter_vars:
            continue
        pairs = [(axis.iter_type, place.resolved(x)) for axis, x in zip(stmt.block.iter_vars, stmt.iter_values)]
        reducing = variables(*(value for kind, value in pairs if kind == ir.IterVar.CommReduce))
        spatial = variables(*(value for kind, value in pairs if kind != ir.IterVar.CommReduce))
        feeding = [at for at, loop in enumerate(place.loops) if loop.loop_var in reducing]
        if not any(thread_tag(place.loops[at]) for at in feeding):
            continue
        loops = list(place.loops[feeding[0] :])
        if not all(is_thread(thread_tag(place.loops[at]) or "threadIdx.") for at in feeding):
            raise _refusal(stmt.block, "they must be threadIdx; make other loops spatial with rfactor")
        if not any(part is stmt for part in statements(loops[0], lambda part: type(part) in (ir.For, ir.SeqStmt))):
            raise _refusal(stmt.block, "only loops may stand between those of the reduction and the block")
        if any(loop.loop_var not in reducing | spatial and not ir.is_const(loop.extent, 1) for loop in loops):
            raise _refusal(stmt.block, "every loop inside the reduction's first must feed the reduction")
        return loops[0], _split(stmt, loops, spatial)
    return None


def with_partial_results(body: ir.Stmt) -> ir.Stmt:
    while (found := _next_nest(body)) is not None:
        body = rewrite_statements(body, {id(found[0]): lambda _, nest=found[1]: nest})
    return body
