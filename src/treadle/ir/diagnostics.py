"""How a mistake in script text is shown."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, NoReturn

from treadle.errors import DiagnosticError
from treadle.ir.node import Span

__all__ = ["Diagnostic", "DiagnosticContext", "override_renderer"]


class Diagnostic(NamedTuple):
    span: Span
    message: str


class DiagnosticContext(NamedTuple):
    diagnostics: list[Diagnostic]


_renderer: Callable[[DiagnosticContext], object] | None = None


def override_renderer(render_func: Callable[[DiagnosticContext], object] | None) -> None:
    """Have `render_func` told of each mistake before the error is raised. None removes it."""
    global _renderer
    _renderer = render_func


def report(span: Span, message: str, line: str) -> NoReturn:
    """Raise an error that shows the file, the line and a caret under the mistake."""
    if _renderer is not None:
        _renderer(DiagnosticContext([Diagnostic(span, message)]))
    end = span.end_column if span.end_line == span.line else len(line) + 1
    caret = "".join(c if c == "\t" else " " for c in line[: span.column - 1]) + "^" * max(1, end - span.column)
    raise DiagnosticError(f"{span.source_name}:{span.line}:{span.column}: {message}\n{line}\n{caret}") from None
