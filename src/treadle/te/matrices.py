"""Rewrites any contraction as a product of padded matrices, so that one tiling serves them all.

    C[f, y] = sum(X[c, y + r] * W[f, c, r])    ->    L[m, k] = W[m, k // R, k % R];  R[k, n] = X[k // R, n + k % R]
                                                     P[m, n] = sum(L[m, k] * R[k, n]);  C[f, y] = P[f, y]

The operands are meant to be attached inside the product's loops, and never stored whole. They hold zeros past
their ends, so whole tiles of the product need no test. The depth is padded only where zeros change nothing.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from treadle import ir
from treadle.errors import ScheduleError
from treadle.ir import intrinsics, op
from treadle.ir.dtype import info
from treadle.ir.traverse import contains, is_pure, pre_order, replace_nodes, substitute, variables
from treadle.target.tensor_cores import TYPES
from treadle.te.declare import reduce_axis, spatial_axis
from treadle.te.dots import narrow_read
from treadle.te.reducer import plain_reduction, summed_factors
from treadle.te.tensor import ComputeOp

#: An operation with this attribute is computed over its whole shape, even where nothing reads it.
PADDED = "padded_to_tiles"
_DIVISIONS = (ir.Div, ir.Mod, ir.FloorDiv, ir.FloorMod)


class MatrixForm(NamedTuple):
    """The positions of the axes that make the rows and the columns. The others are batch axes."""

    rows: tuple[int, ...]
    columns: tuple[int, ...]
    #: The largest parts of the summand that read memory and move along one side at most: 0 rows, 1 columns.
    operands: tuple[tuple[ir.Expr, int], ...]
    #: Whether the summand is the product of two operands, so that zeros add nothing.
    is_product: bool


def _is_total(x: Any) -> bool:
    """Whether the node evaluates all its children, and is harmless on any values."""
    if type(x) is ir.Call:
        return x.op.name in intrinsics.PURE and not op.is_choice(x)
    if isinstance(x, _DIVISIONS):
        return info(x.dtype).is_float
    return isinstance(x, ir.BinaryOp | ir.Cast) and not isinstance(x, ir.And | ir.Or)


def _form_for(stage: ComputeOp, source: ir.Expr, rows: set[int], columns: set[int]) -> MatrixForm | None:
    sides = [{stage.axis[at].var for at in side} for side in (rows, columns)]

    def is_mixed(x: Any) -> bool:
        return all(side & variables(x) for side in sides)

    parts = list(pre_order(source, is_mixed))
    fused = [[stage.axis[at] for at in sorted(side)[1:]] for side in (rows, columns)]
    if not all(isinstance(axis.range.extent, ir.IntImm) and axis.range.extent for side in fused for axis in side):
        return None
    if not all(map(_is_total, filter(is_mixed, parts))):
        return None
    reads = [part for part in parts if not is_mixed(part) and contains(part, ir.ProducerLoad)]
    operands = tuple((part, int(bool(sides[1] & variables(part)))) for part in reads)
    factors = summed_factors(stage)
    is_product = factors is not None and {id(part) for part in reads} == set(map(id, factors))
    return MatrixForm(tuple(sorted(rows)), tuple(sorted(columns)), operands, is_product)


def matrix_form(stage: ComputeOp) -> MatrixForm | None:
    """How the stage is a product of matrices, if two of its reads each have axes that the other lacks."""
    if (body := plain_reduction(stage)) is None:
        return None
    ranges, own = [axis.range for axis in body.axis], {axis.var for axis in (*stage.axis, *body.axis)}
    if not ranges or not all(map(is_pure, ranges)) or not own.isdisjoint(variables(*ranges)):
        return None
    if any(isinstance(dom.extent, ir.IntImm) and dom.extent.value < 1 for dom in ranges):
        return None
    moving = {axis.var: at for at, axis in enumerate(stage.axis) if not ir.is_const(axis.range.extent, 1)}
    used = [{moving[var] for var in variables(load) if var in moving} for load, _ in stage.loads()]
    for a, b in itertools.combinations(used, 2):
        if a - b and b - a and (form := _form_for(stage, body.source[0], *sorted((a - b, b - a), key=max))):
            return form
    return None


def has_narrow_factors(stage: ComputeOp) -> bool:
    """Whether it sums, as float32, products of two float16 or of two bfloat16 elements."""
    types = {getattr(narrow_read(factor), "dtype", None) for factor in summed_factors(stage) or ()}
    return stage.body[0].dtype == "float32" and len(types) == 1 and types.issubset(TYPES)


def _extent(axes: Sequence[ir.IterVar]) -> ir.Expr:
    """The steps of the fused axes. Two empty ranges may have negative extents."""
    sizes = [axis.range.extent for axis in axes]
    return math.prod((op.maximum(n, 0) if len(sizes) > 1 else n for n in sizes), start=ir.ONE)


def _unfused(index: ir.Expr, axes: Sequence[ir.IterVar]) -> dict[ir.Var, ir.Expr]:
    values = {}
    for axis in reversed(axes):
        size = op.maximum(axis.range.extent, 1)
        values[axis.var] = (axis.range.min + (index if axis is axes[0] else index % size)).astype(axis.var.dtype)
        index = index // size
    return values


def _fused(axes: Sequence[ir.IterVar]) -> ir.Expr:
    index: ir.Expr = axes[0].var
    for axis in axes[1:]:
        index = index * axis.range.extent + axis.var
    return index


def matrix_stages(stage: ComputeOp, tile: Sequence[int], depth_last: Sequence[int], narrow: bool) -> list[ComputeOp]:
    """The operands, their product, and last the copy out of it that stands for `stage`."""
    if (form := matrix_form(stage)) is None:
        raise ScheduleError(
            f"stage {stage.name}: as_matrices needs a plain reduction over a box, with two reads that each use an "
            "axis that the other does not"
        )
    if len(tile) != 3 or len(depth_last) != 2 or min(tile) < 1:
        raise ScheduleError(f"stage {stage.name}: as_matrices takes three positive tile sizes and two flags")
    body: Any = stage.body[0]
    groups = [*([stage.axis[at] for at in side] for side in (form.rows, form.columns)), list(body.axis)]
    batch = [axis for at, axis in enumerate(stage.axis) if at not in (*form.rows, *form.columns)]
    extents = list(map(_extent, groups))
    steps = [*tile[:2], tile[2] if form.is_product else 1]
    padded = [op.ceildiv(extent, step) * step for extent, step in zip(extents, steps)]

    def frame(own: dict[int, ir.IterVar]) -> tuple[list[ir.IterVar], dict[ir.Var, ir.Expr]]:
        """New batch axes, and the old axes in terms of those and of the fused ones."""
        outer = [spatial_axis(axis.range.extent, axis.var.name) for axis in batch]
        values: dict[ir.Var, ir.Expr] = {old.var: new.var for old, new in zip(batch, outer)}
        for group, axis in own.items():
            values.update(_unfused(axis.var, groups[group]))
        return outer, values

    axes = [spatial_axis(padded[0], "row"), spatial_axis(padded[1], "column"), reduce_axis((0, padded[2]), "depth")]
    outer, values = frame(dict(enumerate(axes)))
    made, reads = list[ComputeOp](), dict[int, ir.Expr]()
    for part, side in form.operands:
        order = (side, 2) if depth_last[side] else (2, side)
        own = {group: spatial_axis(padded[group], axes[group].var.name) for group in order}
        own_outer, own_values = frame(own)
        tests = [axis.var < extents[group] for group, axis in own.items() if not bool(padded[group] == extents[group])]
        kept = part if not narrow or (read := narrow_read(part)) is None else read
        value = op.if_then_else(op.conjunction(tests), substitute(kept, own_values), ir.const(0, kept.dtype))
        name = f"{stage.name}.{('left', 'right')[side]}{len(made) if len(form.operands) > 2 else ''}"
        made.append(ComputeOp(name, "", {}, [*own_outer, *own.values()], [value]))
        reads[id(part)] = made[-1].output(0)(*outer, *(axes[group] for group in order)).astype(part.dtype)
    source = substitute(replace_nodes(body.source[0], reads), values)
    total = ir.Reduce(body.combiner, [source], axes[2:], None, 0)
    product = ComputeOp(f"{stage.name}.product", stage.tag, {PADDED: True}, [*outer, *axes[:2]], [total])
    result: ir.Expr = product.output(0)(*batch, *map(_fused, groups[:2]))
    if form.is_product and result.dtype == "float32":
        # A vector store straight from the sums would pin them to the same register banks as the operands' vectors.
        result = ir.Add(result, ir.const(0, result.dtype))
    return [*made, product, stage.replace(body=[result])]
