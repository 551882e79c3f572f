"""Does strided vector accesses by contiguous ones and shuffles, in place of a lane at a time.

    C[ramp(o, 64, 8)] = a; C[ramp(o + 1, 64, 8)] = b; ...    ->    transpose a, b, c, d; C[ramp(o, 1, 4)] = ...; ...
    A[ramp(o, 2, 8)]                                         ->    shuffle(A[ramp(o, 1, 8)], A[ramp(o + 7, 1, 8)])

Expects unrolled code. Accesses at neighbouring offsets in one run of stores form a tile, which is transposed
in registers. That moves loads up and stores down, so it is done only where the run's accesses are known apart.
A short stride reads the elements between its lanes too, and never any outside them.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from treadle import ir
from treadle.analysis.masks import leading_lanes
from treadle.analysis.region import guarded_loads
from treadle.arith.simplify import Simplifier
from treadle.ir.dtype import info, with_lanes
from treadle.ir.intrinsics import PURE
from treadle.ir.traverse import is_pure, post_order, pre_order, replace_nodes, rewrite, rewrite_statements, statements
from treadle.lowering.options import Options

#: Interleaving is cheap within this many bytes; across them, only whole groups move cheaply.
GROUP_BYTES = 16
MAX_SHORT_STRIDE = 4

#: A name and its value, or None and a store.
Step = tuple[ir.Var | None, Any]


def _picked(vectors: Sequence[ir.Expr], lanes: Any) -> ir.Expr:
    return ir.Shuffle(vectors, list(lanes))


def _joined(parts: Sequence[ir.Expr]) -> ir.Expr:
    """A power of two of like vectors, end to end."""
    while len(parts) > 1:
        parts = [_picked(pair, range(2 * info(pair[0].dtype).lanes)) for pair in zip(parts[::2], parts[1::2])]
    return parts[0]


def _held(steps: list[Step], value: ir.Expr) -> ir.Expr:
    steps.append((var := ir.Var("row", value.dtype), value))
    return var


def _transposed(steps: list[Step], rows: Sequence[ir.Expr]) -> Sequence[ir.Expr]:
    """Transpose each square of lanes in n rows, by log n rounds of interleaving."""
    size, lanes = len(rows), info(rows[0].dtype).lanes
    half = size // 2
    for _ in range(size.bit_length() - 1):
        picks = [[n - n % size + side * half + n % size // 2 + n % 2 * lanes for n in range(lanes)] for side in (0, 1)]
        rows = [_held(steps, _picked([rows[at // 2], rows[at // 2 + half]], picks[at % 2])) for at in range(size)]
    return rows


def _wanted_lanes(access: Any) -> int | None:
    """How many lanes a strided access has on, if those are a known first few."""
    index = access.index
    if type(index) is not ir.Ramp or ir.is_const(index.stride, 1):
        return None
    return index.lanes if access.predicate is ir.TRUE else leading_lanes(access.predicate)


def _first_lanes(count: int, lanes: int) -> ir.Expr:
    return ir.TRUE if count >= lanes else ir.LT(ir.Ramp(ir.ZERO, ir.ONE, lanes), ir.const(count, f"int32x{lanes}"))


def _has_short_stride(access: Any) -> bool:
    stride = access.index.stride
    return type(access) is ir.Load and type(stride) is ir.IntImm and 1 < stride.value <= MAX_SHORT_STRIDE


def _whole_span(load: Any) -> Any:
    is_load = type(load) is ir.Load
    if not is_load or not (count := _wanted_lanes(load)) or not _has_short_stride(load):
        return load
    lanes, stride = load.index.lanes, int(load.index.stride)
    span = (count - 1) * stride + 1
    starts = [max(0, min(start, span - lanes)) for start in range(0, span, lanes)]
    mask = _first_lanes(span, lanes)
    parts = [load.replace(index=ir.Ramp(load.index.base + start, ir.ONE, lanes), predicate=mask) for start in starts]
    parts += parts[-1:] * (len(parts) == 3)
    places = (min(lane, count - 1) * stride for lane in range(lanes))
    return _picked([_joined(parts)], (at // lanes * lanes + at - starts[at // lanes] for at in places))


class _Run:
    """Stores that follow one another."""

    def __init__(self, stores: Sequence[ir.Store]) -> None:
        self.stores, self.context = stores, Simplifier()
        self.loads = [list(guarded_loads(store)) for store in stores]

    def _elements(self, access: Any) -> tuple[Any, frozenset[int]] | None:
        """What an access touches: a common part of the indices, and the constants added to it."""
        index = access.index
        base, stride, lanes = (index.base, index.stride, index.lanes) if type(index) is ir.Ramp else (index, ir.ONE, 1)
        if type(stride) is not ir.IntImm or not is_pure(base) or info(base.dtype).lanes > 1:
            return None
        form = self.context.linear(base)
        return form.shape, frozenset(form.const + lane * stride.value for lane in range(_wanted_lanes(access) or lanes))

    def _may_reorder(self, buffer: ir.Var) -> bool:
        """Whether no element that the run stores is touched by another of its statements."""
        touched = [
            (at, self._elements(access))
            for at, store in enumerate(self.stores)
            for access in (store, *(load for load, _ in self.loads[at]))
            if access.buffer_var is buffer
        ]
        if all(store.buffer_var is not buffer for store in self.stores):
            return True
        if any(own is None for _, own in touched) or len({own[0] for _, own in touched if own}) > 1:
            return False
        owners: dict[int, int] = {}
        return all(owners.setdefault(element, at) == at for at, own in touched if own for element in own[1])

    def tiles(self, accesses: Sequence[Any]) -> Iterator[list[list[Any]]]:
        """Groups of neighbouring offsets, and at each offset the accesses there."""
        alike: dict[Any, dict[int, list[Any]]] = {}
        for x in accesses:
            if (count := _wanted_lanes(x)) and is_pure(x.index) and not _has_short_stride(x):
                base, stride = map(self.context.linear, x.index.children())
                key = (x.buffer_var, getattr(x, "value", x).dtype, count, base.shape, stride.key)
                alike.setdefault(key, {}).setdefault(base.const, []).append(x)
        for (buffer, dtype, *_), found in alike.items():
            offsets = sorted(found) if len(found) > 1 and self._may_reorder(buffer) else []
            while offsets:
                size = min(1 << info(dtype).lanes.bit_length() - 1, GROUP_BYTES // info(dtype).bytes)
                while offsets[:size] != list(range(offsets[0], offsets[0] + size)):
                    size //= 2
                first = found[offsets[0]][0]
                is_woven = type(first) is ir.Store and ir.is_const(first.index.stride, size)  # type: ignore[attr-defined]
                if size > 1 and (is_woven or info(dtype).lanes.bit_count() == 1):
                    yield [found[offset] for offset in offsets[:size]]
                offsets = offsets[size:]

    @staticmethod
    def _row(first: Any, lane: int, size: int) -> ir.Ramp:
        return ir.Ramp(first.index.base + first.index.stride * lane, ir.ONE, size)

    def _load_tile(self, steps: list[Step], tile: Sequence[Sequence[Any]]) -> dict[int, ir.Expr]:
        first, size = tile[0][0], len(tile)
        dtype, count = with_lanes(first.dtype, size), _wanted_lanes(first) or 0
        rows = [
            ir.Load(dtype, first.buffer_var, self._row(first, lane, size)) if lane < count else ir.const(0, dtype)
            for lane in range(first.index.lanes)
        ]
        columns = _transposed(steps, [_held(steps, _joined(rows[at::size])) for at in range(size)])
        return {id(load): column for loads, column in zip(tile, columns) for load in loads}

    def _store_interleaved(self, steps: list[Step], first: Any, values: Sequence[ir.Expr]) -> None:
        """The rows of the tile follow one another in memory, so they are stored as whole vectors."""
        size, lanes, whole = len(values), first.index.lanes, _held(steps, _joined(values))
        for start in range(0, end := size * (_wanted_lanes(first) or 0), lanes):
            row = _picked([whole], (at % size * lanes + at // size for at in range(start, start + lanes)))
            place = ir.Ramp(first.index.base + start, ir.ONE, lanes)
            steps.append((None, ir.Store(first.buffer_var, row, place, _first_lanes(end - start, lanes))))

    def _store_tile(self, steps: list[Step], first: ir.Store, values: Sequence[ir.Expr]) -> None:
        if ir.is_const(first.index.stride, len(values)):  # type: ignore[attr-defined]
            return self._store_interleaved(steps, first, values)
        size, rows = len(values), _transposed(steps, values)
        for lane in range(_wanted_lanes(first) or 0):
            row = _picked([rows[lane % size]], range(lane - lane % size, lane - lane % size + size))
            steps.append((None, ir.Store(first.buffer_var, row, self._row(first, lane, size))))

    def rewritten(self) -> ir.Stmt:
        # A choice by a vector reads both its arms, so only a scalar condition keeps a load in its place.
        movable = [[x for x, tests in own if all(test.dtype != "bool" for test in tests)] for own in self.loads]
        loading = {id(x): tile for tile in self.tiles(list(itertools.chain(*movable))) for at in tile for x in at}
        storing = {id(x): [own for (own,) in tile] for tile in self.tiles(self.stores) for (x,) in tile}
        steps, known = list[Step](), dict[int, Any]()
        for store, loads in zip(self.stores, movable):
            for load in loads:
                if id(load) in loading and id(load) not in known:
                    known.update(self._load_tile(steps, loading[id(load)]))
            new = replace_nodes(store, {id(load): known[id(load)] for load in loads if id(load) in known})
            if (tile := storing.get(id(store))) is None:
                steps.append((None, new))
                continue
            known[id(store)] = _held(steps, new.value)
            if all(id(other) in known for other in tile):
                self._store_tile(steps, tile[0], [known[id(other)] for other in tile])
        rest: list[ir.Stmt] = []
        for var, value in reversed(steps):
            rest = [value, *rest] if var is None else [ir.LetStmt(var, value, ir.sequence(rest))]
        return ir.sequence(rest)


def _is_plain_store(stmt: ir.Stmt) -> bool:
    return type(stmt) is ir.Store and not any(
        type(x) is ir.Let or (type(x) is ir.Call and x.op.name not in PURE) for x in pre_order(stmt)
    )


def transpose_strided(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    strided: set[int] = set()
    for x in post_order(func.body):
        if (type(x) is ir.Ramp and not ir.is_const(x.stride, 1)) or not strided.isdisjoint(map(id, x.children())):
            strided.add(id(x))
    affected = list(statements(func.body, lambda stmt: id(stmt) in strided))
    if any(type(stmt) is ir.LetStmt and stmt.var.dtype == "handle" for stmt in statements(func.body)):
        affected = []  # one buffer may be another

    def tiled(block: ir.SeqStmt) -> ir.Stmt:
        runs: Any = ((is_plain, list(run)) for is_plain, run in itertools.groupby(block.seq, _is_plain_store))
        return ir.sequence(_Run(run).rewritten() if is_plain else ir.sequence(run) for is_plain, run in runs)

    blocks = [
        s for s in affected if type(s) is ir.SeqStmt and any(type(x) is ir.Store and id(x) in strided for x in s.seq)
    ]
    body = rewrite_statements(func.body, dict.fromkeys(map(id, blocks), tiled))
    has_short = strided and any(
        type(x) is ir.Load and _wanted_lanes(x) and _has_short_stride(x) for x in pre_order(body)
    )
    return func.with_body(rewrite(body, _whole_span) if has_short else body)
