"""Lowered statements and functions as LLVM IR.

Each function `f` gives three symbols, which `runtime/entry.ll` and `runtime/pool.ll` call:

    i32 treadle.f(pointers and scalars..., sizes..., ptr workspace, ptr call)
    i32 treadle.f.packed(ptr slots, ptr workspace, ptr call)    the same, from one 8-byte slot each
    i64 treadle.f.workspace(ptr slots, i64 threads)             the bytes of workspace that it needs

`call` points at {launch function, pool, fault number, fault index, fault extent, Python callback}. A function
that fails records the fault there and returns 1; so does `tir.ret`, with its value as the index. The body of each
parallel loop becomes a function of its own.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from treadle import ir
from treadle.analysis.interface import Interface, aliased_pointers, free_variables, module_buffers
from treadle.analysis.scratch import saturated
from treadle.codegen.common import Faults
from treadle.codegen.llvm.builder import symbol, type_of
from treadle.codegen.llvm.calls import Calls, Shared
from treadle.codegen.llvm.foreign import linked
from treadle.errors import TreadleError
from treadle.ir.dtype import info
from treadle.ir.traverse import Visit, statements
from treadle.target.machine import Machine

#: LLVM's strength reduction takes far longer than all its other passes over a large loop, and gains little there.
#: Past this many addresses, the counter is hidden from it.
MAX_REDUCED_ADDRESSES = 56


@dataclass
class LLVMSource:
    text: str
    faults: Faults


class _Function(Calls):
    """One LLVM function, whose arguments are `inputs` and then the workspace and the call record."""

    def __init__(self, shared: Shared, inputs: Sequence[ir.Var]) -> None:
        super().__init__(shared)
        self.values.update((var, self.b.name(var.name)) for var in inputs)
        self.arguments = [f"{type_of(var.dtype)}{self._promise(var)} {self.values[var]}" for var in inputs]
        self.stack: dict[tuple[ir.Var, str], str] = {}

    def _promise(self, var: ir.Var) -> str:
        aliased = self.shared.aliased
        return " noalias" if var.dtype == "handle" and aliased is not None and var not in aliased else ""

    def once(self, x: ir.Expr) -> Visit[str]:
        """Evaluate an expression afresh: memory may have changed since it was last met."""
        with self.scope():
            return (yield x)

    def visit_Store(self, x: ir.Store) -> Visit[None]:
        if x.predicate is not ir.TRUE and info(x.value.dtype).lanes == 1:
            return (yield ir.IfThenElse(x.predicate.astype("bool"), x.replace(predicate=ir.TRUE)))
        with self.scope():
            yield from self.store(x)

    def visit_Evaluate(self, x: ir.Evaluate) -> Visit[None]:
        self.discarded = x.value
        yield from self.once(x.value)
        self.discarded = None

    def visit_SeqStmt(self, x: ir.SeqStmt) -> Visit[list[None]]:
        return self.each(x.seq)

    def visit_AttrStmt(self, x: ir.AttrStmt) -> Visit[None]:
        yield x.body

    def visit_LetStmt(self, x: ir.LetStmt) -> Visit[None]:
        value = yield from self.once(x.value)
        is_hoisted = x.var.dtype == "int64" and isinstance(x.value, ir.Div | ir.Mod | ir.Select)
        self.values[x.var] = self.hidden(value, [x.value]) if is_hoisted else value
        yield x.body

    def visit_AssertStmt(self, x: ir.AssertStmt) -> Visit[None]:
        with self._when((yield from self.once(ir.Not(x.condition)))):
            self._fail("assert", str(getattr(x.message, "value", "an assertion failed")))
        yield x.body

    def visit_Allocate(self, x: ir.Allocate) -> Visit[None]:
        element = info(x.dtype)
        kind = f"[{math.prod(map(int, x.extents)) * element.lanes * element.bytes} x i8]"  # type: ignore[arg-type]
        if (x.buffer_var, kind) not in self.stack:
            self.stack[x.buffer_var, kind] = self.b.alloca(kind, x.buffer_var.name)
        self.values[x.buffer_var] = self.stack[x.buffer_var, kind]
        yield x.body

    def visit_IfThenElse(self, x: ir.IfThenElse) -> Visit[None]:
        test, builder = (yield from self.once(x.condition)), self.b
        starts, done = (builder.label("then"), builder.label("else")), builder.label("join")
        with builder.region():
            builder.do(f"br i1 {test}, label %{starts[0]}, label %{starts[1]}")
            for start, arm in zip(starts, (x.then_case, x.else_case or ir.NO_OP)):
                with builder.region():
                    builder.do(f"{start}:")
                    yield arm
                    builder.do(f"br label %{done}")
        builder.do(f"{done}:")

    def visit_While(self, x: ir.While) -> Visit[None]:
        head = self.b.label("while")
        with self.b.region():
            self.b.do(f"br label %{head}", f"{head}:")
            test = yield from self.once(x.condition.astype("bool"))
            self.b.do(f"br i1 {test}, label %{head}.body, label %{head}.done", f"{head}.body:")
            yield x.body
            self.b.do(f"br label %{head}")
        self.b.do(f"{head}.done:")

    def loop(self, var: ir.Var, begin: str, end: str, body: ir.Stmt) -> Visit[None]:
        builder, head = self.b, self.b.label("for")
        runs = builder.pure(f"icmp slt i64 {begin}, {end}")
        with builder.region():
            counter = self.values[var] = builder.name(var.name)
            builder.do(f"br label %{head}.enter", f"{head}.enter:", f"br i1 {runs}, label %{head}, label %{head}.done")
            builder.do(f"{head}:", f"{counter}.own = phi i64 [{begin}, %{head}.enter], [{counter}.next, %{head}.step]")
            at = len(lines := builder.lines)
            yield body
            is_innermost = not any(type(stmt) is ir.For for stmt in statements(body))
            is_large = is_innermost and sum("getelementptr" in line for line in lines[at:]) > MAX_REDUCED_ADDRESSES
            copy = (
                f'call i64 asm "", "=r,0"(i64 {counter}.own) memory(none)' if is_large else f"add i64 {counter}.own, 0"
            )
            lines.insert(at, f"{counter} = {copy}")
            builder.do(f"br label %{head}.step", f"{head}.step:", f"{counter}.next = add nsw i64 {counter}.own, 1")
            again = builder.value(f"icmp slt i64 {counter}.next, {end}")
            builder.do(f"br i1 {again}, label %{head}, label %{head}.done" + ", !llvm.loop !0" * is_innermost)
        builder.do(f"{head}.done:")

    def visit_For(self, x: ir.For) -> Visit[None]:
        if x.kind == ir.ForKind.THREAD_BINDING:
            raise TreadleError(f"loop {x.loop_var.name} is bound to GPU threads, so it cannot be built for a CPU")
        begin, extent = (yield from self.once(x.min)), (yield from self.once(x.extent))
        if x.kind == ir.ForKind.PARALLEL:
            self._launch(x, begin, extent)
        else:
            yield from self.loop(
                x.loop_var, begin, self.b.pure(f"add nsw i64 {begin}, {extent}", begin, extent), x.body
            )

    def _launch(self, x: ir.For, begin: str, extent: str) -> None:
        shared, builder = self.shared, self.b
        name = f"{shared.name}.parallel.{len(shared.definitions)}"
        used = dict.fromkeys((*free_variables(x.body), *free_variables(ir.stmt_seq(*shared.workspace))))
        captured = [var for var in used if var is not x.loop_var]
        fields = [
            *((type_of(var.dtype), self.values[var]) for var in captured),
            ("ptr", "%workspace"),
            ("ptr", "%call"),
            ("i64", begin),
        ]
        record = "{" + ", ".join(kind for kind, _ in fields) + "}"
        closure = builder.alloca(record, "closure")
        for at, (kind, value) in enumerate(fields):
            builder.do(
                f"store {kind} {value}, ptr {builder.value(f'getelementptr {record}, ptr {closure}, i32 0, i32 {at}')}"
            )
        launch = builder.value("load ptr, ptr %call")
        pool = builder.value(f"load ptr, ptr {builder.value('getelementptr ptr, ptr %call, i64 1')}")
        status = builder.value(
            f"call i32 {launch}(ptr {pool}, ptr {symbol(name + '.task')}, ptr {closure}, i64 {extent})"
        )
        with self._when(builder.value(f"icmp ne i32 {status}, 0")):
            builder.do("ret i32 1")
        _Function(shared, captured).define_parallel_body(name, x)
        task = _Function(shared, ()).b
        places = (task.value(f"getelementptr {record}, ptr %closure, i32 0, i32 {at}") for at in range(len(fields)))
        *args, first = [(kind, task.value(f"load {kind}, ptr {place}")) for (kind, _), place in zip(fields, places)]
        args += [("i64", task.value(f"add i64 {first[1]}, {bound}")) for bound in ("%begin", "%end")]
        listed = ", ".join(f"{kind} {value}" for kind, value in args)
        task.do(f"ret i32 {task.value(f'call i32 {symbol(name)}({listed}, i64 %worker)')}")
        header = f"define internal i32 {symbol(name + '.task')}(ptr %closure, i64 %begin, i64 %end, i64 %worker) #0"
        shared.definitions.append(task.finish(header))

    def run(self, steps: Visit[Any]) -> None:
        """Carry out a handler from outside any visit."""
        result = None
        with contextlib.suppress(StopIteration):
            while True:
                result = self(steps.send(result))

    def _workspace_bytes(self, sizes: Iterable[ir.Expr], threads: str) -> str:
        common, each = map(self, sizes)
        return self.b.value(f"add i64 {common}, {self.b.value(f'mul i64 {each}, {threads}')}")

    def _define(self, linkage: str, name: str, *extra: str) -> None:
        self.b.do("ret i32 0")
        arguments = ", ".join((*self.arguments, "ptr %workspace", "ptr %call", *extra))
        self.shared.definitions.append(self.b.finish(f"define {linkage}i32 {symbol(name)}({arguments}) #0"))

    def define_parallel_body(self, name: str, loop: ir.For) -> None:
        self.is_parallel = True
        start = self.hidden(self._workspace_bytes(self.shared.workspace, "%worker"), self.shared.workspace)
        self.b.do(f"%own = getelementptr i8, ptr %workspace, i64 {start}")
        self.run(self.loop(loop.loop_var, "%begin", "%end", loop.body))
        self._define("internal ", name, "i64 %begin", "i64 %end", "i64 %worker")

    def define_main(self, body: ir.Stmt) -> None:
        self(body)
        self._define("", self.shared.name)

    def define_wrapper(self, interface: Interface, gives_size: bool) -> None:
        """A function that takes its arguments from slots. A scalar's slot points at its value."""
        builder, name = self.b, self.shared.name
        for at, var in enumerate((*(p.var for p in interface.parameters), *interface.sizes)):
            slot = builder.value(f"getelementptr i64, ptr %slots, i64 {at}")
            if at >= len(interface.parameters):
                self.values[var] = self.cast(builder.value(f"load i64, ptr {slot}"), "int64", var.dtype)
            else:
                pointer = builder.value(f"load ptr, ptr {slot}")
                self.values[var] = (
                    pointer if var.dtype == "handle" else builder.value(f"load {type_of(var.dtype)}, ptr {pointer}")
                )
        if gives_size:
            builder.do(f"ret i64 {self._workspace_bytes(map(saturated, self.shared.workspace), '%threads')}")
            header = f"define i64 {symbol(name + '.workspace')}(ptr %slots, i64 %threads) #0"
        else:
            listed = "".join(f"{type_of(var.dtype)} {value}, " for var, value in self.values.items())
            builder.do(f"ret i32 {builder.value(f'call i32 {symbol(name)}({listed}ptr %workspace, ptr %call)')}")
            header = f"define i32 {symbol(name + '.packed')}(ptr %slots, ptr %workspace, ptr %call) #0"
        self.shared.definitions.append(builder.finish(header))


# An innermost loop starts on a cache line, so that it is fetched in as few pieces as can be.
_ALIGNED = '!0 = distinct !{!0, !1}\n!1 = !{!"llvm.loop.align", i32 64}'


def emit_module(functions: Mapping[str, tuple[ir.PrimFunc, Interface]], machine: Machine) -> LLVMSource:
    """Print functions that have been lowered for `machine`."""
    shared = Shared(machine)
    for name, (func, interface) in functions.items():
        shared.name, shared.workspace = f"treadle.{name}", func.attr("treadle.workspace")
        shared.aliased = aliased_pointers(func, interface)
        _Function(shared, [*(p.var for p in interface.parameters), *interface.sizes]).define_main(func.body)
        for gives_size in (False, True):
            _Function(shared, ()).define_wrapper(interface, gives_size)
    for name, (dtype, shape) in module_buffers(func for func, _ in functions.values()).items():
        size = max(1, math.prod(shape)) * info(dtype).bytes * info(dtype).lanes
        shared.definitions.append(
            f"{symbol('treadle_buffer.' + name)} = global [{size} x i8] zeroinitializer, align 64"
        )
    bits = machine.vector.bytes * 8
    attributes = f'attributes #0 = {{ nounwind "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" }}'
    parts = (
        f'target triple = "{machine.triple}"',
        *shared.definitions,
        *shared.declarations.values(),
        attributes,
        _ALIGNED,
    )
    text, bodies = "\n\n".join(parts) + "\n", [func for func, _ in functions.values()]
    return LLVMSource(linked(text, bodies, machine, shared.valued, shared.names_intrinsics), shared.faults)
