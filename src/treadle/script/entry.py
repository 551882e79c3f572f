"""The ways into the parser: decorators, and text."""

from __future__ import annotations

import ast
import inspect
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

from treadle import ir
from treadle.errors import ArgumentTypeError
from treadle.script.expressions import PREFIX, Macro
from treadle.script.function import parse_function
from treadle.script.source import Source


def _surroundings(function: Any, frame: FrameType | None) -> Mapping[str, Any]:
    """The values that a function's text can name: its closure, the locals around it, its globals."""
    scopes = []
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        try:
            scopes.append({name: cell.cell_contents})
        except ValueError:  # not assigned yet
            continue
    while frame is not None and frame.f_globals is function.__globals__:
        scopes.append(dict(frame.f_locals))
        frame = frame.f_back if "__qualname__" in frame.f_locals else None  # a class body is seen through
    return ChainMap(*scopes, function.__globals__)


def _definition(function: Any) -> tuple[Source, ast.FunctionDef]:
    source = Source.of(function) if inspect.isfunction(function) and function.__name__ != "<lambda>" else None
    if source is None or not isinstance(source.body[0], ast.FunctionDef):
        raise ArgumentTypeError(f"expected a function written with `def`, got {function!r}")
    return source, source.body[0]


def prim_func(func: Callable[..., Any] | None = None, *, private: bool = False, add_root: bool = True) -> Any:
    """Parse a function into a `PrimFunc`. With `add_root=False` no root block is put around its blocks."""

    def parse(function: Any, depth: int = 1) -> ir.PrimFunc:
        return parse_function(*_definition(function), _surroundings(function, sys._getframe(depth)), add_root)

    return parse if func is None else parse(func, 2)


def macro(func: Callable[..., Any] | None = None, *, hygienic: bool = True) -> Any:
    """Make a function whose statements are written out wherever a `prim_func` calls it."""

    def keep(function: Any, depth: int = 1) -> Macro:
        return Macro(*_definition(function), _surroundings(function, sys._getframe(depth)), hygienic)

    return keep if func is None else keep(func, 2)


def ir_module(input_module: type) -> ir.IRModule:
    """Make a module of a class's `prim_func`s."""
    if not inspect.isclass(input_module):
        raise ArgumentTypeError(f"ir_module decorates a class, got {input_module!r}")
    return ir.IRModule({name: func for name, func in vars(input_module).items() if isinstance(func, ir.PrimFunc)})


def _decorator(node: Any, name: str) -> ast.expr | None:
    """The decorator whose last name is `name`, called or not."""
    for decorator in node.decorator_list:
        target = decorator.func if isinstance(decorator, ast.Call) else decorator
        if name in (getattr(target, "attr", None), getattr(target, "id", None)):
            return decorator
    return None


def _is_on(decorator: ast.expr, option: str) -> bool:
    """Whether a decorator's call leaves an option as it is, and does not say `option=False`."""
    keywords = getattr(decorator, "keywords", ())
    return not any(given.arg == option and getattr(given.value, "value", None) is False for given in keywords)


def _is_ignorable(node: ast.stmt) -> bool:
    if isinstance(node, ast.Assign):
        return getattr(node.targets[0], "id", None) == "__tvm_meta__"
    return isinstance(node, ast.Import | ast.ImportFrom | ast.Pass) or (
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    )


def _functions(source: Source, body: Sequence[ast.stmt], names: dict[str, Any]) -> dict[str, Any]:
    """The functions and modules that some statements define. Macros are added to `names`."""
    found: dict[str, Any] = {}
    for node in (node for node in body if not _is_ignorable(node)):
        if isinstance(node, ast.ClassDef) and _decorator(node, "ir_module") and body is source.body:
            found[node.name] = ir.IRModule(_functions(source, node.body, names))
        elif isinstance(node, ast.FunctionDef) and (decorator := _decorator(node, "macro")):
            names[node.name] = Macro(source, node, names, _is_on(decorator, "hygienic"))
        elif isinstance(node, ast.FunctionDef) and (decorator := _decorator(node, "prim_func")):
            renamed = [getattr(arg, "value", None) for arg in getattr(_decorator(node, "named"), "args", ())]
            name = renamed[0] if renamed and isinstance(renamed[0], str) else node.name
            if name in found:
                source.fail(node, f"{name} is defined twice")
            found[name] = parse_function(source, node, names, _is_on(decorator, "add_root"))
        else:
            source.fail(node, "expected a function decorated with @T.prim_func, or a class with @script.ir_module")
    return found


def from_source(input_func: Any, tir_prefix: Sequence[str] | None = None) -> Any:
    """Parse a function, or text that holds one decorated function or class. Nothing in it is executed."""
    if inspect.isfunction(input_func):
        return parse_function(*_definition(input_func), _surroundings(input_func, sys._getframe(1)), True)
    if not isinstance(input_func, str):
        raise ArgumentTypeError(f"from_source takes text or a function, got {type(input_func).__name__}")
    source = Source(input_func, "<string>")
    prefixes = [tir_prefix] if isinstance(tir_prefix, str) else tir_prefix or ("T", "tir")
    found = list(_functions(source, source.body, dict.fromkeys(prefixes, PREFIX)).values())
    if len(found) != 1:
        last = source.body[-1] if source.body else ast.parse("_").body[0]
        source.fail(last, f"the text must hold one function or one module, and it holds {len(found)}")
    return found[0]
