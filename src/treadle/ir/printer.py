"""Statements, functions and modules as script text."""

from __future__ import annotations

import contextlib
import keyword
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from treadle.ir import expr as e
from treadle.ir import stmt as s
from treadle.ir.buffer import DEFAULT_ALIGNMENT, Buffer, BufferRegion
from treadle.ir.expr_text import ClassicText, PythonText, RangeEnd, quoted, require_printable
from treadle.ir.function import IRModule, PrimFunc
from treadle.ir.node import Node
from treadle.ir.traverse import Visit, Walker, pre_order, statements, variables

LOOP_NAMES = ("serial", "parallel", "vectorized", "unroll", "thread_binding")
AXIS_NAMES = {0: "spatial", 2: "reduce", 3: "scan", 4: "opaque"}
ITER_TYPE_NAMES = (
    *("DataPar", "ThreadIndex", "CommReduce", "Ordered", "DimInfo"),
    *("Unrolled", "Vectorized", "Parallelized", "Tensorized"),
)


class Line(NamedTuple):
    depth: int
    text: str
    #: The nodes that this line opens.
    nodes: tuple[Any, ...] = ()


class _Names(PythonText):
    """Gives variables and buffers legal names that hide nothing in scope."""

    def __init__(self, prefix: str) -> None:
        super().__init__(prefix)
        self.live: dict[Any, str] = {}
        self.taken = {prefix, "range", "tvm", "treadle"}
        self.ever_used = set(self.taken)
        #: What was used without a definition in scope, to be declared at the top of the function.
        self.free: list[Any] = []

    def define(self, item: e.Var | Buffer, function_wide: bool = False) -> str:
        base = re.sub(r"\W", "_", item.name, flags=re.ASCII) or "v"
        base = f"v{base}" if base[0].isdigit() else f"{base}_" if keyword.iskeyword(base) else base
        name, count = base, 0
        while name in (self.ever_used if function_wide or isinstance(item, Buffer) else self.taken):
            count += 1
            name = f"{base}_{count}"
        self.live[item] = name
        self.taken.add(name)
        self.ever_used.add(name)
        return name

    @contextlib.contextmanager
    def defined(self, *items: e.Var) -> Iterator[list[str]]:
        hidden = {item: self.live[item] for item in items if item in self.live}
        names = [self.define(item) for item in items]
        yield names
        for item in items:
            self.live.pop(item, None)
        self.taken.difference_update(names)
        self.live.update(hidden)

    def var_name(self, var: Any) -> str:
        if var not in self.live:
            self.define(var, function_wide=True)
            self.free.append(var)
            if isinstance(var, Buffer):
                self.live.setdefault(var.data, f"{self.live[var]}.data")
        return self.live[var]

    def buffer_name(self, buffer: Buffer) -> str:
        return self.var_name(buffer)


class _ScriptPrinter(Walker):
    def __init__(self, prefix: str, marked: Sequence[Any] = ()) -> None:
        super().__init__()
        self.T, self.names = prefix, _Names(prefix)
        self.text = self.names.text
        self.marked = {id(item) for item in marked}
        self.lines: list[Line] = []
        self.depth = 0
        #: Whether nothing follows the current statement in its suite, so that its body needs no indent.
        self.last = True
        self.loops: dict[e.Var, s.For] = {}
        #: The buffers that no block declares.
        self.loose: list[Buffer] = []
        #: The pointers that are used outside the statement that binds them, as a workspace is when it is freed.
        self.escaping: set[e.Var] = set()

    def emit(self, text: str, *nodes: Any) -> None:
        self.lines.append(Line(self.depth, text, nodes))

    def suite(self, header: str, body: s.Stmt, *nodes: Any) -> Visit[None]:
        self.emit(header, *nodes)
        self.depth += 1
        yield from self.rest(body)
        self.depth -= 1

    def rest(self, body: s.Stmt) -> Visit[None]:
        """Print `body` as all that is left of the current suite."""
        items = body.seq if isinstance(body, s.SeqStmt) and len(body.seq) > 1 else [body]
        for at, item in enumerate(items):
            self.last = at == len(items) - 1
            yield item

    def scoped(self, call: str, x: Any, target: str = "", views: Sequence[Buffer] = ()) -> Visit[None]:
        """Print a form around `x.body`. `views` are the buffers over the memory that it names."""
        indent = not self.last
        if indent:
            self.emit(f"with {call} as {target}:" if target else f"with {call}:", x)
        else:
            self.emit(f"{target} = {call}" if target else call, x)
        self.depth += indent
        for buffer in views:
            self.emit(self.declaration(buffer, "buffer_decl"))
        yield from self.rest(x.body)
        for buffer in views:
            del self.names.live[buffer]
        self.depth -= indent

    def value(self, x: Any) -> str:
        """An attribute's value."""
        if isinstance(x, Mapping):
            return "{" + ", ".join(f"{quoted(key)}: {self.value(item)}" for key, item in x.items()) + "}"
        if isinstance(x, tuple | list):
            return "[" + ", ".join(map(self.value, x)) + "]"
        if isinstance(x, Buffer):
            return self.names.buffer_name(x)
        if isinstance(x, e.IterVar):
            dom = "None" if x.dom is None else f"({self.bounds(x.dom)})"
            kind = quoted(ITER_TYPE_NAMES[x.iter_type])
            return f"{self.T}.iter_var({self.text(x.var)}, {dom}, {kind}, {quoted(x.thread_tag)})"
        if isinstance(x, e.CommReducer):
            with self.names.defined(*x.lhs, *x.rhs) as names:
                fold = f"lambda {', '.join(names)}: {self.value(x.result)}"
            return f"{self.T}.comm_reducer({fold}, {self.value(x.identity_element)})"
        if isinstance(x, e.Expr | BufferRegion):
            return self.text(x)
        return quoted(x) if isinstance(x, str) else quoted(x.name) if isinstance(x, e.Producer) else repr(x)

    def bounds(self, dom: e.Range) -> str:
        return f"{self.text(dom.min)}, {self.text(RangeEnd(dom))}"

    def type_of(self, var: e.Var) -> str:
        kind = var.type_annotation
        if isinstance(kind, e.PointerType):
            return f"{self.T}.handle({quoted(kind.element_type.dtype)}, {quoted(kind.storage_scope)})"
        if isinstance(var, e.SizeVar):
            return f"{self.T}.size_var({quoted(var.dtype)})"
        return f"{self.T}.{'boolean' if var.dtype == 'bool' else var.dtype}"

    def declaration(self, buffer: Buffer, function: str, *source: str) -> str:
        name = self.names.live.get(buffer) or self.names.define(buffer)
        args = [*source, self.value(buffer.shape), f"dtype={quoted(buffer.dtype)}"]
        if self.names.live.setdefault(buffer.data, f"{name}.data") != f"{name}.data":
            args.append(f"data={self.text(buffer.data)}")
        if buffer.strides:
            args.append(f"strides={self.value(buffer.strides)}")
        if not e.is_const(buffer.elem_offset, 0) or buffer.elem_offset.dtype != "int32" or buffer.offset_factor != 1:
            args.append(f"elem_offset={self.text(buffer.elem_offset)}")
        for label, value, default in (
            ("scope", buffer.scope(), "global"),
            ("align", buffer.data_alignment, DEFAULT_ALIGNMENT),
            ("offset_factor", buffer.offset_factor, 1),
            ("buffer_type", buffer.buffer_type, ""),
        ):
            if value != default:
                args.append(f"{label}={self.value(value)}")
        return f"{name} = {self.T}.{function}({', '.join(args)})"

    def visit_SeqStmt(self, x: s.SeqStmt) -> Visit[None]:
        self.emit(f"with {self.T}.seq():", x)
        self.depth += 1
        if not x.seq:
            self.emit("pass")
        for item in x.seq:
            self.last = False
            yield item
        self.depth -= 1

    def visit_Evaluate(self, x: s.Evaluate) -> None:
        self.emit(f"{self.T}.evaluate({self.text(x.value)})", x)

    def visit_BufferStore(self, x: s.BufferStore) -> None:
        self.emit(f"{self.text(e.BufferLoad(x.buffer, x.indices))} = {self.text(x.value)}", x)

    def visit_Store(self, x: s.Store) -> None:
        pointer, index, value = map(self.text, (x.buffer_var, x.index, x.value))
        if e.is_const(x.predicate, 1):
            self.emit(f"{pointer}[{index}] = {value}", x)
        else:
            self.emit(f"{self.T}.store({pointer}, {index}, {value}, {self.text(x.predicate)})", x)

    def visit_IfThenElse(self, x: s.IfThenElse) -> Visit[None]:
        word = "if"
        while True:
            yield from self.suite(f"{word} {self.text(x.condition)}:", x.then_case, x)
            if not isinstance(x.else_case, s.IfThenElse):
                break
            x, word = x.else_case, "elif"
        if x.else_case is not None:
            yield from self.suite("else:", x.else_case)

    def visit_While(self, x: s.While) -> Visit[None]:
        return self.suite(f"while {self.text(x.condition)}:", x.body, x)

    def visit_LetStmt(self, x: s.LetStmt) -> Visit[None]:
        value, kind = self.text(x.value), self.type_of(x.var)
        if x.var in self.escaping:
            yield from self.suite(f"with {self.T}.let({self.text(x.var)}, {value}):", x.body, x)
            return
        with self.names.defined(x.var) as (name,):
            if self.last:
                self.emit(f"{name}: {kind} = {value}", x)
                yield from self.rest(x.body)
            else:
                yield from self.suite(f"with {self.T}.LetStmt({value}, {kind}) as {name}:", x.body, x)

    def visit_AssertStmt(self, x: s.AssertStmt) -> Visit[None]:
        args = f"{self.text(x.condition)}, {self.text(x.message)}"
        return self.scoped(f"assert {args}" if self.last else f"{self.T}.Assert({args})", x)

    def visit_AttrStmt(self, x: s.AttrStmt) -> Visit[None]:
        return self.scoped(f"{self.T}.attr({self.value(x.node)}, {quoted(x.attr_key)}, {self.text(x.value)})", x)

    def visit_Allocate(self, x: s.Allocate) -> Visit[None]:
        scope = getattr(x.buffer_var.type_annotation, "storage_scope", "global")
        args = [self.value(x.extents), quoted(x.dtype), quoted(scope)]
        if not e.is_const(x.condition, 1):
            args.append(self.text(x.condition))
        if x.annotations:
            args.append(f"annotations={self.value(x.annotations)}")
        views = [buffer for buffer in self.loose if buffer.data is x.buffer_var and buffer not in self.names.live]
        with self.names.defined(x.buffer_var) as (name,):
            yield from self.scoped(f"{self.T}.allocate({', '.join(args)})", x, name, views)

    def visit_BufferRealize(self, x: s.BufferRealize) -> Visit[None]:
        region = self.text(BufferRegion(x.buffer, x.bounds))
        return self.scoped(f"{self.T}.realize({region}, None, {self.text(x.condition)})", x)

    def visit_Prefetch(self, x: s.Prefetch) -> None:
        self.emit(f"{self.T}.prefetch({self.text(BufferRegion(x.buffer, x.bounds))})", x)

    def visit_ProducerStore(self, x: s.ProducerStore) -> None:
        self.emit(f"{self.text(e.ProducerLoad(x.producer, x.indices))} = {self.text(x.value)}", x)

    def visit_ProducerRealize(self, x: s.ProducerRealize) -> Visit[None]:
        region = f"{x.producer.name}[{', '.join(map(self.text, x.bounds)) or '()'}]"
        return self.scoped(f"{self.T}.realize({region}, {quoted(x.storage_scope)}, {self.text(x.condition)})", x)

    def _is_plain(self, x: s.Stmt) -> bool:
        plain = isinstance(x, s.For) and x.kind == s.ForKind.SERIAL and e.is_const(x.min, 0) and not x.annotations
        return plain and id(x) not in self.marked

    def visit_For(self, x: s.For) -> Visit[None]:
        nest: list[Any] = [x]
        while self._is_plain(x) and self._is_plain(inner := nest[-1].body):
            if variables(inner.extent) & {loop.loop_var for loop in nest}:
                break
            nest.append(inner)
        if len(nest) > 1:
            source = f"grid({', '.join(self.text(loop.extent) for loop in nest)})"
        else:
            args = [self.bounds(x.range)]
            if x.thread_binding is not None:
                args.append(f"thread={quoted(x.thread_binding.thread_tag)}")
            if x.annotations:
                args.append(f"annotations={self.value(x.annotations)}")
            source = f"{LOOP_NAMES[x.kind]}({', '.join(args)})"
        self.loops.update((loop.loop_var, loop) for loop in nest)
        with self.names.defined(*(loop.loop_var for loop in nest)) as names:
            yield from self.suite(f"for {', '.join(names)} in {self.T}.{source}:", nest[-1].body, *nest)

    def _equals_loop(self, axis: e.IterVar, value: e.Expr | None) -> bool:
        loop = self.loops.get(value) if isinstance(value, e.Var) else None
        return loop is not None and axis.iter_type in (0, 2) and self.bounds(loop.range) == self.bounds(axis.range)

    def _iterators(self, axes: Sequence[e.IterVar], values: Sequence[Any], names: list[str]) -> None:
        at = 0
        while at < len(axes):
            end = at
            while end < len(axes) and self._equals_loop(axes[end], values[end]):
                end += 1
            if end - at > 1:
                kinds = "".join("R" if axis.iter_type else "S" for axis in axes[at:end])
                loops = self.value(values[at:end])
                self.emit(f'{", ".join(names[at:end])} = {self.T}.axis.remap("{kinds}", {loops})')
                at = end
                continue
            dom = axes[at].range
            extent = self.text(dom.extent) if e.is_const(dom.min, 0) else f"({self.bounds(dom)})"
            self.emit(
                f"{names[at]} = {self.T}.axis.{AXIS_NAMES[axes[at].iter_type]}({extent}, {self.value(values[at])})"
            )
            at += 1

    def visit_Block(self, block: s.Block, realize: s.BlockRealize | None = None) -> Visit[None]:
        self.emit(f"with {self.T}.block({quoted(block.name_hint)}):", block, realize)
        self.depth += 1
        with self.names.defined(*(axis.var for axis in block.iter_vars)) as names:
            self._iterators(block.iter_vars, realize.iter_values if realize else [None] * len(names), names)
            if realize and not e.is_const(realize.predicate, 1):
                self.emit(f"{self.T}.where({self.text(realize.predicate)})")
            self.emit(f"{self.T}.reads({self.value(block.reads)})")
            self.emit(f"{self.T}.writes({self.value(block.writes)})")
            if block.annotations:
                self.emit(f"{self.T}.block_attr({self.value(block.annotations)})")
            for buffer in block.alloc_buffers:
                self.emit(self.declaration(buffer, "alloc_buffer"))
            for match in block.match_buffers:
                self.emit(self.declaration(match.buffer, "match_buffer", self.text(match.source)))
            if block.init is not None:
                yield from self.suite(f"with {self.T}.init():", block.init)
            yield from self.rest(block.body)
        self.depth -= 1

    def visit_BlockRealize(self, x: s.BlockRealize) -> Visit[None]:
        return self.visit_Block(x.block, x)

    def _is_implied_root(self, body: s.BlockRealize) -> bool:
        """Whether parsing the block's contents alone would put this very block around them."""
        if body.block.iter_vars:
            return False
        root = body.block
        if root.reads or root.writes or root.match_buffers or root.annotations or root.init is not None:
            return False
        if root.name_hint != "root" or not e.is_const(body.predicate, 1) or id(root) in self.marked:
            return False
        return bool(root.alloc_buffers) or needs_root(root.body)

    def function(self, func: PrimFunc, name: str) -> list[Line]:
        T, body = self.T, func.body
        for let in (own for own in statements(body) if type(own) is s.LetStmt and own.var.dtype == "handle"):
            if any(part is let.var for part in pre_order(body, partial(operator.is_not, let)) if part is not let):
                self.escaping.add(let.var)
        for buffer in func.buffer_map.values():
            self.names.define(buffer)
        params = [f"{self.names.define(param)}: {self.type_of(param)}" for param in func.params]
        options = "(add_root=False)" if needs_root(body) else ""
        self.emit(f"@{T}.prim_func{options}")
        returned = f"{T}.{func.ret_type.dtype}" if isinstance(func.ret_type, e.PrimType) else "None"
        self.emit(f"def {name}({', '.join(params)}) -> {returned}:", func)
        self.depth += 1
        top = len(self.lines)
        for param, buffer in func.buffer_map.items():
            self.emit(self.declaration(buffer, "match_buffer", self.text(param)))
        if func.attrs:
            self.emit(f"{T}.func_attr({self.value(func.attrs)})")
        before_body = len(self.lines)
        if isinstance(body, s.BlockRealize) and self._is_implied_root(body):
            self.emit(f'# with {T}.block("root")', body, body.block)
            for buffer in body.block.alloc_buffers:
                self.emit(self.declaration(buffer, "alloc_buffer"))
            body = body.block.body
        self.run(body)
        loose = [self.declaration(item, "buffer_decl") for item in self.names.free if isinstance(item, Buffer)]
        self.lines[before_body:before_body] = [Line(1, text) for text in loose]
        free = [item for item in self.names.free if isinstance(item, e.Var)]
        self.lines[top:top] = [Line(1, f"{self.names.live[var]} = {self._declared(var)}") for var in free]
        return self.lines

    def _declared(self, var: e.Var) -> str:
        kind = self.type_of(var)
        return kind if kind.endswith(")") else f"{self.T}.var({quoted(var.dtype)})"

    def run(self, body: s.Stmt) -> list[Line]:
        stmts = list(statements(body))
        if any(isinstance(item, s.Allocate) for item in stmts):
            blocks = [item for item in stmts if isinstance(item, s.Block)]
            own = {b for block in blocks for b in (*block.alloc_buffers, *(m.buffer for m in block.match_buffers))}
            used = dict.fromkeys(item.buffer for item in pre_order(body) if hasattr(item, "buffer"))
            self.loose = [buffer for buffer in used if buffer not in own]
        for item in self.rest(body):
            self(item)
        return self.lines


def needs_root(body: s.Stmt) -> bool:
    """Whether a function's body has blocks, and is not itself one block with no iterators."""
    is_root = isinstance(body, s.BlockRealize) and not body.block.iter_vars
    return not is_root and any(isinstance(item, s.Block) for item in statements(body))


def _lines(root: Any, prefix: str = "T", marked: Sequence[Any] = ()) -> list[Line]:
    if isinstance(root, s.Stmt):
        return _ScriptPrinter(prefix, marked).run(root)
    lines = [Line(0, f"# from tvm.script import tir as {prefix}")]
    if isinstance(root, PrimFunc):
        return lines + _ScriptPrinter(prefix, marked).function(root, "func")
    lines += [Line(0, "@tvm.script.ir_module"), Line(0, "class Module:")]
    for at, (name, func) in enumerate(root.by_name.items()):
        legal = name.isidentifier() and name.isascii() and not keyword.iskeyword(name)
        printed = _ScriptPrinter(prefix, marked).function(func, name if legal else f"function_{at}")
        if not legal:
            printed.insert(0, Line(0, f"@{prefix}.named({quoted(name)})"))
        lines += [Line(0, "")] * (at > 0) + [line._replace(depth=line.depth + 1) for line in printed]
    return lines if root.by_name else [*lines, Line(1, "pass")]


def to_script(root: Any, prefix: str = "T", marked: Sequence[Any] = ()) -> str:
    """The script text. Each statement in `marked` is numbered and underlined."""
    out = []
    for depth, text, nodes in _lines(root, prefix, marked):
        indent = "    " * depth
        culprits = [(at, item) for at, item in enumerate(marked) if any(item is other for other in nodes)]
        out += [f"{indent}# tir.{type(item).__name__}#{at}" for at, item in culprits]
        out.append(indent + text)
        if culprits:
            out.append(indent + "^" * len(text))
    return "\n".join(out) + "\n"


def marked_line(root: Any, holder: Any, part: Any) -> str:
    """The line of `root` that opens the statement `holder`, with `part` underlined if it shows there."""
    lines = _lines(root, marked=[holder]) if isinstance(root, s.Stmt | PrimFunc | IRModule) else []
    opening = [line.text for line in lines if any(holder is item for item in line.nodes)]
    spelled = brief(part) if isinstance(part, e.Expr) else part.name if isinstance(part, Buffer) else repr(part)
    found = opening or [line.text for line in lines if spelled in line.text]
    text = found[0] if found else brief(root) if isinstance(root, e.Expr) else spelled.strip().split("\n")[0]
    place = re.search(rf"(?<![\w.]){re.escape(spelled)}(?!\w)", text)
    begin, end = place.span() if place else (0, len(text))
    return f"    {text}\n    {' ' * begin}{'^' * (end - begin)}"


def brief(x: e.Expr) -> str:
    """An expression as a user would write it, for messages."""
    return PythonText("te").text(x)


def to_text(x: Node) -> str:
    """What `str()` gives for a node."""
    if isinstance(x, s.Stmt | PrimFunc | IRModule):
        return to_script(x)
    if isinstance(x, e.Expr | e.IterVar | e.Range):
        require_printable(x)
        return ClassicText()(x)
    if isinstance(x, BufferRegion):
        return PythonText().text(x)
    if isinstance(x, Buffer):
        return f"Buffer({x.name}, {x.dtype}, [{', '.join(map(brief, x.shape))}])"
    return f"{type(x).__name__}({', '.join(repr(getattr(x, name)) for name in x.fields)})"
