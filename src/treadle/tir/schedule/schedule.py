"""The block schedule that users call."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from treadle import ir
from treadle.errors import ArgumentError, ArgumentTypeError, ScheduleError
from treadle.ir import ForKind
from treadle.ir.node import Object
from treadle.tir.schedule.handles import Handles
from treadle.tir.schedule.index_map import IndexMap
from treadle.tir.schedule.instruction import BlockRV, InstructionKind, LoopRV, Source, plain
from treadle.tir.schedule.primitives import (
    blockize,
    caches,
    compute_at,
    inline,
    kinds,
    layout,
    loops,
    reductions,
    rfactor,
    sampling,
    staging,
    storage,
    tensorize,
)
from treadle.tir.schedule.refusal import Refusal
from treadle.tir.schedule.regions import nth_buffer
from treadle.tir.schedule.sref import StmtSRef

Block = BlockRV | str
#: A buffer of a block: itself, its name, or `("read", i)` or `("write", i)`.
BufferChoice = ir.Buffer | str | Sequence[Any]


def _position(block: StmtSRef, buffer: BufferChoice) -> list[Any]:
    """A buffer as `[side, index]`. One that is both written and read counts as written."""
    if isinstance(buffer, ir.Buffer | str):
        found = [
            (region.buffer, [side, at])
            for side, regions in (("write", block.stmt.writes), ("read", block.stmt.reads))
            for at, region in enumerate(regions)
            if region.buffer is buffer or region.buffer.name == buffer
        ]
        if len({own for own, _ in found}) != 1:
            raise Refusal(f"{{0}} must use exactly one buffer called {getattr(buffer, 'name', buffer)}", block.stmt)
        return found[0][1]
    if not isinstance(buffer, list | tuple) or len(buffer) != 2 or buffer[0] not in ("read", "write"):
        raise ArgumentError(f'a buffer is given by itself, by name, or as ("read", i) or ("write", i), got {buffer!r}')
    return [buffer[0], operator.index(buffer[1])]


class Schedule(Handles, Object):
    """Transforms a function step by step. A refused step raises `ScheduleError` and changes nothing.

    Wherever a block's handle is expected, its name will do.
    """

    def _repr_html_(self) -> str:
        return self.mod._repr_html_()

    def _step(self, name: str, primitive: Callable[..., Any], handles: Sequence[tuple[Any, Any]], *attrs: Any) -> Any:
        """Run `primitive(state, *srefs, *attrs)` and record it."""
        with self._resolving(name, handles) as (given, srefs):
            return self._record(name, given, attrs, primitive(self.state, *srefs, *attrs))

    @contextlib.contextmanager
    def _resolving(self, name: str, handles: Sequence[tuple[Any, Any]]) -> Iterator[tuple[list[Any], list[StmtSRef]]]:
        """The handles and srefs of a step. Each handle comes with the class it must have."""
        count = len(self.trace.insts)
        try:
            given = [self.get_block(h) if isinstance(h, str) and kind is not LoopRV else h for h, kind in handles]
            srefs = [self._sref(handle, kind, name == "ComputeAt") for handle, (_, kind) in zip(given, handles)]
            with self._explaining(InstructionKind.get(name).method):
                yield given, srefs
        except Exception:
            del self.trace.insts[count:]
            raise

    def sample_categorical(
        self, candidates: Sequence[int], probs: Sequence[float], decision: int | None = None
    ) -> ir.Var:
        """One of the candidates. The decision is its index."""
        values, weights = list(map(operator.index, candidates)), list(map(float, probs))
        at = sampling.categorical(
            self._generator, len(values), weights, None if decision is None else operator.index(decision)
        )
        return self._record("SampleCategorical", [], [values, weights], values[at], at)

    def sample_perfect_tile(
        self, loop: LoopRV, n: int, max_innermost_factor: int = 16, decision: Sequence[int] | None = None
    ) -> list[ir.Var]:
        """`n` factors whose product is the loop's extent."""
        extent = self._sref(loop, LoopRV).stmt.extent
        given = None if decision is None else list(map(operator.index, decision))
        size = extent.value if isinstance(extent, ir.IntImm) else None
        factors = sampling.perfect_tile(self._generator, size, operator.index(n), max_innermost_factor, given)
        return self._record("SamplePerfectTile", [loop], [n, max_innermost_factor], factors, factors)

    def sample_compute_location(self, block: Block, decision: int | None = None) -> LoopRV:
        """A place that `compute_at` accepts for the block.

        The decision counts the loops of its first consumer from the outermost; -1 leaves it, and -2 inlines it.
        """
        with self._resolving("SampleComputeLocation", [(block, BlockRV)]) as (given, (sref,)):
            consumers = self.state.get_block_scope(sref.scope).consumers(sref)
            places = {-2: StmtSRef.inline_mark(), -1: StmtSRef.root_mark()}
            places.update(enumerate(consumers[0].loops if consumers else ()))
            if decision is None:
                order = self._generator.sample(list(places), len(places))
                decision = next(at for at in order if self._accepts(given[0], places[at]))
            elif (decision := operator.index(decision)) not in places:
                raise ArgumentError(f"the decision is -2, -1 or one of {len(places) - 2} loops, got {decision}")
            return self._record("SampleComputeLocation", given, [], places[decision], decision)

    def _accepts(self, block: BlockRV, place: StmtSRef) -> bool:
        loop = self._handle(place)
        trial = self.copy()
        trial._render_level = "none"
        self.remove_rv(loop)
        with contextlib.suppress(ScheduleError):
            trial.compute_at(block, loop)
            return True
        return False

    def get_block(self, name: str, func_name: str = "main") -> BlockRV:
        def find(state: Any, *_: Any) -> StmtSRef:
            blocks = [sref for sref in state.srefs[self.mod.get_global_var(func_name).name_hint] if sref.is_block]
            found = [sref for sref in blocks if sref.stmt.name_hint == name]
            if not found:
                known = ", ".join(sref.stmt.name_hint for sref in blocks)
                summary = "Cannot find a block with the specified name"
                raise Refusal(f"Cannot find a block with the name: {name}. The blocks are: {known}", summary=summary)
            if len(found) > 1:
                raise Refusal(f"{len(found)} blocks have the name {name}", *(sref.stmt for sref in found))
            return found[0]

        return self._step("GetBlock", find, [], name, func_name)

    def get_loops(self, block: Block) -> list[LoopRV]:
        """The loops between a block and its scope, outermost first."""
        return self._step("GetLoops", lambda _, sref: sref.loops, [(block, BlockRV)])

    def get_child_blocks(self, block_or_loop: Block | LoopRV) -> list[BlockRV]:
        return self._step("GetChildBlocks", lambda _, sref: sref.child_blocks(), [(block_or_loop, BlockRV | LoopRV)])

    def get_producers(self, block: Block) -> list[BlockRV]:
        return self._step(
            "GetProducers", lambda state, at: state.get_block_scope(at.scope).producers(at), [(block, BlockRV)]
        )

    def get_consumers(self, block: Block) -> list[BlockRV]:
        return self._step(
            "GetConsumers", lambda state, at: state.get_block_scope(at.scope).consumers(at), [(block, BlockRV)]
        )

    def split(self, loop: LoopRV, factors: Sequence[Any], preserve_unit_iters: bool = False) -> list[LoopRV]:
        """Make one loop for each factor, outermost first. One factor may be None; none need divide."""
        sizes = [None if factor is None else self._value(factor) for factor in factors]
        # A tile sampled for a symbolic extent leaves its first factor to be inferred.
        sizes = [
            None if isinstance(factor, ir.Var) and ir.is_const(size, -1) else size
            for factor, size in zip(factors, sizes)
        ]
        with self._explaining("split"):
            made = loops.split(self.state, self._sref(loop, LoopRV), sizes, bool(preserve_unit_iters))
        return self._record(
            "Split",
            [loop, *(factor if factor is None else ir.as_expr(factor) for factor in factors)],
            [True] * bool(preserve_unit_iters),
            made,
        )

    def fuse(self, *loops_to_fuse: LoopRV, preserve_unit_iters: bool = False) -> LoopRV:
        """Make one loop of directly nested ones."""
        if not loops_to_fuse:
            raise ArgumentError("fuse needs at least one loop")
        with self._resolving("Fuse", [(loop, LoopRV) for loop in loops_to_fuse]) as (given, srefs):
            fused = loops.fuse(self.state, srefs, bool(preserve_unit_iters))
            return self._record("Fuse", given, [True] * bool(preserve_unit_iters), fused)

    def reorder(self, *ordered_loops: LoopRV) -> None:
        """Put these loops in this order, in the places that they hold now."""
        self._step(
            "Reorder", lambda state, *srefs: loops.reorder(state, srefs), [(loop, LoopRV) for loop in ordered_loops]
        )

    def add_unit_loop(self, block_or_loop: Block | LoopRV) -> LoopRV:
        """Put a loop of one step around a block or loop."""
        return self._step("AddUnitLoop", loops.add_unit_loop, [(block_or_loop, BlockRV | LoopRV)])

    def _set_kind(self, name: str, loop: LoopRV, kind: ForKind, *thread: str) -> None:
        self._step(name, lambda state, sref, *tag: kinds.set_kind(state, sref, kind, *tag), [(loop, LoopRV)], *thread)

    def parallel(self, loop: LoopRV) -> None:
        self._set_kind("Parallel", loop, ForKind.PARALLEL)

    def vectorize(self, loop: LoopRV) -> None:
        self._set_kind("Vectorize", loop, ForKind.VECTORIZED)

    def unroll(self, loop: LoopRV) -> None:
        self._set_kind("Unroll", loop, ForKind.UNROLLED)

    def bind(self, loop: LoopRV, thread_axis: str) -> None:
        """Give the loop's steps to GPU threads, such as `"threadIdx.x"`."""
        self._set_kind("Bind", loop, ForKind.THREAD_BINDING, str(thread_axis))

    def _cache(self, name: str, blocks: Sequence[Block], index: int, storage_scope: str) -> BlockRV:
        primitive = caches.cache_read if name == "CacheRead" else caches.cache_write
        index, storage_scope = operator.index(index), str(storage_scope)
        with self._resolving(name, [(block, BlockRV) for block in blocks]) as (given, (sref, *consumers)):
            copy = primitive(self.state, sref, index, storage_scope, consumers)
            return self._record(name, given, [index, storage_scope], copy)

    def cache_read(
        self, block: Block, read_buffer_index: int, storage_scope: str, consumer_blocks: Sequence[Block] | None = None
    ) -> BlockRV:
        """Have `consumer_blocks`, or else all readers, read a copy of one of the block's inputs.

        A reduction's read 0 is its own output.
        """
        return self._cache("CacheRead", [block, *(consumer_blocks or ())], read_buffer_index, storage_scope)

    def cache_write(
        self, block: Block, write_buffer_index: int, storage_scope: str, consumer_blocks: Sequence[Block] | None = None
    ) -> BlockRV:
        """Have the block write a new buffer, which the returned block copies out and `consumer_blocks` read."""
        return self._cache("CacheWrite", [block, *(consumer_blocks or ())], write_buffer_index, storage_scope)

    def _move(self, name: str, block: Block, loop: LoopRV, preserve_unit_loops: bool, index: int) -> None:
        def move(state: Any, moved: StmtSRef, place: StmtSRef, *attrs: Any) -> None:
            if place is StmtSRef.inline_mark():
                inline.compute_inline(state, moved)
            elif place is not StmtSRef.root_mark():
                compute_at.move(state, moved, place, *attrs, is_producer=name == "ComputeAt")

        options = [operator.index(index)] * (operator.index(index) != -1)
        self._step(name, move, [(block, BlockRV), (loop, LoopRV)], bool(preserve_unit_loops), *options)

    def compute_at(self, block: Block, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1) -> None:
        """Compute, in each step of a loop of its consumers, the part of the block that they read there.

        `index` is its place in the loop's body: -1 for the last possible, -2 for the first.
        """
        self._move("ComputeAt", block, loop, preserve_unit_loops, index)

    def reverse_compute_at(
        self, block: Block, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        """Compute, in each step of a loop of its producers, the part of the block that they make possible."""
        self._move("ReverseComputeAt", block, loop, preserve_unit_loops, index)

    def compute_inline(self, block: Block) -> None:
        """Work the block's value out wherever it is read."""
        self._step("ComputeInline", inline.compute_inline, [(block, BlockRV)])

    def reverse_compute_inline(self, block: Block) -> None:
        """Have the block's one producer store this block's value instead of its own."""
        self._step("ReverseComputeInline", inline.reverse_compute_inline, [(block, BlockRV)])

    def decompose_reduction(self, block: Block, loop: LoopRV) -> BlockRV:
        """Move the block's init into a block of its own, just before `loop`."""
        return self._step("DecomposeReduction", reductions.decompose_reduction, [(block, BlockRV), (loop, LoopRV)])

    def rfactor(self, loop: LoopRV, factor_axis: int) -> BlockRV:
        """Add a block of partial results, one for each step of a reduce loop."""
        return self._step("RFactor", rfactor.rfactor, [(loop, LoopRV)], operator.index(factor_axis))

    def storage_align(self, block: Block, buffer_index: int, axis: int, factor: int, offset: int) -> None:
        """Pad a buffer that the block writes, so that the stride of `axis` is `offset` modulo `factor`."""
        self._step(
            "StorageAlign",
            storage.storage_align,
            [(block, BlockRV)],
            *map(operator.index, (buffer_index, axis, factor, offset)),
        )

    def set_scope(self, block: Block, buffer_index: int, storage_scope: str) -> None:
        """Change the scope of an allocated buffer that the block writes."""
        self._step("SetScope", storage.set_scope, [(block, BlockRV)], operator.index(buffer_index), str(storage_scope))

    def annotate(self, block_or_loop: Block | LoopRV, ann_key: str, ann_val: Any) -> None:
        def resolved(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return list(map(resolved, value))
            return value if isinstance(value, str) else self._value(value)

        value = resolved(ann_val)
        self._step(
            "Annotate",
            lambda state, sref, key: storage.annotate(state, sref, key, value),
            [(block_or_loop, BlockRV | LoopRV)],
            str(ann_key),
        )
        self.trace.insts[-1].inputs = [*self.trace.insts[-1].inputs, ann_val]

    def unannotate(self, block_or_loop: Block | LoopRV, ann_key: str) -> None:
        self._step("Unannotate", storage.unannotate, [(block_or_loop, BlockRV | LoopRV)], str(ann_key))

    def blockize(self, target: Block | LoopRV, preserve_unit_iters: bool = True) -> BlockRV:
        """Wrap a loop and its one block in a new block `<name>_o`, whose iterators count tiles."""
        return self._step("Blockize", blockize.blockize, [(target, BlockRV | LoopRV)], bool(preserve_unit_iters))

    def tensorize(self, block_or_loop: Block | LoopRV, tensor_intrin: str, preserve_unit_iters: bool = True) -> None:
        """Replace a loop, or a block's body, that matches a `TensorIntrin`'s description by its implementation."""
        if not isinstance(tensor_intrin, str):
            raise ArgumentTypeError("tensorize takes the name that an intrinsic has from TensorIntrin.register")
        handles = [(block_or_loop, BlockRV | LoopRV)]
        self._step("Tensorize", tensorize.tensorize, handles, tensor_intrin, bool(preserve_unit_iters))

    def transform_layout(
        self, block: Block, buffer: BufferChoice, index_map: IndexMap | Callable[..., Any] | str, pad_value: Any = None
    ) -> None:
        """Store a buffer's element `i, j, ...` at `index_map(i, j, ...)`. For a parameter, callers must do so too.

        If the function writes the buffer, the places that no element goes to are filled with `pad_value`.
        """
        pad_value = plain(pad_value)
        if not isinstance(pad_value, int | float | None):
            raise ArgumentTypeError(f"pad_value is a number or None, got {pad_value!r}")
        with self._resolving("TransformLayout", [(block, BlockRV)]) as (given, (sref,)):
            side, at = which = _position(sref, buffer)
            if isinstance(index_map, str):
                index_map = IndexMap.parse(index_map)
            elif not isinstance(index_map, IndexMap):
                index_map = IndexMap.from_func(index_map, len(nth_buffer(sref, at, side == "write").shape))
            index_map = IndexMap.parse(index_map.as_lambda())  # just what a replay will get
            layout.transform_layout(self.state, sref, which, index_map, pad_value)
            self._record("TransformLayout", given, [which, Source(index_map.as_lambda()), pad_value], None)

    def reindex(self, block: Block, buffer: BufferChoice) -> BlockRV:
        """Have the block use a copy of a buffer that its plain iterators index. The copying block is returned."""
        with self._resolving("ReIndex", [(block, BlockRV)]) as (given, (sref,)):
            which = _position(sref, buffer)
            return self._record("ReIndex", given, [which], staging.reindex(self.state, sref, which))

    def pad_einsum(self, block: Block, padding: Sequence[int]) -> None:
        """Round each iterator's extent up to a multiple of its `padding`, working on copies padded with zeros."""
        self._step("PadEinsum", staging.pad_einsum, [(block, BlockRV)], list(map(operator.index, padding)))

    def enter_postproc(self) -> None:
        """Mark the trace: what follows can be left out of a replay."""
        self._record("EnterPostproc", [], [], None)
