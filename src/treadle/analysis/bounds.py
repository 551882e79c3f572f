"""The bounds proof: an index is shown to be in range, shown to be out of it, or left to run time."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from treadle import ir
from treadle.arith.linear import Linear
from treadle.arith.simplify import Simplifier
from treadle.errors import BoundsError
from treadle.ir.intrinsics import max_value
from treadle.ir.op import any_of, conjunction, if_then_else
from treadle.ir.printer import brief
from treadle.ir.traverse import variables

#: A loop around an access: its variable, first value and last value.
Loop = tuple[ir.Var, Linear, Linear]

MAX_CORNER_LOOPS = 6


def is_in_range(context: Simplifier, index: ir.Expr, extent: ir.Expr) -> bool:
    position = context.linear(index)
    return context.proves(position) and context.proves(context.linear(extent) - 1 - position)


def stretched(extent: ir.Expr) -> ir.Expr:
    """The limit on the indices of an axis that broadcasts: with extent 1, any index is its one element."""
    return if_then_else(extent.equal(1), max_value(extent.dtype), extent)


def size_check(what: str, index: ir.Expr, limit: ir.Expr, loops: Sequence[Loop]) -> list[ir.Stmt]:
    """If `index` is just a loop of a rectangular nest, one test of sizes that tells whether it stays below `limit`."""
    ends = [end for _, *pair in loops for end in pair]
    moving = {var for var, _, _ in loops}
    if index not in moving or any(end.is_data or end.variables & moving for end in ends):
        return []
    last = next(high for var, _, high in loops if var is index).to_expr(index.dtype)
    idle = ((high - low).to_expr() < 0 for _, low, high in loops)
    problem = f"{what} is out of range: an axis that broadcasts needs extent 1, or all that is read of it"
    return [ir.AssertStmt(any_of(last < limit, *idle), ir.StringImm(problem), ir.NO_OP)]


def refuse_if_outside(
    context: Simplifier,
    what: str,
    index: ir.Expr,
    extent: ir.Expr,
    loops: Sequence[Loop],
    conditions: Iterable[ir.Expr],
) -> None:
    """Raise if, at some corner of the loops, the conditions hold and `index` is out of range.

    `context` must not yet know the loops or the conditions. `what` says which access this is.
    """
    reached = conjunction(conditions)
    if any(low.is_data or high.is_data for _, low, high in loops):
        return
    needed = variables(index, reached).union(*(end.variables for _, *ends in loops for end in ends))
    moving = [loop for loop in loops if loop[0] in needed]
    for sides in itertools.product((0, 1), repeat=len(moving)) if len(moving) <= MAX_CORNER_LOOPS else ():
        with context.scope():
            point: dict[ir.Var, Linear] = {}
            for (var, *ends), side in zip(moving, sides):
                point[var] = context.substitute(ends[side], point)
                context.bind(var, point[var])
            sizes = [context.substitute(high - low, point) for _, low, high in loops]
            if any(context.proves(-size - 1) for size in sizes):
                continue
            for size in sizes:
                context.assume(size)
            position = context.linear(index)
            outside = context.proves(-position - 1) or context.proves(position - context.linear(extent))
            if outside and context.can_prove(reached):
                at = ", ".join(f"{var.name} = {brief(value.to_expr())}" for var, value in point.items())
                raise BoundsError(
                    f"{what} is out of range: the index is {brief(position.to_expr())}{at and ' at ' + at}, and "
                    f"the extent is {brief(extent)}. Guard the access with if_then_else, or change the shape."
                )


def checked(index: ir.Expr, extent: ir.Expr, what: str) -> ir.Expr:
    """`index`, with a run-time check that ends the kernel if it is out of range.

    The last argument is the mask of the lanes to check, which vectorising fills in.
    """
    return ir.Call("int64", "tir.checked_index", (index, extent, what, True))
