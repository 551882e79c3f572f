"""Refuses bindings under which a kernel's result would depend on the timing of its threads.

    for b in blockIdx.x:
      for t in threadIdx.x: L[t] = ...          L is local, so each thread has filled in only
      for t in threadIdx.x: ... = L[31 - t]     its own element

A barrier orders the threads of one block and nothing else. So what a block or a thread writes to memory that is
only its own to rely on must be read by that same block or thread. Expects compact buffers, and changes nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from treadle import ir
from treadle.analysis.access import Access, Place, accesses, places
from treadle.analysis.cover import enter, is_covered
from treadle.analysis.threads import SHARED_SCOPES, is_block, is_thread, is_virtual, thread_tag
from treadle.arith.iter_map import detect_affine
from treadle.arith.linear import Linear, constant, leaf
from treadle.arith.simplify import Simplifier
from treadle.errors import ScheduleError
from treadle.ir.op import conjunction
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import find, statements, substitute, variables
from treadle.lowering.options import Options
from treadle.lowering.scoped import function_context


def _name(access: Access) -> str:
    return access.place.realize.block.name_hint if access.place.realize else access.buffer.name


def _indices(access: Access) -> list[ir.Expr]:
    return [dom.min for dom in access.region or ()]


def _innermost(place: Place, tag: str) -> ir.For | None:
    return next((loop for loop in reversed(place.loops) if thread_tag(loop) == tag), None)


def _positions(context: Simplifier, access: Access, sizes: Sequence[Linear]) -> list[Linear]:
    """Each index, and each run of them as one flat index."""
    found, indices = [], list(map(context.linear, _indices(access)))
    for start in range(len(indices)):
        flat = constant(0)
        for index, size in zip(indices[start:], sizes[start:]):
            found.append(flat := context.rejoin(flat * size + index))
    return found


def _has_one_owner(context: Simplifier, write: Access, read: Access, loop: ir.For) -> bool:
    """Whether one digit of an element's position is both the step of `loop` that writes it and that reads it."""
    theirs = _innermost(read.place, thread_tag(loop))
    if theirs is None or not isinstance(write.buffer, ir.Buffer):
        return False
    # The same indices over loops of the same ranges, as the start and the steps of a reduction have.
    used = loop.loop_var in variables(*_indices(write))
    ours, others = ([x for x in a.place.loops if x.loop_var in variables(*_indices(a))] for a in (write, read))
    if used and [thread_tag(x) for x in ours] == [thread_tag(x) for x in others]:
        same = {a.loop_var: b.loop_var for a, b in zip(ours, others)}
        if all(expr_deep_equal(a.range, b.range) for a, b in zip(ours, others)) and all(
            context.equal(substitute(a, same), b) for a, b in zip(_indices(write), _indices(read))
        ):
            return True
    sizes, count = list(map(context.linear, write.buffer.shape)), context.linear(loop.extent)

    def digits(access: Access, var: ir.Var, weights: Sequence[int]) -> list[bool]:
        with context.scope():
            enter(context, access.place)
            quotients = map(context.floordiv, _positions(context, access, sizes), weights)
            return [any((x - leaf(var)).value == 0 for x in (q, context.floormod(q, count))) for q in quotients]

    with context.scope():
        enter(context, write.place)
        weights = [max(x.coefficient(loop.loop_var) or 1, 1) for x in _positions(context, write, sizes)]
    return any(map(all, zip(digits(write, loop.loop_var, weights), digits(read, theirs.loop_var, weights))))


class _Checker:
    def __init__(self, func: ir.PrimFunc) -> None:
        self.context, self.is_staged = function_context(func), bool(func.attr("from_legacy_te_schedule"))
        #: The bound loops of the kernel that is being checked.
        self.bound: list[ir.For] = []
        #: The loops around each allocation.
        self.homes = {
            buffer: place.loops
            for stmt, place in places(func.body, Place(), into_blocks=True)
            if type(stmt) is ir.Block
            for buffer in stmt.alloc_buffers
        }

    def _is_private(self, buffer: ir.Buffer) -> bool:
        is_inside = any(map(thread_tag, self.homes.get(buffer, ())))
        return buffer.scope() == "local" or (is_inside and buffer.scope() not in SHARED_SCOPES)

    def check_cooperation(self, body: ir.Stmt) -> None:
        """Two nested loops with one tag move together, so what the inner computes may not vary with the outer."""
        sources: dict[ir.Buffer, set[ir.Var]] = {}
        for store, place in places(body, Place(), into_blocks=True):
            if type(store) is not ir.BufferStore:
                continue
            used = variables(*map(place.resolved, store.children()))
            used = used.union(*(sources.get(load.buffer, ()) for load in find(store, ir.BufferLoad)))
            for loop in place.loops:
                tag = thread_tag(loop)
                is_bound_again = tag and not is_virtual(tag) and _innermost(place, tag) is not loop
                if is_bound_again and loop.loop_var in used and not ir.is_const(loop.extent, 1):
                    raise ScheduleError(
                        f"stage {place.realize.block.name_hint if place.realize else store.buffer.name}: it binds a "
                        f"loop to {tag}, but what it computes differs with {loop.loop_var.name}, the {tag} around it; "
                        'bind another thread axis, or give it the scope "shared" so that it serves all threads'
                    )
            if self._is_private(store.buffer):
                sources.setdefault(store.buffer, set()).update(used)

    def check(self, buffer: ir.Buffer, found: Sequence[Access]) -> None:
        home = self.homes.get(buffer, ())
        is_private = self._is_private(buffer)
        is_global = not is_private and buffer.scope() not in SHARED_SCOPES
        grid = [thread_tag(x) for x in self.bound if is_block(thread_tag(x)) and not ir.is_const(x.extent, 1)]
        writes, reads = ([access for access in found if access.is_write == side] for side in (True, False))
        for write, read in itertools.product(writes, reads):
            is_update = write.place.realize is read.place.realize and expr_deep_equal(write.region, read.region)
            if is_update and not is_private:
                self._check_update(write, len(home))
            for tag in grid if is_global and not is_update else ():
                if _innermost(write.place, tag) is None:  # only the first block writes it
                    raise self._refusal(write, read, tag)
            dividing = [] if is_update else list(self._dividing(write, len(home), is_private))
            for loop in write.place.loops if is_private and not is_update else ():
                tag = thread_tag(loop)
                if is_thread(tag) and loop not in dividing and self._leaves_readers_out(loop, write, read):
                    raise self._refusal(write, read, tag)
            for loop in dividing:
                if not self._stays_within(loop, write, read, writes):
                    raise self._refusal(write, read, thread_tag(loop))

    def _dividing(self, write: Access, depth: int, is_private: bool) -> Iterator[ir.For]:
        """The bound loops whose steps write parts of the buffer that the others cannot count on seeing."""
        used = variables(*_indices(write))
        for loop in write.place.loops[depth:]:
            tag = thread_tag(loop)
            if not is_block(tag) and not (is_private and is_thread(tag)):
                continue
            if loop.loop_var in used and not ir.is_const(loop.extent, 1):
                yield loop

    def _leaves_readers_out(self, loop: ir.For, write: Access, read: Access) -> bool:
        """Whether the steps of `loop` that write are fewer than those that read."""
        theirs = _innermost(read.place, thread_tag(loop))
        if theirs is loop or _innermost(write.place, thread_tag(loop)) is not loop:
            return False
        readers = [x for x in self.bound if thread_tag(x) == thread_tag(loop)] if theirs is None else [theirs]
        with self.context.scope():
            enter(self.context, write.place)
            return any(self.context.can_prove(loop.loop_var - loop.min < x.extent - 1) for x in readers)

    def _stays_within(self, loop: ir.For, write: Access, read: Access, writes: Sequence[Access]) -> bool:
        kernel = list(itertools.dropwhile(lambda x: not thread_tag(x), write.place.loops))
        running = {x.loop_var for x in (*kernel, *read.place.loops[len(write.place.loops) - len(kernel) :])}
        pairs = (pair for pair in zip(_indices(write), _indices(read)) if variables(*pair).isdisjoint(running))
        if any(self.context.linear(a - b).value for a, b in pairs):  # as in a scan with a launch for each step
            return True
        if any(loop is other for other in read.place.loops):
            is_once = all(map(thread_tag, itertools.takewhile(lambda x: x is not loop, kernel)))
            inside = [other for other in writes if any(loop is x for x in other.place.loops)]
            if (self.is_staged and is_once) or is_covered(self.context, read, inside):
                return True
        return _has_one_owner(self.context, write, read, loop)

    def _check_update(self, write: Access, depth: int) -> None:
        """No two threads may add to one element."""
        place, indices = write.place, _indices(write)
        used, steps = variables(*indices), [place.resolved(loop.range) for loop in place.loops]
        if any(ir.is_const(dom.extent, 0) for dom in steps):
            return
        for at, loop in enumerate(place.loops):
            tag = thread_tag(loop)
            if not tag or (not is_virtual(tag) and _innermost(place, tag) is not loop):
                continue
            if ir.is_const(loop.extent, 1) or (at < depth and (is_virtual(tag) or is_block(tag))):
                continue
            is_shared = write.buffer.scope() in SHARED_SCOPES  # type: ignore[union-attr]
            is_widest = all(self.context.can_prove(x.extent <= loop.extent) for x in self.bound if thread_tag(x) == tag)
            is_unused = loop.loop_var not in variables(*indices, *place.conditions, *steps)
            if is_shared and is_thread(tag) and is_widest and is_unused:
                continue  # it will be left to the first thread
            with self.context.scope():
                enter(self.context, place)
                is_single = self.context.can_prove(loop.loop_var <= loop.min)
            ranges = {x.loop_var: x.range for x in place.loops[min(at, depth) :] if x.loop_var in used}
            is_divided = loop.loop_var in used and (
                self.is_staged
                or write.buffer not in self.homes
                or detect_affine(self.context, indices, ranges, conjunction(place.conditions)) is not None
            )
            if not (is_single or is_divided):
                raise ScheduleError(
                    f"stage {_name(write)}: several steps of {tag} would update the same element of "
                    f'{write.buffer.name} at once; bind one of its own loops to {tag}, or give it the scope "local"'
                )

    def _refusal(self, write: Access, read: Access, tag: str) -> ScheduleError:
        advice = (
            "blocks cannot wait for one another, so compute it at the root, or bind none of its loops to that"
            if is_block(tag)
            else 'it is private to each thread, so give it the scope "shared", or compute it inside the thread\'s loop'
        )
        return ScheduleError(
            f"stage {_name(read)}: it may read elements of {write.buffer.name} that {_name(write)} writes at "
            f"another {tag}; {advice}"
        )


def refuse_races(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    if not any(map(thread_tag, statements(func.body))):
        return func
    uses: dict[ir.For, dict[ir.Buffer, list[Access]]] = {}
    for access in accesses(func.body, into_blocks=True):
        kernel = next((loop for loop in access.place.loops if thread_tag(loop)), None)
        if kernel is not None and isinstance(access.buffer, ir.Buffer) and access.region is not None:
            uses.setdefault(kernel, {}).setdefault(access.buffer, []).append(access)
    checker = _Checker(func)
    checker.check_cooperation(func.body)
    for kernel, buffers in uses.items():
        checker.bound = [stmt for stmt in statements(kernel) if thread_tag(stmt)]
        for buffer, found in buffers.items():
            checker.check(buffer, found)
    return func
