"""The simplifier: expressions to linear forms and back.

Only int32 and int64 scalars are rearranged. Sums and products may always be, since they wrap alike in
any order. Before a division, a comparison or a widening cast looks at a value that may have wrapped, the
value is sealed in a leaf. Floats are only ever folded.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Container, Iterator, Sequence
from typing import Any

from treadle import ir
from treadle.arith.algebra import Algebra
from treadle.arith.linear import Kind, Linear, constant, factors, leaf, monomial
from treadle.ir import op
from treadle.ir.dtype import INDEX_TYPES, info, integer_limits
from treadle.ir.fold import fold_binary
from treadle.ir.traverse import Visit, Walker, is_pure, rebuilt

#: Atoms nested deeper, and products with more terms, are sealed in a leaf.
MAX_ATOM_DEPTH, MAX_PRODUCT_TERMS, MAX_DEGREE = 12, 24, 8
#: To judge overflow, a size that nothing bounds is taken to reach this.
TYPICAL_SIZE = 4096

_NEGATION = {ir.LT: ir.GE, ir.LE: ir.GT, ir.GT: ir.LE, ir.GE: ir.LT, ir.EQ: ir.NE, ir.NE: ir.EQ}


class Simplifier(Algebra):
    """Facts about variables, and the simplification of expressions under them.

    `expand` multiplies products of sums out. `index_type` is the type that indices of loads are given;
    without it, each keeps its own.
    """

    def __init__(self, expand: bool = True, index_type: str | None = None) -> None:
        super().__init__()
        self.expand, self.index_type = expand, index_type
        self.values: dict[ir.Var, Linear | ir.Expr] = {}
        self._walker = _Reader(self)

    def _changed(self, table: dict[Any, Any]) -> None:
        self._walker.memo = {}
        if table is not self.values:
            super()._changed(table)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        memo = self._walker.memo
        try:
            with super().scope():
                yield
        finally:
            self._walker.memo = memo

    def bind(self, var: ir.Var, value: Linear | ir.Expr) -> None:
        """Replace `var` by a value that is already simplified."""
        self._set(self.values, var, value)

    @contextlib.contextmanager
    def copy_for(self, var: ir.Var, value: Linear, unaffected: Container[int]) -> Iterator[None]:
        """A scope with `var` bound. What is read of the nodes with the `unaffected` ids holds outside it too."""
        outer = self._walker.memo
        with self.scope():
            self.bind(var, value)
            self._walker.memo = inner = {key: own for key, own in outer.items() if key in unaffected}
            known = len(inner)
            yield
        outer.update(own for own in itertools.islice(inner.items(), known, None) if own[0] in unaffected)

    def enter_loop(self, var: ir.Var, begin: ir.Expr, extent: ir.Expr) -> None:
        low = self.linear(begin)
        self.confine(var, low, low + self.linear(extent) - 1)

    @contextlib.contextmanager
    def loop(self, loop: ir.For) -> Iterator[None]:
        """The scope of a loop's body."""
        with self.scope():
            self.enter_loop(loop.loop_var, loop.min, loop.extent)
            yield

    @contextlib.contextmanager
    def given(self, condition: ir.Expr | None) -> Iterator[None]:
        """The scope in which `condition` holds."""
        with self.scope():
            for fact in self.constraints(condition) if condition is not None else ():
                self.assume(fact)
            yield

    def assume_sizes(self, extents: Sequence[ir.Expr]) -> None:
        for extent in extents:
            self.assume(self.linear(extent))

    def linear(self, x: ir.Expr) -> Linear:
        """An integer expression, read as an index: exactly, with no wrapping at the top."""
        return constant(x.value) if type(x) is ir.IntImm else _as_linear(self._walker(x))

    def simplify(self, x: ir.Expr) -> ir.Expr:
        return _as_expr(self._walker(x), x)

    def index(self, x: ir.Expr) -> ir.Expr:
        """Simplify an index."""
        return self.index_from(self._walker(x), x)

    def index_from(self, result: Linear | ir.Expr, original: ir.Expr) -> ir.Expr:
        if self.index_type and info(original.dtype).lanes == 1:
            return self._with_wide_products(_as_linear(result)).to_expr(self.index_type)
        return _as_expr(result, original)

    def _with_wide_products(self, x: Linear) -> Linear:
        """An index with its opaque products, such as a gathered row times a symbolic width, in the index type."""
        for atom, c in x.terms.items():
            if type(product := atom.expr) is ir.Mul and product.dtype == "int32" and type(product.b) is not ir.IntImm:
                x += (leaf(ir.Mul(self.index(product.a), self.index(product.b))) - Linear({atom: 1})) * c
        return x

    def can_prove(self, condition: ir.Expr) -> bool:
        return ir.is_const(self.simplify(condition), 1)

    def equal(self, a: ir.Expr, b: ir.Expr) -> bool:
        gap = self.linear(a) - self.linear(b)
        return self.proves(gap) and self.proves(-gap)

    def may_wrap(self, x: Linear, dtype: str) -> bool:
        low, high = self.bounds(x)
        if isinstance(low, float) or isinstance(high, float):
            if x.is_data:
                return True
            sizes = (max(map(abs, self.bounds(Linear({atom: 1})))) for atom in x.terms)
            high = sum(abs(c) * (TYPICAL_SIZE if isinstance(s, float) else s) for c, s in zip(x.terms.values(), sizes))
            low, high = x.const - high, x.const + high
        least, greatest = integer_limits(dtype)
        return low < least or high > greatest

    def sealed(self, x: Linear, dtype: str) -> Linear:
        """`x` as a value of `dtype`, which a division or comparison may look at."""
        too_deep = any(atom.depth >= MAX_ATOM_DEPTH for atom in x.terms)
        if (
            x.atom is not None
            and not too_deep
            and (dtype == "int64" or not x.atom.is_wide)
            and x.atom.kind is not Kind.PRODUCT
        ):
            return x
        if not too_deep and not self.may_wrap(x, dtype):
            return x
        expr = x.to_expr(dtype)
        return constant(expr.value) if isinstance(expr, ir.IntImm) else leaf(expr, (x.key, dtype))

    def divides_safely(self, x: Linear, dtype: str) -> bool:
        """Whether no dividend in `x` wraps: `(a // 2 + 1) // 3` is `(a + 2) // 6` only if `a + 2` fits."""
        for atom in x.terms:
            if atom.kind is Kind.DIGIT:
                base, working = atom.args[0], "int64" if atom.is_wide else dtype
                if (atom.upper or atom.lower) >= 2**63 or (base.atom is None and self.may_wrap(base, working)):
                    return False
        return True

    def inequality(self, condition: ir.Expr) -> Linear | None:
        """A form that is negative exactly where `condition` fails, if it is one comparison of indices."""
        while ir.is_call(condition, "tir.likely"):
            condition = condition.args[0]
        if not isinstance(condition, ir.LT | ir.LE | ir.GT | ir.GE) or condition.a.dtype not in INDEX_TYPES:
            return None
        a, b = (self.sealed(self.linear(side), side.dtype) for side in condition.children())
        return (b - a if isinstance(condition, ir.LT | ir.LE) else a - b) - int(isinstance(condition, ir.LT | ir.GT))

    def constraints(self, condition: ir.Expr) -> list[Linear]:
        """Forms that are not negative wherever `condition` holds."""
        found: list[Linear] = []
        todo: list[tuple[Any, bool]] = [(condition, True)]
        while todo:
            part, holds = todo.pop()
            if type(part) is ir.Not:
                todo.append((part.a, not holds))
            elif type(part) is (ir.And if holds else ir.Or):
                todo += ((part.b, holds), (part.a, holds))
            elif ir.is_call(part, "tir.likely"):
                todo.append((part.args[0], holds))
            elif type(part) is (ir.EQ if holds else ir.NE):
                todo += ((ir.LE(part.a, part.b), True), (ir.GE(part.a, part.b), True))
            elif (form := self.inequality(part)) is not None:
                found.append(form if holds else -form - 1)
        return found

    def not_negative(self, x: Linear, dtype: str = "int32", strict: bool = True) -> ir.Expr:
        """The condition `x >= 0`, simplified; with `strict` it is spelled with `<`."""
        if self.proves(x):
            return ir.TRUE
        if self.proves(-x - 1):
            return ir.FALSE
        x = self.condition(x) + int(strict)
        small, large = -x.where(lambda atom: x.terms[atom] < 0), x.where(lambda atom: x.terms[atom] > 0)
        if large.terms and (x.const < 0 or not small.terms):
            small -= x.const
        else:
            large += x.const
        if any(atom.is_wide for atom in x.terms) or self.may_wrap(small, dtype) or self.may_wrap(large, dtype):
            dtype = "int64"
        return (ir.LT if strict else ir.LE)(small.to_expr(dtype), large.to_expr(dtype))


def _as_linear(result: Linear | ir.Expr) -> Linear:
    if isinstance(result, Linear):
        return result
    return constant(result.value) if isinstance(result, ir.IntImm) else leaf(result)


def _as_expr(result: Linear | Any, original: Any) -> Any:
    if not isinstance(result, Linear):
        return result
    return original if type(original) is ir.IntImm else result.to_expr(original.dtype)


def _decided_mask(x: Any) -> ir.Expr:
    """A comparison of lane numbers with a constant, as a constant if all lanes agree."""
    if type(x) in (ir.LT, ir.GE) and type(x.a) is ir.Ramp and ir.is_const(x.a.base, 0) and ir.is_const(x.a.stride, 1):
        edge = x.b.value if type(x.b) is ir.Broadcast else None
        if type(edge) is ir.IntImm and not 0 < edge.value < x.a.lanes:
            return ir.const((edge.value > 0) == (type(x) is ir.LT), x.dtype)
    return x


def uniform(x: ir.Expr) -> int | None:
    """The integer that every lane holds, if that is a constant."""
    value = x.value if isinstance(x, ir.Broadcast) else x
    return value.value if isinstance(value, ir.IntImm) else None


class _Reader(Walker):
    """Gives a `Linear` for an int32 or int64 scalar where it can, and otherwise an expression."""

    def __init__(self, context: Simplifier) -> None:
        super().__init__()
        self.context = context

    def _expr(self, x: ir.Expr) -> Visit[ir.Expr]:
        return _as_expr((yield x), x)

    def _operand(self, x: ir.Expr) -> Visit[Linear]:
        return self.context.sealed(_as_linear((yield x)), x.dtype)

    def visit_Node(self, x: Any) -> Visit[Any]:
        children = []
        for child in x.children():
            children.append(_as_expr((yield child), child))
        if isinstance(x, ir.BinaryOp) and (folded := fold_binary(type(x), *children)) is not None:
            return folded
        return rebuilt(x, children)

    def visit_IntImm(self, x: ir.IntImm) -> Linear | ir.Expr:
        return constant(x.value) if x.dtype in INDEX_TYPES else x

    def visit_FloatImm(self, x: ir.Expr) -> ir.Expr:
        return x

    def visit_Var(self, x: ir.Var) -> Linear | ir.Expr:
        value = self.context.values.get(x)
        return value if value is not None else leaf(x) if x.dtype in INDEX_TYPES else x

    def visit_Add(self, x: ir.BinaryOp) -> Visit[Any]:
        if x.dtype not in INDEX_TYPES:
            return (yield from self.visit_Node(x))
        parts: list[tuple[Any, int]] = []
        rest: Any = x
        while type(rest) is ir.Add or type(rest) is ir.Sub:
            parts.append((rest.b, 1 if type(rest) is ir.Add else -1))
            rest = rest.a
            if id(rest) in self.memo:
                break
        forms = []
        for part, sign in ((rest, 1), *reversed(parts)):
            forms.append((_as_linear((yield part)), sign))
        return self.context.rejoin(Linear.total(forms))

    visit_Sub = visit_Add

    def visit_Mul(self, x: ir.Mul) -> Visit[Any]:
        if x.dtype not in INDEX_TYPES:
            return (yield from self.visit_Node(x))
        a, b = _as_linear((yield x.a)), _as_linear((yield x.b))
        if not a.terms or not b.terms:
            product = a * b.const if a.terms else b * a.const
            fits = all(abs(c) < 2**63 for c in (product.const, *product.terms.values()))
            return product if fits else ir.Mul(a.to_expr(x.dtype), b.to_expr(x.dtype))
        degree = sum(max(len(factors(atom)) for atom in side.terms) for side in (a, b))
        if a.is_data or b.is_data or degree > MAX_DEGREE or len(a.terms) * len(b.terms) > MAX_PRODUCT_TERMS:
            return ir.Mul(a.to_expr(x.dtype), b.to_expr(x.dtype))
        return a * b if self.context.expand or (a.atom and b.atom) else monomial((a, b))

    def _nonlinear(self, x: ir.BinaryOp) -> Visit[Any]:
        if x.dtype not in INDEX_TYPES:
            return (yield from self.visit_Node(x))
        context, kind = self.context, type(x)
        a, b = (yield from self._operand(x.a)), (yield from self._operand(x.b))
        if kind is ir.Min or kind is ir.Max:
            return context.minimum(a, b) if kind is ir.Min else context.maximum(a, b)
        floors = kind in (ir.FloorDiv, ir.FloorMod) or (context.proves(a) and context.proves(b))
        if floors and not b.is_data and (not a.is_data or (b.value or 0) > 0):
            result = context.floordiv(a, b) if kind in (ir.FloorDiv, ir.Div) else context.floormod(a, b)
            if context.divides_safely(result, x.dtype):
                return result
        left, right = a.to_expr(x.dtype), b.to_expr(x.dtype)
        folded = fold_binary(kind, left, right)
        return kind(left, right) if folded is None else folded

    visit_Min = visit_Max = visit_FloorDiv = visit_FloorMod = visit_Div = visit_Mod = _nonlinear

    def visit_Cast(self, x: ir.Cast) -> Visit[Any]:
        if x.dtype not in INDEX_TYPES or x.value.dtype not in INDEX_TYPES:
            return op.cast(x.dtype, (yield from self._expr(x.value)))
        value = yield from self._operand(x.value)
        if x.dtype == "int32" and x.value.dtype == "int64":
            known = all(var.dtype == "int32" or self.context.is_confined(var) for var in value.variables)
            known = known or max(map(abs, self.context.bounds(value))) < 2**31
            known = known and not (value.is_data and self.context.may_wrap(value, "int32"))
            if not known or not all(atom.is_wide or atom.kind is Kind.LEAF for atom in value.terms):
                return op.cast(x.dtype, value.to_expr("int64"))
        return value

    def visit_Compare(self, x: ir.Compare) -> Visit[Any]:
        if x.a.dtype not in INDEX_TYPES:
            return _decided_mask((yield from self.visit_Node(x)))
        context, kind, dtype = self.context, type(x), x.a.dtype
        a, b = (yield from self._operand(x.a)), (yield from self._operand(x.b))
        if kind in (ir.GT, ir.GE):
            a, b, kind = b, a, ir.LT if kind is ir.GT else ir.LE
        gap = context.without_pinned(b - a)
        if kind in (ir.EQ, ir.NE):
            if context.proves(gap - 1) or context.proves(-gap - 1):
                return ir.const(kind is ir.NE)
            if context.proves(gap) and context.proves(-gap):
                return ir.const(kind is ir.EQ)
        else:
            result = context.not_negative(gap - int(kind is ir.LT), dtype, strict=kind is ir.LT)
            if isinstance(result, ir.IntImm) or not (a.is_data or b.is_data):
                return result
        dtype = "int64" if any(atom.is_wide for atom in (*a.terms, *b.terms)) else dtype
        return kind(a.to_expr(dtype), b.to_expr(dtype))

    def _under(self, condition: ir.Expr, x: ir.Expr) -> Visit[ir.Expr]:
        with self.context.given(condition):
            return _as_expr((yield x), x)

    def visit_And(self, x: ir.BinaryOp) -> Visit[ir.Expr]:
        a = yield x.a
        if x.dtype != "bool":  # masks
            pair = a, (yield x.b)
            known = [at for at, side in enumerate(pair) if uniform(side) is not None]
            decides = known and uniform(pair[known[0]]) == isinstance(x, ir.Or)
            return pair[known[0] ^ (not decides)] if known else rebuilt(x, list(pair))
        if isinstance(x, ir.And):
            return op.logical_and(a, (yield from self._under(a, x.b)))
        return op.logical_or(a, (yield from self._under(ir.Not(a), x.b)))

    visit_Or = visit_And

    def visit_Not(self, x: ir.Not) -> Visit[Any]:
        inner: Any = x.a
        if type(inner) is ir.Not:
            return (yield inner.a)
        if isinstance(inner, ir.Compare) and not info(inner.a.dtype).is_float:
            return (yield _NEGATION[type(inner)](inner.a, inner.b))
        if isinstance(inner, ir.And | ir.Or):
            return (yield (ir.Or if type(inner) is ir.And else ir.And)(ir.Not(inner.a), ir.Not(inner.b)))
        value = yield inner
        return op.logical_not(value) if (holds := uniform(value)) is None else ir.const(not holds, x.dtype)

    def visit_Select(self, x: Any) -> Visit[Any]:
        condition, a, b = x.children()
        condition = yield condition
        if (holds := uniform(condition)) is not None:
            return (yield a if holds else b)
        a, b = (yield from self._under(condition, a)), (yield from self._under(ir.Not(condition), b))
        return rebuilt(x, [condition, a, b])

    def visit_Call(self, x: ir.Call) -> Visit[Any]:
        if op.is_choice(x):
            return (yield from self.visit_Select(x))
        if x.op.name == "tir.checked_index":
            positions, _ = yield from self._indices(x.args[:2])
            return rebuilt(x, [*positions, x.args[2], (yield x.args[3])])
        result = yield from self.visit_Node(x)
        return op.likely(result.args[0]) if x.op.name == "tir.likely" else result

    def visit_Let(self, x: ir.Let) -> Visit[Any]:
        value = yield from self._expr(x.value)
        if value.dtype in INDEX_TYPES and is_pure(value):
            with self.context.scope():
                self.context.bind(x.var, (yield value))
                return (yield x.body)
        return rebuilt(x, [value, (yield from self._expr(x.body))])

    def _indices(self, indices: Sequence[ir.Expr]) -> Visit[tuple[list[ir.Expr], Any]]:
        """Simplified indices, and a key that is equal for equal ones."""
        results = yield from self.each(indices)
        key = tuple(result.key if isinstance(result, Linear) else id(result) for result in results)
        return list(map(self.context.index_from, results, indices)), key

    def visit_BufferLoad(self, x: ir.BufferLoad | ir.ProducerLoad) -> Visit[Any]:
        indices, key = yield from self._indices(x.indices)
        load = rebuilt(x, indices)
        source = x.buffer if isinstance(x, ir.BufferLoad) else x.producer
        return leaf(load, (source.identity, key, self.context.index_type)) if x.dtype in INDEX_TYPES else load

    visit_ProducerLoad = visit_BufferLoad

    def visit_Load(self, x: ir.Load) -> Visit[Any]:
        indices, _ = yield from self._indices([x.index])
        mask = yield from self._expr(x.predicate)
        return ir.const(0, x.dtype) if uniform(mask) == 0 else rebuilt(x, [*indices, mask])

    def visit_Reduce(self, x: ir.Reduce) -> Visit[ir.Expr]:
        with self.context.scope():
            for axis in x.axis:
                self.context.enter_loop(axis.var, axis.range.min, axis.range.extent)
            source = []
            for part in x.source:
                source.append((yield from self._expr(part)))
            return x.replace(source=source, condition=(yield x.condition))
