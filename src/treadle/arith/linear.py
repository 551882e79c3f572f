"""Index arithmetic as a linear form: a constant plus integer multiples of atoms.

Atoms are interned, so equal atoms are the same object and like terms cancel. The arithmetic is that of
unbounded integers; the simplifier decides when an expression may be read that way.
"""

from __future__ import annotations

import contextlib
import enum
import itertools
import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, MutableMapping
from contextvars import ContextVar
from typing import Any

from treadle import ir
from treadle.ir.dtype import INDEX_TYPES, info, integer_limits, wrap
from treadle.ir.intrinsics import PURE
from treadle.ir.traverse import LOADS, pre_order

#: Inclusive bounds; an open side is an infinite float.
Bounds = tuple[Any, Any]
UNBOUNDED: Bounds = (-math.inf, math.inf)


class Kind(enum.Enum):
    LEAF = enum.auto()  # a variable, or an expression that we do not look into
    DIGIT = enum.auto()  # args[0] % upper // lower, with no `%` if upper is None
    DIV = enum.auto()  # args[0] // args[1], for a divisor that is no positive constant
    MOD = enum.auto()
    MIN = enum.auto()
    MAX = enum.auto()
    PRODUCT = enum.auto()


class Atom:
    __slots__ = (
        *("kind", "args", "lower", "upper", "expr", "serial", "depth", "limits"),
        *("variables", "is_data", "is_mutable", "is_wide", "spelled", "sums", "__weakref__"),
    )
    _serials = itertools.count()

    def __init__(
        self, kind: Kind, args: tuple[Linear, ...], lower: int = 1, upper: int | None = None, expr: Any = None
    ) -> None:
        self.kind, self.args, self.lower, self.upper, self.expr = kind, args, lower, upper, expr
        self.serial = next(self._serials)
        self.spelled: dict[str, ir.Expr] = {}
        #: The expressions that end in a multiple of it. Indices that begin alike share nodes, and so the work on them.
        self.sums: dict[Hashable, ir.Expr] = {}
        below = [atom for arg in args for atom in arg.terms]
        self.depth: int = max((atom.depth + 1 for atom in below), default=0)
        self.variables: frozenset[ir.Var] = frozenset().union(*(atom.variables for atom in below))
        #: Whether the value comes from memory or a call, and whether a store could change it.
        self.is_data: bool = any(atom.is_data for atom in below)
        self.is_mutable: bool = any(atom.is_mutable for atom in below)
        #: Whether it must be worked out in 64 bits.
        self.is_wide: bool = any(arg.is_wide for arg in args)
        self.limits = UNBOUNDED
        if expr is not None:
            self._describe_leaf(expr)

    def _describe_leaf(self, expr: ir.Expr) -> None:
        known: list[Atom] = []

        def is_new(part: ir.Node) -> bool:
            if (atom := _large_leaves.get(id(part))) is not None:
                known.append(atom)
            return atom is None

        parts = list(pre_order(expr, is_new))
        effects = [p for p in parts if isinstance(p, LOADS) or (type(p) is ir.Call and p.op.name not in PURE)]
        self.variables = frozenset(p for p in parts if isinstance(p, ir.Var)).union(*(a.variables for a in known))
        self.is_data = not isinstance(expr, ir.Var) or expr.dtype not in INDEX_TYPES
        self.is_mutable = any(type(p) is not ir.ProducerLoad for p in effects) or any(a.is_mutable for a in known)
        if known or len(parts) > LARGE_LEAF:
            _large_leaves[id(expr)] = self
        self.is_wide = expr.dtype in ("int64", "uint32", "uint64")
        if isinstance(expr, ir.SizeVar):
            self.limits = (0, math.inf)
        elif self.is_data:
            self.limits = _limits_of(expr)

    def __repr__(self) -> str:
        return repr(Linear({self: 1}))


def _limits_of(expr: ir.Expr) -> Bounds:
    low, high = integer_limits(expr.dtype)
    if type(expr) is ir.Cast and not info(expr.value.dtype).is_float:
        inner = integer_limits(expr.value.dtype)
        return inner if low <= inner[0] and inner[1] <= high else (low, high)
    if type(expr) is ir.Call and expr.op.name == "tir.bitwise_and":
        masks = [arg.value for arg in expr.args if type(arg) is ir.IntImm and arg.value >= 0]
        return (0, min(masks)) if masks else (low, high)
    return low, high


#: Leaves of more nodes than this, by the id of their expression, so that a leaf around one need not look inside it.
LARGE_LEAF = 32
_large_leaves: weakref.WeakValueDictionary[int, Atom] = weakref.WeakValueDictionary()
_atoms: ContextVar[MutableMapping[Hashable, Atom]] = ContextVar("atoms", default=weakref.WeakValueDictionary())  # noqa: B039


@contextlib.contextmanager
def fresh_atoms() -> Iterator[None]:
    """An atom is spelled as it was first made. In here, that does not depend on what was worked out before.

    Forms from outside do not cancel against those from inside.
    """
    token = _atoms.set({})
    try:
        yield
    finally:
        _atoms.reset(token)


def _interned(key: Hashable, make: Callable[[], Atom]) -> Linear:
    atoms = _atoms.get()
    return Linear({atoms.get(key) or atoms.setdefault(key, make()): 1})


def leaf(expr: ir.Expr, key: Hashable = None) -> Linear:
    """`expr` as one atom. Leaves with equal `key`s are the same value."""
    return _interned(key or id(expr), lambda: Atom(Kind.LEAF, (), expr=expr))


def compound(kind: Kind, *args: Linear, lower: int = 1, upper: int | None = None) -> Linear:
    keys = tuple(arg.key for arg in args)
    identity = frozenset(keys) if kind in (Kind.MIN, Kind.MAX) else keys
    return _interned((kind, identity, lower, upper), lambda: Atom(kind, args, lower, upper))


class Linear:
    """Never changed once made. `terms` keeps the order of first appearance."""

    __slots__ = ("terms", "const")

    def __init__(self, terms: dict[Atom, int] | None = None, const: int = 0) -> None:
        self.terms, self.const = terms or {}, const

    @staticmethod
    def total(parts: Iterable[tuple[Linear, int]]) -> Linear:
        """The sum of some forms, each times its factor."""
        terms: dict[Atom, int] = {}
        const = 0
        for part, factor in parts:
            const += part.const * factor
            for atom, coefficient in part.terms.items():
                terms[atom] = terms.get(atom, 0) + coefficient * factor
        return Linear({atom: c for atom, c in terms.items() if c}, const)

    @property
    def shape(self) -> frozenset[tuple[Atom, int]]:
        """Equal for forms that differ only by a constant."""
        return frozenset(self.terms.items())

    @property
    def key(self) -> Hashable:
        return self.shape, self.const

    @property
    def value(self) -> int | None:
        """The constant, if that is all there is."""
        return None if self.terms else self.const

    @property
    def atom(self) -> Atom | None:
        """The atom, if the form is exactly one."""
        if len(self.terms) == 1 and not self.const:
            ((atom, coefficient),) = self.terms.items()
            return atom if coefficient == 1 else None
        return None

    @property
    def variables(self) -> frozenset[ir.Var]:
        return frozenset().union(*(atom.variables for atom in self.terms))

    @property
    def is_data(self) -> bool:
        return any(atom.is_data for atom in self.terms)

    @property
    def is_wide(self) -> bool:
        """Whether it must be worked out in 64 bits."""
        return abs(self.const) >= 2**31 or any(atom.is_wide or abs(c) >= 2**31 for atom, c in self.terms.items())

    def uses(self, var: ir.Var) -> bool:
        return any(var in atom.variables for atom in self.terms)

    def where(self, keep: Callable[[Atom], Any]) -> Linear:
        """Some of the terms, without the constant."""
        return Linear({atom: c for atom, c in self.terms.items() if keep(atom)})

    def coefficient(self, var: ir.Var) -> int | None:
        """The constant factor of `var`, or None if the form is not linear in it."""
        found = 0
        for atom, coefficient in self.terms.items():
            if atom.expr is var:
                found = coefficient
            elif var in atom.variables:
                return None
        return found

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.terms, self.const + other)
        return Linear.total(((self, 1), (other, 1)))

    def __sub__(self, other: Linear | int) -> Linear:
        return self + -other if isinstance(other, int) else Linear.total(((self, 1), (other, -1)))

    def __neg__(self) -> Linear:
        return self * -1

    def __mul__(self, other: Linear | int) -> Linear:
        """The product, multiplied out."""
        if isinstance(other, int):
            return Linear({atom: c * other for atom, c in self.terms.items() if other}, self.const * other)
        crossed = [
            (monomial(factors(a) + factors(b)), c * d) for a, c in self.terms.items() for b, d in other.terms.items()
        ]
        return Linear.total([*crossed, (self, other.const), (Linear(other.terms), self.const)])

    def to_expr(self, dtype: str = "int32") -> ir.Expr:
        """The normal form: positive terms by falling factor, a constant, then subtracted terms."""
        working = "int64" if dtype == "int64" or (self.terms and self.is_wide) else "int32"

        def number(value: int) -> ir.Expr:
            return ir.IntImm(working, wrap(value, working))

        def extended(total: Any, atom: Atom, c: int) -> ir.Expr:
            if (key := (id(total), c, working)) not in atom.sums:
                term = _spell(atom, working) if c == 1 else ir.Mul(_spell(atom, working), number(c))
                atom.sums[key] = term if total is None else ir.Add(total, term)
            return atom.sums[key]

        ordered = sorted(self.terms.items(), key=lambda t: (-t[1], -t[0].lower, -(t[0].upper or math.inf)))
        result: Any = None
        for atom, c in ordered:
            if c > 0:
                result = extended(result, atom, c)
        if result is None:
            result = number(max(self.const, 0) if ordered else self.const)
        elif self.const > 0:
            result = ir.Add(result, number(self.const))
        for atom, c in ordered:
            if c < 0:
                result = ir.Sub(result, extended(None, atom, -c))
        if self.const < 0 and ordered:
            result = ir.Sub(result, number(-self.const))
        return result.astype(dtype)

    def __repr__(self) -> str:
        return repr(self.to_expr())


def constant(value: int) -> Linear:
    return Linear(None, value)


def factors(atom: Atom) -> tuple[Linear, ...]:
    return atom.args if atom.kind is Kind.PRODUCT else (Linear({atom: 1}),)


def monomial(parts: Iterable[Linear]) -> Linear:
    """The product of `parts` as one term."""
    parts = tuple(parts)
    if len(parts) < 2:
        return parts[0] if parts else constant(1)
    ordered = sorted(parts, key=lambda part: (sorted((a.serial, c) for a, c in part.terms.items()), part.const))
    return _interned(tuple(part.key for part in ordered), lambda: Atom(Kind.PRODUCT, parts))


_NODE_OF = {Kind.DIV: ir.FloorDiv, Kind.MOD: ir.FloorMod, Kind.MIN: ir.Min, Kind.MAX: ir.Max, Kind.PRODUCT: ir.Mul}


def _spell(atom: Atom, dtype: str) -> ir.Expr:
    if dtype not in atom.spelled:
        result, *others = [arg.to_expr(dtype) for arg in atom.args] or [atom.expr.astype(dtype)]
        for other in others:
            result = _NODE_OF[atom.kind](result, other)
        for cls, divisor in ((ir.FloorMod, atom.upper), (ir.FloorDiv, atom.lower if atom.lower > 1 else None)):
            if divisor is not None:
                wide = result.dtype if divisor < 2**31 else "int64"
                result = cls(result.astype(wide), ir.IntImm(wide, min(divisor, 2**63 - 1)))
        atom.spelled[dtype] = result.astype(dtype)
    return atom.spelled[dtype]
