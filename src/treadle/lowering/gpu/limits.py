"""Refuses a launch that the GPU could not run, or in which a thread would read what only another thread holds."""

from __future__ import annotations

import math
from collections.abc import Iterator

from treadle import ir
from treadle.analysis.threads import thread_tag
from treadle.errors import ScheduleError
from treadle.ir.launch import MAX_GRID
from treadle.ir.traverse import statements, variables
from treadle.lowering.gpu import forms
from treadle.lowering.gpu.footprints import Access, Place, own_accesses
from treadle.lowering.options import Options
from treadle.target.gpu import KIB, Gpu

MAX_EXTENTS = {**dict(zip(reversed(forms.BLOCK_TAGS), MAX_GRID)), "threadIdx.z": 64}
MAX_LOCAL_BYTES = 511 * KIB


def _check_extents(name: str, loops: list[ir.For], gpu: Gpu) -> None:
    threads = {thread_tag(loop): forms.steps_of(loop) for loop in forms.thread_loops(loops)}
    if (count := math.prod(threads.values())) > gpu.max_threads_per_block:
        shape = ", ".join(f"{tag} = {extent}" for tag, extent in sorted(threads.items()))
        raise ScheduleError(
            f"{name} has {count} threads in a block ({shape}), and the limit is {gpu.max_threads_per_block}; "
            "split the loop and bind its outer part to blockIdx"
        )
    for loop in loops:
        tag = thread_tag(loop)
        if isinstance(loop.extent, ir.IntImm) and loop.extent.value > MAX_EXTENTS.get(tag, math.inf):
            way_out = "split the loop" if tag.endswith("x") else f"bind the loop to {tag[:-1]}x, or split it"
            raise ScheduleError(
                f"{name} has the extent {loop.extent.value} on {tag}, and the limit is {MAX_EXTENTS[tag]}; {way_out}"
            )


def _check_memory(name: str, body: ir.Stmt, gpu: Gpu) -> None:
    sizes = {
        stmt.buffer_var: -(-forms.size_of(stmt) * forms.bytes_of(stmt.dtype) // forms.VECTOR_BYTES) * forms.VECTOR_BYTES
        for stmt in statements(body)
        if type(stmt) is ir.Allocate
    }
    for what, is_counted, limit in (
        ("shared memory in a block", forms.is_shared, gpu.max_shared_per_block),
        ("local memory in a thread", forms.is_private, MAX_LOCAL_BYTES),
    ):
        own = {var: size for var, size in sizes.items() if is_counted(var)}
        if sum(own.values()) > limit:
            listed = ", ".join(f"{var.name}: {size}" for var, size in own.items())
            raise ScheduleError(
                f"{name} needs {sum(own.values())} bytes of {what} ({listed}), and the limit on {gpu.arch} is "
                f"{limit}; use smaller tiles or fewer pipeline buffers, or compute these at an inner loop"
            )


def _accesses(stmt: ir.Stmt, place: Place) -> Iterator[Access]:
    yield from own_accesses(stmt, place)
    for inner in place.inside(stmt):
        yield from _accesses(*inner)


def _check_private(name: str, loops: list[ir.For], body: ir.Stmt) -> None:
    """Threads that fill a buffer together, each its own part, cannot read one another's unless it is shared."""
    place = Place.of_launch(loops)
    stores = (stmt for stmt in statements(body) if type(stmt) is ir.Store and forms.is_private(stmt.buffer_var))
    divided = {store.buffer_var for store in stores if not variables(store.index).isdisjoint(place.threads)}
    found = [access for access in _accesses(body, place) if access.pointer in divided] if divided else []
    for pointer in divided:
        writes = [access for access in found if access.pointer is pointer and access.is_write]
        reads = [access for access in found if access.pointer is pointer and not access.is_write]
        is_parted = all(a.meets(b) is False for a in writes for b in writes)
        if is_parted and any(write.meets(read) for write in writes for read in reads):
            raise ScheduleError(
                f"{name}: each thread computes a part of {pointer.name} and reads other parts, but it is private to "
                'the thread; give it the scope "shared", or compute it inside the loops bound to threadIdx'
            )


def check_limits(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    assert options.gpu is not None
    for launch in forms.launches(func.body):
        name, (loops, body) = forms.stage_name(launch), forms.opened(launch)
        _check_extents(name, loops, options.gpu)
        _check_memory(name, body, options.gpu)
        _check_private(name, loops, body)
    return func
