"""Script text as HTML, for notebooks."""

__all__ = ["highlighted"]


def highlighted(code: str) -> str:
    """Python source as coloured HTML that needs no style sheet. All of `code` is escaped."""
    import pygments
    from pygments.formatters.html import HtmlFormatter
    from pygments.lexers.python import PythonLexer

    # The text colour goes with the formatter's light background, whatever the page's theme.
    return pygments.highlight(code, PythonLexer(), HtmlFormatter(noclasses=True, prestyles="color: #222"))
