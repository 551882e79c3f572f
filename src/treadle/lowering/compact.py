"""Moves each allocation into the innermost loop that it can live in, and shrinks it to what is used there.

    B = alloc_buffer((128, 128))                     for i:
    for i:                                     ->      B = alloc_buffer((1, 128))
      for j: B[i, j] = ...                             for j: B[0, j] = ...
      for j: ... = B[i, j]                             for j: ... = B[0, j]

A buffer moves into a loop only if each read there is proved to be of something written in the same
iteration, so no result changes. The padding that `storage_align` asks for is applied here too. Functions
made from stage schedules are compact already.

A buffer with an alias keeps its shape, which the alias's strides rely on. It moves only so that the steps of
a parallel loop do not share it.

A shared buffer keeps room for all the threads of a block. A global one moves into a GPU kernel only where
one thread does all the writing that it reads.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ir
from treadle.analysis.access import Access, Place, accesses, declared_accesses, places
from treadle.analysis.cover import enter, is_covered, shared_depth
from treadle.analysis.strides import aligned_strides
from treadle.analysis.threads import SHARED_SCOPES, is_block, shares, thread_tag
from treadle.arith.interval import hull, span_of
from treadle.arith.iter_map import detect_affine
from treadle.arith.simplify import Simplifier
from treadle.errors import TreadleError
from treadle.ir.buffer import MODULE_SCOPE
from treadle.ir.op import conjunction
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import rewrite_pairs, statements, variables
from treadle.lowering.options import Options
from treadle.lowering.scoped import function_context

TOGETHER = (ir.ForKind.PARALLEL, ir.ForKind.VECTORIZED)


def _through_pointer(buffer: ir.Buffer, access: Access) -> list[Access]:
    """A use of a pointer counts as what its block declares of the buffer, if anything."""
    if access.region is not None or (realize := access.place.realize) is None:
        return [access]
    declared = (x._replace(place=access.place) for x in declared_accesses(realize, access.place))
    return [x for x in declared if x.buffer is buffer] or [access]


def _init_depth(write: Access) -> int:
    """How many loops stand outside a reduction: its `init` runs only once in each iteration of those."""
    place = write.place
    reducing = set[ir.Var]().union(*place.inits)
    return next((at for at, loop in enumerate(place.loops) if loop.loop_var in reducing), len(place.loops))


def _lifetime_depth(context: Simplifier, found: Sequence[Access], deepest: int) -> int:
    """The most loops, up to `deepest`, across whose iterations the buffer carries nothing."""
    depth, writes = deepest, list[Access]()
    for access in found:
        if access.is_write:
            writes.append(access)
            continue
        best = 0
        for write in writes:
            is_own_init = (
                write.place.in_init and write.place.realize is access.place.realize and not access.place.in_init
            )
            level = min(shared_depth(write.place, access.place), _init_depth(write))
            if best < min(level, depth):
                if (is_own_init and expr_deep_equal(write.region, access.region)) or is_covered(
                    context, access, [write]
                ):
                    best = level
        depth = min(depth, best)
    return depth


def _shrunk(context: Simplifier, buffer: ir.Buffer, found: Sequence[Access], depth: int) -> tuple[list[Any], list[Any]]:
    """The origin and the shape of what is used inside `depth` loops."""
    place, origin, shape = found[0].place, [], []
    spanned = [loop for loop in place.loops[:depth] if shares(buffer.scope(), thread_tag(loop))]
    still = [loop for loop in place.loops[:depth] if loop not in spanned]
    found = [x._replace(place=x.place._replace(loops=(*still, *spanned, *x.place.loops[depth:]))) for x in found]
    with context.scope():
        enter(context, place, depth)
        outer = dict(list(found[0].ranges(context, 0).items())[: len(still)])
        for extent, intervals in zip(buffer.shape, zip(*(access.touched(context, len(still)) for access in found))):
            low, high = hull(context, intervals)
            size = low and high and span_of(context, low, high, outer)
            is_smaller = (
                low is not None
                and size is not None
                and not size.terms
                and not context.proves(size - context.linear(extent))
            )
            origin.append(low.to_expr(extent.dtype) if low and is_smaller else ir.ZERO)
            shape.append(ir.const(max(size.const, 0), extent.dtype) if size and is_smaller else extent)
    return origin, shape


def _inside_threads(buffer: ir.Buffer, found: Sequence[Access], depth: int, inner: int) -> int:
    """How many loops, from `depth` up to `inner`, the buffer's scope lets it move into."""
    loops = found[0].place.loops
    bound = [at for at in range(depth, inner) if thread_tag(loops[at])]
    if not bound or buffer.scope() in (*SHARED_SCOPES, "local"):
        return inner
    is_cooperative = any(thread_tag(loop) for x in found if x.is_write for loop in x.place.loops[inner:])
    is_in_thread = any(thread_tag(loop) and not is_block(thread_tag(loop)) for loop in loops[:inner])
    return inner if is_in_thread and not is_cooperative else bound[0]


def _alignments(body: ir.Stmt) -> dict[ir.Buffer, dict[int, tuple[int, int]]]:
    wishes: dict[ir.Buffer, dict[int, tuple[int, int]]] = {}
    for block in statements(body):
        for entry in block.annotations.get("buffer_dim_align", ()) if isinstance(block, ir.Block) else ():
            try:
                index, axis, factor, offset = map(int, entry)
                wishes.setdefault(block.writes[index].buffer, {})[axis] = (max(factor, 1), offset)
            except (TypeError, ValueError, IndexError):
                raise TreadleError(
                    f"block {block.name_hint}: buffer_dim_align lists [write, axis, factor, offset]"
                ) from None
    return wishes


class _Compactor:
    def __init__(self, func: ir.PrimFunc) -> None:
        self.context, self.wishes = function_context(func), _alignments(func.body)
        self.uses: dict[Any, list[Access]] = {}
        for access in accesses(func.body, into_blocks=True):
            self.uses.setdefault(access.buffer if isinstance(access.buffer, ir.Var) else access.buffer.data, []).append(
                access
            )
        #: For each buffer with an alias, the blocks that make one.
        self.aliased: dict[ir.Buffer, list[tuple[ir.BlockRealize, Place]]] = {}
        for stmt, place in places(func.body, Place(), True):
            for match in stmt.block.match_buffers if isinstance(stmt, ir.BlockRealize) else ():
                self.aliased.setdefault(match.source.buffer, []).append((stmt, place))
        #: For each buffer its replacement and origin; by `id`, what each loop now allocates; loops made serial.
        self.changed: dict[ir.Buffer, tuple[ir.Buffer, list[ir.Expr]]] = {}
        self.homes: dict[int, list[ir.Buffer]] = {}
        self.serial: set[int] = set()

    def plan(self, buffer: ir.Buffer, owner: ir.Block, depth: int) -> None:
        found = self.uses.get(buffer.data, [])
        origin, shape, home = [ir.ZERO] * len(buffer.shape), list(buffer.shape), id(owner)
        is_plain = bool(found) and all(access.buffer is buffer and access.region is not None for access in found)
        if is_plain and not buffer.strides and buffer not in self.aliased and buffer.scope() != MODULE_SCOPE:
            loops = found[0].place.loops[: min(shared_depth(found[0].place, access.place) for access in found)]
            inner = max(depth, _lifetime_depth(self.context, found, len(loops))) if len(loops) > depth else depth
            inner = _inside_threads(buffer, found, depth, inner)
            origin, shape = _shrunk(self.context, buffer, found, inner)
            home = id(loops[inner - 1]) if inner > depth else home
            if any(access.place.inits for access in found):  # threads that shared it could update it together
                self.serial.update(id(loop) for loop in loops[inner:] if not self._divides(loop, found))
        elif found and buffer in self.aliased and buffer.scope() != MODULE_SCOPE:
            home = self._private_home(buffer, found, depth) or home
        wishes = self.wishes.get(buffer, {})
        strides = aligned_strides(shape, [wishes.get(axis) for axis in range(len(shape))]) or buffer.strides
        self.changed[buffer] = buffer.replace(shape=shape, strides=strides, elem_offset=ir.ZERO), origin
        self.homes.setdefault(home, []).append(self.changed[buffer][0])

    def _private_home(self, buffer: ir.Buffer, found: Sequence[Access], depth: int) -> int | None:
        """The innermost loop whose steps each need their own copy of a buffer with an alias, and can have it."""
        makers = self.aliased[buffer]
        common = min(shared_depth(found[0].place, place) for _, place in [*makers, *((x, x.place) for x in found)])
        loops = found[0].place.loops[:common]
        if not any(loop.kind in TOGETHER for loop in loops[depth:]):
            return None
        found = [seen for access in found for seen in _through_pointer(buffer, access)]
        is_known = all(access.buffer is buffer and access.region is not None for access in found)
        inner = _lifetime_depth(self.context, found, common) if is_known else depth
        shared = [at for at in range(depth, common) if not self._divides(loops[at], found)]
        readers = {id(access.place.realize) for access in found if not access.is_write}
        if any(access.is_write and id(access.place.realize) in readers for access in found):
            self.serial.update(id(loops[at]) for at in shared if at >= inner)
        return next((id(loops[at]) for at in reversed(shared) if at < inner), None)

    def _divides(self, loop: ir.For, found: Sequence[Access]) -> bool:
        """Whether different iterations of `loop` surely write different elements."""
        if loop.kind not in TOGETHER:
            return True
        for write in (access for access in found if access.is_write and access.region):
            ranges = {own.loop_var: own.range for own in write.place.loops}
            indices = []
            for dom in write.region or ():
                ranges[offset := ir.Var("offset", dom.min.dtype)] = ir.Range(dom.extent)
                indices.append(dom.min + offset)
            if (
                loop.loop_var not in variables(*indices)
                or detect_affine(self.context, indices, ranges, conjunction(write.place.conditions)) is None
            ):
                return False
        return True

    def rewritten(self, item: Any, original: Any) -> Any:
        kind = type(item)
        if kind in (ir.BufferLoad, ir.BufferStore) and item.buffer in self.changed:
            buffer, origin = self.changed[item.buffer]
            return item.replace(buffer=buffer, indices=[index - start for index, start in zip(item.indices, origin)])
        if kind is ir.BufferRegion and item.buffer in self.changed:
            buffer, origin = self.changed[item.buffer]
            return ir.BufferRegion(
                buffer, [dom.replace(min=dom.min - start) for dom, start in zip(item.region, origin)]
            )
        if kind is ir.Block and item.alloc_buffers:
            return item.replace(alloc_buffers=self.homes.get(id(original), ()))
        if kind is ir.For and id(original) in self.serial:
            item = item.replace(kind=ir.ForKind.SERIAL)
        if kind is ir.For and id(original) in self.homes:
            return item.replace(body=ir.scope_block("", item.body, self.homes[id(original)]))
        return item


def compact_buffers(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    if func.attr("from_legacy_te_schedule"):
        return func
    owners = [
        (s, place) for s, place in places(func.body, Place(), True) if isinstance(s, ir.Block) and s.alloc_buffers
    ]
    if not owners:
        return func
    compactor = _Compactor(func)
    for block, place in owners:
        for buffer in block.alloc_buffers:
            compactor.plan(buffer, block, len(place.loops))
    return func.with_body(rewrite_pairs(func.body, compactor.rewritten))
