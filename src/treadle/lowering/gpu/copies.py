"""Replaces each vectorised loop by wide copies, and an unrolled loop for whatever is not a copy.

    for x in vectorized(4):                    R = allocate([4]); R[ramp(0, 1, 4)] = A[ramp(o * 4, 1, 4)]
      S[x * 65 + i] = A[o * 4 + x] * s    ->   for x in unroll(4): S[x * 65 + i] = R[x] * s

Expects launches with scalar accesses. An access is as wide as its proved alignment allows, up to 16 bytes. Where a
condition differs between the lanes, or the alignment rests on a size, the copies run if a test shows that they may, and
the plain loop runs otherwise. The schedule has promised that the lanes are independent, so no result changes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle import ir
from treadle.analysis.region import guarded_loads
from treadle.arith.linear import Linear
from treadle.arith.modular import ModularSet, modular_set
from treadle.arith.simplify import Simplifier
from treadle.ir import ForKind, op
from treadle.ir.dtype import with_lanes
from treadle.ir.traverse import Visit, pre_order, replace_nodes, statements, variables
from treadle.lowering.gpu import forms
from treadle.lowering.gpu.sinking import sunk
from treadle.lowering.options import Options
from treadle.lowering.scoped import ScopedRewriter, function_context

MIN_COPY_BYTES = 4


class _Lanes:
    """The wide form of one store in a vectorised loop. `needs` collects what must hold for it to be right."""

    def __init__(self, context: Simplifier, loop: ir.For) -> None:
        self.context, self.loop, self.var, self.count = context, loop, loop.loop_var, forms.steps_of(loop)
        self.needs: dict[Any, ir.Expr] = {}

    def _at(self, form: Linear, lane: int) -> Linear:
        return self.context.substitute(form, {self.var: self.context.linear(self.loop.min) + lane})

    def _base(self, access: Any) -> Linear:
        return self._at(self.context.linear(access.index), 0)

    def _is_aligned(self, base: Linear, width: int, sizes: list[ir.Var]) -> bool:
        found = modular_set(self.context, base, dict.fromkeys(sizes, ModularSet(width, 0)))
        return found.coeff % width == found.base % width == 0

    def width(self, access: Any) -> int:
        """How many elements one instruction can move."""
        size = forms.bytes_of(getattr(access, "value", access).dtype)
        if self.context.linear(access.index).coefficient(self.var) != 1 or access.predicate is not ir.TRUE:
            return 1
        base, width = self._base(access), forms.VECTOR_BYTES // size
        free = [var for var in base.variables if not self.context.is_confined(var) and var.dtype != "handle"]
        while width > 1 and width * size >= MIN_COPY_BYTES:
            if self.count % width == 0 and self._is_aligned(base, width, free):
                for var in sorted(free, key=lambda var: var.name):
                    if self._is_aligned(base, width, others := [other for other in free if other is not var]):
                        free = others
                self.needs.update({(id(var), width): op.floormod(var, width).equal(0) for var in free})
                return width
            width //= 2
        return 1

    def holds_in_all(self, term: ir.Expr) -> bool:
        """Ask that a condition hold in every lane, if one test can tell."""
        form = self.context.inequality(term)
        slope = None if form is None or form.is_data else form.coefficient(self.var)
        if form is not None and slope is not None:
            worst = self._at(form, self.count - 1 if slope < 0 else 0)
            self.needs[worst.key] = self.context.not_negative(worst, "int64")
        return slope is not None

    def _pieces(self, width: int, piece: Callable[[Callable[[Linear], ir.Expr]], ir.Stmt]) -> ir.Stmt:
        step = ir.Var("piece", "int64")
        offset = step * width if self.count > width else 0
        body = piece(lambda base: ir.Ramp(base.to_expr("int64") + offset, ir.ONE, width))
        return ir.For(step, 0, self.count // width, ForKind.UNROLLED, body) if self.count > width else body

    def _copy(self, store: ir.Store, copy: forms.Copy, width: int) -> ir.Stmt:
        def piece(ramp: Callable[[Linear], ir.Expr]) -> ir.Stmt:
            load = ir.Load(with_lanes(copy.load.dtype, width), copy.load.buffer_var, ramp(self._base(copy.load)))
            moved = ir.Store(store.buffer_var, load, ramp(self._base(store)))
            if copy.fill is None:
                return ir.guarded(copy.condition, moved)
            return ir.IfThenElse(copy.condition, moved, moved.replace(value=ir.Broadcast(copy.fill, width)))

        return self._pieces(width, piece)

    def _wide_loads(self, value: ir.Expr) -> list[tuple[ir.Load, list[ir.Expr]]]:
        found = (
            (load, conditions) for load, conditions in guarded_loads(value) if not forms.is_private(load.buffer_var)
        )
        return [(load, op.conjuncts(op.conjunction(conditions))) for load, conditions in found if self.width(load) > 1]

    def _varies(self, term: ir.Expr) -> bool:
        return self.var in variables(term)

    def _unconditional(self, value: ir.Expr) -> ir.Expr:
        """`value` in the case that the conditions around its wide loads hold in every lane."""
        terms = (term for _, terms in self._wide_loads(value) for term in terms if self._varies(term))
        value = replace_nodes(value, {id(term): ir.TRUE for term in terms if self.holds_in_all(term)})
        return self.context.simplify(value)

    def _held(self, name: str, dtype: str) -> tuple[ir.Allocate, ir.Load]:
        held = forms.private_array(f"{name}.lanes", dtype, self.count)
        return held, ir.Load(dtype, held.buffer_var, self.var - self.loop.min)

    def _through_registers(self, store: ir.Store) -> ir.Stmt | None:
        groups: dict[Any, list[tuple[ir.Load, list[ir.Expr]]]] = {}
        for load, terms in self._wide_loads(store.value):
            groups.setdefault((id(load.buffer_var), self._base(load).key), []).append((load, terms))
        arrays, before, after, swaps = [], [], [], dict[int, ir.Node]()
        for uses in groups.values():
            load, cases = uses[0][0], [op.conjunction(terms) for _, terms in uses]
            if not self._varies(wanted := ir.TRUE if any(ir.is_const(c, 1) for c in cases) else op.any_of(*cases)):
                held, lane = self._held(load.buffer_var.name, load.dtype)
                into = ir.Store(held.buffer_var, load, lane.index)
                before.append(self._copy(into, forms.Copy(load, wanted, None), self.width(load)))
                arrays.append(held)
                swaps.update({id(use): lane for use, _ in uses})
        work = store.replace(value=replace_nodes(store.value, swaps))
        if not forms.is_private(store.buffer_var) and (width := self.width(store)) > 1:
            held, lane = self._held(store.buffer_var.name, store.value.dtype)
            after.append(self._copy(store, forms.Copy(lane, ir.TRUE, None), width))
            arrays.append(held)
            work = ir.Store(held.buffer_var, work.value, lane.index)
        body = ir.sequence([*before, self.loop.replace(kind=ForKind.UNROLLED, body=work), *after])
        return forms.closed(arrays, body) if arrays else None

    def wide(self, store: ir.Store) -> ir.Stmt | None:
        if any(type(x) is ir.Let or (type(x) is ir.Call and _is_opaque(x)) for x in pre_order(store)):
            return None
        store = store.replace(value=(value := self._unconditional(store.value)))
        if isinstance(value, ir.IntImm | ir.FloatImm) and not forms.is_private(store.buffer_var):
            if (width := self.width(store)) > 1:
                filled = ir.Broadcast(value, width)
                return self._pieces(width, lambda ramp: ir.Store(store.buffer_var, filled, ramp(self._base(store))))
        copy = forms.as_copy(value)
        if copy is not None and not self._varies(copy.condition):
            is_inside = forms.is_private(store.buffer_var) and forms.is_private(copy.load.buffer_var)
            if not is_inside and (width := min(self.width(store), self.width(copy.load))) > 1:
                return self._copy(store, copy, width)
        return self._through_registers(store)


def _is_opaque(call: ir.Call) -> bool:
    return call.op.name not in forms.WITHOUT_EFFECT or any(
        arg.dtype == "handle" and type(arg) is not ir.StringImm for arg in call.args
    )


def _is_vectorized(stmt: Any) -> bool:
    return type(stmt) is ir.For and stmt.kind == ForKind.VECTORIZED


class _Copier(ScopedRewriter):
    def visit_For(self, loop: ir.For) -> Visit[ir.Stmt]:
        if not _is_vectorized(loop):
            return (yield from super().visit_For(loop))
        plain, lanes, store, terms = loop.replace(kind=ForKind.UNROLLED), _Lanes(self.context, loop), loop.body, []
        while type(store) is ir.IfThenElse and store.else_case is None:
            terms += op.conjuncts(store.condition)
            store = store.then_case
        with self.context.loop(loop):
            is_whole = type(store) is ir.Store and all(map(lanes.holds_in_all, terms))
            wide = lanes.wide(store) if is_whole and type(store) is ir.Store else None
        if wide is None:
            return plain
        condition = self.context.simplify(op.conjunction(lanes.needs.values()))
        return wide if ir.is_const(condition, 1) else ir.IfThenElse(condition, wide, plain)


def _one_store_each(stmt: Any) -> ir.Stmt:
    """Only the innermost of nested vectorised loops stays one, and none whose steps reuse shared memory."""
    if not _is_vectorized(stmt):
        return forms.map_statements(stmt, _one_store_each)
    reused = forms.stored(stmt.body) & forms.loaded(stmt.body)
    if any(map(_is_vectorized, statements(stmt.body))) or any(map(forms.is_shared, reused)):
        return stmt.replace(kind=ForKind.UNROLLED, body=_one_store_each(stmt.body))
    return sunk(stmt)


def form_vector_copies(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    return func.with_body(_Copier(function_context(func, "int64"))(_one_store_each(func.body)))
