"""What the variables of an alias stand for, and whether code can address its source through its pointer."""

from __future__ import annotations

from treadle import ir
from treadle.arith.simplify import Simplifier
from treadle.errors import TreadleError
from treadle.ir.traverse import pre_order, statements, substitute


def alias_values(match: ir.MatchBufferRegion, body: ir.Stmt) -> dict[ir.Var, ir.Expr]:
    """The value of each variable in the alias's layout. Refuses a `body` that would use its pointer wrongly."""
    alias, source, region = match.buffer, match.source.buffer, match.source.region
    spare = len(region) - len(alias.shape)
    extents, strides = [dom.extent for dom in region[spare:]], source.actual_strides()[spare:]
    offset = source.offset_of([dom.min for dom in region])
    pairs = zip((alias.elem_offset, *alias.shape, *alias.strides), (offset, *extents, *strides))
    values = {own: real.astype(own.dtype) for own, real in pairs if isinstance(own, ir.Var)}
    if any(getattr(part, "buffer_var", part) is alias.data for part in pre_order(body)):
        layout = zip((alias.elem_offset, *alias.actual_strides()), (offset, *strides))
        if not all(Simplifier().equal(substitute(own, values), real) for own, real in layout):
            raise TreadleError(
                f"the pointer of {alias.name} is used, but its offset or strides are not those of its source "
                f"{source.name}; declare it with offset_factor=1 and symbolic strides"
            )
    return {**values, alias.data: source.data}


def check_aliases(func: ir.PrimFunc) -> None:
    for block in (stmt for stmt in statements(func.body) if isinstance(stmt, ir.Block)):
        for match in block.match_buffers:
            alias_values(match, block.body)
