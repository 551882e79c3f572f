"""Replaces aliases of regions by the buffers that they stand for."""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.analysis.aliases import alias_values
from treadle.ir import op
from treadle.ir.traverse import rewrite, statements, substitute
from treadle.lowering.options import Options


def _without_alias(body: ir.Stmt, match: ir.MatchBufferRegion) -> ir.Stmt:
    alias, source, region = match.buffer, match.source.buffer, match.source.region
    spare, starts = len(region) - len(alias.shape), [dom.min for dom in region]

    def step(item: Any) -> Any:
        if type(item) in (ir.BufferLoad, ir.BufferStore) and item.buffer is alias:
            return item.replace(buffer=source, indices=[*starts[:spare], *map(op.add, starts[spare:], item.indices)])
        if type(item) is ir.BufferRegion and item.buffer is alias:
            shifted = (dom.replace(min=start + dom.min) for start, dom in zip(starts[spare:], item.region))
            return ir.BufferRegion(source, [*region[:spare], *shifted])
        return item

    return substitute(rewrite(body, step), alias_values(match, body))


def lower_aliases(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    """Accesses through `T.match_buffer(B[...])` go to B itself."""

    def step(block: Any) -> Any:
        if type(block) is not ir.Block or not block.match_buffers:
            return block
        body = block.body
        for match in reversed(block.match_buffers):
            body = _without_alias(body, match)
        return block.replace(body=body, match_buffers=())

    has_aliases = any(isinstance(stmt, ir.Block) and stmt.match_buffers for stmt in statements(func.body))
    return func.with_body(rewrite(func.body, step)) if has_aliases else func
