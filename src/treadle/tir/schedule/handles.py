"""The bookkeeping of a schedule: what its handles stand for, its random numbers, and its trace."""

from __future__ import annotations

import contextlib
import copy
import random
from collections.abc import Iterator, Sequence
from typing import Any, Self

from treadle import ir
from treadle.arith.linear import fresh_atoms
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError, ArgumentTypeError, BoundsError
from treadle.ir.traverse import substitute, variables
from treadle.tir.schedule.instruction import BlockRV, Instruction, InstructionKind, LoopRV
from treadle.tir.schedule.refusal import RENDER_LEVELS, Refusal
from treadle.tir.schedule.sref import StmtSRef
from treadle.tir.schedule.state import ScheduleState
from treadle.tir.schedule.trace import Trace

MAX_SEED = 2**31 - 1


class Handles:
    def __init__(
        self,
        mod: ir.PrimFunc | ir.IRModule,
        *,
        seed: int | None = None,
        debug_mask: str | int = "none",
        error_render_level: str = "detail",
    ) -> None:
        if error_render_level not in RENDER_LEVELS:
            raise ArgumentError(f"error_render_level is one of {RENDER_LEVELS}, got {error_render_level!r}")
        self.state, self.trace = ScheduleState(mod, debug_mask=debug_mask), Trace()
        self._render_level, self._generator = error_render_level, random.Random()
        self._targets: dict[Any, StmtSRef] = {}
        self._numbers: dict[ir.Var, int] = {}
        if seed is not None:
            self.seed(seed)

    @property
    def mod(self) -> ir.IRModule:
        return self.state.mod

    def seed(self, seed: int) -> None:
        if not isinstance(seed, int) or not 1 <= seed <= MAX_SEED:
            raise ArgumentError(f"a seed is an integer from 1 to {MAX_SEED}, got {seed!r}")
        self._generator = random.Random(seed)

    def fork_seed(self) -> int:
        return self._generator.randint(1, MAX_SEED)

    def copy(self) -> Self:
        """An independent schedule, in which the handles made so far work too."""
        twin = copy.copy(self)
        twin.state = ScheduleState(self.mod, debug_mask=self.state.debug_mask)
        heirs = {
            old: new for name, srefs in self.state.srefs.items() for old, new in zip(srefs, twin.state.srefs[name])
        }
        twin.state.pipelines = {heirs[scope] for scope in self.state.pipelines if scope in heirs}
        twin._targets = {handle: heirs.get(sref, sref) for handle, sref in self._targets.items()}
        twin._numbers, twin.trace = dict(self._numbers), Trace(self.trace.insts, self.trace.decisions)
        twin.seed(self.fork_seed())
        return twin

    def get_sref(self, rv_or_stmt: BlockRV | LoopRV | ir.Stmt) -> StmtSRef:
        sref = self.state.get_sref(rv_or_stmt) if isinstance(rv_or_stmt, ir.Stmt) else self._targets.get(rv_or_stmt)
        if sref is None:
            raise BoundsError("this handle or statement does not belong to this schedule, or has been removed from it")
        if sref.stmt is None and not sref.is_mark:
            raise ArgumentError(
                "the loop or block of this handle is gone: it has been split, fused, inlined or moved. Ask for it again"
            )
        return sref

    def _value(self, x: Any) -> ir.Expr:
        """An expression with sampled values put in. Symbolic sizes stay."""
        expr = ir.as_expr(x)
        return Simplifier().simplify(
            substitute(expr, {v: ir.const(self._numbers[v]) for v in variables(expr) if v in self._numbers})
        )

    def get(self, rand_var_or_sref: Any) -> Any:
        """The present block, loop or integer behind a handle."""
        if isinstance(rand_var_or_sref, StmtSRef):
            return rand_var_or_sref.stmt
        if not isinstance(rand_var_or_sref, ir.Expr):
            return self.get_sref(rand_var_or_sref).stmt
        if not isinstance(value := self._value(rand_var_or_sref), ir.IntImm):
            raise BoundsError(f"{value!r} was not sampled by this schedule, or has been removed from it")
        return value.value

    def show(self, rand_var: Any = None) -> str:
        return str(self.mod if rand_var is None else self.get(rand_var))

    def remove_rv(self, rand_var: Any) -> None:
        if (self._numbers if isinstance(rand_var, ir.Expr) else self._targets).pop(rand_var, None) is None:
            raise BoundsError("this handle does not belong to this schedule, or has been removed from it")

    def _sref(self, handle: Any, kind: Any, allow_mark: bool = False) -> StmtSRef:
        if not isinstance(handle, kind):
            wanted = {BlockRV: "a block, as from get_block", LoopRV: "a loop, as from get_loops"}.get(
                kind, "a block or a loop"
            )
            raise ArgumentTypeError(f"expected the handle of {wanted}, got {type(handle).__name__}")
        if (sref := self.get_sref(handle)).is_mark and not allow_mark:
            raise ArgumentError("this sampled location is not a loop, so only compute_at can take it")
        return sref

    def _handle(self, result: StmtSRef | int) -> Any:
        if isinstance(result, int):
            self._numbers[var := ir.Var(f"v{len(self._numbers)}", "int32")] = result
            return var
        handle = BlockRV() if result.is_block else LoopRV()
        self._targets[handle] = result
        return handle

    @contextlib.contextmanager
    def _explaining(self, primitive: str) -> Iterator[None]:
        try:
            with fresh_atoms():
                yield
        except Refusal as refusal:
            raise refusal.rendered(primitive, self.mod, self._render_level) from None

    def _record(self, name: str, inputs: Sequence[Any], attrs: Sequence[Any], result: Any, decision: Any = None) -> Any:
        """Note a step that has succeeded, and give handles on its result."""
        kind = InstructionKind.get(name)
        outputs = list(map(self._handle, result if kind.gives_list else [] if result is None else [result]))
        self.trace.append(Instruction(kind, list(inputs), list(attrs), outputs), decision)
        return list(outputs) if kind.gives_list else outputs[0] if outputs else None
