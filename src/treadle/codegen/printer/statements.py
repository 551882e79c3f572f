"""Lowered statements as lines. Loops, allocations and failures are finished by each dialect."""

from __future__ import annotations

from treadle import ir
from treadle.codegen.printer.memory import Memory
from treadle.codegen.printer.text import SUM, Text, binary, block, element_type, indented, literal, unary
from treadle.errors import TreadleError
from treadle.ir.dtype import info, with_lanes
from treadle.ir.traverse import Visit, pre_order, statements


class Statements(Memory):
    def once(self, x: ir.Expr, is_index: bool = False) -> Visit[Text]:
        with self.statement(x):
            return (yield from self.index(x)) if is_index else (yield x)

    def effect(self, x: ir.Expr) -> Visit[Text]:
        """A call made for its effect may return void, so it gets no temporary, however long its text."""
        with self.statement(x):
            return (yield from self.spell_Call(x)) if type(x) is ir.Call else (yield x)

    def inside(self, stmt: ir.Stmt) -> Visit[list[str]]:
        with self.block() as lines:
            yield stmt
        return lines

    def failure(self, kind: str, message: str, index: object = 0, extent: object = 0) -> list[str]:
        """The lines that report a fault, whose kind is "index" or "assert"."""
        raise NotImplementedError

    def visit_Stmt(self, x: ir.Stmt) -> None:
        raise TreadleError(f"the {self.language} back end cannot compile a {type(x).__name__}")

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
        if not ir.is_no_op(x):
            text = yield from self.effect(x.value)
            self.lines.append(f"{unary('(void)', text)};")

    def visit_AttrStmt(self, x: ir.AttrStmt) -> Visit[None]:
        if x.attr_key == "pragma_import_llvm":
            raise TreadleError(
                f"{self.language} cannot hold the code of import_llvm; use import_c, or build for the target 'llvm'"
            )
        yield x.body

    def visit_SeqStmt(self, x: ir.SeqStmt) -> Visit[list[None]]:
        return self.each(x.seq)

    def in_scope(self, var: ir.Var, name: str, declaration: str, body: ir.Stmt) -> Visit[None]:
        self.values[var], lines = Text(name), self.lines
        lines.append(declaration)
        at = len(lines)
        self.used.discard(var)
        yield body
        if var not in self.used and not (declaration.count("*") and var.dtype == "handle" and _stores(body, var)):
            lines.insert(at, f"(void){name};")

    def let_value(self, x: ir.LetStmt) -> Visit[Text]:
        return self.once(x.value, is_index=True)

    def visit_LetStmt(self, x: ir.LetStmt) -> Visit[None]:
        value, name = (yield from self.let_value(x)), self.names.new(x.var.name)
        if x.var.dtype == "handle":
            pointed = getattr(x.var.type_annotation, "element_type", None)
            element = self.elements[x.var] = element_type(pointed.dtype) if pointed else "char"
            declaration = f"{element} *const {name} = {unary(f'({element} *)', value)};"
        else:
            declaration = f"const {self.helpers.type(x.var.dtype)} {name} = {value};"
        yield from self.in_scope(x.var, name, declaration, x.body)

    def visit_AssertStmt(self, x: ir.AssertStmt) -> Visit[None]:
        test = unary("!", (yield from self.once(x.condition)))
        message = str(getattr(x.message, "value", "an assertion failed"))
        self.lines += block(f"if ({test})", self.failure("assert", message))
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

    def loop(self, x: ir.For, dtype: str, body: Visit[list[str]], pragma: str = "") -> Visit[None]:
        """A loop that counts in `dtype`."""
        begin, end = yield from self._bounds(x)
        with self.names.block():
            name = self.values[x.loop_var] = Text(self.names.new(x.loop_var.name))
            lines = yield from body
        self.lines += [pragma] * bool(pragma)
        head = f"for ({self.helpers.type(dtype)} {name} = {begin}; {name} < {end.within(SUM)}; ++{name})"
        self.lines += block(head, lines)


def _stores(body: ir.Stmt, pointer: ir.Var) -> bool:
    return any(type(stmt) is ir.Store and stmt.buffer_var is pointer for stmt in statements(body))
