"""Finds the outputs that a caller may pass as the very same array as an input. Expects blocks, and changes no code."""

from __future__ import annotations

from treadle import ir
from treadle.analysis.access import accesses
from treadle.arith.iter_map import detect_affine
from treadle.ir import op
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import variables
from treadle.lowering.options import Options
from treadle.lowering.scoped import function_context


def find_in_place_pairs(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    """Note which outputs may be the very same array as an input: one store, once an element, reads it there."""
    if func.attr("from_legacy_te_schedule") or not func.buffer_map:
        return func
    context, found = function_context(func), list(accesses(func.body, into_blocks=True))
    position = {func.buffer_map[param]: at for at, param in enumerate(func.params) if param in func.buffer_map}
    pairs = []
    for output in position if all(access.region is not None for access in found) else ():
        at = [n for n, access in enumerate(found) if access.buffer is output]
        if len(at) != 1 or not (write := found[at[0]]).is_write:
            continue
        indices, loops = (
            [dom.min for dom in write.region or ()],
            {loop.loop_var: loop.range for loop in write.place.loops},
        )
        pieces = detect_affine(context, indices, loops, op.conjunction(write.place.conditions))
        if (
            pieces is None
            or not all(isinstance(index, ir.Var) for index in indices)
            or not variables(*indices).issuperset(loops)
        ):
            continue
        for source in (b for b in position if b is not output and expr_deep_equal(b.shape, output.shape)):
            reads = [(n, access) for n, access in enumerate(found) if access.buffer is source]
            if all(
                n < at[0]
                and not a.is_write
                and a.place.loops == write.place.loops
                and expr_deep_equal(a.region, write.region)
                for n, a in reads
            ):
                pairs.append((position[output], position[source]))
    return func.with_attr("treadle.in_place", pairs)
