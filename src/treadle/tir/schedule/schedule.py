"""The block schedule that users call."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir
from treadle.errors import ArgumentError
from treadle.ir import ForKind
from treadle.tir.schedule.handles import Handles
from treadle.tir.schedule.instruction import BlockRV, InstructionKind, LoopRV
from treadle.tir.schedule.primitives import caches, compute_at, inline, kinds, loops, reductions, sampling, storage
from treadle.tir.schedule.refusal import Refusal
from treadle.tir.schedule.sref import StmtSRef

Block = BlockRV | str


class Schedule(Handles):
    """Transforms a function step by step. A refused step raises `ScheduleError` and changes nothing.

    Wherever a block's handle is expected, its name will do.
    """

    def _step(self, name: str, primitive: Callable[..., Any], handles: Sequence[tuple[Any, Any]], *attrs: Any) -> Any:
        """Run `primitive(state, *srefs, *attrs)` and record it. Each handle comes with the class it must have."""
        count = len(self.trace.insts)
        try:
            given = [self.get_block(h) if isinstance(h, str) and kind is not LoopRV else h for h, kind in handles]
            srefs = [self._sref(handle, kind) for handle, (_, kind) in zip(given, handles)]
            with self._explaining(InstructionKind.get(name).method):
                return self._record(name, given, attrs, primitive(self.state, *srefs, *attrs))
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
        extent, given = self._sref(loop, LoopRV).stmt.extent, decision and list(map(operator.index, decision))
        size = extent.value if isinstance(extent, ir.IntImm) else None
        factors = sampling.perfect_tile(self._generator, size, operator.index(n), max_innermost_factor, given)
        return self._record("SamplePerfectTile", [loop], [n, max_innermost_factor], factors, factors)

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

    def split(self, loop: LoopRV, factors: Sequence[Any]) -> list[LoopRV]:
        """Make one loop for each factor, outermost first. One factor may be None; none need divide."""
        sizes = [None if factor is None else self._value(factor) for factor in factors]
        # A tile sampled for a symbolic extent leaves its first factor to be inferred.
        sizes = [
            None if isinstance(factor, ir.Var) and ir.is_const(size, -1) else size
            for factor, size in zip(factors, sizes)
        ]
        with self._explaining("split"):
            made = loops.split(self.state, self._sref(loop, LoopRV), sizes)
        return self._record(
            "Split", [loop, *(factor if factor is None else ir.as_expr(factor) for factor in factors)], [], made
        )

    def fuse(self, *loops_to_fuse: LoopRV) -> LoopRV:
        """Make one loop of directly nested ones."""
        if not loops_to_fuse:
            raise ArgumentError("fuse needs at least one loop")
        return self._step(
            "Fuse", lambda state, *srefs: loops.fuse(state, srefs), [(loop, LoopRV) for loop in loops_to_fuse]
        )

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

    def cache_read(self, block: Block, read_buffer_index: int, storage_scope: str) -> BlockRV:
        """Have all readers of one of the block's inputs read a copy. A reduction's read 0 is its own output."""
        return self._step(
            "CacheRead", caches.cache_read, [(block, BlockRV)], operator.index(read_buffer_index), str(storage_scope)
        )

    def cache_write(self, block: Block, write_buffer_index: int, storage_scope: str) -> BlockRV:
        """Have the block write a new buffer, which the returned block copies out."""
        return self._step(
            "CacheWrite", caches.cache_write, [(block, BlockRV)], operator.index(write_buffer_index), str(storage_scope)
        )

    def _move(self, name: str, block: Block, loop: LoopRV, preserve_unit_loops: bool) -> None:
        def move(*args: Any) -> None:
            compute_at.move(*args, is_producer=name == "ComputeAt")  # type: ignore[misc]

        self._step(name, move, [(block, BlockRV), (loop, LoopRV)], bool(preserve_unit_loops))

    def compute_at(self, block: Block, loop: LoopRV, preserve_unit_loops: bool = False) -> None:
        """Compute, in each step of a loop of its consumers, the part of the block that they read there."""
        self._move("ComputeAt", block, loop, preserve_unit_loops)

    def reverse_compute_at(self, block: Block, loop: LoopRV, preserve_unit_loops: bool = False) -> None:
        """Compute, in each step of a loop of its producers, the part of the block that they make possible."""
        self._move("ReverseComputeAt", block, loop, preserve_unit_loops)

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
        return self._step("RFactor", reductions.rfactor, [(loop, LoopRV)], operator.index(factor_axis))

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
            return (
                list(map(resolved, value))
                if isinstance(value, list | tuple)
                else value
                if isinstance(value, str)
                else self._value(value)
            )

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

    def enter_postproc(self) -> None:
        """Mark the trace: what follows can be left out of a replay."""
        self._record("EnterPostproc", [], [], None)
