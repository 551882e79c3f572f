"""A block's init runs even when its reduction is empty. These find what would otherwise keep it from that."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from treadle import ir
from treadle.arith.algebra import multiplied_out
from treadle.arith.iter_map import detect_affine
from treadle.arith.linear import Linear, factors
from treadle.arith.simplify import Simplifier
from treadle.ir.op import conjunction, conjuncts
from treadle.ir.traverse import substitute, variables


def bindings(realize: ir.BlockRealize, reducing: bool) -> list[tuple[ir.IterVar, ir.Expr]]:
    """The reduce iterators with their values, or all the others."""
    pairs = zip(realize.block.iter_vars, realize.iter_values)
    return [(axis, value) for axis, value in pairs if (axis.iter_type == ir.IterVar.CommReduce) == reducing]


def has_points(realize: ir.BlockRealize, reducing: bool) -> ir.Expr:
    """That no reduce iterator has an empty range, or that none of the others has."""
    return conjunction(axis.range.extent > 0 for axis, _ in bindings(realize, reducing))


def _digits(form: Linear, moving: set[ir.Var]) -> list[set[Hashable]]:
    """For each term that uses `moving`, its factors that do."""
    found = ({part.key for part in factors(atom) if part.variables & moving} for atom in multiplied_out(form).terms)
    return [keys for keys in found if keys]


def _is_reduce_digit(context: Simplifier, realize: ir.BlockRealize, loops: Sequence[ir.For], x: ir.Expr) -> bool:
    """Whether `x` is a piece of the loops that overlaps the reduce iterators and no others, however it is spelled."""
    ranges = {loop.loop_var: loop.range for loop in loops}
    spatial, reduced = ([value for _, value in bindings(realize, side)] for side in (False, True))
    if not variables(x) & variables(*spatial) & variables(*reduced) & ranges.keys():
        return False
    return all(
        (detect_affine(context, indices, ranges, realize.predicate) is not None) == is_independent
        for indices, is_independent in (([*spatial, x], True), (reduced, True), ([*reduced, x], False))
    )


def _first_steps(realize: ir.BlockRealize, loops: Sequence[ir.For]) -> dict[ir.Var, ir.Expr]:
    """The first values of the loops that pick no spatial point: those of one step, and those that only reduce."""
    spatial, reduced = (variables(*(value for _, value in bindings(realize, side))) for side in (False, True))
    moving = {loop.loop_var for loop in loops}
    held = variables(*(term for term in conjuncts(realize.predicate) if variables(term) <= moving))
    free = (reduced | held) - spatial
    return {loop.loop_var: loop.min for loop in loops if loop.loop_var in free or ir.is_const(loop.extent, 1)}


def update_terms(context: Simplifier, realize: ir.BlockRealize, loops: Sequence[ir.For]) -> list[ir.Expr]:
    """The terms of the predicate that only bound a reduction of unknown length, and so do not apply to the init."""
    moving = {loop.loop_var for loop in loops}
    terms = [term for term in conjuncts(realize.predicate) if isinstance(term, ir.LT) and variables(term) - moving]
    if realize.block.init is None or not terms:
        return []
    starts = _first_steps(realize, loops)
    units = {loop.loop_var: loop.min for loop in loops if ir.is_const(loop.extent, 1)}
    with context.given(has_points(realize, reducing=False)):
        firsts = ((term, substitute(term, starts)) for term in terms)
        fixed = [(term, x) for term, x in firsts if variables(x).isdisjoint(moving) and not context.can_prove(x)]
        with context.given(has_points(realize, reducing=True)):
            found: list[ir.Expr] = [term for term, first in fixed if context.can_prove(first)]
        for loop in loops:
            context.enter_loop(loop.loop_var, loop.min, loop.extent)
        spatial, reduced = (
            set().union(*(keys for _, x in bindings(realize, side) for keys in _digits(context.linear(x), moving)))
            for side in (False, True)
        )
        for term in [term for term in terms if not any(term is other for other in found)]:
            digits = _digits(context.linear(substitute(term.a - term.b, units)), moving)
            is_plain = bool(digits) and all(keys & (reduced - spatial) for keys in digits)
            found += [term] * (is_plain or _is_reduce_digit(context, realize, loops, term.a))
    return found


def init_terms(context: Simplifier, realize: ir.BlockRealize, loops: Sequence[ir.For]) -> list[ir.Expr]:
    """The other terms of the predicate."""
    late = update_terms(context, realize, loops)
    return [term for term in conjuncts(realize.predicate) if not any(term is other for other in late)]


def may_skip_init(context: Simplifier, realize: ir.BlockRealize, loops: Sequence[ir.For]) -> bool:
    """Whether an empty reduction stops a loop that also feeds a spatial iterator, by its extent or by a bound."""
    sizes = variables(*(axis.range.extent for axis, _ in bindings(realize, reducing=True)))
    if realize.block.init is None or not sizes:
        return False
    spatial, reduced = (variables(*(value for _, value in bindings(realize, side))) for side in (False, True))
    mixed = {loop.loop_var: loop.extent for loop in loops if loop.loop_var in spatial & reduced}
    if not mixed:
        return False
    bounds = (term for term in init_terms(context, realize, loops) if variables(term) & mixed.keys())
    limits = [*mixed.values(), *(term.b for term in bounds if isinstance(term, ir.LT))]
    with context.given(has_points(realize, reducing=False)):
        if context.can_prove(has_points(realize, reducing=True)):
            return False
        for size in (size for size in sizes if not context.can_prove(size > 0)):
            with context.given(size.equal(0)):
                if any(context.can_prove(limit <= 0) for limit in limits if size in variables(limit)):
                    return True
    return False
