"""Interprets the statements of a script function."""

from __future__ import annotations

import ast
import functools
import inspect
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.errors import ArgumentError
from treadle.ir.limits import MAX_MACRO_CALLS, MAX_MACRO_DEPTH, MAX_SCRIPT_LOOPS
from treadle.ir.printer import AXIS_NAMES, needs_root
from treadle.ir.stmt import Prefetch, joined
from treadle.ir.traverse import is_pure
from treadle.script import builders, forms
from treadle.script.blocks import BlockFrame, Incomplete, as_region, check_match
from treadle.script.builders import Unnamed
from treadle.script.expressions import Expressions, Macro
from treadle.script.forms import Opened, Wrap
from treadle.script.source import Source

_AXIS_KINDS = {**{f"axis.{name}": kind for kind, name in AXIS_NAMES.items()}, "axis.S": 0, "axis.R": 2}

#: What a statement of the text gives: IR; something to put around the rest of its suite; or nothing.
Result = ir.Stmt | Opened | None
_DECLARED = Opened(lambda body: body)


def _reads_memory(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_reads_memory, value))
    return isinstance(value, ir.Expr) and not is_pure(value)


class _Parser(Expressions):
    def __init__(self, source: Source, outside: Mapping[str, Any]) -> None:
        super().__init__(source, outside)
        self.params: list[ir.Var] = []
        self.buffer_map: dict[ir.Var, ir.Buffer] = {}
        self.attrs: dict[str, Any] = {}
        #: The open blocks, after a frame that collects the function's own allocations.
        self.frames = [BlockFrame("root")]
        self.buffers: dict[Any, ir.Buffer] = {}
        self.loops: dict[ir.Var, ir.Range] = {}
        self.thread_tags: dict[ir.Var, str] = {}
        self.macro_calls: list[int] = []
        self.macro_count = 0

    def define(self, name: str, value: Any) -> Any:
        if isinstance(value, ir.Buffer) and value.name == name:
            if self.buffers.setdefault((name, *self.macro_calls), value) is not value:
                raise ArgumentError(f"the function has a buffer called {name} already")
            self.names.maps[-1][name] = value  # a buffer's name outlives its suite
        self.names[name] = value
        return value

    def block_frame(self, what: str) -> BlockFrame:
        if len(self.frames) == 1:
            raise ArgumentError(f"T.{what} must be inside `with T.block():`")
        return self.frames[-1]

    def statements(self, nodes: Sequence[ast.stmt]) -> list[ir.Stmt]:
        """The statements of a suite. What follows a declaration or a wrapping form is nested in it."""
        levels: list[tuple[list[ir.Stmt], Wrap, ast.stmt]] = []
        current: list[ir.Stmt] = []
        with self.scope():
            for node in nodes:
                handler = getattr(self, f"_parse_{type(node).__name__}", None)
                if handler is None:
                    self.source.fail(
                        node, f"this kind of statement ({type(node).__name__}) is not part of the script language"
                    )
                with self.blaming(node):
                    result = handler(node)
                if isinstance(result, Opened):
                    levels.append((current, result.wrap, node))
                    current = []
                elif result is not None:
                    result.span = result.span or self.source.span(node)
                    current.append(result)
        for before, wrap, node in reversed(levels):
            if not current:
                self.source.fail(node, "this needs at least one statement after it")
            body = joined(current)
            body.span = body.span or current[0].span
            wrapped = wrap(body)
            wrapped.span = wrapped.span or self.source.span(node)
            current = [*before, wrapped]
        return current

    def suite(self, owner: Any, nodes: Sequence[ast.stmt] | None = None) -> ir.Stmt:
        stmts = self.statements(owner.body if nodes is None else nodes)
        if not stmts and not any(isinstance(node, ast.Pass) for node in nodes or owner.body):
            self.source.fail(owner, "this needs a statement in its body")
        made = joined(stmts or [ir.Evaluate(ir.ZERO)])
        made.span = made.span or self.source.span((nodes or owner.body)[0])
        return made

    def _parse_Pass(self, node: ast.Pass) -> None:
        return None

    def _parse_If(self, node: ast.If) -> ir.Stmt:
        return ir.IfThenElse(
            self.condition(node.test), self.suite(node), self.suite(node, node.orelse) if node.orelse else None
        )

    def condition(self, node: ast.expr) -> ir.Expr:
        if (test := self.expr(node)).dtype != "bool":
            self.source.fail(node, f"a condition must be a bool, got {test.dtype}; compare it first")
        return test

    def _parse_While(self, node: ast.While) -> ir.Stmt:
        if node.orelse:
            raise ArgumentError("a loop cannot have an `else`")
        return ir.While(self.condition(node.test), self.suite(node))

    def _parse_Assert(self, node: ast.Assert) -> Opened:
        if node.msg is None:
            raise ArgumentError('an assert needs a message: assert condition, "what went wrong"')
        return forms.PLAIN_FORMS["Assert"](self.condition(node.test), self.expr(node.msg))

    def _targets(self, node: ast.expr | None, count: int) -> list[ast.Name]:
        parts = [] if node is None else node.elts if isinstance(node, ast.Tuple | ast.List) else [node]
        names = [part for part in parts if isinstance(part, ast.Name)]
        if len(names) != len(parts) or len(parts) != count:
            raise ArgumentError(
                f"this gives {count} values, so it needs {count} plain names for them, got {len(parts)}"
            )
        return names

    def _parse_For(self, node: ast.For) -> ir.Stmt:
        call = node.iter
        is_range = isinstance(call, ast.Call) and getattr(call.func, "id", None) == "range" and len(call.args) < 3
        name = "serial" if is_range else self.called(call)
        if name not in forms.LOOPS or not isinstance(call, ast.Call) or node.orelse:
            raise ArgumentError(
                f"a loop runs over range(begin, end) or T.{', T.'.join(forms.LOOPS)}, and has no `else`"
            )
        heads = self.apply(call, forms.LOOPS[str(name)])
        if len(self.loops) + len(heads) > MAX_SCRIPT_LOOPS:
            raise ArgumentError(f"this nests {len(self.loops) + len(heads)} loops, and the limit is {MAX_SCRIPT_LOOPS}")
        targets = self._targets(node.target, len(heads))
        counters = [ir.Var(t.id, head.dom.extent.dtype, self.source.span(t)) for t, head in zip(targets, heads)]
        self.loops.update((var, head.dom) for var, head in zip(counters, heads))
        with self.scope({var.name: var for var in counters}):
            body = self.suite(node)
        for var, head in zip(reversed(counters), reversed(heads)):
            body = head.around(var, body)
            body.span = self.source.span(call)
            del self.loops[var]
        return body

    def _opened(self, call: Any, target: ast.expr | None) -> Opened | None:
        """The form that `call` opens, with its value named; None if it is no such form."""
        name = self.called(call)
        if name in forms.NAMING_FORMS:
            (own,) = self._targets(target, 1)
            opened = self.apply(call, forms.NAMING_FORMS[str(name)], own.id)
            self.define(own.id, opened.value)
            return opened
        form = (
            functools.partial(forms.launch_thread, self.thread_tags)
            if name == "launch_thread"
            else forms.PLAIN_FORMS.get(str(name))
        )
        if form is not None:
            self._targets(target, 0)
        return form and self.apply(call, form)

    def _parse_With(self, node: ast.With) -> ir.Stmt | None:
        if len(node.items) != 1:
            raise ArgumentError("`with` takes one form at a time")
        call: Any = node.items[0].context_expr
        name, target = self.called(call), node.items[0].optional_vars
        if name in ("block", "init", "seq"):
            self._targets(target, 0)
            title = self.apply(call, (lambda name_hint="": str(name_hint)) if name == "block" else lambda: None)
            if name == "seq":
                return ir.SeqStmt(self.statements(node.body))
            if name == "init":
                return self.block_frame("init").say("init", self.suite(node))  # type: ignore[func-returns-value]
            self.frames.append(BlockFrame(title))
            body = self.suite(node)
            realize = self.frames.pop().finish(body, list(self.buffers.values()))
            realize.block.span = self.source.span(node)
            return realize
        with self.scope():
            if (opened := self._opened(call, target)) is None:
                raise ArgumentError(
                    "`with` needs a form that has a body, such as T.block(), T.init() or T.allocate(...)"
                )
            return opened.wrap(self.suite(node))

    def _parse_Expr(self, node: ast.Expr) -> Result:
        call, name = node.value, self.called(node.value)
        if isinstance(call, ast.Constant) and isinstance(call.value, str):
            return None
        if isinstance(call, ast.Call) and name is None and isinstance(macro := self.value(call.func), Macro):
            return self._expand(call, macro)
        if not isinstance(call, ast.Call) or name in (None, "Assert", "let"):
            raise ArgumentError("this has no effect on its own; use T.evaluate(...), an assignment or `with`")
        if name in ("reads", "writes"):
            return self.apply(call, self.block_frame(name).regions, name)
        if name in ("where", "block_attr"):
            frame = self.block_frame(name)
            return self.apply(call, frame.where if name == "where" else frame.attributes)
        simple = {
            "func_attr": lambda dict_attr: self.attrs.update(dict_attr),
            "evaluate": lambda value: ir.Evaluate(self.as_expr(value)),
            "prefetch": lambda region: Prefetch(as_region(region).buffer, as_region(region).region),
            "store": lambda var, index, value, predicate=True: ir.Store(builders.pointer(var), value, index, predicate),
        }
        if name in simple:
            return self.apply(call, simple[name])  # type: ignore[arg-type]
        if (opened := self._opened(call, None)) is None:
            self.value(call)
            raise ArgumentError(f"T.{name} has no effect on its own; wrap it in T.evaluate(...)")
        return opened

    def _expand(self, call: ast.Call, macro: Macro) -> ir.Stmt:
        self.macro_count += 1
        if len(self.macro_calls) >= MAX_MACRO_DEPTH or self.macro_count > MAX_MACRO_CALLS:
            raise ArgumentError(f"macros may nest {MAX_MACRO_DEPTH} deep and be called {MAX_MACRO_CALLS} times")
        own, kind = macro.definition.args, inspect.Parameter
        at_definition = Expressions(macro.source, macro.names)
        defaults = [*[kind.empty] * (len(own.args) - len(own.defaults)), *map(at_definition.value, own.defaults)]
        parameters = [
            kind(arg.arg, kind.POSITIONAL_OR_KEYWORD, default=value) for arg, value in zip(own.args, defaults)
        ]
        parameters += [kind(own.vararg.arg, kind.VAR_POSITIONAL)] if own.vararg else []
        bound = self.apply(call, inspect.Signature(parameters).bind)
        bound.apply_defaults()
        saved = self.source, self.outside, self.names
        self.source, self.outside = macro.source, macro.names
        self.names = (
            ChainMap(dict(bound.arguments)) if macro.is_hygienic else self.names.new_child(dict(bound.arguments))
        )
        self.macro_calls.append(self.macro_count)
        body = self.suite(macro.definition)
        self.macro_calls.pop()
        self.source, self.outside, self.names = saved
        return body

    def _store(self, target: ast.Subscript, value: ir.Expr) -> ir.Stmt:
        place = self.expr(target)
        if isinstance(place, ir.BufferLoad):
            return ir.BufferStore(place.buffer, value, place.indices)
        if not isinstance(place, ir.Load):
            raise ArgumentError("only an element of a buffer or of a pointer can be assigned to")
        return ir.Store(place.buffer_var, value, place.index)

    def _parse_AugAssign(self, node: ast.AugAssign) -> ir.Stmt:
        if not isinstance(node.target, ast.Subscript):
            raise ArgumentError("a variable cannot change; keep the value in a buffer")
        return self._store(node.target, self._binary(node, node.op, self.expr(node.target), self._operand(node.value)))

    def _parse_AnnAssign(self, node: ast.AnnAssign) -> Opened:
        (target,), kind = self._targets(node.target, 1), self.value(node.annotation)
        if node.value is None or not isinstance(kind, Unnamed):
            raise ArgumentError("a typed name needs a type and a value, as in `x: T.int32 = 1`")
        return self._let(target.id, self.expr(node.value), kind)

    def _let(self, name: str, value: ir.Expr, kind: Unnamed | None = None) -> Opened:
        opened = forms.NAMING_FORMS["LetStmt"](name, value, kind)
        self.define(name, opened.value)
        return opened

    def _parse_Assign(self, node: ast.Assign) -> Result:
        if len(node.targets) != 1:
            raise ArgumentError("a value can be assigned to one target at a time")
        target, name = node.targets[0], self.called(node.value)
        call: Any = node.value
        if isinstance(target, ast.Subscript):
            return self._store(target, self.expr(call))
        if name == "axis.remap":
            self.apply(call, self._remap, target)
            return _DECLARED
        declare: Any = {
            "match_buffer": self._match_buffer,
            "alloc_buffer": self._alloc_buffer,
            "env_thread": self._env_thread,
        }.get(str(name))
        if name in _AXIS_KINDS:
            declare = functools.partial(self._axis, _AXIS_KINDS[str(name)])
        if declare is None and (opened := self._opened(call, target)) is not None:
            return opened
        (own,) = self._targets(target, 1)
        value = self.value(call) if declare is None else self.apply(call, declare, own.id)
        if declare is None and isinstance(value, ir.Expr) and not isinstance(value, ir.Var | ir.IntImm | ir.FloatImm):
            return self._let(own.id, value)
        if isinstance(value, tuple) and not isinstance(value, Unnamed) and _reads_memory(value):
            raise ArgumentError("a tuple cannot keep what is read from a buffer; name each value, as in `x = A[0]`")
        self.define(own.id, value.make(own.id) if isinstance(value, Unnamed) else value)
        return _DECLARED

    def _axis(self, kind: int, name: str, dom: Any, value: Any) -> ir.Var:
        bounds = builders.as_range(*(dom if isinstance(dom, tuple) else (0, dom)))
        return self.block_frame("axis").add_axis(name, kind, bounds, ir.as_expr(value))

    def _remap(self, target: ast.expr, iter_types: str, loop_vars: Sequence[Any]) -> None:
        if not isinstance(iter_types, str) or iter_types.strip("SR") or len(iter_types) != len(loop_vars):
            raise ArgumentError('T.axis.remap takes a letter S or R for each loop variable, as in ("SR", [i, k])')
        for own, letter, var in zip(self._targets(target, len(loop_vars)), iter_types, loop_vars):
            if not isinstance(var, ir.Var) or var not in self.loops:
                raise ArgumentError(f"T.axis.remap takes the variables of enclosing loops, got {var!r}")
            self.define(own.id, self.block_frame("axis").add_axis(own.id, 2 * (letter == "R"), self.loops[var], var))

    def _env_thread(self, name: str, env_name: str) -> ir.Var:
        self.thread_tags[var := ir.Var(name, "int32")] = str(env_name)
        return var

    def _alloc_buffer(self, name: str, *args: Any, **keywords: Any) -> ir.Buffer:
        self.frames[-1].allocated.append(builders.buffer(*args, **keywords).make(name))
        return self.frames[-1].allocated[-1]

    def _match_buffer(self, name: str, param: Any, *args: Any, **keywords: Any) -> ir.Buffer:
        buffer = builders.buffer(*args, **keywords).make(name)
        if isinstance(param, ir.BufferRegion | ir.BufferLoad):
            check_match(buffer, as_region(param))
            self.block_frame("match_buffer of a region").matched.append(ir.MatchBufferRegion(buffer, as_region(param)))
        elif any(param is own and own.dtype == "handle" for own in self.params) and param not in self.buffer_map:
            self.buffer_map[param] = buffer
        else:
            raise ArgumentError(
                f"T.match_buffer takes a region, or a handle parameter that has no buffer yet; got {param!r}"
            )
        return buffer

    def parameter(self, node: ast.FunctionDef, arg: ast.arg) -> None:
        kind = None if arg.annotation is None else self.value(arg.annotation)
        if not isinstance(kind, Unnamed):
            self.source.fail(
                node, f"the parameter {arg.arg} needs a type, such as T.handle, T.int32 or T.Buffer(shape, dtype)"
            )
        with self.blaming(arg):
            made = self.define(arg.arg, kind.make(arg.arg))
        self.params.append(ir.Var(arg.arg, "handle") if isinstance(made, ir.Buffer) else made)
        if isinstance(made, ir.Buffer):
            self.buffer_map[self.params[-1]] = made


def parse_function(source: Source, node: ast.FunctionDef, outside: Mapping[str, Any], add_root: bool) -> ir.PrimFunc:
    parser = _Parser(source, outside)
    if node.args.vararg or node.args.kwarg or node.args.kwonlyargs or node.args.defaults:
        source.fail(node, "a script function takes only plain parameters, with no defaults")
    for arg in (*node.args.posonlyargs, *node.args.args):
        parser.parameter(node, arg)
    try:
        body = parser.suite(node)
    except Incomplete as mistake:
        source.fail(node, str(mistake))
    allocated = parser.frames[0].allocated
    if allocated or (add_root and needs_root(body)):
        body = ir.scope_block("root", body, allocated)
    returned = node.returns and parser.member(node.returns)
    ret_type = ir.PrimType(returned) if returned and builders.is_type_name(returned) else None
    func = ir.PrimFunc(parser.params, body, ret_type, parser.buffer_map, parser.attrs, source.span(node))
    func.__name__ = node.name
    return func
