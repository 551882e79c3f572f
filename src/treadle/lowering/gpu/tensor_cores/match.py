"""Recognises the loops under a `tensor_core` pragma as a product of two tiles in shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from treadle import ir
from treadle.analysis.access import Place, places
from treadle.arith.linear import Linear
from treadle.arith.simplify import Simplifier
from treadle.errors import ScheduleError
from treadle.ir.op import conjunction, conjuncts
from treadle.ir.traverse import rewrite, variables
from treadle.target.tensor_cores import CHUNK, STEP, TYPES

_WRAPPERS = (ir.For, ir.Block, ir.BlockRealize, ir.AttrStmt)


class Operand(NamedTuple):
    """A tile. `origin` is its first element; the sum runs along `depth_axis` and the result along `outer_axis`."""

    buffer: ir.Buffer
    origin: Sequence[Linear]
    outer_axis: int
    depth_axis: int

    @property
    def is_transposed(self) -> bool:
        """Whether neighbours in memory belong to different rows or columns of the result."""
        return self.outer_axis > self.depth_axis

    def indices(self, outer: Any, depth: Any) -> list[ir.Expr]:
        moves = {self.outer_axis: outer, self.depth_axis: depth}
        return [start.to_expr() + moves.get(axis, 0) for axis, start in enumerate(self.origin)]


class Product(NamedTuple):
    """`total[row, column] += left[row, depth] * right[depth, column]`, where all of `conditions` hold."""

    name: str
    total: ir.Buffer
    row_axis: int
    column_axis: int
    left: Operand
    right: Operand
    loops: tuple[ir.For, ir.For, ir.For]
    conditions: Sequence[ir.Expr]

    @property
    def shape(self) -> list[int]:
        """Rows, columns and depth."""
        return [int(loop.extent) for loop in self.loops]  # type: ignore[call-overload]


class Nest(NamedTuple):
    """One store, with the loops of more than one step and the conditions around it. Block iterators are gone."""

    name: str
    store: ir.BufferStore
    loops: Sequence[ir.For]
    conditions: Sequence[ir.Expr]


def refusal(name: str, reason: str) -> ScheduleError:
    return ScheduleError(f"stage {name} cannot run on tensor cores: {reason}")


def stage_name(store: ir.BufferStore, place: Place) -> str:
    return place.realize.block.name_hint if place.realize else store.buffer.name


def terms_of(conditions: Sequence[ir.Expr]) -> list[ir.Expr]:
    plain = rewrite(conjunction(conditions), lambda x: x.args[0] if ir.is_call(x, "tir.likely") else x)
    return [term for term in conjuncts(plain) if not ir.is_const(term, 1)]


def only_store(root: ir.Stmt, start: Place) -> Nest | None:
    """The nest that `root` is, if it does nothing but one store."""
    found = [
        (stmt, place)
        for stmt, place in places(root, Place(values=start.values), True)
        if not isinstance(stmt, _WRAPPERS) and not (isinstance(stmt, ir.IfThenElse) and stmt.else_case is None)
    ]
    if len(found) != 1 or not isinstance(found[0][0], ir.BufferStore):
        return None
    store, place = found[0]
    loops = [loop.replace(min=place.resolved(loop.min), extent=place.resolved(loop.extent)) for loop in place.loops]
    once = Place(values={loop.loop_var: loop.min for loop in loops if ir.is_const(loop.extent, 1)})
    return Nest(
        stage_name(store, place),
        once.resolved(place.resolved(store)),
        [loop for loop in loops if loop.loop_var not in once.values],
        [once.resolved(term) for term in terms_of(place.conditions)],
    )


def _factors(context: Simplifier, store: ir.BufferStore) -> list[ir.BufferLoad]:
    """The two reads of `total += float32(a) * float32(b)`, or none."""
    value: Any = store.value
    orders: Any = ((value.a, value.b), (value.b, value.a)) if type(value) is ir.Add else ()
    for old, new in orders:
        is_update = type(old) is ir.BufferLoad and old.buffer is store.buffer and type(new) is ir.Mul
        if is_update and all(map(context.equal, old.indices, store.indices)):
            reads: list[Any] = [part.value for part in (new.a, new.b) if type(part) is ir.Cast]
            if [type(read) for read in reads] == [ir.BufferLoad] * 2 and reads[0].dtype == reads[1].dtype in TYPES:
                return reads
    return []


def _operand(context: Simplifier, name: str, read: ir.BufferLoad, outer: ir.For, depth: ir.For) -> Operand:
    buffer, origin, axes = read.buffer, list(map(context.linear, read.indices)), []
    if buffer.scope() != "shared":
        raise refusal(name, f'{buffer.name} is not in shared memory; read it through cache_read(..., "shared")')
    for var in (outer.loop_var, depth.loop_var):
        moving = [axis for axis, index in enumerate(origin) if index.uses(var)]
        if len(moving) != 1 or origin[moving[0]].coefficient(var) != 1 or moving[0] in axes:
            raise refusal(name, f"loop {var.name} must step by one along a dimension of {buffer.name} of its own")
        axes.append(moving[0])
        origin[moving[0]] -= context.linear(var)
    if max(axes) != len(origin) - 1 or not ir.is_const(buffer.actual_strides()[-1], 1):
        raise refusal(name, f"{buffer.name} must be contiguous along {outer.loop_var.name} or {depth.loop_var.name}")
    for axis, loop in zip(axes, (outer, depth)):
        if not context.proves(context.linear(buffer.shape[axis] - loop.extent)):
            raise refusal(name, f"loop {loop.loop_var.name} is longer than {buffer.name}; use a smaller tile")
    starts = (context.linear(buffer.offset_of([x.to_expr() for x in origin])), buffer.actual_strides()[min(axes)])
    if any(context.floormod(x, CHUNK).value != 0 for x in (starts[0], context.linear(starts[1]))):
        raise refusal(name, f"the rows of {buffer.name} must start at multiples of {CHUNK} elements; see storage_align")
    return Operand(buffer, origin, *axes)


def match_product(context: Simplifier, root: ir.Stmt, place: Place) -> Product:
    """The product that the marked loops `root` compute. Anything else is refused."""
    if (nest := only_store(root, place)) is None:
        last = [stage_name(*found) for found in places(root, place, True) if isinstance(found[0], ir.BufferStore)]
        raise refusal(
            last[-1] if last else "?",
            "the marked loops must hold only the update of the sum; "
            "split the reduction, and mark a loop inside the one at which the tiles are fetched",
        )
    name, store, total = nest.name, nest.store, nest.store.buffer
    if total.dtype != "float32" or not (reads := _factors(context, store)):
        raise refusal(name, "it must sum products of two float16 or two bfloat16 reads, each cast to float32")
    if total.scope() != "local":
        raise refusal(name, 'its sums must be local; use cache_write(..., "local") or set_scope("local")')
    for loop in nest.loops:
        if not ir.is_const(loop.min, 0) or type(loop.extent) is not ir.IntImm or loop.extent.value % STEP:
            raise refusal(name, f"loop {loop.loop_var.name} has {loop.extent!r} steps, not a multiple of {STEP}")
    if any(loop.thread_binding is not None for loop in nest.loops):
        raise refusal(name, "the pragma shares the marked loops among threads, so they must not be bound")
    by_var = {loop.loop_var: loop for loop in nest.loops}
    axes = [axis for axis, extent in enumerate(total.shape) if not ir.is_const(extent, 1)]
    spatial = [by_var.pop(getattr(context.linear(store.indices[axis]).atom, "expr", None), None) for axis in axes]  # type: ignore[arg-type]
    whole = [loop for loop, axis in zip(spatial, axes) if loop and context.equal(loop.extent, total.shape[axis])]
    if (len(axes), len(whole), len(by_var)) != (2, 2, 1):
        raise refusal(name, f"three loops must be marked: over all rows and all columns of {total.name}, and a sum")
    (row, column), (depth,) = whole, by_var.values()
    used = [variables(*map(context.simplify, read.indices)) for read in reads]
    if row.loop_var not in used[0]:
        reads, used = reads[::-1], used[::-1]
    if column.loop_var in used[0] or row.loop_var in used[1]:
        raise refusal(name, "one factor must be the same for all columns, and the other for all rows")
    left, right = (_operand(context, name, read, outer, depth) for read, outer in zip(reads, whole))
    return Product(name, total, axes[0], axes[1], left, right, (row, column, depth), nest.conditions)
