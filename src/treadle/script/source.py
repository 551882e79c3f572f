"""Script text, its syntax tree, and the places in it."""

from __future__ import annotations

import ast
import inspect
import re
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from treadle.errors import ArgumentError
from treadle.ir import Span
from treadle.ir.diagnostics import report
from treadle.ir.limits import MAX_SCRIPT_BRACKETS, MAX_SCRIPT_INDENTS

_LIMITS = {"too many levels of indentation": MAX_SCRIPT_INDENTS, "too many nested parentheses": MAX_SCRIPT_BRACKETS}


def too_deep() -> str:
    return (
        f"this is nested too deeply for Python's recursion limit of {sys.getrecursionlimit()}; "
        "give some of its parts names"
    )


class Source:
    def __init__(self, text: str, name: str, first_line: int = 1) -> None:
        self.name, self.lines = name, re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"))
        # Indented text parses as the body of an `if`, which keeps its columns as they are.
        code = (line for line in self.lines if line.strip() and not line.lstrip().startswith("#"))
        is_indented = next(code, "")[:1].isspace()
        self.first_line, self.shift = first_line, first_line - 1 - is_indented
        try:
            tree: Any = ast.parse("\n".join(["if 1:"] * is_indented + self.lines))
        except SyntaxError as error:
            line, column = max((error.lineno or 1) + self.shift, first_line), error.offset or 1
            message = f"{error.msg}; the limit is {_LIMITS[error.msg]}" if error.msg in _LIMITS else error.msg
            report(Span(name, line, line, column, column + 1), message, self._line(line))
        except (RecursionError, MemoryError, ValueError) as error:
            message = f"this is not text: {error}" if isinstance(error, ValueError) else too_deep()
            report(Span(name, first_line, first_line, 1, 2), message, self.lines[0][:200])
        self.body: list[ast.stmt] = [*tree.body[0].body, *tree.body[1:]] if is_indented else tree.body

    @staticmethod
    def of(function: Callable[..., Any]) -> Source:
        try:
            lines, first = inspect.getsourcelines(function)
        except OSError:
            raise ArgumentError(
                f"the source of {function.__name__} cannot be found, as in `python -c` or the plain prompt; "
                "pass it as text to treadle.script.from_source"
            ) from None
        return Source("".join(lines), inspect.getfile(function), first)

    def _line(self, number: int) -> str:
        return self.lines[min(number - self.first_line, len(self.lines) - 1)]

    def _column(self, number: int, offset: int) -> int:
        """Python counts a line's bytes; people count its characters."""
        line = self._line(number)
        return 1 + (offset if line.isascii() else len(line.encode()[:offset].decode()))

    def span(self, node: Any) -> Span:
        line, end = node.lineno + self.shift, node.end_lineno + self.shift
        return Span(self.name, line, end, self._column(line, node.col_offset), self._column(end, node.end_col_offset))

    def fail(self, node: Any, message: str) -> NoReturn:
        span = self.span(node)
        report(span, message, self._line(span.line))
