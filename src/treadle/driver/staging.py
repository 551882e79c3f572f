"""Building a stage schedule whose first few arguments are constants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ir, te
from treadle.driver.build_module import build, compact_function
from treadle.driver.configure import IGNORES_CONTEXT
from treadle.ir.traverse import find, rewrite
from treadle.lowering.constants import split_constants
from treadle.runtime.module import Module
from treadle.runtime.staged import Staged


def _on_cpu(prepare: ir.PrimFunc) -> ir.PrimFunc | None:
    """With plain loops for those bound to a GPU's threads, so that compiling needs no GPU; None if they cooperate."""
    if not any(loop.kind == ir.ForKind.THREAD_BINDING for loop in find(prepare.body, ir.For)):
        return prepare
    buffers = (buffer for block in find(prepare.body, ir.Block) for buffer in block.alloc_buffers)
    if any(buffer.scope() not in ("", "global") for buffer in buffers):
        return None

    def unbound(node: Any) -> Any:
        is_bound = type(node) is ir.For and node.kind == ir.ForKind.THREAD_BINDING
        return node.replace(kind=ir.ForKind.SERIAL, thread_binding=None) if is_bound else node

    return prepare.replace(body=rewrite(prepare.body, unbound))


def staged_function(
    schedule: te.Schedule, args: Sequence[Any], count: int, check_bounds: bool
) -> tuple[Module | None, Sequence[int], ir.PrimFunc]:
    """The part for the constants, built; which constants the rest takes too; and that rest."""
    func = compact_function(schedule, args, None, check_bounds).with_attr(IGNORES_CONTEXT, True)
    prepare, kept, run = split_constants(func, count)
    if prepare is None or (prepare := _on_cpu(prepare)) is None:
        return None, tuple(range(count)), func
    return build(ir.IRModule({"kernel": prepare}), target="llvm", check_bounds=check_bounds), kept, run


def build_staged(schedule: te.Schedule, args: Sequence[Any], count: int, target: Any, check_bounds: bool) -> Staged:
    prepare, kept, run = staged_function(schedule, args, count, check_bounds)
    return Staged(prepare, kept, build(ir.IRModule({"kernel": run}), target=target, check_bounds=check_bounds))
