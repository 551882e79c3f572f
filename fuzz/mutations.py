"""Small random changes to text and to JSON values."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

#: A parser that ran any of its input would leave a mark in `fuzz.parsing.RAN`.
CODE = "__import__('fuzz.parsing').parsing.RAN.append(1)"
CHARACTERS = " \t\n\r\0\"'\\#,.:;=-+*/%<>()[]{}@_019aZé²٣\u00a0\ufeff\ud800"
NUMBERS = (0, 1, -1, 2, 3, 7, 64, 2**31 - 1, 2**31, -(2**63), 10**30, 0.5, -0.0, 1e39)
WORDS = ("None", "True", "()", "[]", "{}", '""', "b''", "1j", "...", "1e999", "9" * 5000, "lambda: 0", CODE)
VALUES = (*NUMBERS, None, True, float("nan"), float("inf"), "", "x", "\ud800", CODE, [], [[]], [None], {}, {"a": 1})
#: Around the old expression and a new one.
WRAPPERS = (
    *("({0} + {1})", "({0} // {1})", "({0} < {1})", "({0} and {1})", "({0} << {1})", "(-{0})", "T.exp({0})"),
    *("T.broadcast({0}, 1)", "T.broadcast({0}, 2)", "T.ramp({0}, 1, 1)", "T.ramp({0}, {1}, 4)"),
    *("T.Select({1}, {0}, {0})", "T.float32({0})", "T.int64({0})", "T.cast({0}, 'bool')", "T.cast({0}, 'int32x4')"),
)

_TOKEN = re.compile(r"\"[^\"\n]*\"|[\w]+|\s+|.", re.DOTALL)


def _shape(token: str) -> str:
    return "0" if token[0].isdigit() else "a" if token[0].isalpha() else '"' if token[0] == '"' else "."


def _changed(rng: Random, parts: list[str], others: Sequence[str]) -> str:
    at, other = rng.randrange(len(parts) or 1), rng.choice(others)
    own = parts[at : at + 1]
    parts[at : at + 1] = rng.choice(([], [other], [other], [other, *own], own * 2))
    return "".join(parts)


def mutated_text(rng: Random, text: str, corpus: Sequence[str]) -> str:
    """With a character, a token or a line changed. Most changes keep a token's sort, to get past the syntax."""
    tokens, donor, way = _TOKEN.findall(text), rng.choice(corpus), rng.random()
    if way < 0.15 or not text.strip():
        return _changed(rng, list(text), CHARACTERS + donor)
    if way < 0.3:
        return _changed(rng, tokens, [*_TOKEN.findall(donor), *WORDS])
    if way < 0.45:
        return _changed(rng, text.splitlines(True), rng.choice((text, donor)).splitlines(True))
    at = rng.choice([at for at, token in enumerate(tokens) if _shape(token) != "."] or [0])
    alike = [token for token in (*tokens, *_TOKEN.findall(donor)) if _shape(token) == _shape(tokens[at])]
    tokens[at] = rng.choice(rng.choice((alike, alike, WORDS, list(map(str, NUMBERS)))))
    return "".join(tokens)


def _expressions(source: str) -> list[ast.expr]:
    """Without the names of what is called."""
    nodes = list(ast.walk(ast.parse(source)))
    names = {part for node in nodes if isinstance(node, ast.Call) for part in ast.walk(node.func)}
    return [node for node in nodes if isinstance(node, ast.expr) and node not in names]


def mutated_script(rng: Random, text: str, corpus: Sequence[str]) -> str:
    """With an expression in the place of another, which keeps the syntax and upsets the types."""
    donor = text if rng.random() < 0.8 else rng.choice(corpus)
    old, new = rng.choice(_expressions(text)), ast.unparse(rng.choice(_expressions(donor)))
    lines = text.splitlines(True)
    line = lines[old.lineno - 1]
    new = rng.choice(WRAPPERS).format(ast.unparse(old), new) if rng.random() < 0.5 else new
    lines[old.lineno - 1] = line[: old.col_offset] + new + line[old.end_col_offset :]
    return "".join(lines)


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from _places(value[key])


def mutated_json(rng: Random, text: str) -> str:
    """With one value replaced, nudged, dropped or repeated."""
    places = list(_places(root := json.loads(text)))
    if not places:
        return text
    (holder, key), way = rng.choice(places), rng.random()
    old = holder[key]
    if way < 0.1:
        del holder[key]
    elif way < 0.2 and isinstance(holder, list):
        holder.insert(rng.randrange(len(holder)), old)
    elif way < 0.45:
        holder[key] = rng.choice(VALUES)
    elif way < 0.7 and isinstance(old, int | str):
        holder[key] = old + rng.choice((-1, 1, 2)) if isinstance(old, int) else mutated_text(rng, old, [text])
    else:
        alike = [own[at] for own, at in places if type(own[at]) is type(old)]
        holder[key] = json.loads(json.dumps(rng.choice(alike)))
    return json.dumps(root)
