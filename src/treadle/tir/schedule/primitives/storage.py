"""Annotations, and the alignment and scope of buffers."""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.ir.buffer import pointer_to
from treadle.ir.structural import structural_equal
from treadle.ir.traverse import substitute
from treadle.tir.schedule.refusal import Refusal
from treadle.tir.schedule.regions import nth_buffer
from treadle.tir.schedule.sref import StmtSRef
from treadle.tir.schedule.state import ScheduleState


def _set_annotations(state: ScheduleState, sref: StmtSRef, annotations: dict[str, Any]) -> None:
    state.edit(sref, {id(sref.stmt): lambda stmt: stmt.replace(annotations=annotations)})


def annotate(state: ScheduleState, sref: StmtSRef, key: str, value: Any) -> None:
    old = sref.stmt.annotations
    if key in old and not structural_equal(old[key], value):
        raise Refusal(f"{{0}} has another value for {key!r} already; unannotate it first", sref.stmt)
    _set_annotations(state, sref, {**old, key: value})


def unannotate(state: ScheduleState, sref: StmtSRef, key: str) -> None:
    if key not in sref.stmt.annotations:
        raise Refusal(f"{{0}} has no annotation {key!r}", sref.stmt)
    _set_annotations(state, sref, {name: value for name, value in sref.stmt.annotations.items() if name != key})


def _owner(block: StmtSRef, buffer: ir.Buffer) -> StmtSRef:
    found = next((at for at in block.ancestors() if at.is_block and buffer in at.stmt.alloc_buffers), None)
    if found is None:
        raise Refusal(
            f"{{0}} writes {buffer.name}, which is a parameter or an alias and so has no allocation to change",
            block.stmt,
        )
    return found


def storage_align(state: ScheduleState, block: StmtSRef, index: int, axis: int, factor: int, offset: int) -> None:
    buffer, own = nth_buffer(block, index, written=True), block.stmt
    rank = len(buffer.shape)
    if factor <= 0:
        raise Refusal(f"the factor must be positive, got {factor}")
    if not -rank <= axis < rank:
        raise Refusal(f"{{0}} writes {buffer.name}, which has {rank} dimensions and so no axis {axis}", own)
    _owner(block, buffer)
    entries = own.annotations.get("buffer_dim_align", ())
    if not isinstance(entries, tuple) or not all(
        isinstance(entry, tuple) and len(entry) == 4 and all(isinstance(x, ir.IntImm) for x in entry)
        for entry in entries
    ):
        raise Refusal("the buffer_dim_align of {0} must be a list of [buffer index, axis, factor, offset]", own)
    by_axis = {(int(entry[0]), int(entry[1])): entry for entry in entries}
    by_axis[index, axis % rank] = (index, axis % rank, factor, offset)
    _set_annotations(state, block, {**own.annotations, "buffer_dim_align": list(by_axis.values())})


def set_scope(state: ScheduleState, block: StmtSRef, index: int, storage_scope: str) -> None:
    buffer = nth_buffer(block, index, written=True)
    owner, moved = _owner(block, buffer), [buffer]
    for match in (match for at in owner.descendants() if at.is_block for match in at.stmt.match_buffers):
        moved += [match.buffer] * (match.source.buffer in moved)
    swapped = {old: old.replace(data=pointer_to(old.name, old.dtype, storage_scope)) for old in moved}
    state.edit(owner, {id(owner.stmt): lambda stmt: substitute(stmt, {}, swapped)})
