"""The loops of each kind of serial operation. They still read tensors, and they write one buffer."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from treadle import ir
from treadle.analysis.bounds import UNCHECKED
from treadle.ir import intrinsics, op
from treadle.ir.dtype import info
from treadle.ir.traverse import substitute
from treadle.te.serial import FOLDS, GreedyOp, OrderOp, PrefixOp, ScatterOp, SerialOp, SortOp, UpdateOp
from treadle.te.tensor import Tensor
from treadle.tir.ir_builder import IRBuilder

#: Rows are shared among threads in tasks of about this many elements, and one task runs on the caller's.
TASK_ELEMENTS = 1 << 13
#: Up to this many keys are sorted by insertion, and more by their digits of so many bits.
SHORT_SORT, DIGIT_BITS = 48, 8
#: From this many keys on, digits have more bits. Threads share a lone row in blocks of that many keys, or in so many.
LONG_SORT, LONG_DIGIT_BITS, MAX_SORT_BLOCKS = 1 << 15, 11, 16
#: The least room for the candidates of a selection, before they are sorted and cut down.
MIN_ROOM = 32


def _wide(value: Any) -> ir.Expr:
    return op.cast("int64", value)


def _points(axes: Sequence[ir.IterVar]) -> ir.Expr:
    return math.prod((_wide(axis.range.extent) for axis in axes), start=_wide(1))


class _Loops(IRBuilder):
    def __init__(self, own: SerialOp, result: ir.Buffer) -> None:
        super().__init__()
        self.op, self.result, self.values = own, result, dict[ir.Var, ir.Expr]()

    def loop(self, begin: Any, end: Any, name: str, kind: str = "serial") -> contextlib.AbstractContextManager[ir.Var]:
        return self.for_range(_wide(begin), _wide(end), name, "int64", kind)

    def at(self, x: Any, *pairs: tuple[ir.IterVar, Any]) -> ir.Expr:
        """An expression of the operation's, at the point that the open loops and `pairs` give."""
        return substitute(x, {**self.values, **{axis.var: op.cast(axis.var.dtype, to) for axis, to in pairs}})

    def place(self, *pairs: tuple[ir.IterVar, Any]) -> list[ir.Expr]:
        return [self.at(axis.var, *pairs) for axis in self.op.axis[: self.op.rank]]

    def store(self, place: Sequence[ir.Expr], value: Any) -> None:
        self.emit(ir.BufferStore(self.result, op.cast(self.result.dtype, value), place))

    def cell(self, name: str, value: ir.Expr) -> Any:
        made = self.allocate(value.dtype, [1], name, "local")
        made[0] = value
        return made

    @contextlib.contextmanager
    def nest(self, axes: Sequence[ir.IterVar]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for axis in axes:
                counter = stack.enter_context(self.loop(0, axis.range.extent, axis.var.name))
                self.values[axis.var] = counter.astype(axis.var.dtype)
            yield

    @contextlib.contextmanager
    def rows(self, axes: Sequence[ir.IterVar], work: ir.Expr) -> Iterator[None]:
        """Loops whose steps are independent, each of `work` elements."""
        if ir.is_const(total := _points(axes), 1):
            with self.nest(axes):
                yield
            return
        share = op.maximum(TASK_ELEMENTS // op.maximum(work, 1), 1)
        with (
            self.loop(0, op.ceildiv(total, share), "task", "parallel") as task,
            self.loop(0, op.minimum(share, total - task * share), "row") as row,
        ):
            for at, axis in enumerate(axes):
                digit = (task * share + row) // _points(axes[at + 1 :]) % _wide(axis.range.extent)
                self.values[axis.var] = self.let(axis.var.name, digit).astype(axis.var.dtype)
            yield


def _prefix(b: _Loops, own: PrefixOp) -> None:
    """A float sum is carried in float64, so that its error does not grow with the length."""
    outer, (along, *inner), fold = own.axis[: own.along], own.axis[own.along :], FOLDS[own.fold]
    dtype = "float64" if own.fold == "add" and info(b.result.dtype).is_float else b.result.dtype
    with b.rows(outer, _points([along, *inner])), b.if_scope(along.range.extent > 0):
        totals, lane = b.allocate(dtype, [_points(inner)], "totals"), _wide(0)
        for at, axis in enumerate(inner):
            lane += _wide(axis.var) * _points(inner[at + 1 :])

        def step(at: Any, combined: Callable[[ir.Expr, ir.Expr], ir.Expr]) -> None:
            with b.nest(inner):
                totals[b.at(lane)] = combined(totals[b.at(lane)], b.at(own.body[0], (along, at)).astype(dtype))
                b.store(b.place((along, at)), totals[b.at(lane)])

        step(0, FOLDS["replace"])
        with b.loop(1, along.range.extent, "step") as counter:
            step(counter, fold)


def _scatter(b: _Loops, own: ScatterOp) -> None:
    """Leading axes that are a place's own index lead to different elements, so threads share them."""
    (start, condition, value, *place), own_axes, updates = own.body, own.axis[: own.rank], own.axis[own.rank :]
    if not isinstance(own, UpdateOp):
        with b.rows(own_axes[:-1], _points(own_axes[-1:])), b.nest(own_axes[-1:]):
            b.store(b.place(), b.at(start))
    apart = 0
    while apart < len(updates) - 1 and any(index is updates[apart].var for index in place):
        apart += 1
    with b.rows(updates[:apart], _points(updates[apart:])), b.nest(updates[apart:]), b.if_scope(b.at(condition)):
        at = list(map(b.at, place))
        b.store(at, FOLDS[own.fold](ir.BufferLoad(b.result, at), b.at(value)))


def _insertion_sort(b: _Loops, arrays: Sequence[Any], count: ir.Expr) -> None:
    """The first array has the keys, and the others move with it."""
    with b.loop(1, count, "next") as following:
        held, hole = [b.let("held", own[following]) for own in arrays], b.cell("hole", following)
        with b.while_loop(op.all_of(hole[0] > 0, arrays[0][op.maximum(hole[0] - 1, 0)] > held[0])):
            for own in arrays:
                own[hole[0]] = own[hole[0] - 1]
            hole[0] -= 1
        for own, value in zip(arrays, held):
            own[hole[0]] = value


def _radix_sort(b: _Loops, arrays: Sequence[Any], count: ir.Expr, room: ir.Expr, bits: int, blocks: Any = 1) -> Any:
    """The arrays have two halves of `room` each, and the passes go back and forth. Gives where the last one writes."""
    keys, buckets, blocks = arrays[0], 1 << bits, _wide(blocks)
    passes = max(-(-info(keys[0].dtype).bits // bits), 2)
    starts, each = b.allocate("int64", [blocks * buckets], "starts"), b.let("each", op.ceildiv(count, blocks))
    with b.loop(0, passes, "pass") as turn:
        source, target = b.let("source", turn % 2 * room), b.let("target", (1 - turn % 2) * room)

        def each_key(act: Callable[[ir.Expr, ir.Expr], None], clears: bool) -> None:
            with b.loop(0, blocks, "block", "serial" if ir.is_const(blocks, 1) else "parallel") as block:
                if clears:
                    with b.loop(0, buckets, "bucket") as bucket:
                        starts[block * buckets + bucket] = _wide(0)
                with b.loop(0, op.minimum(each, count - block * each), "at") as at:
                    place = source + block * each + at
                    shifted = keys[place].astype("uint64") >> (turn * bits % 64).astype("uint64")
                    act(place, b.let("digit", block * buckets + (_wide(shifted) & (buckets - 1))))

        def tally(place: ir.Expr, digit: ir.Expr) -> None:
            starts[digit] += 1

        def move(place: ir.Expr, digit: ir.Expr) -> None:
            to, held = b.let("to", starts[digit]), [b.let("held", own[place]) for own in arrays]
            starts[digit] = to + 1
            for own, value in zip(arrays, held):
                own[to] = value

        each_key(tally, True)
        total = b.cell("total", target)
        with b.loop(0, buckets, "bucket") as bucket, b.loop(0, blocks, "block") as block:
            size = b.let("size", starts[block * buckets + bucket])
            starts[block * buckets + bucket] = total[0]
            total[0] += size
        each_key(move, False)
    return passes % 2 * room


def _flipped(bits: ir.Expr, dtype: str) -> ir.Expr:
    """A negative float's bits as an integer in the floats' order, and back."""
    return (
        bits ^ (bits >> (info(bits.dtype).bits - 1) & intrinsics.max_value(bits.dtype))
        if info(dtype).is_float
        else bits
    )


def _order(b: _Loops, own: OrderOp) -> None:
    """Each value becomes an unsigned key, from which it can be had again."""
    (*outer, along), dtype = own.axis, b.result.dtype
    kind, length = info(dtype), _wide(along.range.extent)
    signed, unsigned, is_lone = f"int{max(kind.bits, 8)}", f"uint{max(kind.bits, 8)}", ir.is_const(_points(outer), 1)
    top = 1 << (kind.bits - 1) if kind.kind != "uint" and dtype != "bool" else 0
    mask = ir.const(top ^ ((1 << info(unsigned).bits) - 1) if own.descending else top, unsigned)
    blocks = op.maximum(op.minimum(length // LONG_SORT, MAX_SORT_BLOCKS), 1) if is_lone else _wide(1)

    def each(act: Callable[[ir.Expr], None]) -> None:
        share = op.ceildiv(length, blocks)
        with b.loop(0, blocks, "block", "serial" if ir.is_const(blocks, 1) else "parallel") as block:
            with b.loop(0, op.minimum(share, length - block * share), "at") as at:
                act(block * share + at)

    with b.rows(outer, length * 4):
        keys = b.allocate(unsigned, [2 * length], "keys")

        def encode(at: ir.Expr) -> None:
            value: ir.Expr = b.let("value", b.at(own.body[0], (along, at)))
            if kind.is_float:
                value = ir.Call(
                    signed, "tir.reinterpret", [ir.Select(intrinsics.isnan(value), intrinsics.abs(value), value)]
                )
            keys[at] = _flipped(value.astype(signed), dtype).astype(unsigned) ^ mask

        def decode(start: Any, at: ir.Expr) -> None:
            bits = _flipped((keys[start + at] ^ mask).astype(signed), dtype)
            b.store(b.place((along, at)), ir.Call(dtype, "tir.reinterpret", [bits]) if kind.is_float else bits)

        each(encode)
        with b.if_scope(length <= SHORT_SORT):
            _insertion_sort(b, [keys], length)
            each(functools.partial(decode, 0))
        with b.if_scope(op.all_of(length > SHORT_SORT, length < LONG_SORT)):
            each(functools.partial(decode, _radix_sort(b, [keys], length, length, DIGIT_BITS)))
        with b.if_scope(length >= LONG_SORT):
            each(functools.partial(decode, _radix_sort(b, [keys], length, length, LONG_DIGIT_BITS, blocks)))


def _sort(b: _Loops, own: SortOp) -> None:
    """Candidates gather until their room is full. They are then sorted and cut down to those that are wanted, whose
    last is the bar that later ones must beat.
    """
    *outer, ranked, along = own.axis
    (key, takes_part), wanted, length = own.body, _wide(ranked.range.extent), _wide(along.range.extent)
    room = op.minimum(op.maximum(2 * wanted, MIN_ROOM), length) + 1
    with b.rows(outer, length * 4):
        keys, places = b.allocate(key.dtype, [2 * room], "keys"), b.allocate("int64", [2 * room], "places")
        count, seen, bar = b.cell("count", _wide(0)), b.cell("seen", _wide(0)), b.cell("bar", op.cast(key.dtype, 0))
        is_first = b.cell("is_first", ir.ONE)
        with b.while_loop(op.all_of(seen[0] < length, wanted > 0)):
            with b.while_loop(op.all_of(seen[0] < length, count[0] < room)):
                at = b.let("at", seen[0])
                seen[0] = at + 1
                value = b.let("value", b.at(key, (along, at)))
                with b.if_scope(op.all_of(op.any_of(value < bar[0], is_first[0] > 0), b.at(takes_part, (along, at)))):
                    keys[count[0]], places[count[0]] = value, at
                    count[0] += 1
            held = b.let("held", count[0])
            with b.if_scope(held <= SHORT_SORT):
                _insertion_sort(b, [keys, places], held)
            with b.else_scope():
                _radix_sort(b, [keys, places], held, room, DIGIT_BITS)
            with b.if_scope(held >= wanted):
                count[0], bar[0], is_first[0] = wanted, keys[wanted - 1], ir.ZERO
        with b.loop(0, wanted, "rank") as rank:
            b.store(b.place((ranked, rank)), op.if_then_else(rank < count[0], places[rank], _wide(-1)))


def _greedy(b: _Loops, own: GreedyOp) -> None:
    *outer, along, earlier = own.axis
    (takes_part, conflicts, limit), length = own.body, _wide(along.range.extent)
    with b.rows(outer, length * 4):
        kept, count = b.allocate("int64", [length], "kept"), b.cell("count", _wide(0))
        with b.nest([along]):
            b.store(b.place(), False)
            with b.if_scope(op.all_of(b.at(takes_part), count[0] < b.at(limit))):
                cleared, stop = b.cell("cleared", _wide(0)), b.cell("stop", count[0])
                with b.while_loop(cleared[0] < stop[0]):
                    with b.if_scope(b.at(conflicts, (earlier, b.let("earlier", kept[cleared[0]])))):
                        stop[0] = _wide(0)
                    with b.else_scope():
                        cleared[0] += 1
                with b.if_scope(cleared[0].equal(count[0])):
                    b.store(b.place(), True)
                    kept[count[0]] = _wide(b.at(along.var))
                    count[0] += 1


_WRITERS: dict[type, Callable[[_Loops, Any], None]] = {
    PrefixOp: _prefix,
    ScatterOp: _scatter,
    UpdateOp: _scatter,
    SortOp: _sort,
    OrderOp: _order,
    GreedyOp: _greedy,
}


def serial_block(own: SerialOp, buffer_of: Callable[[Tensor], ir.Buffer]) -> ir.BlockRealize:
    builder = _Loops(own, result := buffer_of(own.output(0)))
    _WRITERS[type(own)](builder, own)
    reads = [ir.BufferRegion.whole(buffer_of(tensor)) for tensor in own.input_tensors]
    block = ir.Block((), reads, [ir.BufferRegion.whole(result)], own.name, builder.get(), annotations={UNCHECKED: True})
    return ir.BlockRealize((), ir.TRUE, block)
