"""The bounds proof: an index is shown to be in range, shown to be out of it, or left to run time."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from treadle import ir
from treadle.analysis.region import narrowed, sweep
from treadle.arith.interval import Interval
from treadle.arith.linear import Linear
from treadle.arith.simplify import Simplifier
from treadle.errors import OUT_OF_RANGE, BoundsError
from treadle.ir.dtype import info, with_lanes
from treadle.ir.intrinsics import max_value
from treadle.ir.op import any_of, conjunction, if_then_else, logical_not
from treadle.ir.printer import brief
from treadle.ir.traverse import is_pure, pre_order, substitute, variables

#: A loop around an access: its variable, first value and last value.
Loop = tuple[ir.Var, Linear, Linear]

MAX_CORNER_LOOPS = 6
#: On a function from a stage schedule, which accesses nothing has proved or checked yet: "all", or "foreign" for those
#: in the blocks that have this annotation. Without it, there are none.
UNCHECKED = "unchecked_accesses"


def is_in_range(context: Simplifier, index: ir.Expr, extent: ir.Expr) -> bool:
    position = context.linear(index)
    return context.proves(position) and context.proves(context.linear(extent) - 1 - position)


def stretched(extent: ir.Expr) -> ir.Expr:
    """The limit on the indices of an axis that broadcasts: with extent 1, any index is its one element."""
    return if_then_else(extent.equal(1), max_value(extent.dtype), extent)


def _reach(
    context: Simplifier, index: ir.Expr, extent: ir.Expr, loops: Sequence[Loop], condition: ir.Expr
) -> ir.Expr | None:
    """A test of sizes that only holds if the index stays in range, where there is one."""
    facts = context.constraints(condition)
    ranges = narrowed(context, {var: Interval(low, high) for var, low, high in loops}, facts)
    low, high = sweep(context, context.linear(index), ranges, facts)
    if low is not None and high is not None and (low.variables | high.variables).isdisjoint(ranges):
        return conjunction([low.to_expr("int64") >= 0, high.to_expr("int64") < extent])
    moving = [loop for loop in loops if loop[0] in variables(index)]
    if len(moving) > MAX_CORNER_LOOPS or not _has_extremes_at_corners(index, loops):
        return None
    form, names = context.linear(index), [var for var, _, _ in moving]
    points = (dict(zip(names, corner)) for corner in itertools.product(*(ends for _, *ends in moving)))
    values = [context.substitute(form, point).to_expr("int64") for point in points]
    return conjunction(test for value in values for test in (value >= 0, value < extent))


def _has_extremes_at_corners(index: ir.Expr, loops: Sequence[Loop]) -> bool:
    """Whether it moves by a fixed stride, of any sign, along each loop of a rectangular nest."""
    moving = {var for var, _, _ in loops}
    if any(end.is_data or end.variables & moving for _, *ends in loops for end in ends):
        return False
    for x in pre_order(index, lambda x: not moving.isdisjoint(variables(x))):
        is_linear = isinstance(x, ir.Var | ir.Add | ir.Sub) or (type(x) is ir.Cast and x.dtype == "int64")
        is_scaled = type(x) is ir.Mul and moving.isdisjoint(variables(x.a) & variables(x.b))
        if not (is_linear or is_scaled or moving.isdisjoint(variables(x))):
            return False
    return True


def size_assertion(
    context: Simplifier, what: str, index: ir.Expr, extent: ir.Expr, loops: Sequence[Loop], condition: ir.Expr
) -> ir.Stmt | None:
    """One assertion on sizes that fails exactly if the access would. It takes a plain stride in a rectangular nest."""
    surely_fits = _reach(context, index, extent, loops, condition) if is_pure(index) else None
    if surely_fits is not None and context.can_prove(surely_fits):
        return ir.NO_OP
    is_fixed = is_pure(condition) and variables(condition).isdisjoint(var for var, _, _ in loops)
    if not (is_fixed and is_pure(index) and _has_extremes_at_corners(index, loops)):
        return None
    if (fits := _reach(context, index, extent, loops, ir.TRUE)) is None:
        return None
    idle = ((high - low).to_expr("int64") < 0 for _, low, high in loops)
    problem = ir.StringImm(f"{what} {OUT_OF_RANGE} for these sizes")
    return ir.AssertStmt(any_of(fits, logical_not(condition), *idle), problem, ir.NO_OP)


def early_check(context: Simplifier, check: ir.Expr, loops: Sequence[Loop], condition: ir.Expr) -> ir.Stmt:
    """A `checked` index at every value of the loops that it depends on, unless the sizes show that all will pass."""
    body = ir.guarded(condition, ir.Evaluate(check))
    for var, low, high in reversed(loops):
        extent = (high - low + 1).to_expr(var.dtype)
        if var in variables(body):
            own = var.fresh()
            body = ir.For(own, low.to_expr(var.dtype), extent, ir.ForKind.SERIAL, substitute(body, {var: own}))
        else:
            body = ir.guarded(extent > 0, body)
    index, extent, *_ = check.children()
    fits = _reach(context, index, extent, loops, condition) if is_pure(index) else None
    return body if fits is None else ir.guarded(logical_not(fits), body)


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


def checked(index: ir.Expr, extent: ir.Expr, what: str, mask: ir.Expr = ir.TRUE) -> ir.Expr:
    """`index`, with a run-time check that ends the kernel if it is out of range.

    The last argument is the mask of the lanes to check, which vectorising fills in.
    """
    if mask.dtype == "bool" and not ir.is_const(mask, 1):
        return if_then_else(mask, own := checked(index, extent, what), ir.const(0, own.dtype))
    if type(index) is ir.Ramp and ir.is_const(mask, 1):  # checking both ends keeps it a run of lanes
        reach = index.stride * (index.lanes - 1)
        last = checked(checked(index.base, extent, what) + reach, extent, what)
        return ir.Ramp(last - reach, index.stride.astype("int64"), index.lanes)
    dtype = with_lanes("int64", info(index.dtype).lanes)
    return ir.Call(dtype, "tir.checked_index", (index, extent, what, mask))
