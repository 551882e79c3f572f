"""The innermost loop or block that holds all the accesses to a buffer."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from treadle import ir
from treadle.ir.traverse import pre_order

__all__ = ["detect_buffer_access_lca"]


def _touched(stmt: ir.Stmt) -> Iterator[ir.Buffer | ir.Var]:
    """The buffers and variables that a statement itself uses, leaving out the statements inside it."""
    if isinstance(stmt, ir.Block):
        yield from (match.source.buffer for match in stmt.match_buffers)
        return
    for item in pre_order(stmt, lambda part: part is stmt or isinstance(part, ir.Expr)):
        if isinstance(item, ir.Var):
            yield item
        elif item is stmt or isinstance(item, ir.Expr):
            if isinstance(item, ir.BufferLoad | ir.BufferStore):
                yield item.buffer
            elif isinstance(item, ir.Load | ir.Store):
                yield item.buffer_var


def detect_buffer_access_lca(func: ir.PrimFunc) -> dict[ir.Buffer, ir.Stmt | None]:
    """For each buffer that is used, the innermost `For` or `Block` around all its uses, or None if there is none.

    A block that matches a region uses the source buffer; the name that it gives the region is not listed.
    """
    by_data = {buffer.data: buffer for buffer in func.buffer_map.values()}
    aliases: set[ir.Buffer] = set()
    shared: dict[ir.Buffer, list[ir.Stmt]] = {}
    todo: list[tuple[ir.Stmt, list[ir.Stmt]]] = [(func.body, [])]
    while todo:
        stmt, path = todo.pop()
        inside = [*path, stmt] if isinstance(stmt, ir.For | ir.Block) else path
        if isinstance(stmt, ir.Block):
            by_data.update((buffer.data, buffer) for buffer in stmt.alloc_buffers)
            aliases.update(match.buffer for match in stmt.match_buffers)
            path = inside
        for used in _touched(stmt):
            buffer = by_data.get(used) if isinstance(used, ir.Var) else used
            if buffer is not None and buffer not in aliases:
                pairs = zip(shared.get(buffer, path), path)
                shared[buffer] = [a for a, _ in itertools.takewhile(lambda pair: pair[0] is pair[1], pairs)]
        todo.extend((child, inside) for child in reversed(stmt.statements()))
    return {buffer: path[-1] if path else None for buffer, path in shared.items()}
