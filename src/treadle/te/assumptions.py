"""What a graph takes for granted about its symbolic sizes. Each thing is also a guard, which every call checks."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import itertools
import math
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from treadle import ir
from treadle.arith.linear import Atom, Kind, Linear, leaf
from treadle.arith.simplify import Simplifier
from treadle.ir.printer import brief
from treadle.ir.traverse import post_order, substitute, variables


def spelled(size: Any) -> str:
    """A size or a condition, as a message shows it."""
    return re.sub(r"\bte\.(?:int64\((-?\d+)\))?", lambda found: found[1] or "", brief(ir.as_expr(size)))


def equality(a: Any, b: Any) -> str:
    """What it takes for two sizes to be equal."""
    for cut, whole in ((a, b), (b, a)):
        if type(cut) is ir.Min and len(others := [x for x in cut.children() if spelled(x) != spelled(whole)]) == 1:
            return f"{spelled(whole)} must be at most {spelled(others[0])}"
    return f"the sizes {spelled(a)} and {spelled(b)} must be equal"


class Guard(NamedTuple):
    condition: ir.Expr
    #: What it means if that fails, and what the user knows the operator by.
    problem: str
    label: str
    #: Whether a valid call may break it, as one does that broadcasts a size of 1.
    is_guess: bool = False


@dataclass
class Variables:
    """The symbolic sizes of a graph and of the graphs inside it."""

    typical: dict[ir.Var, int] = field(default_factory=dict)
    #: When each gets its value: 0 at the start of a call, and rising for those that depend on data.
    times: dict[ir.Var, int] = field(default_factory=dict)
    #: Those that stand for a choice among other sizes, so that all sizes are plain arithmetic.
    derived: dict[ir.Var, ir.Expr] = field(default_factory=dict)
    _by_structure: dict[Any, ir.Var] = field(default_factory=dict)

    def new(self, name: str, typical: int, time: int = 0, may_be_negative: bool = False) -> ir.Var:
        var = (ir.Var if may_be_negative else ir.SizeVar)(name, "int64")
        self.typical[var], self.times[var] = typical, time
        return var

    def time_of(self, size: Any) -> int:
        return max((self.times.get(var, 0) for var in variables(ir.as_expr(size))), default=0)

    def at_typical(self, size: Any) -> int:
        if isinstance(size, int | ir.IntImm):
            return int(size)
        values = {
            var: ir.const(self.typical[var], var.dtype) for var in variables(ir.as_expr(size)) & self.typical.keys()
        }
        return int(getattr(Simplifier().simplify(substitute(ir.as_expr(size), values)), "value", 0))

    def standing_for(self, value: ir.Expr) -> ir.Var:
        parts = post_order(value)
        places = {id(x): at for at, x in enumerate(parts)}
        own = (x.value if type(x) is ir.IntImm else id(x) if isinstance(x, ir.Var) else None for x in parts)
        key = tuple((type(x), name, *(places[id(child)] for child in x.children())) for x, name in zip(parts, own))
        if key not in self._by_structure:
            var = self._by_structure[key] = self.new(spelled(value), self.at_typical(value), self.time_of(value), True)
            self.derived[var] = value
        return self._by_structure[key]


class Assumptions:
    def __init__(self, guesses: bool = True) -> None:
        """With `guesses`, two sizes that broadcast are taken to be equal. Without, either may be 1."""
        self.context, self.guards, self.label = Simplifier(), list[Guard](), ""
        self.variables, self.guesses = Variables(), guesses
        #: The forms of the extents that broadcast at run time.
        self.stretched: set[Hashable] = set()
        #: What stands for a term that has been assumed equal to something else.
        self._replaced: dict[Atom, Linear] = {}
        self._facts: list[Linear] = []
        #: Sizes with their forms and simplest spellings, by id, until more is learned.
        self._read: dict[int, tuple[Any, Linear, ir.Expr]] = {}

    def inner(self) -> Assumptions:
        """Those of a branch or a loop, whose own guards hold only inside it."""
        own = copy.copy(self)
        own.context, own.guards, own._replaced, own._facts = Simplifier(), [], dict(self._replaced), []
        own._learn(self._facts)
        return own

    def _reading(self, size: Any) -> tuple[Any, Linear, ir.Expr]:
        if id(size) not in self._read:
            form = self._resolved(self.context.linear(ir.as_expr(size)))
            self._read[id(size)] = size, form, form.to_expr("int64")
        return self._read[id(size)]

    def form(self, size: Any) -> Linear:
        """Sizes that are known to be equal have the same."""
        return self._reading(size)[1]

    def simplest(self, size: Any) -> ir.Expr:
        return self._reading(size)[2]

    def _resolved_atom(self, atom: Atom) -> Linear:
        if atom in self._replaced:
            return self._resolved(self._replaced[atom])
        if atom.kind is Kind.LEAF:
            is_choice = type(atom.expr) is ir.Select and atom.variables <= self.variables.typical.keys()
            return self._resolved(leaf(self.variables.standing_for(atom.expr))) if is_choice else Linear({atom: 1})
        args = list(map(self._resolved, atom.args))
        if all(new.key == old.key for new, old in zip(args, atom.args)):
            return Linear({atom: 1})
        return self._resolved(self.context.rebuild(atom, args))

    def _resolved(self, form: Linear) -> Linear:
        if all(isinstance(atom.expr, ir.Var) and atom not in self._replaced for atom in form.terms):
            return form
        return Linear.total((self._resolved_atom(atom), count) for atom, count in form.terms.items()) + form.const

    def _learn(self, facts: list[Linear]) -> None:
        self._facts, self._read = self._facts + facts, {}
        for fact in facts:
            self.context.assume(fact)

    def know(self, condition: ir.Expr) -> None:
        """Something that holds by construction."""
        self._learn(list(map(self._resolved, self.context.constraints(condition))))

    def check(self, condition: ir.Expr, problem: str, is_guess: bool = False) -> None:
        self.guards.append(Guard(condition, problem, self.label, is_guess))

    def assume(self, condition: ir.Expr, problem: str, is_guess: bool = False) -> None:
        self.check(condition, problem, is_guess)
        self.know(condition)

    def assume_equal(self, a: Any, b: Any, is_guess: bool = False) -> None:
        """From now on, one term is written in the others: the one that is known last, or that leaves a sum."""
        gap, (a, b) = self.form(a) - self.form(b), map(ir.as_expr, (a, b))
        self.check(a.equal(b), equality(a, b), is_guess)
        divisor = math.gcd(gap.const, *gap.terms.values()) or 1
        gap = Linear({atom: count // divisor for atom, count in gap.terms.items()}, gap.const // divisor)
        times = {atom: self.variables.time_of(Linear({atom: 1}).to_expr("int64")) for atom in gap.terms}

        def is_solvable(atom: Atom) -> bool:
            is_inside = any(_contains(other, atom) for other in gap.terms)
            return abs(gap.terms[atom]) == 1 and times[atom] == max(times.values()) and not is_inside

        def preference(atom: Atom) -> tuple[bool, int]:
            return sum(count * gap.terms[atom] > 0 for count in (*gap.terms.values(), gap.const)) == 1, atom.serial

        if solvable := list(filter(is_solvable, gap.terms)):
            atom = max(solvable, key=preference)
            self._replaced[atom], self._read = Linear({atom: 1}) - gap * gap.terms[atom], {}
        else:
            self._learn([gap, -gap])

    def settle_typical(self) -> None:
        """Move the typical values of the inputs' sizes, as little as will do, to where they pass the guards."""
        own, passed = self.variables, list[ir.Expr]()
        given = [var for var in own.typical if not own.times[var] and var not in own.derived]

        def passes() -> bool:
            own.typical.update({var: own.at_typical(self.simplest(var)) for var in given})
            own.typical.update((var, own.at_typical(value)) for var, value in own.derived.items())
            return all(map(own.at_typical, passed))

        for condition in (guard.condition for guard in self.guards if not own.time_of(guard.condition)):
            before = dict(own.typical)
            passed.append(condition)
            if own.at_typical(condition) or passes():
                continue
            for var, shift in itertools.product(
                variables(condition) & set(given), (-1, 1, -2, 2, -3, 3, -4, -5, -6, -7)
            ):
                own.typical.update(before | {var: 1 << max(before[var].bit_length() + shift - (shift < 0), 0)})
                if passes():
                    break
            else:
                own.typical.update(before)
                passed.pop()

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        token = current.set(self)
        try:
            yield
        finally:
            current.reset(token)


def _contains(outer: Atom, atom: Atom) -> bool:
    return any(own is atom or _contains(own, atom) for arg in outer.args for own in arg.terms)


current: contextvars.ContextVar[Assumptions | None] = contextvars.ContextVar("assumptions", default=None)
