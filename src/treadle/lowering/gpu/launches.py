"""Makes each outermost bound loop one launch, in which all loops with one tag are the same hardware thread.

    for b in blockIdx.x(8):                       for b in blockIdx.x(8): for t in threadIdx.x(64):
      for i in threadIdx.x(32): S[i] = ...   ->     if t < 32: S[t] = ...
      for j in threadIdx.x(64): ... = S[j // 2]     ... = S[t // 2]

Expects flat accesses. A loop inside another with the same tag is run by all threads together, so conditions on the
outer thread do not hold it back. A store that several threads would repeat is left to the first of them. Afterwards
host code touches no array, and what a kernel allocates has a constant size and is shared or private.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from treadle import ir
from treadle.analysis.region import interval_of
from treadle.analysis.threads import SHARED_SCOPES, bound_loop, is_virtual, thread_tag
from treadle.arith.interval import Interval, relax
from treadle.arith.linear import Linear, constant
from treadle.arith.simplify import Simplifier
from treadle.errors import ScheduleError, TreadleError
from treadle.ir import ForKind, op
from treadle.ir.buffer import MODULE_SCOPE, pointer_to, scope_of
from treadle.ir.dtype import info
from treadle.ir.printer import brief
from treadle.ir.traverse import Visit, find, is_pure, rewrite, statements, substitute, variables
from treadle.lowering.gpu import forms
from treadle.lowering.gpu.forms import BLOCK_TAGS, THREAD_TAGS, map_statements, stage_name
from treadle.lowering.memory import pointers_in
from treadle.lowering.options import Options
from treadle.lowering.scoped import ScopedRewriter, function_context

#: Marks a launch that had several loops over its threads, which may hand values on through device memory.
EXCHANGES = "treadle.exchanges"


def _as_loop(item: Any) -> Any:
    """The classic view's launches as loops. A thread has no threads of its own, so a parallel loop is serial."""
    if type(item) is ir.AttrStmt and item.attr_key in ("thread_extent", "virtual_thread"):
        tag = item.node.thread_tag if item.attr_key == "thread_extent" else "vthread"
        return bound_loop(item.node.var, item.value, tag, item.body)
    return item.replace(kind=ForKind.SERIAL) if type(item) is ir.For and item.kind == ForKind.PARALLEL else item


def _binds(stmt: ir.Stmt) -> bool:
    return any(map(thread_tag, statements(stmt)))


def _shuffles(stmt: Any) -> bool:
    """Whether it only names a value from another thread's registers, for which the whole warp must come."""
    if type(stmt) is not ir.LetStmt or not all(map(forms.is_private, forms.loaded(stmt.value))):
        return False
    return any(call.op.name.startswith("tir.tvm_warp_shuffle") for call in find(stmt.value, ir.Call))


class _Measurer(ScopedRewriter):
    """Finds the extent of each tag in a kernel, and gives its allocations their final size and scope."""

    def __init__(self, context: Simplifier, name: str) -> None:
        super().__init__(context)
        self.name = name
        self.ranges: dict[ir.Var, Interval] = {}
        self.extents: dict[str, Linear] = {}
        self.pointers: dict[ir.Var, ir.Var] = {}

    def _at_most(self, x: Linear) -> int | None:
        high = self.context.bounds(x)[1]
        return None if isinstance(high, float) or (high >= 2**31 - 1 and x.terms) else max(high, 0)

    def _measure(self, loop: ir.For, tag: str) -> None:
        extent = self.context.linear(loop.extent)
        what = f"{self.name}: the loop {loop.loop_var.name} of extent {brief(loop.extent)} is bound to {tag}"
        if tag in BLOCK_TAGS:
            most = relax(self.context, extent, self.ranges).high
            if most is None or most.is_data:
                raise ScheduleError(f"{what}, but the size of a grid must follow from the function's sizes")
        elif tag in THREAD_TAGS or is_virtual(tag):
            if (count := self._at_most(extent) if tag in THREAD_TAGS else extent.value) is None:
                raise ScheduleError(f"{what}, which needs a constant extent; split it and bind the part of fixed size")
            most = constant(count)
        else:
            raise ScheduleError(f"{what}, which CUDA does not have; use blockIdx.*, threadIdx.* or vthread")
        if not is_virtual(tag):
            self.extents[tag] = self.context.maximum(self.extents.get(tag, most), most)

    def visit_For(self, loop: ir.For) -> Visit[ir.Stmt]:
        if tag := thread_tag(loop):
            self._measure(loop, tag)
        outer, self.ranges = self.ranges, {**self.ranges, loop.loop_var: interval_of(self.context, loop.range)}
        result = yield from super().visit_For(loop)
        self.ranges = outer
        return result

    def visit_LetStmt(self, let: ir.LetStmt) -> Visit[ir.Stmt]:
        with self.context.scope():
            if let.var.dtype in ("int32", "int64"):
                self.context.bind(let.var, self.context.linear(let.value))
            return let.replace(body=(yield let.body))

    def visit_Allocate(self, allocate: ir.Allocate) -> Visit[ir.Stmt]:
        var, element = allocate.buffer_var, info(allocate.dtype)
        scope = scope_of(var)
        scope = "shared" if scope in SHARED_SCOPES else "local" if scope == "global" else scope
        size = math.prod(map(self.context.linear, allocate.extents), start=constant(element.lanes))
        if (count := self._at_most(size)) is None:
            raise ScheduleError(
                f"{var.name} is in {scope} memory, so its size must be constant, but it is {brief(size.to_expr())}; "
                "compute it at a loop inside which a tile of fixed size is used"
            )
        if scope != scope_of(var) or element.lanes > 1:
            var = self.pointers.setdefault(var, pointer_to(var.name, element.scalar, scope))
        return allocate.replace(
            buffer_var=var, dtype=element.scalar, extents=[max(count, 1)], body=(yield allocate.body)
        )


@dataclasses.dataclass(frozen=True)
class _Around:
    """What stands around a statement of a kernel."""

    #: The threads whose loops do.
    bound: frozenset[ir.Var] = frozenset()
    #: Conditions on threads that have not been written yet.
    pending: tuple[ir.Expr, ...] = ()
    #: The variables that decide whether, or how often, it is reached.
    deciding: frozenset[ir.Var] = frozenset()


class _Unifier:
    def __init__(self, context: Simplifier, extents: dict[str, Linear], name: str) -> None:
        self.context, self.extents, self.name = context, extents, name
        self.vars = {tag: ir.Var(tag, "int64") for tag in (*BLOCK_TAGS, *THREAD_TAGS) if tag in extents}
        self.several = [var for tag, var in self.vars.items() if extents[tag].value != 1]
        self.threads = {var for var in self.several if var.name in THREAD_TAGS}
        #: The threads that each let variable depends on.
        self.sources: dict[ir.Var, set[ir.Var]] = {}
        #: The conditions that only leave out the threads beyond a loop's extent. The first thread passes them.
        self.cut_offs: dict[int, ir.Expr] = {}

    def _uses(self, *roots: ir.Expr) -> set[ir.Var]:
        if any(map(forms.is_private, set().union(*map(forms.loaded, roots)))):
            return set(self.several)
        return set().union(*(self.sources.get(var, {var}) for var in variables(*roots)))

    def _once(self, store: ir.Store, around: _Around) -> ir.Stmt:
        if forms.is_shared(store.buffer_var):
            told_apart = around.bound & (around.deciding | self._uses(store.index))
            idle = [var for var in self.several if var in self.threads and var not in told_apart]
        else:
            idle = [var for var in self.several if var not in around.bound and forms.is_global(store.buffer_var)]
        return ir.guarded(op.conjunction(var.equal(0) for var in idle), store)

    def _bound(self, loop: ir.For, tag: str, around: _Around) -> ir.Stmt:
        var = self.vars[tag]
        if var in around.bound and var in around.deciding and var in self.threads:
            raise ScheduleError(
                f"{self.name}: all threads must run the loop {loop.loop_var.name} together, but it is under a loop or "
                f"condition that depends on {tag}; compute {stage_name(loop)} further out"
            )
        pending = [term for term in around.pending if var not in variables(term)]
        if not self.context.proves(self.context.linear(loop.extent) - self.extents[tag]):
            pending.append(limit := var < loop.extent)
            if isinstance(loop.extent, ir.IntImm):
                self.cut_offs[id(limit)] = limit
        moves = var in self.several and not ir.is_const(loop.extent, 1)  # threads past a single step may help in it
        value = (loop.min + var if moves else loop.min).astype(loop.loop_var.dtype)
        body = _substituted(loop.body, loop.loop_var, value)
        return self(body, _Around(around.bound | {var}, tuple(pending), around.deciding))

    def __call__(self, stmt: Any, around: _Around) -> ir.Stmt:
        if (tag := thread_tag(stmt)) and not is_virtual(tag):
            return self._bound(stmt, tag, around)
        own, binds = forms.own_expressions(stmt), _binds(stmt)
        is_joint = binds or any(map(_shuffles, statements(stmt)))
        if around.pending and not (is_joint and (_shuffles(stmt) or all(map(is_pure, own)))):
            telling = (term for term in around.pending if binds or id(term) not in self.cut_offs)
            inside = _Around(around.bound, (), around.deciding | self._uses(*telling))
            return ir.guarded(op.conjunction(around.pending), self(stmt, inside))
        if type(stmt) is ir.Store:
            return self._once(stmt, around)
        if type(stmt) is ir.IfThenElse and binds and stmt.else_case is None and is_pure(stmt.condition):
            terms = op.conjuncts(stmt.condition)
            moving = [term for term in terms if variables(term) & self.threads]
            staying = op.conjunction(term for term in terms if not variables(term) & self.threads)
            inside = _Around(around.bound, (*around.pending, *moving), around.deciding | self._uses(staying))
            return ir.guarded(staying, self(stmt.then_case, inside))
        if type(stmt) is ir.LetStmt:
            self.sources[stmt.var] = self._uses(stmt.value)
        elif type(stmt) in (ir.For, ir.While, ir.IfThenElse):
            around = dataclasses.replace(around, deciding=around.deciding | self._uses(*own))
        return map_statements(stmt, lambda child: self(child, around))


def _substituted(body: ir.Stmt, var: ir.Var, value: ir.Expr) -> ir.Stmt:
    """The classic view may launch one variable again inside itself; those uses are the inner loop's."""
    if not any(type(stmt) is ir.For and stmt.loop_var is var for stmt in statements(body)):
        return substitute(body, {var: value})

    def renamed(item: Any) -> Any:
        if type(item) is not ir.For or item.loop_var is not var:
            return item
        return item.replace(loop_var=(fresh := var.fresh()), body=substitute(item.body, {var: fresh}))

    return substitute(rewrite(body, renamed), {var: value})


def _leading_tags(stmt: Any) -> set[str]:
    """The tags of the loops that stand, once, around everything."""
    tags = set()
    while thread_tag(stmt) or (len(stmt.statements()) == 1 and type(stmt) not in (ir.For, ir.While)):
        tags.add(thread_tag(stmt))
        (stmt,) = stmt.statements()
    return tags


class _Host(ScopedRewriter):
    def _launch(self, root: ir.Stmt) -> ir.Stmt:
        name = stage_name(root)
        measurer = _Measurer(self.context, name)
        root = substitute(measurer(root), measurer.pointers)
        extents = measurer.extents or {"threadIdx.x": constant(1)}
        unifier = _Unifier(self.context, extents, name)
        body: Any = unifier(root, _Around())
        for tag, var in reversed(unifier.vars.items()):
            body = bound_loop(var, extents[tag].to_expr("int64"), tag, body)
        is_one_nest = extents.keys() <= _leading_tags(root) and sum(
            thread_tag(stmt) in extents for stmt in statements(root)
        ) <= len(extents)
        return body if is_one_nest else body.replace(annotations={EXCHANGES: True})

    def _unbound(self, stmt: ir.Stmt) -> ir.Stmt:
        for loop in statements(stmt):
            if type(loop) is ir.For and not self.context.can_prove(loop.extent <= 1):
                raise ScheduleError(
                    f"{stage_name(loop)} is in GPU memory, but its loop {loop.loop_var.name} is not inside any loop "
                    "that is bound to threads; bind its loops to blockIdx.x and threadIdx.x, inline it, or compute "
                    "it at a loop of a stage that is bound"
                )
        return self._launch(stmt)

    def visit_Stmt(self, stmt: Any) -> Visit[ir.Stmt]:
        if thread_tag(stmt):
            return self._launch(stmt)
        if not _binds(stmt) and type(stmt) is not ir.SeqStmt and not _is_scratch(stmt):
            if not pointers_in(stmt):
                return stmt
            if type(stmt) not in (ir.AssertStmt, ir.AttrStmt) or not all(map(is_pure, forms.own_expressions(stmt))):
                return self._unbound(stmt)
        is_on_chip = type(stmt) is ir.Allocate and not _is_scratch(stmt)
        if is_on_chip or type(stmt) is ir.While or any(map(pointers_in, forms.own_expressions(stmt))):
            return (yield from self._inside_launch(stmt))
        own = {ir.For: super().visit_For, ir.IfThenElse: super().visit_IfThenElse, ir.SeqStmt: super().visit_SeqStmt}
        return (yield from own.get(type(stmt), self.visit_Node)(stmt))  # type: ignore[operator]

    visit_For = visit_IfThenElse = visit_SeqStmt = visit_Stmt  # type: ignore[assignment]

    def _inside_launch(self, stmt: Any) -> Visit[ir.Stmt]:
        """A statement around launches that the host cannot run."""
        if any(_leading_tags(stmt)):
            return self._launch(stmt)
        if type(stmt) is not ir.Allocate:
            raise ScheduleError(
                f"{stage_name(stmt)}: a loop or condition around launches reads an array, which the host cannot do; "
                "move it inside the bound loops"
            )
        chain: list[ir.Allocate] = []
        body: Any = stmt
        while type(body) is ir.Allocate and not _is_scratch(body):
            chain.append(body)
            body = body.body
        used = [pointers_in(part) for part in body.statements()]
        for allocate in chain:
            if type(body) is ir.For or sum(allocate.buffer_var in pointers for pointers in used) > 1:
                raise _outlives(allocate.buffer_var)

        def with_own(part: ir.Stmt) -> ir.Stmt:
            return forms.closed([item for item in chain if item.buffer_var in pointers_in(part)], part)

        return (yield map_statements(body, with_own))


def _is_scratch(stmt: Any) -> bool:
    return type(stmt) is ir.Allocate and forms.is_global(stmt.buffer_var)


def _outlives(var: ir.Var) -> ScheduleError:
    return ScheduleError(
        f"{var.name} is in {scope_of(var)} memory, which does not outlive a kernel, but it is computed outside the "
        "kernel that reads it; compute it at a loop of its reader"
    )


def form_launches(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    for stmt in statements(func.body):
        if type(stmt) is ir.Allocate and scope_of(stmt.buffer_var) == MODULE_SCOPE:
            raise TreadleError(f"the module buffer {stmt.buffer_var.name} cannot be on a GPU; make it an argument")
    for call in find(func.body, ir.Call):
        if call.op.name in ("tir.call_function", "tir.call_packed"):
            raise TreadleError(f"a function for a GPU cannot call {call.args[0]!r}; call the two in turn from Python")
    return func.with_body(_Host(function_context(func))(rewrite(func.body, _as_loop)))
