"""Lowered statements as the lines of one C function.

The function gets scratch memory as `workspace` and may use `threads` threads. One that fails fills in `fault`
and returns its status; inside a parallel loop, which nothing may leave, it skips to the end of the iteration.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ir
from treadle.codegen.c.helpers import CpuHelpers
from treadle.codegen.c.unit import Unit
from treadle.codegen.printer.helpers import for_lanes
from treadle.codegen.printer.memory import element_count, vector_cells
from treadle.codegen.printer.names import Names, comment
from treadle.codegen.printer.statements import Statements
from treadle.codegen.printer.text import Text, binary, block, call, element_type
from treadle.errors import TreadleError
from treadle.ir.dots import DOTS
from treadle.ir.dtype import info
from treadle.ir.traverse import Visit
from treadle.target.dots import NIBBLES, instruction_for


class CpuStatements(Statements):
    helpers: CpuHelpers

    def __init__(self, unit: Unit, names: Names, workspace: Sequence[ir.Expr]) -> None:
        super().__init__(unit.helpers, names)
        self.unit, self.externs, self.workspace = unit, unit.externs, workspace
        #: Which of workspace, threads and fault the function uses.
        self.needs: set[str] = set()
        #: Inside a parallel loop: the label at its end, and whether anything jumps there.
        self._skip, self._skips, self._labels = "", False, 0
        #: The `vector_cells` of each body, by its id, so that a long run of allocations reads their body once.
        self._cells_in: dict[int, tuple[ir.Stmt, dict[ir.Var, str | None]]] = {}

    def failure(self, kind: str, message: str, index: object = 0, extent: object = 0) -> list[str]:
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
            check = block(f"if ({test})", self.failure("index", what.value, own, limit))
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

    def _dot(self, x: ir.Call, a: Text, b: Text, *rest: Text) -> Text:
        start, bits = self._dot(x, *rest) if len(rest) > 1 else rest[0], info(x.dtype).lanes * 32
        dot, helpers, own = DOTS[x.op.name], self.helpers, self.helpers.type(x.dtype)
        instruction = instruction_for(self.unit.machine, x.op.name, bits) or instruction_for(
            self.unit.machine, NIBBLES, bits
        )
        assert instruction is not None
        parts = [f"(uint32_t){word}[i] >> n * {32 // dot.size}" for word in "bc"]
        if dot.result == "int32":
            product = " * ".join(f"({dtype}_t)({part})" for dtype, part in zip(dot[:2], parts))
            step = f"a[i] = (int32_t)((uint32_t)a[i] + (uint32_t)({product}));"
        else:
            factors = (self._unary("reinterpret", "uint32", "float32", Text(f"{part} << 16")) for part in parts)
            step = f"a[i] += {' * '.join(map(str, factors))};"
        general = [*for_lanes(x.dtype, f"for (int n = 0; n < {dot.size}; ++n) {step}"), "return a;"]
        lines = helpers.either(instruction.macro, f"return ({own}){instruction.code};", general)
        return helpers.function(x.op.name[4:], x.dtype, [x.dtype, *[x.args[0].dtype] * 2], lambda: lines, start, a, b)

    def spell_Call(self, x: Any) -> Visit[Text]:
        if x.op.name in DOTS:
            return self._dot(x, *(yield from self.each(x.args)))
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
        return (yield from super().spell_Call(x))

    def visit_Evaluate(self, x: ir.Evaluate) -> Visit[None]:
        if not ir.is_call(x.value, "tir.call_linked"):
            return (yield from super().visit_Evaluate(x))
        text, callee = (yield from self.effect(x.value)), self.unit.functions[getattr(x.value.args[0], "value", "")]
        self.lines.append(f"if ({text}) return fault->status;" if "fault" in callee.needs else f"{text};")

    def let_value(self, x: ir.LetStmt) -> Visit[Text]:
        value = yield from super().let_value(x)
        if type(x.value) is ir.Load and self.helpers.native("in_register", x.var.dtype):
            return self.helpers.formula("in_register", x.var.dtype, [x.var.dtype], "a", value)
        return value

    def visit_Allocate(self, x: ir.Allocate) -> Visit[None]:
        name, count, body = self.names.new(x.buffer_var.name), element_count(x), x.body
        while isinstance(body, ir.Allocate):
            body = body.body
        if id(body) not in self._cells_in:
            self._cells_in[id(body)] = body, vector_cells(body)
        if (cell := self._cells_in[id(body)][1].get(x.buffer_var)) is not None:
            self.cells.add(x.buffer_var)
            declaration = f"{self.helpers.type(cell)} {name}[{-(-count // info(cell).lanes)}];"
        else:
            self.cells.discard(x.buffer_var)
            self.elements[x.buffer_var] = element_type(x.dtype)
            # With no alignment stated, GCC 12 has made AVX-512 code that crashes on the copy of a local array.
            alignment = " __attribute__((aligned(32)))" * (self.helpers.has_vectors and count > 1)
            declaration = f"{element_type(x.dtype)} {name}[{count}]{alignment};"
        self.unit.has_local_arrays = True
        yield from self.in_scope(x.buffer_var, name, declaration, x.body)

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
        if x.kind != ir.ForKind.PARALLEL:
            return (yield from self.loop(x, "int64", self.inside(x.body)))
        yield from self.loop(x, "int64", self._parallel_body(x), "PARALLEL_FOR")
        self.lines.append("PARALLEL_END")
        if self._skips:
            self.lines.append("if (fault->status) return fault->status;")
