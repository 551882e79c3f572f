"""Yes-or-no checks of a whole function."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from treadle import ir
from treadle.analysis.threads import is_thread
from treadle.errors import ArgumentError
from treadle.ir.buffer import scope_of
from treadle.ir.dtype import info
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import find, pre_order, statements
from treadle.target import Target

__all__ = ["verify_gpu_code", "verify_memory", "verify_ssa"]

_GPU_LIMITS = (
    *("max_local_memory_per_block", "max_shared_memory_per_block", "max_threads_per_block"),
    *("max_thread_x", "max_thread_y", "max_thread_z", "max_vthread", "max_vector_bytes"),
)


def _defined_by(stmt: ir.Stmt) -> list[ir.Var]:
    if isinstance(stmt, ir.Block):
        return [*(axis.var for axis in stmt.iter_vars), *(buffer.data for buffer in stmt.alloc_buffers)]
    return [getattr(stmt, name) for name in stmt.defines]


def verify_ssa(func: ir.PrimFunc) -> bool:
    """Whether each variable is defined only once. A `Let` expression may be repeated with the same value."""
    parts = (part for b in func.buffer_map.values() for part in (b.data, *b.shape, *b.strides, b.elem_offset))
    defined = [*func.params, *{part for part in parts if isinstance(part, ir.Var)}.difference(func.params)]
    defined += [var for stmt in statements(func.body) for var in _defined_by(stmt)]
    values: dict[ir.Var, ir.Expr] = {}
    for let in find(func.body, ir.Let):
        if not expr_deep_equal(values.setdefault(let.var, let.value), let.value):
            return False
    return len({*defined, *values}) == len(defined) + len(values)


def _launch(item: Any) -> tuple[str, ir.Expr] | None:
    """The tag and extent of the threads that a statement starts, if it starts any."""
    if isinstance(item, ir.For) and item.thread_binding is not None:
        return item.thread_binding.thread_tag, item.extent
    if isinstance(item, ir.AttrStmt) and item.attr_key in ("thread_extent", "virtual_thread"):
        return getattr(item.node, "thread_tag", ""), item.value
    return None


def verify_memory(func: ir.PrimFunc) -> bool:
    """Whether a function whose `target` attribute names a GPU touches its arguments only inside threads."""
    if func.attr("target") is None or "gpu" not in Target(func.attr("target")).keys:
        return True
    arguments = {*func.params, *(buffer.data for buffer in func.buffer_map.values())}
    on_host = list(pre_order(func.body, lambda item: _launch(item) is None))
    return not any(
        (item.buffer_var if isinstance(item, ir.Load | ir.Store) else item.buffer.data) in arguments
        for item in on_host
        if isinstance(item, ir.Load | ir.Store | ir.BufferLoad | ir.BufferStore)
    )


def _amount(*extents: ir.Expr) -> float:
    """A product of extents. One that is not constant may exceed any limit."""
    sizes = [extent.value if isinstance(extent, ir.IntImm) else math.inf for extent in extents]
    return math.prod(sizes) if all(sizes) else 0


def _bytes(dtype: str) -> int:
    return info(dtype).bytes * info(dtype).lanes


def _allocations(root: ir.Stmt) -> Iterator[tuple[str, float]]:
    """The scope and the bytes of each allocation."""
    for stmt in statements(root):
        if isinstance(stmt, ir.Allocate):
            yield scope_of(stmt.buffer_var), _amount(*stmt.extents) * _bytes(stmt.dtype)
        elif isinstance(stmt, ir.Block):
            yield from (
                (buffer.scope(), _amount(buffer.size()) * _bytes(buffer.dtype)) for buffer in stmt.alloc_buffers
            )


def _needs(kernel: ir.Stmt) -> dict[str, float] | None:
    """What a kernel takes of each limited resource; None if it gives one thread axis two extents."""
    launches = [found for stmt in statements(kernel) if (found := _launch(stmt))]
    threads: dict[str, ir.Expr] = {}
    for tag, extent in launches:
        if is_thread(tag) and not expr_deep_equal(threads.setdefault(tag, extent), extent):
            return None
    needs = {f"max_thread_{tag[-1]}": _amount(extent) for tag, extent in threads.items()}
    needs["max_threads_per_block"] = _amount(*threads.values())
    needs["max_vthread"] = max((_amount(extent) for tag, extent in launches if tag.startswith("vthread")), default=0)
    for space in ("local", "shared"):
        sizes = (size for scope, size in _allocations(kernel) if scope.partition(".")[0] == space)
        needs[f"max_{space}_memory_per_block"] = sum(sizes)
    accesses = find(kernel, (ir.Load, ir.BufferLoad, ir.Allocate, ir.Store, ir.BufferStore))
    dtypes = (getattr(item, "value", item).dtype for item in accesses)
    needs["max_vector_bytes"] = max((_bytes(dtype) for dtype in dtypes if info(dtype).lanes > 1), default=0)
    return needs


def verify_gpu_code(func: ir.PrimFunc, constraints: Mapping[str, Any]) -> bool:
    """Whether every kernel keeps to limits such as `max_threads_per_block` and `max_shared_memory_per_block`."""
    if unknown := [key for key in constraints if key not in _GPU_LIMITS]:
        raise ArgumentError(f"unknown GPU limit {unknown[0]!r}; choose from {', '.join(_GPU_LIMITS)}")
    kernels = filter(_launch, statements(func.body, lambda stmt: _launch(stmt) is None))
    return all(
        needs is not None and all(needs.get(key, 0) <= int(limit) for key, limit in constraints.items())
        for needs in map(_needs, kernels)
    )
