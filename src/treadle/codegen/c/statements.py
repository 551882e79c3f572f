"""Lowered statements as the lines of one C function.

The function gets scratch memory as `workspace` and may use `threads` threads. One that fails fills in `fault`
and returns its status; inside a parallel loop, which nothing may leave, it skips to the end of the iteration.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ir
from treadle.codegen.c.memory import Memory, element_count, vector_cells
from treadle.codegen.c.names import Names, comment
from treadle.codegen.c.text import SUM, Text, binary, block, call, element_type, indented, literal, unary
from treadle.codegen.c.unit import Unit
from treadle.errors import TreadleError
from treadle.ir.dtype import info, with_lanes
from treadle.ir.traverse import Visit, pre_order, statements


class Statements(Memory):
    def __init__(self, unit: Unit, names: Names, workspace: Sequence[ir.Expr]) -> None:
        super().__init__(unit, names)
        self.workspace = workspace
        #: Which of workspace, threads and fault the function uses.
        self.needs: set[str] = set()
        #: Inside a parallel loop: the label at its end, and whether anything jumps there.
        self._skip, self._skips, self._labels = "", False, 0

    def once(self, x: ir.Expr, is_index: bool = False) -> Visit[Text]:
        with self.statement(x):
            return (yield from self.index(x)) if is_index else (yield x)

    def inside(self, stmt: ir.Stmt) -> Visit[list[str]]:
        with self.block() as lines:
            yield stmt
        return lines

    def _failure(self, kind: str, message: str, index: object = 0, extent: object = 0) -> list[str]:
        self.needs.add("fault")
        report = self.unit.report(kind, message, index, extent)
        self._skips = True
        return [
            f"/* {comment(message)} */",
            *([f"{report};", f"goto {self._skip};"] if self._skip else [f"return {report};"]),
        ]

    def _checked_index(self, x: Any) -> Visit[Text]:
        position, extent, what, mask = x.args
        lanes = info(x.dtype).lanes
        index = self.declare(x.dtype, "index", (yield position.astype(x.dtype)))
        limit = self.named("int64", (yield from self.index(extent)))
        wanted = None if ir.is_const(getattr(mask, "value", None) if lanes > 1 else mask, 1) else mask
        wanted = wanted if wanted is None else self.named(mask.dtype, (yield mask))
        with self.names.block():
            lane = self.names.new("lane")
            own = f"{index}[{lane}]" if lanes > 1 else index.code
            test = f"{own} < 0 || {own} >= {limit}"
            if wanted is not None:
                test = f"{wanted}{f'[{lane}]' * (info(mask.dtype).lanes > 1)} && ({test})"
            check = block(f"if ({test})", self._failure("index", what.value, own, limit))
        self.lines += check if lanes == 1 else block(f"for (int {lane} = 0; {lane} < {lanes}; ++{lane})", check)
        return index

    def _scratch(self, offset: ir.Expr, is_own: bool) -> Visit[Text]:
        self.needs.add("workspace")
        place = Text("workspace")
        common, each = self.workspace
        for part in (common, offset) if is_own else (offset,):
            place = place if ir.is_const(part, 0) else binary("+", place, (yield from self.index(part)))
        if is_own:
            place = binary("+", place, binary("*", self.unit.thread_number(), (yield from self.index(each))))
        return place

    def _call_function(self, x: Any) -> Visit[Text]:
        name, offset, _, _, *args = x.args
        callee = self.unit.functions[name.value]
        self.needs |= callee.needs
        values = yield from self.each(args)
        scratch = (yield from self._scratch(offset, False)) if "workspace" in callee.needs else None
        return callee.call(values, scratch)

    def spell_Call(self, x: Any) -> Visit[Text]:
        match x.op.name:
            case "tir.checked_index":
                return (yield from self._checked_index(x))
            case "tir.workspace":
                return (yield from self._scratch(x.args[0], bool(x.args[1])))
            case "tir.module_buffer":
                return Text(self.unit.buffers[x.args[0].value])
            case "tir.prefetch" if not self.helpers.has_vectors:
                return Text("0")
            case "tir.prefetch":  # of an address that may lie outside the array, so not by pointer arithmetic
                load = x.args[0].args[0]
                self.used.add(load.buffer_var)
                code = "__builtin_prefetch((const void *)((uintptr_t)p + (uintptr_t)bytes));"
                name = self.helpers.define("prefetch_u8", "void", "const void *p, int64_t bytes", lambda: [code])
                return call(
                    name, self.values[load.buffer_var], (yield from self.index(load.index * info(load.dtype).bytes))
                )
            case "tir.call_packed" | "tir.ret" | "tir.call_llvm_intrin" | "tir.call_llvm_pure_intrin":
                raise TreadleError(f"{x.op.name} cannot be written as C; build for the target 'llvm'")
            case "tir.array":
                return (yield x.args[0])
            case "tir.call_linked":
                return (yield from self._call_function(x))
            case "tir.address_of" if isinstance(load := x.args[0], ir.Load):
                self.used.add(load.buffer_var)
                place = yield from self.address(load.buffer_var, load.dtype, getattr(load.index, "base", load.index))
                return unary("(void *)", place)
        return (yield from super().spell_Call(x))

    def visit_Stmt(self, x: ir.Stmt) -> None:
        raise TreadleError(f"the C back end cannot compile a {type(x).__name__}")

    def visit_Store(self, x: ir.Store) -> Visit[None]:
        kind = info(x.value.dtype)
        if x.predicate is not ir.TRUE and kind.lanes == 1:
            yield ir.IfThenElse(x.predicate.astype("bool"), x.replace(predicate=ir.TRUE))
        elif kind.kind == "bool":
            yield x.replace(value=x.value.astype(with_lanes("int8", kind.lanes)))
        else:
            with self.statement(*x.children()):
                line = yield from self.store(x)
            self.lines.append(line)

    def visit_Evaluate(self, x: ir.Evaluate) -> Visit[None]:
        if ir.is_no_op(x):
            return
        text, value = (yield from self.once(x.value)), x.value
        if not ir.is_call(value, "tir.call_linked"):
            self.lines.append(f"{unary('(void)', text)};")
        elif "fault" in self.unit.functions[getattr(value.args[0], "value", "")].needs:
            self.lines.append(f"if ({text}) return fault->status;")
        else:
            self.lines.append(f"{text};")

    def visit_SeqStmt(self, x: ir.SeqStmt) -> Visit[list[None]]:
        return self.each(x.seq)

    def visit_AttrStmt(self, x: ir.AttrStmt) -> Visit[None]:
        if x.attr_key in ("thread_extent", "virtual_thread"):
            raise TreadleError("the function launches GPU threads, so it cannot be built for a CPU")
        if x.attr_key == "pragma_import_llvm":
            raise TreadleError("C cannot hold the code of import_llvm; use import_c, or build for the target 'llvm'")
        yield x.body

    def _in_scope(self, var: ir.Var, name: str, declaration: str, body: ir.Stmt) -> Visit[None]:
        self.values[var], lines = Text(name), self.lines
        lines.append(declaration)
        at = len(lines)
        self.used.discard(var)
        yield body
        if var not in self.used and not (declaration.count("*") and var.dtype == "handle" and _stores(body, var)):
            lines.insert(at, f"(void){name};")

    def visit_LetStmt(self, x: ir.LetStmt) -> Visit[None]:
        value, name = (yield from self.once(x.value, is_index=True)), self.names.new(x.var.name)
        if type(x.value) is ir.Load and self.helpers.native("in_register", x.var.dtype):
            value = self.helpers.formula("in_register", x.var.dtype, [x.var.dtype], "a", value)
        if x.var.dtype == "handle":
            pointed = getattr(x.var.type_annotation, "element_type", None)
            element = self.elements[x.var] = element_type(pointed.dtype) if pointed else "char"
            declaration = f"{element} *const {name} = {unary(f'({element} *)', value)};"
        else:
            declaration = f"const {self.helpers.type(x.var.dtype)} {name} = {value};"
        yield from self._in_scope(x.var, name, declaration, x.body)

    def visit_Allocate(self, x: ir.Allocate) -> Visit[None]:
        name, count = self.names.new(x.buffer_var.name), element_count(x)
        if (cell := vector_cells(x)) is not None:
            self.cells.add(x.buffer_var)
            declaration = f"{self.helpers.type(cell)} {name}[{-(-count // info(cell).lanes)}];"
        else:
            self.cells.discard(x.buffer_var)
            self.elements[x.buffer_var] = element_type(x.dtype)
            declaration = f"{element_type(x.dtype)} {name}[{count}];"
        self.unit.has_local_arrays = True
        yield from self._in_scope(x.buffer_var, name, declaration, x.body)

    def visit_AssertStmt(self, x: ir.AssertStmt) -> Visit[None]:
        test = unary("!", (yield from self.once(x.condition)))
        message = str(getattr(x.message, "value", "an assertion failed"))
        self.lines += block(f"if ({test})", self._failure("assert", message))
        yield x.body

    def visit_IfThenElse(self, x: ir.IfThenElse) -> Visit[None]:
        test = yield from self.once(x.condition)
        lines = block(f"if ({test})", (yield from self.inside(x.then_case)))
        if x.else_case is not None:
            other = yield from self.inside(x.else_case)
            is_chain = type(x.else_case) is ir.IfThenElse and other[0].startswith("if (")
            lines[-1:] = [f"}} else {other[0]}", *other[1:]] if is_chain else ["} else {", *indented(other), "}"]
        self.lines += lines

    def visit_While(self, x: ir.While) -> Visit[None]:
        with self.block() as lines:
            test = unary("!", (yield from self.once(x.condition.astype("bool"))))
            lines.append(f"if ({test}) break;")
            yield x.body
        self.lines += block("for (;;)", lines)

    def _bounds(self, x: ir.For) -> Visit[tuple[Text, Text]]:
        """Where a loop starts and ends. What reads memory is read once, before the loop."""
        with self.statement(x.min, x.extent):
            begin, extent = (yield from self.index(x.min)), (yield from self.index(x.extent))
        begin, extent = (
            self.named("int64", text)
            if any(type(part) is ir.Load or ir.is_call(part, "tir.call_extern") for part in pre_order(own))
            else text
            for own, text in ((x.min, begin), (x.extent, extent))
        )
        if isinstance(x.min, ir.IntImm) and isinstance(x.extent, ir.IntImm):
            return begin, literal(x.min.value + x.extent.value, "int64")
        return begin, extent if ir.is_const(x.min, 0) else binary("+", begin, extent)

    def _parallel_body(self, x: ir.For) -> Visit[list[str]]:
        self.needs.add("threads")
        self._labels += 1
        self._skip, self._skips = f"next_{self._labels}", False
        lines = yield from self.inside(x.body)
        label, self._skip = self._skip, ""
        return [*block("", lines), f"{label}:;"] if self._skips else lines

    def visit_For(self, x: ir.For) -> Visit[None]:
        if x.kind == ir.ForKind.THREAD_BINDING:
            raise TreadleError(f"loop {x.loop_var.name} is bound to GPU threads, so it cannot be built for a CPU")
        begin, end = yield from self._bounds(x)
        is_parallel = x.kind == ir.ForKind.PARALLEL
        with self.names.block():
            name = self.values[x.loop_var] = Text(self.names.new(x.loop_var.name))
            body = yield from self._parallel_body(x) if is_parallel else self.inside(x.body)
        if is_parallel:
            self.lines.append("PARALLEL_FOR")
        self.lines += block(f"for (int64_t {name} = {begin}; {name} < {end.within(SUM)}; ++{name})", body)
        if is_parallel and self._skips:
            self.lines.append("if (fault->status) return fault->status;")


def _stores(body: ir.Stmt, pointer: ir.Var) -> bool:
    return any(type(stmt) is ir.Store and stmt.buffer_var is pointer for stmt in statements(body))
