"""A block's init runs even when its reduction is empty. These find what would otherwise keep it from that."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from treadle import ir
from treadle.arith.iter_map import detect_affine
from treadle.arith.linear import Linear, factors
from treadle.arith.simplify import Simplifier
from treadle.ir.op import conjunction, conjuncts
from treadle.ir.traverse import variables


def bindings(realize: ir.BlockRealize, reducing: bool) -> list[tuple[ir.IterVar, ir.Expr]]:
    """The reduce iterators with their values, or all the others."""
    pairs = zip(realize.block.iter_vars, realize.iter_values)
    return [(axis, value) for axis, value in pairs if (axis.iter_type == ir.IterVar.CommReduce) == reducing]


def has_points(realize: ir.BlockRealize, reducing: bool) -> ir.Expr:
    """That no reduce iterator has an empty range, or that none of the others has."""
    return conjunction(axis.range.extent > 0 for axis, _ in bindings(realize, reducing))


def _digits(form: Linear, moving: set[ir.Var]) -> list[set[Hashable]]:
    """For each term that uses `moving`, its factors that do."""
    found = ({part.key for part in factors(atom) if part.variables & moving} for atom in form.terms)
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


def update_terms(context: Simplifier, realize: ir.BlockRealize, loops: Sequence[ir.For]) -> list[ir.Expr]:
    """The terms of the predicate that only bound a reduction of unknown length, and so do not apply to the init."""
    moving = {loop.loop_var for loop in loops}
    terms = [term for term in conjuncts(realize.predicate) if isinstance(term, ir.LT) and variables(term) - moving]
    if realize.block.init is None or not terms:
        return []
    with context.given(has_points(realize, reducing=False)):
        fixed = [term for term in terms if variables(term).isdisjoint(moving) and not context.can_prove(term)]
        with context.given(has_points(realize, reducing=True)):
            found: list[ir.Expr] = list(filter(context.can_prove, fixed))
        for loop in loops:
            context.enter_loop(loop.loop_var, loop.min, loop.extent)
        spatial, reduced = (
            set().union(*(keys for _, x in bindings(realize, side) for keys in _digits(context.linear(x), moving)))
            for side in (False, True)
        )
        for term in terms:
            digits = _digits(context.linear(term.a) - context.linear(term.b), moving)
            is_plain = bool(digits) and all(keys & (reduced - spatial) for keys in digits)
            found += [term] * (is_plain or _is_reduce_digit(context, realize, loops, term.a))
    return found


def may_skip_init(context: Simplifier, realize: ir.BlockRealize, loops: Sequence[ir.For]) -> bool:
    """Whether an empty reduction empties a loop that also feeds a spatial iterator. `fuse` makes no such loop."""
    sizes = variables(*(axis.range.extent for axis, _ in bindings(realize, reducing=True)))
    if realize.block.init is None or not sizes:
        return False
    spatial, reduced = (variables(*(value for _, value in bindings(realize, side))) for side in (False, True))
    mixed = [loop for loop in loops if loop.loop_var in spatial & reduced and variables(loop.extent) & sizes]
    if not mixed:
        return False
    with context.given(has_points(realize, reducing=False)):
        if context.can_prove(has_points(realize, reducing=True)):
            return False
        for size in (size for size in sizes if not context.can_prove(size > 0)):
            with context.given(size.equal(0)):
                if any(context.can_prove(loop.extent <= 0) for loop in mixed):
                    return True
    return False
