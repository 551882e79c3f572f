"""Fetches the shared tiles of a pipelined loop ahead of their use, into a ring of n copies.

    for k in pipeline(m, n):            for p in range(n - 1): fetch(p) into S[p]; commit
      fetch(k) into S             ->    for k in range(m):
      use(S)                              wait for all but n - 2 commits; barrier
                                          if k + n - 1 < m: fetch(k + n - 1) into S[(k + n - 1) % n]
                                          commit; use(S[k % n])

Expects shared memory at the top of each launch, and copies at their final width. The copy that a step refills was last
read in the step before, so the one barrier orders both hazards. Plain copies are asynchronous where the GPU has that.
Any other fetch loads into registers before `use` and stores after it. A fetch moves only if nothing that it reads
changes in the loop, and its tile carries nothing between steps and is used nowhere else, so no result changes. A loop
with no such fetch stays as it is.
"""

from __future__ import annotations

import math
from typing import Any

from treadle import ir
from treadle.analysis.region import guarded_loads
from treadle.errors import ScheduleError
from treadle.ir import ForKind, op
from treadle.ir.dtype import info
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import contains, find, is_pure, pre_order, replace_nodes, statements, substitute, variables
from treadle.lowering.gpu import forms
from treadle.lowering.gpu.shared import FRESH
from treadle.lowering.memory import pointers_in
from treadle.lowering.options import Options

#: On a loop: the buffers whose accesses inside it are ordered already.
RINGS = "treadle.rings"
FIRST_WITH_ASYNC_COPIES = 80
#: A load that would hold more of a thread's registers than this is not made early.
MAX_STAGED_BYTES = 512


def _parts(stmt: Any, arrays: list[ir.Allocate]) -> list[ir.Stmt]:
    """The statements directly in a loop. What it allocates is put in `arrays`."""
    if type(stmt) is ir.SeqStmt:
        return [part for child in stmt.seq for part in _parts(child, arrays)]
    if type(stmt) is ir.Allocate:
        arrays.append(stmt)
        return _parts(stmt.body, arrays)
    if type(stmt) is ir.IfThenElse and stmt.else_case is None and is_pure(stmt.condition):
        return [ir.guarded(stmt.condition, part) for part in _parts(stmt.then_case, arrays)]
    return [stmt]


def _only_moves_data(stmt: ir.Stmt) -> bool:
    return not forms.handed_on(stmt) and all(call.op.name in forms.WITHOUT_EFFECT for call in find(stmt, ir.Call))


def _fetches(parts: list[ir.Stmt], outside: set[ir.Var]) -> list[int]:
    """The positions of the statements that fill shared tiles, and of those that prepare values only for them."""
    reads = [forms.loaded(part) | forms.handed_on(part) for part in parts]
    writes = [forms.stored(part) | forms.handed_on(part) for part in parts]
    chosen = {at for at, part in enumerate(parts) if _only_moves_data(part) and writes[at].isdisjoint(outside)}

    def may_move(at: int) -> bool:
        for other in range(len(parts)):
            shared = set(filter(forms.is_shared, writes[at]))
            if other in chosen:
                is_tied = shared & reads[other] or (other != at and shared & writes[other])
            else:
                early = writes[at] - shared if other > at else writes[at]
                is_tied = writes[other] & (reads[at] | writes[at]) or early & reads[other]
            if is_tied:
                return False
        return not any(map(forms.is_global, writes[at]))

    # A statement that reads a tile is a use of it, whatever else it does.
    tiles = {var for written in writes for var in written if forms.is_shared(var)}
    chosen = {at for at in chosen if reads[at].isdisjoint(tiles)}
    while stuck := {at for at in chosen if not may_move(at)}:
        chosen -= stuck
    return sorted(chosen)


def _partly_refilled(loop: ir.For) -> set[ir.Var]:
    """The tiles of which different steps may write different elements, so that a step could rely on an earlier one."""
    found: set[ir.Var] = set()
    for stmt in statements(loop.body):
        steering = [stmt.index] if type(stmt) is ir.Store else forms.own_expressions(stmt)
        if loop.loop_var in variables(*steering) or not all(map(is_pure, steering)):
            found.update(filter(forms.is_shared, forms.stored(stmt)))
    return found


def _is_zero(fill: Any) -> bool:
    value = fill.value if type(fill) is ir.Broadcast else fill
    return isinstance(value, ir.IntImm | ir.FloatImm) and value.value == 0 and math.copysign(1, value.value) > 0


def _holds(pointer: ir.Var, dtype: str) -> bool:
    kind = pointer.type_annotation
    return isinstance(kind, ir.PointerType) and kind.element_type.dtype == info(dtype).scalar


def _async_copy(store: Any, condition: ir.Expr) -> ir.Stmt | None:
    load = store.value if type(store) is ir.Store else None
    if type(load) is not ir.Load or not forms.is_global(load.buffer_var) or forms.bytes_of(load.dtype) < 4:
        return None
    if not (_holds(load.buffer_var, load.dtype) and _holds(store.buffer_var, load.dtype)):
        return None
    if condition is not ir.TRUE and not is_pure(load.index):  # the address is worked out either way
        return None
    places = (store.buffer_var, forms.first_lane(store.index), load.buffer_var, forms.first_lane(load.index))
    return forms.effect("cp_async", *places, forms.bytes_of(load.dtype), condition)


def _asynchronous(stmt: Any) -> ir.Stmt:
    """A fetch with as many of its stores asynchronous as can be."""
    if type(stmt) is ir.Store:
        if (copy := forms.as_copy(stmt.value)) is None:
            return stmt
        moved = stmt.replace(value=copy.load)
        if (plain := _async_copy(moved, ir.TRUE)) is None or copy.fill is None:
            return plain or stmt
        return _asynchronous(ir.IfThenElse(copy.condition, moved, stmt.replace(value=copy.fill)))
    if type(stmt) is ir.IfThenElse and type(fill := stmt.else_case) is ir.Store and _is_zero(fill.value):
        then = stmt.then_case
        if type(then) is ir.Store and then.buffer_var is fill.buffer_var and expr_deep_equal(then.index, fill.index):
            if (padded := _async_copy(then, stmt.condition)) is not None:
                return padded
    return forms.map_statements(stmt, _asynchronous)


def _staged(stmt: Any, loops: list[ir.For], arrays: list[ir.Allocate]) -> tuple[ir.Stmt, ir.Stmt]:
    """A fetch as its loads from device memory into registers, and the rest."""
    if type(stmt) is ir.Store:
        return _staged_store(stmt, loops, arrays)
    is_counted = type(stmt) is ir.For and isinstance(stmt.extent, ir.IntImm)
    is_open = is_counted or type(stmt) in (ir.SeqStmt, ir.IfThenElse, ir.Allocate)
    if not is_open or not all(map(is_pure, forms.own_expressions(stmt))):
        return ir.NO_OP, stmt
    if is_counted:
        early, late = _staged(stmt.body, [*loops, stmt], arrays)
        loop = stmt.replace(kind=ForKind.UNROLLED)
        return (early, stmt) if ir.is_no_op(early) else (loop.replace(body=early), loop.replace(body=late))
    halves = {id(child): _staged(child, loops, arrays) for child in stmt.statements()}
    early, late = (forms.map_statements(stmt, lambda child, at=at: halves[id(child)][at]) for at in (0, 1))  # type: ignore[misc]
    if all(ir.is_no_op(half) for half, _ in halves.values()):
        return ir.NO_OP, stmt
    return (halves[id(stmt.body)][0] if type(stmt) is ir.Allocate else early), late


def _staged_store(store: ir.Store, loops: list[ir.For], arrays: list[ir.Allocate]) -> tuple[ir.Stmt, ir.Stmt]:
    cases: dict[int, tuple[ir.Load, list[ir.Expr]]] = {}
    for load, conditions in guarded_loads(store.value) if not contains(store, ir.Let) else ():
        cases.setdefault(id(load), (load, []))[1].append(op.conjunction(conditions))
    position: Any = ir.const(0, "int64")
    for loop in loops:
        position = position * loop.extent + (loop.loop_var - loop.min)
    early, swaps, count = [], dict[int, ir.Node](), math.prod(map(forms.steps_of, loops))
    for load, ways in cases.values():
        wanted, kind = op.any_of(*ways), info(load.dtype)
        is_device = all(map(forms.is_global, forms.loaded(load) | forms.loaded(wanted)))
        if is_device and count * forms.bytes_of(load.dtype) <= MAX_STAGED_BYTES:
            arrays.append(held := forms.private_array(f"{load.buffer_var.name}.next", kind.scalar, count * kind.lanes))
            index = position if kind.lanes == 1 else ir.Ramp(position * kind.lanes, ir.ONE, kind.lanes)
            early.append(ir.guarded(wanted, ir.Store(held.buffer_var, load, index)))
            swaps[id(load)] = ir.Load(load.dtype, held.buffer_var, index)
    return ir.sequence(early), store.replace(value=replace_nodes(store.value, swaps))


class _Kernel:
    def __init__(self, body: ir.Stmt, has_async: bool) -> None:
        self.body, self.has_async = body, has_async
        self.shared = {
            stmt.buffer_var: stmt
            for stmt in statements(body)
            if type(stmt) is ir.Allocate and forms.is_shared(stmt.buffer_var)
        }
        self.ring_sizes: dict[ir.Var, int] = {}

    def _used_outside(self, loop: ir.For) -> set[ir.Var]:
        around = (stmt for stmt in statements(self.body, lambda stmt: stmt is not loop) if stmt is not loop)
        found = (
            getattr(x, "buffer_var", x) for s in around for root in forms.own_expressions(s) for x in pre_order(root)
        )
        stores = (s.buffer_var for s in statements(self.body, lambda stmt: stmt is not loop) if type(s) is ir.Store)
        return {var for var in (*found, *stores) if isinstance(var, ir.Var)}

    def _ring(self, tile: ir.Var, copies: int) -> int:
        """Make room for the copies, and give the distance between them."""
        unit = forms.VECTOR_BYTES // forms.bytes_of(self.shared[tile].dtype)
        size = -(-forms.size_of(self.shared[tile]) // unit) * unit
        self.ring_sizes[tile] = size * copies
        return size

    def _pipelined(self, loop: ir.For, copies: int, outside: set[ir.Var]) -> ir.Stmt:
        var, arrays = loop.loop_var, list[ir.Allocate]()
        parts = _parts(loop.body, arrays)
        carried = _partly_refilled(loop).difference(loop.annotations.get(FRESH, ()))
        chosen = _fetches(parts, outside | carried)
        tiles = [tile for tile in self.shared if any(tile in forms.stored(parts[at]) for at in chosen)]
        if not tiles:
            return loop
        slots = {tile: op.floormod(var - loop.min, copies) * self._ring(tile, copies) for tile in tiles}
        parts = [forms.shifted(part, slots) for part in parts]
        issued, plain = [], []
        for part in (parts[at] for at in chosen):
            is_direct = self.has_async and not any(map(forms.is_private, pointers_in(part)))
            if is_direct and contains(made := _asynchronous(part), ir.Evaluate):
                issued.append(made)
            else:
                plain.append(part)
        halves = [_staged(part, [], arrays) for part in plain]
        commit, wait = (
            ([forms.effect("cp_async_commit")], [forms.effect("cp_async_wait", copies - 2)]) if issued else ([], [])
        )

        def for_step(step: ir.Expr, fetches: list[ir.Stmt]) -> ir.Stmt:
            return ir.guarded(step < loop.min + loop.extent, substitute(ir.sequence(fetches), {var: step}))

        first, ahead, notes = var.fresh(f"{var.name}.first"), var + (copies - 1), {RINGS: tiles}
        opening = ir.sequence([for_step(loop.min + first, [*issued, *plain]), *commit])
        start = for_step(ahead, [*(early for early, _ in halves), *issued])
        uses = [part for at, part in enumerate(parts) if at not in chosen]
        body = [*wait, forms.BARRIER, start, *commit, *uses, for_step(ahead, [late for _, late in halves])]
        whole = [
            ir.For(first, 0, copies - 1, ForKind.UNROLLED, opening, None, notes),
            loop.replace(body=ir.sequence(body), annotations=notes),
        ]
        return forms.closed(list({array.buffer_var: array for array in arrays}.values()), ir.sequence(whole))

    def __call__(self, stmt: Any) -> ir.Stmt:
        new: Any = forms.map_statements(stmt, self)
        if type(stmt) is ir.Allocate and stmt.buffer_var in self.ring_sizes:
            return new.replace(extents=[self.ring_sizes[stmt.buffer_var]])
        if type(stmt) is not ir.For or "pipeline" not in stmt.annotations:
            return new
        copies = stmt.annotations["pipeline"]
        if not isinstance(copies, ir.IntImm) or copies.value < 2:
            raise ScheduleError(f"the pipeline of loop {stmt.loop_var.name} needs 2 or more buffers, got {copies!r}")
        return self._pipelined(new, copies.value, self._used_outside(stmt))


def fetch_ahead(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    has_async = options.gpu is not None and options.gpu.version >= FIRST_WITH_ASYNC_COPIES
    return forms.map_kernels(func, lambda loops, body: _Kernel(body, has_async)(body))
